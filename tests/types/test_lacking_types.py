"""Scalar types that torch lacks, as members of the table."""

import io
import math
import pickle
import shutil

import pytest
import torch
from oracle import assert_same, hard_values
from processes import TESTS, run, run_python
from torch.utils.flop_counter import FlopCounterMode

import typedcopy
from typedcopy.codegen.read.document import DeclarationError
from typedcopy.codegen.read.load import load
from typedcopy.testing import expected
from typedcopy.testing.fused_checks import limits

TYPES = TESTS / "fixtures/types.yaml"
f32, u8 = torch.float32, torch.uint8


@pytest.fixture(scope="module")
def own():
    return typedcopy.load(TYPES)


def through(own, values, dtype, **options):
    return own.to(own.convert(torch.as_tensor(values), dtype, **options), f32).tolist()


def test_the_kit_passes_every_pair_and_format(own):
    lines = run("-m", "typedcopy", "test", TYPES).stdout.splitlines()
    assert {"convert: ok", "quantize: ok", "fp6: ok", "int2: ok"} <= {*lines}
    assert any(line.split() == ["E2M3", "7", *"." * 10] for line in lines)


@pytest.mark.slow
def test_the_kit_passes_them_on_the_emulated_device(tmp_path):
    emulated = TESTS / "emulated"
    for file in *emulated.glob("*.h"), emulated / "declarations.yaml":
        shutil.copy(file, tmp_path)
    (tmp_path / "types.yaml").write_text(TYPES.read_text().replace("backends: [CPU]", ""))
    arguments = "test", tmp_path, "--device", "emulated", "--import", "torch_emulated"
    lines = run("-m", "typedcopy", *arguments, PYTHONPATH=str(emulated)).stdout.splitlines()
    assert {"convert: ok", "quantize: ok", "fp6: ok", "int2: ok"} <= {*lines}


def test_known_values(own):
    d = own.dtypes
    assert through(own, [0.0625, 0.1875, 7.4, -1e9, math.inf], d.E2M3) == [0, 0.25, 7.5, -7.5, 7.5]
    assert own.to(torch.tensor([-1.0, math.nan]), d.E2M3).view(u8).tolist() == [0b101000, 0b100000]
    assert through(own, [1.5, 3.0, 6.0, -0.0, 1e30], d.P1) == [1, 4, 4, 0, math.inf]
    assert through(own, [1.9, -1.9, 5, -math.inf, math.nan], d.Int2) == [1, -1, 1, -2, 0]
    assert own.to(torch.tensor([-1, 2]), d.Int2).view(u8).tolist() == [3, 2]
    assert (
        own.table["CPUFloat", "CPUInt2"](torch.ones(1), torch.tensor([0xFE], dtype=u8).view(d.Int2))
        == -2
    )


