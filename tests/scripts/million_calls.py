"""Makes a million calls of every kind, errors too, and prints what the process has more of."""

import contextlib
import ctypes
import gc
import json
import sys

import torch

import typedcopy
from typedcopy import kernels


class Heap(ctypes.Structure):
    """glibc's mallinfo2."""

    _fields_ = (("fields", ctypes.c_size_t * 10),)


def held():
    gc.collect()
    libc = ctypes.CDLL(None)
    libc.mallinfo2.restype = Heap
    fields = libc.mallinfo2().fields
    return {
        "heap bytes": fields[4] + fields[7],  # mapped apart, and in use in the arenas
        "Python blocks": sys.getallocatedblocks(),
        "references": sum(sys.getrefcount(t) + t._use_count() for t in (x, half, leaf, q, scale)),
    }


def failing(function, *arguments, **options):
    with contextlib.suppress(RuntimeError, TypeError, OverflowError):
        function(*arguments, **options)
        sys.exit(f"{function} did not fail")


x, half, leaf = torch.ones(4, 8), torch.ones(4, 8).half(), torch.ones(4, 8, requires_grad=True)
q, scale = typedcopy.quantize(x, torch.int8, block=(1, -1))
function = typedcopy.table["CPUHalf", "CPUFloat"]
COMMON = [
    lambda: typedcopy.copy_(half, x),
    lambda: typedcopy.copy_(half, 1.5),
    lambda: typedcopy.copy_(x[:, 1:], x[:, :-1]),
    lambda: typedcopy.to(x.t(), "cpu", torch.int8, copy=True),
    lambda: typedcopy.to(leaf, torch.half),
    lambda: typedcopy.foreach_copy_([half, half], [x, x]),
    lambda: function(half, x),
    lambda: kernels.fma(x, x, x, out=half),
    lambda: kernels.reduce(kernels.stride(x, (1, 2))),
    lambda: typedcopy.convert(x, torch.half, scale=scale, bias=1),
    lambda: typedcopy.quantize(x, torch.int8, block=(1, -1)),
    lambda: typedcopy.dequantize(q, scale, torch.half, block=(1, -1)),
]
SLOW = [
    lambda: typedcopy.explain(half, x),
    lambda: torch.autograd.grad(kernels.mul(leaf, leaf), leaf, x),
    lambda: torch.ops.typedcopy.fake_quantize(leaf, torch.int8, None, None, 0.1, "nearest", None),
    lambda: typedcopy.accelerate()(x.half)(),
    lambda: failing(typedcopy.copy_, half, x.t()),
    lambda: failing(kernels.add, x, "y"),
    lambda: failing(typedcopy.convert, x, torch.int8, scale=999, overflow="raise"),
]
ROUND = COMMON * 20 + SLOW


def run(rounds):
    for call in ROUND * rounds:
        call()
    return held()


before, after = run(100), run(1_000_000 // len(ROUND) + 1)
print(json.dumps({name: after[name] - before[name] for name in before}))
