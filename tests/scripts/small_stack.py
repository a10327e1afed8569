"""Runs the deepest plans on a thread with 64 KiB of stack. A fault ends the process."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

import typedcopy
from typedcopy import convert, dequantize, kernels, quantize

examples = typedcopy.load(Path(__file__).parents[2] / "examples/kernels.yaml")
x, deep = torch.randn(700, 900), torch.randn([3] * 12)
scattered = torch.randn([2] * 20).permute(*range(0, 20, 2), *range(1, 20, 2))


def accelerated():
    with typedcopy.accelerate():
        return x.t().contiguous().half()


def gradient(function, leaf):
    leaf = leaf.clone().requires_grad_()
    result = function(leaf)
    return torch.autograd.grad(result, leaf, result.detach())[0]


def shifted():
    y = x.clone()
    return typedcopy.copy_(y.t()[1:], y.t()[:-1])


def in_a_list():
    dsts = [torch.empty(100, 700, dtype=torch.half) for _ in range(9)]
    typedcopy.foreach_copy_(dsts, x.t().split(100))
    return torch.cat(dsts)


def refused():
    try:
        convert(x.t(), torch.int8, scale=1000, overflow="raise")
    except OverflowError as error:
        return torch.tensor(list(str(error).encode()))


def stochastic():
    generator = torch.Generator().manual_seed(0)
    return convert(x.t(), torch.bfloat16, rounding="stochastic", generator=generator)


def round_trip(src, block):
    return dequantize(*quantize(src, torch.float8_e4m3fn, block=block), torch.half, block=block)


CALLS = [
    accelerated,
    shifted,
    in_a_list,
    refused,
    stochastic,
    lambda: typedcopy.to(scattered, torch.half, memory_format=torch.contiguous_format),
    lambda: torch.tensor(len(typedcopy.explain(x[1:].t(), x[:-1].t()).kernel)),
    lambda: convert(x.t(), scale=x[:, 0].half(), bias=1, out=torch.empty(900, 700)),
    lambda: round_trip(x.t().double(), (1, -1)),
    lambda: round_trip(x, (128, 128)),
    lambda: round_trip(deep, (2,) * 12),
    lambda: kernels.fma(x.t(), x.t().contiguous(), x[:, 0], dtype=torch.half),
    lambda: kernels.reduce(x.t().to(torch.float8_e5m2)).float(),
    lambda: gradient(lambda w: kernels.mul(scattered, w), torch.ones([1, 2] * 10)),
    lambda: torch.vmap(torch.func.grad(lambda w: kernels.reduce(convert(w, scale=w))))(x.t()),
    lambda: gradient(examples.laplacian, x.t()),
]

torch.func.grad(torch.sum)(x)  # its first call imports more than a small stack can
threading.stack_size(64 << 10)
with ThreadPoolExecutor(1) as small:
    for number, call in enumerate(CALLS):
        print(number, file=sys.stderr, flush=True)
        assert torch.equal(small.submit(call).result(), call())
assert typedcopy.stats().delegated == 0
