"""Kernels from a declaration file, compared with torch's own for the same job."""

import itertools
from functools import partial
from pathlib import Path

import torch

from .._load import load
from .race import OURS, Case, memcpy
from .suites import Suite, bf16, e4m3, f32, sample

_DECLARATIONS = Path(__file__).with_suffix(".yaml")
_OPTIONS = {"lr": 1e-3, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0.01}


def updates() -> Suite:
    def adamw(count: int, dtype: torch.dtype, rounding: str) -> Case:
        state = [sample((count,), dtype).clone() for _ in range(4)]
        ours = partial(load(_DECLARATIONS).adamw, *state, **_OPTIONS, rounding=rounding)
        lists = [*([each] for each in state), [], [torch.tensor(1e4)]]
        fused = partial(torch._fused_adamw_, *lists, **_OPTIONS, amsgrad=False, maximize=False)
        return Case(count, {OURS: ours, "torch": fused, "memcpy": memcpy(7 * state[0].nbytes)})

    def gather(dtype: torch.dtype) -> Case:
        cache, table = sample((4096, 32768 // dtype.itemsize), dtype), torch.randperm(4096)[:64]
        ours = partial(load(_DECLARATIONS).gather, cache, table)
        return Case(64 * cache.shape[1], {OURS: ours, "torch": lambda: cache[table]})

    kinds = (f32, "nearest"), (bf16, "nearest"), (bf16, "stochastic")
    for power, (dtype, rounding) in itertools.product((16, 20, 24), kinds):
        label = f"AdamW 2^{power} {str(dtype).removeprefix('torch.')} {rounding}"
        yield label, partial(adamw, 1 << power, dtype, rounding)
    yield "gather 64 pages of 128 MiB, float8", partial(gather, e4m3)
    yield "gather 64 pages of 128 MiB, bfloat16", partial(gather, bf16)