@pytest.mark.parametrize("options", [{}, {"overflow": "saturate"}, {"rounding": "nearest"}])
def test_a_value_is_rounded_once(own, options):
    """Ties between powers of two go to the even code, and so up and down by turns."""
    ties = torch.tensor([3 << power for power in (0, 1, 40, 41, 58, 59)])
    for nudge, factors in (0, [4, 2] * 3), (1, [4] * 6), (-1, [2] * 6):
        want = (ties // 3 * torch.tensor(factors)).float().tolist()
        assert through(own, ties + nudge, own.dtypes.P1, **options) == want
        doubles = ties.double() * (1 + nudge * 2.0**-50)
        assert through(own, doubles, own.dtypes.P1, **options) == want


@pytest.mark.parametrize("name", ["E2M3", "P1", "UE4M3"])
def test_saturating_checked_and_stochastic_casts(own, name):
    dtype, x = getattr(own.dtypes, name), hard_values(torch.bfloat16).float()
    x = x[~x.isnan()]
    got = own.convert(x, dtype, overflow="saturate")
    assert_same(got, expected(x.clamp(*limits(dtype)), dtype))
    with pytest.raises(OverflowError, match=f"does not fit {name}"):
        own.convert(torch.tensor([1.0, 1e30]), dtype, overflow="raise")

    generator = torch.Generator().manual_seed(0)
    noisy = through(own, [1.03] * 40_000, dtype, rounding="stochastic", generator=generator)
    assert len({*noisy}) == 2 and abs(sum(noisy) / len(noisy) - 1.03) < 0.004


def test_a_nan_does_not_fit_a_type_without_one(own):
    with pytest.raises(OverflowError, match="nan, which does not fit E2M3"):
        own.convert(torch.tensor([math.nan]), own.dtypes.E2M3, overflow="raise")


def test_kernels_compute_with_the_values(own):
    d, by = own.dtypes, own.to(torch.tensor([-2, 1]), own.dtypes.Int2)
    assert own.to(own.shifted(own.to(torch.tensor(0.5), d.E2M3), by), f32).tolist() == [-1.5, 1.5]
    assert own.shifted(by, by, dtype=f32).tolist() == [-4, 2]
    with pytest.raises(RuntimeError, match="by has the dtype E2M3, but shifted declares Int2"):
        own.shifted(by, by.view(d.E2M3))


def in_place(own, x):
    dtype = own.dtypes.E2M3
    codes = own.to(x, dtype)
    target = torch.empty_like(x, dtype=u8).view(dtype)
    own.copy_(target, x)
    own.copy_(target[0], 1.5)
    own.copy_(target[1], codes[2])
    own.convert(x[3], scale=2, out=target[3])
    return own.to(target, f32)


def everything(own, x):
    dtype = own.dtypes.E2M3
    turned = own.to(own.to(x, dtype).t(), memory_format=torch.contiguous_format)
    q, scale = own.quantize(x, dtype, block=(1, -1))
    return (
        turned,
        own.to(turned, f32),
        own.dequantize(q, scale, f32, block=(1, -1)),
        own.fake_quantize(x, own.dtypes.Int2),
        own.formats.fp6.dequantize(*own.formats.fp6.quantize(x)),
    )


@pytest.mark.parametrize("setting", ["aot_eager", "inductor", "a mode"])
def test_torch_is_never_asked_to_cast(own, setting):
    torch._dynamo.reset()
    x = torch.randn(4, 16)
    want = everything(own, x)
    if setting == "a mode":
        with FlopCounterMode(display=False):
            got, written = everything(own, x), in_place(own, x)
        assert_same(written, in_place(own, x))
    else:
        got = torch.compile(everything, backend=setting, fullgraph=True)(own, x)
    for ours, right in zip(got, want, strict=True):
        assert_same(ours, right)


def test_torch_and_other_modules_refuse_a_carrier(own):
    codes = own.to(torch.ones(2), own.dtypes.E2M3)
    for call in (
        codes.float,
        lambda: typedcopy.to(codes, f32),
        lambda: typedcopy.convert(codes, f32),
    ):
        with pytest.raises(NotImplementedError):
            call()
    with pytest.raises(RuntimeError, match="cannot give one to E2M3; use fake_quantize"):
        own.to(torch.ones(2, requires_grad=True), own.dtypes.E2M3)


def test_saving_and_loading(own):
    codes, file = own.to(torch.tensor([1.0, -3.0]), own.dtypes.E2M3), io.BytesIO()
    torch.save(codes.view(u8), file)
    again = torch.load(io.BytesIO(file.getvalue())).view(own.dtypes.E2M3)
    assert own.to(again, f32).tolist() == [1, -3]


def test_a_carrier_has_one_meaning_in_a_process(own, tmp_path):
    (tmp_path / "module").write_bytes(pickle.dumps(own.to))
    script = """
        import pytest
        from typedcopy._carriers import claim
        from typedcopy.codegen.model import Integer, Scalar

        def integers(*kinds, dtype=None):
            return tuple(
                Scalar(f"T{i}", dtype or f"T{i}", Integer(*kind), carrier=not dtype and "uint1")
                for i, kind in enumerate(kinds)
            )

        assert claim(integers((3, True))) == {"T0": "uint1"}
        assert claim(integers((4, True), (3, True))) == {"T0": "uint2", "T1": "uint1"}
        with pytest.raises(ValueError, match="already carries T0, with other traits"):
            claim(integers((5, True), dtype="uint1"))
        with pytest.raises(ValueError, match="no dtype is left to carry T16"):
            claim(integers(*[(6, True)] * 17))
        assert claim(integers((6, False))) == {"T0": "uint3"}
    """
    run_python(script)
    carrier = str(own.dtypes.E2M3).removeprefix("torch.")
    run_python(f"""
        import pickle, pytest
        from typedcopy._carriers import claim
        from typedcopy.codegen.model import Integer, Scalar

        claim((Scalar("Other", "{carrier}", Integer(5, True)),))
        with pytest.raises(ValueError, match="E2M3 needs torch.{carrier}"):
            pickle.loads(open({str(tmp_path / "module")!r}, "rb").read())
    """)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ([f"T{i}: {{kind: signed, bits: 2}}" for i in range(19)], "19 types .* only 18 free"),
        (["T: {kind: signed, bits: 2, dtype: int8}"], "take T for its own int8; leave out dtype"),
        (
            ["T: {kind: float, exponent_bits: 4, mantissa_bits: 3, nan: none, dtype: uint8}"],
            "take T for its own uint8",
        ),
        (["T: {kind: signed, bits: 16}"], "with more than 8 it needs a dtype"),
        (["T: {kind: bool}"], "lacks dtype, which only a float or an integer may"),
        (["T: {kind: float, exponent_bits: 3, mantissa_bits: 0}"], "needs a mantissa bit"),
        (["T: {kind: float, exponent_bits: 1, mantissa_bits: 2}"], "has no normal number"),
        (
            [
                "T: {kind: float, exponent_bits: 2, mantissa_bits: 1,"
                "   nan: none, overflow: nonfinite}"
            ],
            "must saturate",
        ),
    ],
)
def test_what_cannot_be_declared(tmp_path, entries, message):
    (tmp_path / "own.yaml").write_text("\n  ".join(["scalar_types:", *entries]))
    with pytest.raises(DeclarationError, match=message):
        load(tmp_path / "own.yaml")
