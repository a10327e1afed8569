"""A call of every operator, shipped and loaded."""

from collections import namedtuple
from functools import cache

import torch
from kernel_checks import EXAMPLES, OWN

import typedcopy
from typedcopy import convert, dequantize, fake_quantize, formats, kernels, quantize
from typedcopy.testing.values import numbers

E4M3, bf16, f32, f64 = torch.float8_e4m3fn, torch.bfloat16, torch.float32, torch.float64

# `make(rows, seed)` gives the function's tensors.
Case = namedtuple("Case", "function make is_differentiable", defaults=[True])
NAMES = [
    "convert",
    "convert_plain",
    "convert_number",
    "convert_double",
    "convert_int8",
    "convert_out",
    "convert_raise",
    "quantize",
    "quantize_whole",
    "quantize_given",
    "dequantize",
    "dequantize_out",
    "fake_quantize",
    "fake_quantize_given",
    "formats_quantize",
    "formats_dequantize",
    "formats_fake_quantize",
    "add",
    "mul",
    "div",
    "fma",
    "add_out",
    "transpose",
    "stride",
    "inflate",
    "reduce",
    "scaled_add",
    "laplacian",
    "masked_step",
    "take",
]


def floats(*shapes, dtype=f32):
    """None in a shape stands for the number of rows. The first tensor is transposed."""

    def make(rows=5, seed=0):
        sizes = [[rows if n is None else n for n in shape] for shape in shapes]
        tensors = [
            numbers(torch.Size(s).numel(), dtype, seed + i).view(s) for i, s in enumerate(sizes)
        ]
        return [tensors[0].mT.contiguous().mT, *tensors[1:]]

    return make


def _with_mask(rows=5, seed=0):
    weight, state = floats((None, 8), (8,))(rows, seed)
    return [weight.to(bf16), state, weight > 0]


def _with_indices(rows=5, seed=0):
    return [*floats((None, 8))(rows, seed), (torch.arange(rows + 2) * 7 + seed) % rows]


def _with_double(rows=5, seed=0):
    return [*floats((None, 8))(rows, seed), torch.tensor(1 / 3 + seed, dtype=f64)]


def _in_each_format(function, x):
    options = {"int4": {"block": 32}, "int4_affine": {"block": -1}}
    return [
        getattr(getattr(formats, n), function)(x, **options.get(n, {})) for n in formats.__all__
    ]


def _from_each_format(codes, scales):
    """The inputs are bytes, as in a checkpoint."""
    wide, out = scales.to(bf16), torch.empty_like(codes + scales[:, :1], dtype=f32)
    return (
        formats.mxfp4.dequantize(codes, scales),
        formats.mxfp8.dequantize(codes, scales[:, :2], out=out),
        formats.nvfp4.dequantize(codes[:, :32], scales.to(E4M3), wide[0, 0], f32),
        formats.int4.dequantize(codes, wide),
        formats.int4_affine.dequantize(codes, wide, scales.to(torch.int8)),
    )


def _with_bytes(rows=5, seed=0):
    return [(x.abs() * 20 + 9).to(torch.uint8) for x in floats((None, 64), (None, 4))(rows, seed)]


@cache
def cases():
    examples, own = typedcopy.load(EXAMPLES), typedcopy.load(OWN)
    matrix, rows = floats((None, 8)), floats((None, 8), (None, 1), (8,))
    found = {
        "convert": Case(
            lambda x, s, b: convert(x, bf16, scale=s, bias=b, overflow="saturate"), rows
        ),
        "convert_plain": Case(lambda x: convert(x[:, ::2], f64), matrix),
        "convert_number": Case(
            lambda x: convert(x, scale=0.3, bias=-1, memory_format=torch.contiguous_format), matrix
        ),
        "convert_double": Case(lambda x, s: convert(x, scale=s), _with_double),
        "convert_int8": Case(
            lambda x: convert(x, torch.int8, scale=9, rounding="nearest"), matrix, False
        ),
        "convert_out": Case(
            lambda x: convert(x, scale=3, out=torch.empty_like(x, dtype=bf16)), matrix, False
        ),
        "convert_raise": Case(lambda x: convert(x, torch.half, scale=3, overflow="raise"), matrix),
        "quantize": Case(lambda x: quantize(x, torch.int8, block=(2, 3)), matrix, False),
        "quantize_whole": Case(lambda x: quantize(x, torch.int8), matrix, False),
        "quantize_given": Case(
            lambda x, s: quantize(x, torch.int8, block=(-1,), scale=s / 20),
            floats((None, 8), (None,)),
            False,
        ),
        "dequantize": Case(
            lambda q, s: dequantize(q, s, bf16, block=(1, 3)), floats((None, 8), (None, 3))
        ),
        "dequantize_out": Case(
            lambda q: dequantize(q, 0.5, f32, out=torch.empty_like(q)), matrix, False
        ),
        "fake_quantize": Case(lambda x: fake_quantize(x, E4M3, block=(4,)), matrix),
        "fake_quantize_given": Case(
            lambda x, s: fake_quantize(x, torch.int8, block=(-1,), scale=s / 100),
            floats((None, 8), (None,)),
        ),
        "formats_quantize": Case(
            lambda x: _in_each_format("quantize", x), floats((None, 64)), False
        ),
        "formats_dequantize": Case(_from_each_format, _with_bytes, False),
        "formats_fake_quantize": Case(
            lambda x: torch.stack(_in_each_format("fake_quantize", x)), floats((None, 64))
        ),
        "add": Case(lambda x, y, _: kernels.add(x, y, 2, -0.5), rows),
        "mul": Case(lambda x: kernels.mul(x, alpha=3, dtype=f64), matrix),
        "div": Case(lambda x: kernels.div(1.5, x), matrix),
        "fma": Case(kernels.fma, rows),
        "add_out": Case(lambda x: kernels.add(x, 1, out=torch.empty_like(x)), matrix, False),
        "transpose": Case(lambda x: kernels.transpose(x, (-1, 0)), matrix),
        "stride": Case(lambda x: kernels.stride(x, (2, 3)), matrix),
        "inflate": Case(lambda x: kernels.inflate(x, (2, 3)), matrix),
        "reduce": Case(kernels.reduce, matrix),
        "scaled_add": Case(lambda x, y, _: examples.scaled_add(x, y, 2), rows),
        "laplacian": Case(lambda u: examples.laplacian(u, 0.5), matrix),
        "masked_step": Case(own.masked_step, _with_mask),
        "take": Case(own.take, _with_indices),
    }
    assert list(found) == NAMES
    return found
