"""Autograd, which is ours, and the transforms that are torch's."""

import pytest
import torch
import torch.autograd.forward_ad as forward_ad
from oracle import delegated, natively
from processes import run_python
from torch._subclasses import FakeTensorMode
from torch.autograd import gradcheck, gradgradcheck
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import typedcopy

f64, c128 = torch.float64, torch.complex128


def leaf(*shape, dtype=f64):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, dtype=dtype, generator=generator).requires_grad_()


def into_a_view(x, y):
    base = x * x
    typedcopy.copy_(base.t()[1:], y.sin())
    return base * x


def into_itself(x, y):
    base = x * y.sum()
    typedcopy.copy_(base[:, 1:], base[:, :-1])
    return base.sin()


CASES = {
    "whole": (lambda x, y: typedcopy.copy_(x.exp() * 1, y.t()).sin(), (3, 4), (4, 3)),
    "broadcast": (lambda x, y: typedcopy.copy_(x * 2, y).sin() * x, (2, 3, 4), (3, 1)),
    "view": (into_a_view, (3, 4), (3,)),
    "overlap": (into_itself, (3, 4), (2,)),
    "fresh": (
        lambda x, y: typedcopy.copy_(torch.empty(3, 4, dtype=x.dtype), y.conj()) ** 2 * x,
        (4,),
        (3, 4),
    ),
    "to": (lambda x, y: typedcopy.to(x.t(), c128) ** 2 * typedcopy.to(y, f64) ** 2, (3, 4), (3,)),
}


@pytest.mark.parametrize("dtypes", [(f64, f64), (c128, f64), (f64, c128), (c128, c128)], ids=str)
@pytest.mark.parametrize("case", CASES)
def test_gradients(case, dtypes):
    function, *sizes = CASES[case]
    inputs = tuple(leaf(*size, dtype=dtype) for size, dtype in zip(sizes, dtypes))
    before = typedcopy.stats()
    assert gradcheck(function, inputs)
    assert gradgradcheck(function, inputs)
    assert typedcopy.stats().native > before.native
    assert typedcopy.stats().delegated == before.delegated
    assert gradcheck(function, inputs, check_batched_grad=True, check_forward_ad=case != "overlap")


def test_our_kernels_run_in_both_directions_for_a_parameter():
    weight, grad = torch.nn.Parameter(torch.randn(5, 7)), torch.randn(5, 7).bfloat16()
    with natively(2):
        typedcopy.to(weight, torch.bfloat16).backward(grad)
    assert torch.equal(weight.grad, grad.float())
    with natively():
        assert typedcopy.to(weight, torch.float32) is weight


def test_an_integer_dst_has_no_gradient():
    with natively():
        assert not typedcopy.copy_(torch.zeros(3, dtype=torch.int32), leaf(3)).requires_grad


def test_foreach_records_gradients():
    srcs, dsts = [leaf(3), leaf(4)], [torch.zeros(2, 3), torch.zeros(4)]
    with natively(2):
        typedcopy.foreach_copy_(dsts, srcs)
    (dsts[0].sum() + dsts[1].sum()).backward()
    assert [src.grad.tolist() for src in srcs] == [[2] * 3, [1] * 4]


def test_forward_ad():
    with forward_ad.dual_level(), delegated():
        dual = typedcopy.to(forward_ad.make_dual(torch.ones(3), torch.full((3,), 2.0)), f64)
        assert forward_ad.unpack_dual(dual).tangent.tolist() == [2] * 3


def test_a_view_keeps_the_tangent_that_its_base_gets_later():
    base = torch.zeros(4)
    view = base[1:]
    with forward_ad.dual_level():
        base.copy_(forward_ad.make_dual(torch.ones(4), torch.arange(4.0)))
        with delegated():
            result = typedcopy.to(view, f64)
        assert forward_ad.unpack_dual(result).tangent.tolist() == [1, 2, 3]
    with natively():
        typedcopy.to(view, f64)


def test_functorch():
    x = torch.randn(4, 3)
    with delegated(3):
        assert torch.equal(torch.vmap(lambda row: typedcopy.to(row, f64))(x), x.double())
        assert torch.func.grad(lambda x: typedcopy.to(x, f64).sum())(x).all()
        assert torch.equal(torch.func.functionalize(lambda x: typedcopy.copy_(x * 0, x))(x), x)


