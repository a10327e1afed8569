"""torch's own copies, sent through the table."""

import contextlib
import threading

import pytest
import torch
from oracle import delegated, natively, ordinary
from processes import TESTS, run, run_python

import typedcopy

f32, bf16 = torch.float32, torch.bfloat16


def accelerated():
    return torch._C._dispatch_has_kernel_for_dispatch_key("aten::copy_", "CPU")


def test_unmodified_code_runs_our_kernels():
    x, layer = ordinary(600, f32).view(20, 30), torch.nn.Linear(3, 4)
    state = torch.nn.Linear(3, 4).half().state_dict()
    calls = [
        lambda: x.to(bf16),
        lambda: x.t().contiguous(),
        x.clone,
        lambda: torch.empty(20, 30).copy_(x),
    ]
    for call in calls:
        with typedcopy.accelerate(), natively():
            got = call()
        with natively(0):
            assert torch.equal(got, call())
    with typedcopy.accelerate(), natively(2):
        layer.load_state_dict(state)
    assert torch.equal(layer.weight, state["weight"].float())


def test_it_nests_decorates_and_is_undone_by_an_exception():
    @typedcopy.accelerate()
    def recurse(depth):
        if depth:
            recurse(depth - 1)
        assert accelerated()

    recurse(2)
    assert not accelerated()
    with pytest.raises(ZeroDivisionError), typedcopy.accelerate():
        raise ZeroDivisionError
    assert not accelerated()


@pytest.mark.filterwarnings("ignore:Dynamo does not know")
def test_a_block_within_a_compiled_function():
    @torch.compile(backend="eager")
    def halve(x):
        with typedcopy.accelerate():
            return x.half()

    with natively():
        assert halve(torch.ones(1)).item() == 1
    assert not accelerated()


def test_it_enters_an_exit_stack():
    with contextlib.ExitStack() as stack:
        stack.enter_context(typedcopy.accelerate())
        assert accelerated()
    assert not accelerated()


def test_a_generator_is_accelerated_while_it_runs():
    @typedcopy.accelerate()
    def states():
        yield accelerated()
        yield accelerated()

    assert [(inside, accelerated()) for inside in states()] == [(True, False)] * 2


def test_versions_gradients_and_lazy_bits_stay_torchs():
    with typedcopy.accelerate():
        x, y = torch.ones(3, requires_grad=True), torch.zeros(2, 3, dtype=torch.double)
        with natively():
            y.copy_(x)
        y.sum().backward()
        assert (y._version, x.grad.tolist(), (x + 1).tolist()) == (1, [2] * 3, [2] * 3)
        z = torch.tensor([1 + 2j])
        assert (z.conj().clone().item(), z.conj().imag.half().item()) == (1 - 2j, -2)
        with natively(2):
            assert torch.zeros_like(z).copy_(z.conj()).item() == 1 - 2j
            assert torch.zeros(1).copy_(z.conj().imag).item() == -2
        assert not y.detach().copy_(torch._efficientzerotensor(3)).any()
        with delegated():
            torch.empty(0, dtype=torch.uint4).copy_(torch.empty(0, dtype=torch.uint4))


REFUSED = {
    "shape": lambda a: a.copy_(a.new_ones(5)),
    "overlap": lambda a: a[1:].copy_(a[:-1]),
    "transposed onto itself": lambda a: a.view(3, 3).copy_(a.view(3, 3).t()),
    "expanded": lambda a: a[:1].expand(3).copy_(a.new_ones(3)),
    "bits": lambda a: a.copy_(torch.empty(9, dtype=torch.bits8)),
    "undeclared": lambda a: torch.empty(9, dtype=torch.uint4).copy_(a),
    "sparse": lambda a: a.copy_(a.to_sparse()),
    "negated": lambda a: a.to(torch.uint16).copy_(torch._neg_view(a.to(torch.uint16))),
    "leaf": lambda a: a.requires_grad_().copy_(a.new_ones(9)),
}


@pytest.mark.parametrize("attempt", REFUSED.values(), ids=REFUSED)
def test_what_torch_refuses_is_refused_in_torchs_words(attempt):
    with pytest.raises(RuntimeError) as plain:
        attempt(torch.arange(9.0))
    with pytest.raises(RuntimeError) as ours, typedcopy.accelerate():
        attempt(torch.arange(9.0))
    assert (ours.type, str(ours.value)) == (plain.type, str(plain.value))


def test_entering_and_leaving_while_other_threads_copy():
    src, stop, wrong = ordinary(200, f32), threading.Event(), []
    want = src.to(bf16)

    def copy():
        while not stop.is_set():
            if not torch.equal(src.to(bf16), want):
                wrong.append(True)

    workers = [threading.Thread(target=copy) for _ in range(3)]
    before = typedcopy.stats().native
    for worker in workers:
        worker.start()
    for _ in range(3000):
        with typedcopy.accelerate():
            src.clone()
    stop.set()
    for worker in workers:
        worker.join()
    assert typedcopy.stats().native > before + 3000
    assert not wrong
    assert not accelerated()


def test_importing_patches_nothing():
    run_python("""
        import torch
        def state():
            return torch._C._dispatch_dump("aten::copy_"), torch.Tensor.copy_, torch.Tensor.to
        before = state()
        import typedcopy
        typedcopy.copy_(torch.ones(1), torch.ones(1))
        assert state() == before
    """)


def test_torchs_operator_samples():
    run(TESTS / "scripts/operator_samples.py")


def test_dtensor_and_fsdp_shards_on_two_ranks(tmp_path):
    run(TESTS / "scripts/two_ranks.py", tmp_path / "rendezvous", GLOO_SOCKET_IFNAME="lo")
