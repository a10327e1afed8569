"""Kernels and scalar types from declaration files, compared with other libraries' own."""

import importlib.util
import itertools
from functools import partial
from pathlib import Path

import torch

from .._load import load
from ..codegen.read.load import load as read
from .race import OURS, Case, memcpy
from .suites import Suite, bf16, e4m3, f32, sample, u8

_KERNELS = Path(__file__).with_name("updates.yaml")
_TYPES = Path(__file__).with_name("own_types.yaml")
_OPTIONS = {"lr": 1e-3, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0.01}


def updates() -> Suite:
    def adamw(count: int, dtype: torch.dtype, rounding: str) -> Case:
        state = [sample((count,), dtype).clone() for _ in range(4)]
        ours = partial(load(_KERNELS).adamw, *state, **_OPTIONS, rounding=rounding)
        lists = [*([each] for each in state), [], [torch.tensor(1e4)]]
        fused = partial(torch._fused_adamw_, *lists, **_OPTIONS, amsgrad=False, maximize=False)
        return Case(count, {OURS: ours, "torch": fused, "memcpy": memcpy(7 * state[0].nbytes)})

    def gather(dtype: torch.dtype) -> Case:
        cache, table = sample((4096, 32768 // dtype.itemsize), dtype), torch.randperm(4096)[:64]
        ours = partial(load(_KERNELS).gather, cache, table)
        return Case(64 * cache.shape[1], {OURS: ours, "torch": lambda: cache[table]})

    kinds = (f32, "nearest"), (bf16, "nearest"), (bf16, "stochastic")
    for power, (dtype, rounding) in itertools.product((16, 20, 24), kinds):
        label = f"AdamW 2^{power} {str(dtype).removeprefix('torch.')} {rounding}"
        yield label, partial(adamw, 1 << power, dtype, rounding)
    yield "gather 64 pages of 128 MiB, float8", partial(gather, e4m3)
    yield "gather 64 pages of 128 MiB, bfloat16", partial(gather, bf16)


def own_types() -> Suite:
    """Each cast races ml_dtypes, and our own cast with e4m3 in place of the declared type."""

    def cast(name: str, wide: torch.dtype, count: int, encodes: bool) -> Case:
        own, values = load(_TYPES), sample((count,), wide, signed=True) / 32

        def pair(dtype: torch.dtype) -> tuple[torch.Tensor, torch.Tensor]:
            codes = own.to(values, dtype)
            return (codes, values) if encodes else (torch.zeros_like(values), codes)

        dst, src = pair(getattr(own.dtypes, name))
        contenders = {OURS: partial(own.copy_, dst, src), "e4m3": partial(own.copy_, *pair(e4m3))}
        if importlib.util.find_spec("ml_dtypes"):
            import ml_dtypes
            import numpy as np

            types = [
                getattr(ml_dtypes, name.lower()),
                np.float32 if wide == f32 else ml_dtypes.bfloat16,
            ]
            to, source = types if encodes else reversed(types)
            arrays = dst.view(u8).numpy().view(to), src.view(u8).numpy().view(source)
            contenders["ml_dtypes"] = partial(np.copyto, *arrays, casting="unsafe")
        return Case(count, contenders)

    names = [scalar.name for scalar in read(_TYPES).scalars if scalar.carrier]
    for power, name, wide in itertools.product((16, 24), names, (f32, bf16)):
        other = str(wide).removeprefix("torch.")
        yield f"2^{power} {other} -> {name}", partial(cast, name, wide, 1 << power, True)
        yield f"2^{power} {name} -> {other}", partial(cast, name, wide, 1 << power, False)