def test_modes_see_the_copy():
    seen = []

    class Functions(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append(func.__name__)
            return func(*args, **(kwargs or {}))

    class Operators(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(func.__name__)
            return func(*args, **(kwargs or {}))

    dst, src = torch.zeros(3), torch.ones(3)
    for mode in Functions, Operators:
        with delegated(2), mode():
            assert "mode" in typedcopy.explain(dst, src).reason
            typedcopy.copy_(dst, src), typedcopy.to(src, dtype=f64)
    assert seen == ["copy_", "to", "copy_.default", "_to_copy.default"]


def test_fake_tensors():
    with FakeTensorMode(), delegated(2):
        result = typedcopy.copy_(typedcopy.to(torch.ones(2, 3).t(), f64), 1)
    assert (result.dtype, result.stride()) == (f64, (1, 3))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has no tracer")
def test_the_jit_tracer():
    traced = torch.jit.trace(lambda x: typedcopy.to(x, f64), torch.ones(3), check_trace=False)
    assert traced(torch.arange(3.0)).tolist() == [0, 1, 2]


class Model(torch.nn.Module):
    def forward(self, x):
        half = typedcopy.to(x.sin().t(), torch.half, memory_format=torch.contiguous_format)
        a, b = torch.empty(4, 3), torch.empty(3, dtype=f64)
        typedcopy.foreach_copy_([a, b], [half, half[0]])
        return typedcopy.copy_(torch.empty(2, 4, 3), a) + typedcopy.to(b, a) + typedcopy.copy_(a, 2)


def eagerly(x):
    with natively(6):
        return Model()(x)


def test_compile_sees_only_aten_operators():
    from torch._dynamo.backends.common import aot_autograd

    graphs, x = [], torch.randn(3, 4)
    backend = aot_autograd(fw_compiler=lambda graph, _: graphs.append(graph) or graph)
    assert torch.equal(torch.compile(Model(), fullgraph=True, backend=backend)(x), eagerly(x))
    (graph,) = graphs
    assert {node.target.namespace for node in graph.graph.nodes if node.op == "call_function"} == {
        "aten"
    }


@pytest.mark.parametrize("strict", [False, True])
def test_export(strict):
    x = torch.randn(3, 4)
    program = torch.export.export(Model(), (torch.zeros(3, 4),), strict=strict)
    assert "ops.typedcopy" not in program.graph_module.code
    assert torch.equal(program.module()(x), eagerly(x))


def test_compile_as_the_first_use():
    run_python("""
        import typedcopy, torch
        cast = torch.compile(lambda x: typedcopy.to(x, torch.half), fullgraph=True, backend="eager")
        assert cast(torch.ones(3)).dtype == torch.half
    """)


def test_a_memory_format_survives_tracing():
    class Flatten(torch.nn.Module):
        def forward(self, x):
            dense = torch.contiguous_format
            ours = typedcopy.to(x.t(), memory_format=dense).view(-1)
            return ours + torch.ops.typedcopy.to(x.t(), memory_format=dense).view(-1)

    x = torch.randn(2, 3)
    with natively(2):
        want = Flatten()(x)
    assert torch.equal(torch.export.export(Flatten(), (x,)).module()(x), want)
    assert torch.equal(torch.compile(Flatten(), fullgraph=True, backend="aot_eager")(x), want)


def test_compiled_autograd():
    from torch._dynamo import compiled_autograd

    x, base = leaf(3), torch.zeros(2, 3)
    with natively(2):
        typedcopy.copy_(base[1], typedcopy.to(x, torch.float32))
    with compiled_autograd._enable(torch.compile(backend="eager")):
        base.sum().backward()
    assert x.grad.tolist() == [1] * 3


def test_the_node_of_to_has_one_input():
    x = leaf(3)
    with natively():
        ((node, _),) = typedcopy.to(x, torch.half).grad_fn.next_functions
    assert node.variable is x


def test_subclasses_and_proxies_in_any_position():
    class Subclass(torch.Tensor):
        pass

    with delegated(3):
        assert (
            type(typedcopy.to(torch.ones(3), torch.ones(1).half().as_subclass(Subclass)))
            is Subclass
        )
        traced = torch.fx.symbolic_trace(lambda x: typedcopy.copy_(typedcopy.to(x, f64), 2))
    assert traced(torch.ones(3)).tolist() == [2] * 3


def test_foreach_foresees_what_earlier_pairs_do_to_autograd():
    first, unbound = torch.zeros(2, dtype=f64), torch.zeros(2, 2).unbind()[0]
    with pytest.raises(RuntimeError, match="returns multiple views"):
        typedcopy.foreach_copy_([first, unbound], [leaf(2), first])
    assert not first.any()
