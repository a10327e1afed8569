"""The fused casts, for one set of declarations."""

from collections.abc import Callable, Sequence
from typing import Literal, cast, get_args

import torch
from torch import Tensor

from ._binding import Binding, operations

# In the order of their C++ enums: see ops/rules.h.
Overflow = Literal["torch", "saturate", "raise"]
Rounding = Literal["torch", "nearest", "stochastic"]
_MODES = {"overflow": get_args(Overflow), "rounding": get_args(Rounding)}


def _mode(name: str, value: str) -> int:
    if value not in _MODES[name]:
        raise ValueError(
            f"{name} must be one of {', '.join(map(repr, _MODES[name]))}, not {value!r}"
        )
    return _MODES[name].index(value)


def _seed(generator: torch.Generator | None) -> int:
    device = generator.device if generator else "cpu"
    return int(torch.randint(-(2**63), 2**63 - 1, (), generator=generator, device=device))


class FusedCasts:
    def __init__(self, binding: Callable[[], Binding]) -> None:
        self._binding, self._native = binding, operations(binding)

    def __reduce__(self) -> tuple[object, ...]:
        return FusedCasts, (self._binding,)

    def convert(
        self,
        src: Tensor,
        dtype: torch.dtype | None = None,
        *,
        scale: Tensor | float | None = None,
        bias: Tensor | float | None = None,
        overflow: Overflow = "torch",
        rounding: Rounding = "torch",
        generator: torch.Generator | None = None,
        memory_format: torch.memory_format = torch.preserve_format,
        out: Tensor | None = None,
    ) -> Tensor:
        """Returns `(src.float() * scale + bias).to(dtype)`, bit for bit, in one pass.

        The arithmetic is in double if `src` or `dtype` has 64 bits. `dtype` defaults to that of
        `out`, or else of `src`. Without `scale` and `bias`, only the cast is left.

        `overflow="saturate"` clamps to the finite range of `dtype`. `"raise"` gives an
        OverflowError for the first value that does not fit, and leaves `out` untouched.

        `rounding="nearest"` rounds once, ties to even, and to integers too. `"stochastic"`, for
        floats of 16 bits or fewer, rounds up with the probability that makes the mean exact. It
        draws one number from `generator`, which then fixes every bit of the result.

        Gradients reach `src`, `scale` and `bias`, straight through rounding and saturation. If
        one is needed, an integer `dtype` or an `out` raises.
        """
        modes = _mode("overflow", overflow), _mode("rounding", rounding)
        if not isinstance(generator, torch.Generator | None):
            raise TypeError(f"generator must be a torch.Generator, not {type(generator).__name__}")
        seed = _seed(generator) if rounding == "stochastic" else 0
        arguments = src, dtype, scale, bias, *modes, seed, memory_format, out
        return cast(Tensor, self._native("convert", *arguments))

    def quantize(
        self, src: Tensor, dtype: torch.dtype, *, block: Sequence[int] | None = None
    ) -> tuple[Tensor, Tensor]:
        """Returns `(q, scale)`, with `q` in `torch.int8` or a signed float8 type.

        `block` is a size for each dimension, with -1 for all of it: `(1, -1)` scales each row,
        `(128, 128)` each tile. None is the whole tensor. `scale` has one float32 for each block:
        its largest magnitude over the largest value of `dtype`. `q` is `src / scale`, rounded to
        nearest and saturated.

        A block of zeros has the scale 0. One with a NaN or an infinity has that as its scale,
        and comes back from `dequantize` as all NaN. A `src` that needs a gradient raises.
        """
        return cast("tuple[Tensor, Tensor]", self._native("quantize", src, dtype, block))

    def dequantize(
        self,
        q: Tensor,
        scale: Tensor | float,
        dtype: torch.dtype,
        *,
        block: Sequence[int] | None = None,
        out: Tensor | None = None,
    ) -> Tensor:
        """Returns `(q.float() * scale).to(dtype)`, with each scale spread over its block.

        `block` is the one that `quantize` was given. Gradients reach `q` and `scale`. If one is
        needed, an integer `dtype` or an `out` raises.
        """
        return cast(Tensor, self._native("dequantize", q, scale, dtype, block, out))
