"""Copies that are left to torch are as right as our own."""

import contextlib

import pytest
import torch
import torch.autograd.forward_ad as forward_ad
from oracle import delegated, natively
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import BaseTorchFunctionMode
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.flop_counter import FlopCounterMode

import typedcopy

SHIFTED = [[0, 0, 1, 2], [4, 4, 5, 6]]


class Subclass(torch.Tensor):
    pass


def matrix():
    return torch.arange(8.0).view(2, 4)


def shift(a):
    typedcopy.copy_(a[:, 1:], a[:, :-1])
    return a


def shift_in_a_list(a):
    typedcopy.foreach_copy_([a[:, 1:]], [a[:, :-1]])
    return a


def shift_a_temporary(a):
    return shift(a + 0)


def within(context):
    def run(function, a):
        with context():
            return function(a)

    return run


def with_a_tangent(function, a):
    with forward_ad.dual_level():
        primal, tangent = forward_ad.unpack_dual(function(forward_ad.make_dual(a, matrix())))
        assert tangent.tolist() == primal.tolist()
        return primal


def compiled(backend):
    def run(function, a):
        torch.compiler.reset()
        return torch.compile(function, backend=backend, fullgraph=True)(a)

    return run


def exported(function, a):
    class Module(torch.nn.Module):
        def forward(self, x):
            return function(x)

    return torch.export.export(Module(), (matrix(),)).module()(a)


PATHS = {
    "subclass": lambda function, a: function(a.as_subclass(Subclass)),
    "wrapper subclass": lambda function, a: function(TwoTensor(a, matrix())).b,
    "function mode": within(BaseTorchFunctionMode),
    "dispatch mode": within(lambda: FlopCounterMode(display=False)),
    "vmap": lambda function, a: torch.vmap(function)(a[None])[0],
    "functionalize": lambda function, a: torch.func.functionalize(function)(a),
    "forward AD": with_a_tangent,
    "make_fx": lambda function, a: make_fx(function)(matrix())(a),
    "symbolic_trace": lambda function, a: torch.fx.symbolic_trace(function)(a),
    "export": exported,
    **{backend: compiled(backend) for backend in ("eager", "aot_eager", "inductor")},
}


@pytest.mark.parametrize("function", [shift, shift_in_a_list, shift_a_temporary])
@pytest.mark.parametrize("path", PATHS)
def test_src_is_read_before_dst_is_written(path, function):
    assert PATHS[path](function, matrix()).tolist() == SHIFTED


@pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])
def test_a_compiled_graph_is_reused_for_inputs_that_overlap(backend):
    torch.compiler.reset()
    copy = torch.compile(lambda dst, src: typedcopy.copy_(dst, src), backend=backend)
    copy(matrix()[:, 1:], matrix()[:, :-1])
    a = matrix()
    copy(a[:, 1:], a[:, :-1])
    assert a.tolist() == SHIFTED


def test_overlap_between_two_storages():
    a = torch.arange(8, dtype=torch.uint8).view(2, 4)
    first, second = (torch.from_numpy(a.numpy()).as_subclass(Subclass) for _ in range(2))
    with delegated():
        typedcopy.copy_(first[:, 1:], second[:, :-1])
    assert a.tolist() == SHIFTED


def test_the_gradient_of_an_overlapping_copy():
    gradient = torch.func.grad(lambda a: (shift(a + 0) * matrix()).sum())(matrix())
    assert gradient.tolist() == [[1, 2, 3, 0], [9, 6, 7, 0]]


@pytest.mark.parametrize("dtypes", [(torch.half, torch.float32), (torch.float32, torch.half)])
def test_a_negated_view_keeps_its_sign(dtypes):
    dst, src = (torch.ones(64, dtype=dtype).as_subclass(Subclass) for dtype in dtypes)
    with delegated(2):
        assert (typedcopy.to(torch._neg_view(src), dst.dtype) == -1).all()
        assert (typedcopy.copy_(dst, torch._neg_view(src)) == -1).all()


def test_memory_on_which_torch_would_crash():
    freed, whole = torch.ones(1000), torch.ones(1000)
    freed.untyped_storage().resize_(0)
    calls = [
        lambda: typedcopy.copy_(whole, freed),
        lambda: typedcopy.copy_(freed, whole),
        lambda: typedcopy.to(freed, torch.half),
    ]
    for call in calls:
        with BaseTorchFunctionMode(), pytest.raises(RuntimeError, match="storage"):
            call()


def test_an_inference_tensor_is_refused_before_it_is_written():
    with torch.inference_mode():
        dst = torch.zeros(3)
    with pytest.raises(RuntimeError, match=r"(?i)inference"):
        typedcopy.copy_(dst, torch.ones(3).as_subclass(Subclass))
    assert not dst.any()


@contextlib.contextmanager
def default_device(device):
    torch.set_default_device(device)
    try:
        yield
    finally:
        torch.set_default_device(None)


@pytest.mark.parametrize("context", [torch.device, default_device])
@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_a_default_device_leaves_the_kernels_on(context, device):
    a, b = matrix(), matrix()
    with context(device), natively(5):
        shift(a), shift_in_a_list(b)
        results = typedcopy.to(a, torch.half), typedcopy.convert(b, scale=1)
        rounded = typedcopy.convert(a, torch.half, rounding="stochastic")
    assert [x.tolist() for x in (a, b, *results, rounded)] == [SHIFTED] * 5


def test_a_mode_beside_a_default_device_still_sees_the_copy():
    a = matrix()
    with torch.device("cpu"), BaseTorchFunctionMode(), delegated():
        shift(a)
    assert a.tolist() == SHIFTED
