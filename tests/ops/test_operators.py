"""The fused casts and kernels as torch operators. Each setting must match a direct call."""

import copy
import pickle

import pytest
import torch
from cast_checks import stochastic
from kernel_checks import EXAMPLES, OWN
from operator_cases import NAMES, cases
from oracle import assert_same, natively
from processes import TESTS, run, run_python
from torch._dynamo import compiled_autograd
from torch.overrides import TorchFunctionMode
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils import checkpoint
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.flop_counter import FlopCounterMode
from update_checks import UPDATES

import typedcopy
from typedcopy import convert, kernels

bf16 = torch.bfloat16


@pytest.fixture(params=NAMES)
def case(request):
    torch._dynamo.reset()
    return cases()[request.param]


def assert_all_same(got, want):
    for a, b in zip(tree_leaves(got), tree_leaves(want), strict=True):
        assert (a is None) == (b is None)
        if a is not None:
            assert_same(a.detach(), b.detach())


def loss_of(results):
    return sum((y.float() * y.float()).sum() for y in tree_leaves(results))


def with_gradients(case, function=None, rows=5):
    """The results, and the gradients of the inputs if the case has any."""
    inputs = case.make(rows)
    leaves = [
        x.requires_grad_() for x in inputs if x.is_floating_point() and case.is_differentiable
    ]
    results = (function or case.function)(*inputs)
    if leaves:
        loss_of(results).backward()
    return results, [x.grad for x in leaves]


