"""torch.ops.typedcopy.to, and the header for other extensions."""

import pytest
import torch
from oracle import natively
from processes import TESTS, run_python
from torch.utils import cpp_extension

import typedcopy


@pytest.fixture(scope="module")
def to():
    typedcopy.get_include()
    return torch.ops.typedcopy.to.default


def test_the_options_are_scattered(to):
    names = [argument.name for argument in to._schema.arguments]
    assert names[:5] == ["self", "dtype", "layout", "device", "pin_memory"]
    x = torch.randn(3, 4).t()
    with natively(2):
        assert to(x) is x
        y = to(x, dtype=torch.half, layout=torch.strided, device="cpu", pin_memory=False)
    assert torch.equal(y, x.half())
    with pytest.raises(RuntimeError, match="layout"):
        to(x, layout=torch.sparse_coo)


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"dtype": torch.double},
        {"copy": True},
        {"dtype": torch.half, "memory_format": torch.channels_last},
    ],
    ids=str,
)
def test_opcheck(to, options, requires_grad):
    report = torch.library.opcheck(
        to, (torch.randn(2, 3, 4, 5, requires_grad=requires_grad),), options
    )
    assert set(report.values()) == {"SUCCESS"}


def test_the_operator_exists_after_the_import(to):
    run_python("import torch, typedcopy; torch.ops.typedcopy.to(torch.ones(1), dtype=torch.half)")


def test_an_outside_extension(tmp_path):
    cpp_extension.load(
        "outside",
        [str(TESTS / "native/outside_extension.cpp")],
        extra_include_paths=[typedcopy.get_include()],
        build_directory=str(tmp_path),
        is_python_module=False,
    )
    ops, src, dst = torch.ops.outside, torch.randn(3, 4, requires_grad=True).t(), torch.zeros(4, 3)
    with natively(4):
        ops.fill(dst, src)
        results = [
            ops.halve(src, *given) for given in [(False, False), (True, False), (False, True)]
        ]
    assert torch.equal(dst, src)
    assert dst.requires_grad
    assert all(torch.equal(result, src.half()) for result in results)
    assert [result.is_contiguous() for result in results] == [False, True, True]
    with pytest.raises(RuntimeError, match="both in the options and as an argument"):
        ops.halve(src, True, True)

    x = torch.randn(3, 4, dtype=torch.cfloat, requires_grad=True)
    with natively(9):
        results = ops.compute(x)
    eager = [2 * x + 1j * x, x * x, 3 * x, x / x[0], x * x + x, x.mH, x[::2], x, x.sum(-1)]
    torch.testing.assert_close(results, eager)
    assert all(result.requires_grad for result in results)
    with pytest.raises(RuntimeError, match="x has the dtype Float, but the functor is for Complex"):
        ops.compute(dst)
    with pytest.raises(RuntimeError, match="x is on the device cpu, but the functor is for cuda"):
        ops.on_cuda(dst.half())
