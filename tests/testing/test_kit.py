"""typedcopy.testing: it finds what is planted, and passes what is right."""

import contextlib
import textwrap

import pytest
import torch
from hypothesis import find, given, settings
from planted_faults import FAULTS, STRICT_FAULTS, right

import typedcopy
from typedcopy import testing
from typedcopy.testing.copy_checks import EXAMPLES, all_cases

f16, f32 = torch.float16, torch.float32


@pytest.fixture(scope="module")
def default_cases():
    """Those of check_copy with no options, which take seconds to draw."""
    return all_cases(["cpu"], None, False, 0, EXAMPLES)


def reproduce(failure, copy):
    """The message must hold a short script that fails with `copy`, and passes with a right one."""
    lines = textwrap.dedent(str(failure.value).partition("\n\n")[2])
    assert len(lines.splitlines()) <= 8 and len(lines) < 700, lines
    exec(lines, {"copy": right})
    with pytest.raises((AssertionError, ZeroDivisionError)):
        exec(lines, {"copy": copy})
    return lines


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.__name__)
def test_the_default_cases_find_a_planted_fault(default_cases, fault):
    pair = getattr(fault, "pair", None)  # a fault of one pair needs only the cases of that pair
    with pytest.raises(AssertionError) as failure:
        for case in default_cases:
            if pair in (None, (case.dst.dtype, case.src.dtype)):
                testing.check_case(fault, case)
    reproduce(failure, fault)


@pytest.mark.parametrize("fault", STRICT_FAULTS, ids=lambda fault: fault.__name__)
def test_only_strict_demands_what_torch_leaves_open(fault):
    dtypes = [f32, torch.int32]
    testing.check_copy(fault, dtypes=dtypes, examples=200)
    with pytest.raises(AssertionError) as failure:
        testing.check_copy(fault, dtypes=dtypes, strict=True, examples=200)
    reproduce(failure, fault)


def test_torchs_own_lost_sign():
    negated = torch._neg_view(torch.ones(4))
    is_lost = torch.empty(4, dtype=f16).copy_(negated)[0] == 1
    expectation = pytest.raises(AssertionError, match=r"(?s)float32.*float16.*_neg_view")
    with expectation if is_lost else contextlib.nullcontext():
        testing.check_copy(torch.Tensor.copy_, dtypes=[f16, f32], examples=100)


def test_a_failure_shrinks_to_one_element():
    with pytest.raises(AssertionError, match="from complex64 on cpu to complex64") as failure:
        testing.check_copy(FAULTS[0], dtypes=[torch.complex64], examples=1)
    assert "src = src_memory.as_strided((), (), 0).conj()" in reproduce(failure, FAULTS[0])


@settings(max_examples=100)
@given(testing.copies(devices=["cpu"], dtypes=[f16, torch.int8], strict=True))
def test_the_cases_serve_ones_own_property(case):
    dst, src = case.tensors()
    assert {dst.dtype, src.dtype} <= {f16, torch.int8}
    testing.assert_same(typedcopy.copy_(dst, src), case.expected())


KINDS = {
    "permuted": lambda dst, src: not src.is_contiguous() and src.mT.is_contiguous(),
    "stepped": lambda dst, src: min(dst.stride()) > 1,
    "broadcast": lambda dst, src: src.numel() < dst.numel(),
    "misaligned": lambda dst, src: src.data_ptr() % 16,
    "empty": lambda dst, src: dst.numel() == 0,
    "conjugated": lambda dst, src: src.is_conj(),
    "negated": lambda dst, src: src.is_neg(),
    "overlapping": lambda dst, src: dst.numel() > 9 and 0 < src.data_ptr() - dst.data_ptr() < 80,
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_view_is_drawn(kind):
    def is_of_kind(case):
        dst, src = case.tensors()
        return src.dim() == 2 and bool(KINDS[kind](dst, src))

    cases = testing.copies(dtypes=[torch.complex64], strict=True, max_elements=100)
    assert find(cases, is_of_kind, settings=settings(max_examples=5000, phases=["generate"]))


def test_a_default_device_changes_nothing():
    with torch.device("meta"):
        testing.check_copy(right, dtypes=[torch.int16], examples=20)


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"dtypes": []}, "dtypes must"), ({"dtypes": ["half"]}, "half"), ({"devices": []}, "device")],
)
def test_nothing_to_test_is_an_error(options, cause):
    with pytest.raises(ValueError, match=cause):
        testing.check_copy(right, **options)