class Watch(TorchDispatchMode):
    """Lists the calls of our operators."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.namespace.startswith("typedcopy"):
            self.calls.append((func, args))
        return func(*args, **(kwargs or {}))


def calls_of(case):
    with Watch() as watch:
        got = with_gradients(case)
    assert_all_same(got, with_gradients(case))
    return watch.calls


def test_opcheck(case):
    """Of each operator that the forward and the backward pass call."""
    calls = calls_of(case)
    assert calls
    for operator, arguments in calls:
        has_gradient = case.is_differentiable and not operator.name().endswith(
            ("_gradient", "_blocks")
        )
        arguments = tree_map_only(
            torch.Tensor,
            lambda x, wanted=has_gradient: x.detach().requires_grad_(
                wanted and x.is_floating_point()
            ),
            arguments,
        )
        checks = ["test_autograd_registration", "test_faketensor", "test_aot_dispatch_dynamic"]
        if not any(getattr(x, "dtype", None) == torch.float8_e4m3fn for x in arguments):
            checks.append("test_schema")  # it compares with `allclose`, which lacks float8
        results = torch.library.opcheck(operator, arguments, test_utils=checks)
        assert results == dict.fromkeys(checks, "SUCCESS")


def test_opcheck_of_the_out_overloads_and_of_a_seed():
    ops, x, seed = torch.ops.typedcopy, torch.randn(3, 4), torch.tensor(5)
    noisy = x, bf16, None, 2, None, None, "torch", "stochastic", seed, torch.preserve_format
    for operator, arguments in [
        (ops.convert.default, noisy),
        (ops.convert.out, (*noisy, x.to(bf16))),
        (
            ops.quantize.default,
            (x, torch.int8, [2], None, None, "stochastic", seed, torch.preserve_format),
        ),
        (ops.dequantize.out, (x, None, 0.5, None, None, x.half())),
        (ops.add.out, (x, None, None, 1, None, 1, seed, None, None, "nearest", None, x.clone())),
    ]:
        assert set(torch.library.opcheck(operator, arguments).values()) == {"SUCCESS"}


def test_the_cases_reach_every_shipped_operator():
    reached = {operator.name() for case in cases().values() for operator, _ in calls_of(case)}
    defined = {name.partition(".")[0] for name in torch._C._dispatch_get_all_op_names()}
    # test_cpp_interface.py and test_delegation.py have these.
    aliases = "to _copy _opaque_copy"
    missed = {name for name in defined - reached if name.startswith("typedcopy::")}
    assert missed == {f"typedcopy::{name}" for name in aliases.split()}


@torch._dynamo.config.patch(error_on_recompile=True)
def test_one_graph_serves_every_size(case):
    compiled = torch.compile(case.function, backend="aot_eager", fullgraph=True, dynamic=True)
    for rows in 5, 7, 12:
        got, want = with_gradients(case, compiled, rows), with_gradients(case, rows=rows)
        assert_all_same(got[0], want[0])
        torch.testing.assert_close(got[1], want[1])  # the order of a sum goes by the layout


def test_a_size_that_is_no_formula_is_fixed_in_each_graph():
    compiled = torch.compile(
        typedcopy.load(OWN).name, backend="aot_eager", fullgraph=True, dynamic=True
    )
    for count in 5, 8:
        assert torch.equal(compiled(torch.arange(float(count)), 3), 3 * torch.arange(count // 2))


def test_inductor():
    laplacian = typedcopy.load(EXAMPLES).laplacian

    def model(x, scale, bias):
        y = convert(x.sin().t(), scale=scale.t()).t() + bias
        y = typedcopy.fake_quantize(laplacian(y), torch.int8, block=(1, -1))
        return kernels.reduce(kernels.fma(y, y, 1)).cos()

    case = cases()["convert"]._replace(function=model)
    compiled = torch.compile(model, fullgraph=True, dynamic=True)
    for rows in 5, 9:
        before = typedcopy.stats().native
        got = with_gradients(case, compiled, rows)
        assert typedcopy.stats().native >= before + 10
        torch.testing.assert_close(got, with_gradients(case, rows=rows), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("strict", [False, True], ids=["plain", "strict"])
def test_export(case, strict):
    class Model(torch.nn.Module):
        def forward(self, *inputs):
            return case.function(*inputs)

    inputs = tuple(case.make(5))
    free = tuple(dict.fromkeys(range(x.ndim), torch.export.Dim.AUTO) for x in inputs)
    program = torch.export.export(Model(), inputs, dynamic_shapes=(free,), strict=strict)
    assert "ops.typedcopy" in program.graph_module.code
    assert_all_same(program.module()(*case.make(7)), case.function(*case.make(7)))


def test_compiled_autograd(case):
    compiler = torch.compile(backend="aot_eager", fullgraph=True)
    with compiled_autograd._enable(compiler):
        got = with_gradients(case)
    assert_all_same(got, with_gradients(case))


@pytest.mark.parametrize("saves", [False, True], ids=["recomputed", "saved"])
def test_selective_checkpointing(case, saves):
    seen = []

    def policy(context, operator, *arguments, **options):
        is_ours = operator.namespace.startswith("typedcopy")
        seen.extend([operator] * is_ours)
        return saves and is_ours

    def checkpointed(*inputs):
        return checkpoint.checkpoint(
            case.function,
            *inputs,
            use_reentrant=False,
            context_fn=lambda: checkpoint.create_selective_checkpoint_contexts(policy),
        )

    assert_all_same(with_gradients(case, checkpointed), with_gradients(case))
    assert seen


def test_the_flop_counter(case):
    with FlopCounterMode(display=False) as counter:
        got = with_gradients(case)
        torch.ones(2, 3) @ torch.ones(3, 4)
    assert_all_same(got, with_gradients(case))
    assert counter.get_total_flops() == 48


@pytest.mark.filterwarnings("error")
def test_vmap(case):
    samples = [case.make(seed=seed) for seed in range(3)]
    count = len(samples[0])
    for mapped in range(count), [0], [count - 1]:
        rows = [[s[i] if i in mapped else samples[0][i] for i in range(count)] for s in samples]
        stacked = [
            torch.stack(column, -1) if i in mapped else column[0]
            for i, column in enumerate(zip(*rows))
        ]
        got = torch.vmap(case.function, tuple(-1 if i in mapped else None for i in range(count)))(
            *stacked
        )
        want = zip(*(tree_leaves(case.function(*row)) for row in rows))
        assert_all_same(got, [torch.stack(parts) for parts in want])


def test_nested_and_empty_vmaps():
    x, y = torch.randn(3, 4), torch.randn(2, 4)
    pairs = torch.vmap(lambda a: torch.vmap(lambda b: kernels.add(kernels.mul(a), b))(y))(x)
    assert torch.equal(pairs, x[:, None] + y)
    assert torch.vmap(lambda a: kernels.stride(a, (2,)))(x[:0]).shape == (0, 2)


def test_func_grad_and_gradients_by_sample(case):
    if not case.is_differentiable:
        return test_vmap(case)
    inputs = case.make()
    wanted = tuple(i for i, x in enumerate(inputs) if x.is_floating_point())
    gradient = torch.func.grad(lambda *inputs: loss_of(case.function(*inputs)), wanted)
    for got, want in zip(gradient(*inputs), with_gradients(case)[1], strict=True):
        assert_same(got, torch.zeros_like(got) if want is None else want)
    other = case.make(seed=1)
    by_sample = torch.vmap(gradient)(*map(torch.stack, zip(inputs, other)))
    torch.testing.assert_close(
        by_sample, tuple(map(torch.stack, zip(gradient(*inputs), gradient(*other))))
    )


def test_functionalize(case):
    assert_all_same(
        torch.func.functionalize(case.function)(*case.make()), case.function(*case.make())
    )


def test_meta_tensors(case):
    on_meta = case._replace(make=lambda rows: [x.to("meta") for x in case.make(rows)])
    with natively(0):
        got = with_gradients(on_meta)
    for a, b in zip(tree_leaves(got), tree_leaves(with_gradients(case)), strict=True):
        assert a is b is None or (
            a.is_meta and (a.shape, a.stride(), a.dtype) == (b.shape, b.stride(), b.dtype)
        )


def test_a_wrapper_subclass(case):
    a, b = case.make(seed=0), case.make(seed=1)
    got = tree_leaves(case.function(*map(TwoTensor, a, b)))
    assert_all_same(
        [[y.a for y in got], [y.b for y in got]], [case.function(*a), case.function(*b)]
    )


def test_torch_function_is_heard(case):
    seen = []

    class Negated(torch.Tensor):
        """Its memory holds the negatives of its values."""

        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            with torch._C.DisableTorchFunctionSubclass():
                return func(*tree_map_only(cls, torch.neg, args), **(kwargs or {}))

    class Mode(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append(str(func))
            return func(*args, **(kwargs or {}))

    first, *rest = case.make()
    want = case.function(first, *rest)
    assert_all_same(case.function((-first).as_subclass(Negated), *rest), want)
    with Mode():
        got = case.function(first, *rest)
    assert_all_same(got, want)
    assert any(name.startswith("typedcopy") for name in seen)


def test_errors_are_the_same_through_the_dispatcher():
    x, leaf = torch.ones(3, 4), torch.ones(3, 4, requires_grad=True)
    for call in (
        lambda: convert(x, torch.int8, scale=999, overflow="raise"),
        lambda: convert(x, overflow="clamp"),
        lambda: convert(x, out=x.t()),
        lambda: convert(leaf, out=x),
        lambda: convert(leaf, torch.int8),
        lambda: kernels.add(x, x.double()),
        lambda: kernels.add(x, x, out=x[:1].expand(3, 4)),
        lambda: typedcopy.quantize(leaf, torch.int8),
    ):
        with pytest.raises((OverflowError, RuntimeError, ValueError)) as direct:
            call()
        with pytest.raises(direct.type) as dispatched, Watch():
            call()
        assert str(dispatched.value) == str(direct.value)


def noisy(x):
    options = {"rounding": "stochastic"}
    return (
        convert(x, bf16, **options),
        convert(x, bf16, **options),
        typedcopy.quantize(x, torch.int8, scale=1, **options)[0],
    )


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_stochastic_rounding_in_a_graph(backend):
    torch._dynamo.reset()
    compiled, x = (
        torch.compile(noisy, backend=backend, fullgraph=True),
        torch.full((4096,), 1 + 2.0**-8),
    )
    torch.manual_seed(0)
    first, second = compiled(x), compiled(x)
    torch.manual_seed(0)
    assert_all_same(compiled(x), first)
    assert not torch.equal(first[0], first[1]) and not any(map(torch.equal, first, second))
    assert abs(first[0].float().mean() - x[0]) < 2.0**-11
    if backend == "aot_eager":  # inductor has a generator of its own
        torch.manual_seed(0)
        assert_all_same(first, noisy(x))


def test_stochastic_rounding_under_vmap_and_checkpointing():
    x = torch.full((2, 500), 1 + 2.0**-8)
    same, different = (torch.vmap(noisy, randomness=way)(x)[0] for way in ("same", "different"))
    assert torch.equal(*same) and not torch.equal(*different)
    with pytest.raises(RuntimeError, match="random"):
        torch.vmap(noisy)(x)

    leaf = x.requires_grad_()
    square = checkpoint.checkpoint(
        lambda x: convert(x, bf16, rounding="stochastic").float() ** 2, leaf, use_reentrant=False
    )
    square.sum().backward()
    assert torch.equal(leaf.grad**2, 4 * square)


def test_a_generator_is_heard_by_a_compiled_function():
    x = torch.full((500,), 1 + 2.0**-8)
    compiled = torch.compile(
        lambda x, g: convert(x, bf16, rounding="stochastic", generator=g), backend="aot_eager"
    )
    assert torch.equal(
        compiled(x, torch.Generator().manual_seed(3)), stochastic(typedcopy, x, bf16, 3)
    )


def test_compiling_is_the_first_use():
    run_python("""
        import typedcopy, torch
        def f(x):
            return typedcopy.kernels.add(typedcopy.convert(x, scale=2), 1)
        assert torch.compile(f, fullgraph=True, backend="aot_eager")(torch.ones(1)) == 3
    """)


def test_an_edit_reaches_graphs_and_leaves_pickles_alone(tmp_path):
    path, x = tmp_path / "mine.yaml", torch.ones(2)
    compiled = torch.compile(lambda module, x: module.f(x), backend="aot_eager", fullgraph=True)
    pickles = []
    for factor in 2, 3:
        path.write_text(f"kernels: {{f: {{inputs: [x], types: [Float], forward: {factor} * x}}}}")
        mine = typedcopy.load(path)
        assert compiled(mine, x).tolist() == [factor] * 2
        pickles.append(pickle.dumps(mine.f))
    assert copy.deepcopy(mine) is mine
    path.unlink()
    assert [pickle.loads(data)(x)[0] for data in pickles] == [2, 3]


def test_a_pickle_names_no_file_of_the_installation():
    for function in kernels.mul, kernels.reduce, convert, typedcopy.load(OWN).take:
        assert b"csrc" not in pickle.dumps(function)
    assert len(pickle.dumps(kernels.mul)) < 300


def test_kernels_go_to_a_spawned_worker():
    run(TESTS / "scripts/spawned_worker.py", EXAMPLES)


def test_dtensors_on_two_ranks(tmp_path):
    run(
        TESTS / "scripts/sharded_operators.py",
        tmp_path / "rendezvous",
        EXAMPLES,
        UPDATES,
        GLOO_SOCKET_IFNAME="lo",
    )


def test_direct_calls_show_in_the_profiler():
    x, scaled_add = torch.ones(3, 4), typedcopy.load(EXAMPLES).scaled_add
    with torch.profiler.profile(record_shapes=True) as profile, natively(8):
        typedcopy.copy_(x.clone(), x), typedcopy.to(x, bf16), typedcopy.foreach_copy_([x], [x])
        typedcopy.table["CPUFloat", "CPUFloat"](x, x)
        convert(x, scale=2), kernels.add(x, x, out=x), kernels.reduce(x), scaled_add(x, x)
    events = [event for event in profile.events() if event.name.startswith("typedcopy")]
    names = "copy_ to foreach_copy_ copy_ convert add reduce scaled_add_kernel"
    assert [event.name.partition("::")[2] for event in events] == names.split()
    assert events[0].input_shapes == [[3, 4], [3, 4]] and events[4].input_shapes[0] == [3, 4]
