"""The types and formats of examples/types, against ml_dtypes, gfloat and torchao."""

import gfloat
import ml_dtypes
import numpy as np
import torch
from gfloat import formats as gfloats
from processes import TESTS

import typedcopy
from typedcopy.codegen.model import Integer
from typedcopy.codegen.read.load import load
from typedcopy.testing import assert_same, hard_values

EXAMPLES = TESTS.parent / "examples/types"
GFLOATS = {
    "Float6_e2m3fn": gfloats.format_info_ocp_e2m3,
    "Float6_e3m2fn": gfloats.format_info_ocp_e3m2,
    "Float4_e2m1fn": gfloats.format_info_ocp_e2m1,
    **{f"Binary8p{p}": gfloats.format_info_p3109(8, p) for p in range(1, 8)},
}


def check_against_peers(scalar, encode, decode):
    """Every code, and every 16-bit float. `encode` gives bytes, and `decode` float32."""
    codes = torch.arange(1 << scalar.format.bits).byte()
    inputs = [hard_values(dtype) for dtype in (torch.half, torch.bfloat16)]
    theirs, info = getattr(ml_dtypes, scalar.name.lower(), None), GFLOATS.get(scalar.name)
    assert theirs or info
    if theirs:
        assert_same(decode(codes), torch.from_numpy(codes.numpy().view(theirs).astype(np.float32)))
        for x in inputs:
            if isinstance(scalar.format, Integer):  # out of range, we saturate and they give 0
                x = x[(x >= ml_dtypes.iinfo(theirs).min) & (x <= ml_dtypes.iinfo(theirs).max)]
            elif not scalar.format.signed:  # we take the magnitude, as torch does
                x = x[~x.signbit()]
            with np.errstate(all="ignore"):
                want = x.float().numpy().astype(theirs).astype(np.float32)
            assert_same(decode(encode(x)), torch.from_numpy(want))
    if info:
        values = gfloat.decode_ndarray(info, codes.long().numpy())
        assert_same(decode(codes), torch.from_numpy(values).float())
        for x in (x[~x.isnan()] for x in inputs):
            want = gfloat.round_ndarray(info, x.double().numpy(), sat=not info.num_nans)
            assert_same(decode(encode(x)), torch.from_numpy(want).float())


def check_formats(own):
    from torchao.prototype.mx_formats.mx_tensor import to_mx

    x = torch.randn(64, 256, generator=torch.Generator().manual_seed(0))
    x *= 2.0 ** torch.arange(-32, 32)[:, None]
    for name, theirs in (
        ("mxfp6_e2m3", "fp6_e2m3"),
        ("mxfp6_e3m2", "fp6_e3m2"),
        ("mxfp8_e5m2", torch.float8_e5m2),
    ):
        for src in x, x.bfloat16():
            got, want = getattr(own.formats, name).quantize(src), to_mx(src, theirs, 32)[::-1]
            for ours, right in zip(got, want, strict=True):
                assert torch.equal(ours.view(torch.uint8), right.view(torch.uint8))

    for name in "mxfp6_e2m3", "mxfp6_e3m2", "mxfp8_e5m2", "mxint8":
        info, format = getattr(gfloats, f"format_info_{name}"), getattr(own.formats, name)
        blocks = x[::5, :32]
        for block, codes, scale in zip(blocks.double().numpy(), *format.quantize(blocks)):
            stored = [scale.view(torch.uint8).item(), *codes.view(torch.uint8).tolist()]
            want = gfloat.quantize_block(info, block, gfloat.compute_scale_amax)
            assert list(gfloat.decode_block(info, stored)) == list(want)
            assert format.dequantize(codes, scale, torch.float32).tolist() == list(want)


def check_example(file):
    own = typedcopy.load(EXAMPLES / file)
    for scalar in load(EXAMPLES / file).scalars:
        dtype = getattr(own.dtypes, scalar.name)
        if scalar.carrier:
            check_against_peers(
                scalar,
                lambda x, dtype=dtype: own.to(x, dtype).view(torch.uint8),
                lambda codes, dtype=dtype: own.to(codes.view(dtype), torch.float32),
            )
    if file == "ocp.yaml":
        check_formats(own)
