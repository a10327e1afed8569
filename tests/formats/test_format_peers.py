"""Block formats against the libraries that read and write them, traps included."""

import pytest
import torch
from bitsandbytes import functional as bitsandbytes
from compressed_tensors import quantization
from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
from compressed_tensors.compressors.pack_quantized.helpers import pack_to_int32, unpack_from_int32
from compressed_tensors.quantization.lifecycle import forward
from compressed_tensors.quantization.utils import calculate_qparams
from format_checks import NF4, seeded
from oracle import assert_same, name
from torchao.prototype.mx_formats.config import ScaleCalculationMode
from torchao.prototype.mx_formats.mx_tensor import to_dtype, to_mx
from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

import typedcopy
from typedcopy.formats import int4, int4_affine, mxfp4, mxfp8, nvfp4
from typedcopy.testing.format_checks import DTYPES, RULES
from typedcopy.testing.values import weights

bf16, f32, u8 = torch.bfloat16, torch.float32, torch.uint8
MX = {torch.float4_e2m1fn_x2: mxfp4, torch.float8_e4m3fn: mxfp8}
BYTES = torch.arange(256, dtype=u8)


def every_code_and_scale(codes_in_block):
    """Row i has every byte of codes, and the scale byte i."""
    return BYTES.repeat(256, 1), BYTES[:, None].repeat(1, 256 // codes_in_block)


def matrix(dtype):
    """Over most of float32's range, with a row of zeros and one with an infinity."""
    x = weights(256 * 256, f32).view(256, 256) * torch.linspace(-100, 110, 256).exp2()[:, None]
    x[7], x[9, 0] = 0, torch.inf
    return x.to(dtype)


@pytest.mark.parametrize("dtype", [bf16, f32], ids=name)
@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("element", MX, ids=name)
def test_mx_encoding_is_torchaos(element, rule, dtype):
    x = matrix(dtype)
    scales, codes = to_mx(x, element, 32, ScaleCalculationMode(rule))
    got = MX[element].quantize(x, scale_rounding=rule)
    rows = x.isfinite().all(1) | (rule != "rceil")  # there it gives an infinity the largest scale
    assert torch.equal(got[0].view(u8)[rows], codes.view(u8)[rows])
    assert torch.equal(got[1].view(u8)[rows], scales.view(u8)[rows])
    assert torch.equal(MX[element].quantize(x, scales=scales)[0].view(u8), codes.view(u8))


def test_torchaos_rceil_is_one_too_low_just_above_a_power_of_two():
    x = torch.full((32,), 6 * 2.0**20).nextafter(torch.tensor(torch.inf))
    theirs = to_mx(x, torch.float4_e2m1fn_x2, 32, ScaleCalculationMode.RCEIL)[0]
    assert (theirs.float(), mxfp4.quantize(x, scale_rounding="rceil")[1].float()) == (2**20, 2**21)


@pytest.mark.parametrize("dtype", [bf16, f32], ids=name)
@pytest.mark.parametrize("element", MX, ids=name)
def test_mx_decoding_is_torchaos(element, dtype):
    is_packed = MX[element] is mxfp4
    codes, scales = every_code_and_scale(16 if is_packed else 32)
    want = to_dtype(codes if is_packed else codes.view(element), scales, element, 32, dtype)
    assert_same(MX[element].dequantize(codes, scales, dtype), want)


@pytest.mark.parametrize("dtype", [bf16, f32], ids=name)
def test_gpt_oss_is_decoded_as_by_transformers(dtype):
    codes, scales = (part.view(2, 128, -1) for part in every_code_and_scale(16))
    want = convert_moe_packed_tensors(codes.unflatten(-1, (16, 16)), scales, dtype=dtype)
    got = torch.empty_like(want)
    mxfp4.dequantize(codes, scales, out=got.mT)
    assert got[1, :, -1].isnan().all()  # the scale 255, which it reads as 2^128
    got[1, :, -1] = want[1, :, -1]
    assert_same(got, want)


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
def test_nvfp4_decoding_is_torchaos_and_compressed_tensors(dtype):
    codes, scales = every_code_and_scale(8)
    scales, g = scales.view(torch.float8_e4m3fn), torch.tensor(0.0123)
    want = NVFP4Tensor(codes, scales, 16, dtype, g).dequantize(dtype)
    assert_same(nvfp4.dequantize(codes, scales, g, dtype), want)

    values, inverse = unpack_fp4_from_uint8(codes, 256, 512, f32), 1 / g[None]
    arguments = quantization.preset_name_to_scheme("NVFP4", []).weights
    want = forward.dequantize(values, scales.float(), None, arguments, f32, inverse).to(dtype)
    assert_same(nvfp4.dequantize(codes, scales, inverse_global_scale=inverse, dtype=dtype), want)


def int4_arguments(codec, block):
    return quantization.QuantizationArgs(
        num_bits=4, symmetric=codec is int4, strategy="group", group_size=block
    )


@pytest.mark.parametrize("block", [32, 128, 256])
@pytest.mark.parametrize("codec", [int4, int4_affine], ids=repr)
def test_int4_encoding_is_compressed_tensors(codec, block):
    x, arguments = matrix(f32).nan_to_num(posinf=1), int4_arguments(codec, block)
    x[11], x[12] = x[11].abs(), -x[12].abs()
    scales, zero_points = calculate_qparams(*x.unflatten(1, (-1, block)).aminmax(dim=2), arguments)
    codes = forward.quantize(x, scales, zero_points, arguments, torch.int8)
    want = pack_to_int32(codes, 4).view(u8), scales, zero_points
    given = {"zero_points": zero_points} if codec is int4_affine else {}
    for ours, theirs in zip(codec.quantize(x, scales=scales, **given), want):
        assert_same(ours, theirs)


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize("codec", [int4, int4_affine], ids=repr)
def test_int4_decoding_is_compressed_tensors(codec, dtype):
    codes = BYTES.repeat(256, 1).view(torch.int32)
    scales = weights(1024, dtype, is_hard=True).view(256, 4)
    zero_points = [torch.randint(-8, 8, (256, 4), generator=seeded(0)).char()] * (codec is not int4)
    values = unpack_from_int32(codes, 4, torch.Size([256, 512]))
    want = forward.dequantize(values, scales, *zero_points, args=int4_arguments(codec, 128))
    assert_same(codec.dequantize(codes, scales, *zero_points, dtype), want)


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
def test_the_nf4_example_is_bitsandbytes(dtype):
    nf4, x = typedcopy.load(NF4).formats.nf4, weights(256 * 512, dtype).view(256, 512)
    codes, state = bitsandbytes.quantize_4bit(x, blocksize=64, quant_type="nf4")
    scales = state.absmax.view(256, 8)
    for stored in codes, BYTES.repeat(256).view_as(codes):
        want = bitsandbytes.dequantize_4bit(stored, state)
        assert_same(nf4.dequantize(stored.view(256, -1), scales, dtype), want)
    got = nf4.quantize(x)
    assert_same(got[1], scales)
    # It multiplies by the reciprocal of the scale, which can tip a near tie.
    assert (got[0].view(-1) != codes.view(-1)).float().mean() < 1e-3
