"""On a torch that is newer than the tested ones, each pair is compared with it."""

import warnings

import pytest
import torch
from oracle import assert_same, delegated, hard_values, natively
from processes import run_python

import typedcopy
from typedcopy import _binding
from typedcopy.codegen.model import Scalar
from typedcopy.codegen.read import scalars

# torch's e5m2 overflows to infinity, and its e4m3fnuz has the bias 8. These stand for shipped types
# that a newer torch has changed.
WRONG = """\
backends: [CPU]
densities: [Dense]
scalar_types:
  Float:
  Half:
  Float8_e5m2:
    {dtype: float8_e5m2, kind: float, exponent_bits: 5, mantissa_bits: 2, overflow: saturate}
  Float8_e4m3fnuz:
    {dtype: float8_e4m3fnuz, kind: float, exponent_bits: 4, mantissa_bits: 3, bias: 7}
  Container: {dtype: bits8, kind: float, exponent_bits: 3, mantissa_bits: 4}
"""
E5M2, FNUZ = torch.float8_e5m2, torch.float8_e4m3fnuz
NEWER = "from typedcopy import _binding; _binding.NEWEST_TESTED_TORCH = (2, 0, 0)"


def as_if_shipped(name, dtype, format, optional, is_redefined):
    return Scalar(name, dtype, format, optional, is_redefined and dtype == "bits8")


@pytest.fixture(scope="module")
def wrong(tmp_path_factory):
    path = tmp_path_factory.mktemp("wrong") / "wrong.yaml"
    path.write_text(WRONG)
    with pytest.MonkeyPatch.context() as patch, pytest.warns(UserWarning) as seen:
        patch.setattr(_binding, "NEWEST_TESTED_TORCH", (2, 0, 0))
        patch.setattr(scalars, "Scalar", as_if_shipped)
        library = typedcopy.load(path)
    (warning,) = seen
    assert "left to it: Float to Float8_e5m2, Float to Float8_e4m3fnuz," in str(warning.message)
    return library


@pytest.mark.parametrize(
    ("version", "is_newer"),
    [
        ("2.9.1", False),
        ("2.16.0+cu132", False),
        ("2.16.1", True),
        ("2.17.0a0+git1", True),
        ("3.0.0.dev1", True),
    ],
)
def test_which_releases_are_compared(monkeypatch, version, is_newer):
    monkeypatch.setattr(_binding, "NEWEST_TESTED_TORCH", (2, 16, 0))
    monkeypatch.setattr(torch, "__version__", version)
    assert _binding._is_newer_than_tested() == is_newer


def test_the_shipped_types_agree_and_no_warning_is_used_up():
    shown = run_python(f"""
        import pytest, warnings
        from typedcopy._cli import main
        {NEWER}
        import torch
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            main(["info"])
        with pytest.warns(UserWarning, match="imaginary"):
            torch.ones(1, dtype=torch.cfloat).float()
    """).stdout
    assert "every pair agrees" in shown


def test_a_pair_that_differs_goes_to_torch(wrong):
    x = hard_values(torch.float32)
    for src, dtype in (x, E5M2), (x, FNUZ), (hard_values(FNUZ), torch.half):
        dst = torch.empty_like(src, dtype=dtype)
        assert "this torch differs" in wrong.explain(dst, src).reason
        with warnings.catch_warnings(), delegated(3, wrong):
            warnings.simplefilter("error")
            wrong.foreach_copy_([listed := torch.empty_like(dst)], [src])
            results = wrong.copy_(dst, src), wrong.to(src, dtype), listed
        for got in results:
            assert_same(got, src.to(dtype))
    with pytest.raises(RuntimeError, match="this torch differs"):
        wrong.table["CPUFloat8_e5m2", "CPUFloat"](x.to(E5M2), x)


def test_the_other_pairs_stay_ours(wrong):
    x = hard_values(E5M2)
    with natively(3, wrong):
        assert_same(wrong.to(x, torch.half), x.half())
        assert_same(wrong.to(x.float(), torch.half), x.half())
        wrong.to(x.float(), torch.bits8)  # torch has no such cast


def test_fused_casts_and_kernels_leave_that_cast_to_torch(wrong):
    x, q = hard_values(torch.float32), hard_values(FNUZ)
    assert_same(wrong.convert(x, E5M2), x.to(E5M2))
    assert_same(wrong.convert(x, E5M2, scale=2), (x * 2).to(E5M2))
    assert_same(wrong.kernels.mul(x, alpha=2, dtype=E5M2), (x * 2).to(E5M2))
    assert_same(wrong.dequantize(q, 3, torch.half), (q.float() * 3).half())
    assert_same(wrong.kernels.add(q, q), (q.float() * 2).to(FNUZ))
