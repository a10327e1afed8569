"""The fused casts, for one set of declarations."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from ._interface import Interface


def seed_for(rounding: str, generator: torch.Generator | None) -> Tensor | None:
    """Drawn by one of torch's operators, which every transform knows to be random."""
    if not (generator is None or isinstance(generator, torch.Generator)):
        raise TypeError(f"generator must be a torch.Generator, not {type(generator).__name__}")
    if rounding != "stochastic":
        return None
    if generator is None:
        return torch.randint(-(2**63), 2**63 - 1, (), device="cpu")
    return torch.randint(
        -(2**63), 2**63 - 1, (), generator=generator, device=generator.device
    ).cpu()


class FusedCasts:
    def __init__(self, interface: Interface) -> None:
        self._interface = interface
        self._convert = interface.builtin(self.convert, is_elementwise=True, is_random=True)
        self._convert_or_raise = interface.builtin(
            "convert_or_raise", is_elementwise=True, is_random=True
        )
        self._quantize = interface.builtin(self.quantize, is_random=True)
        self._dequantize = interface.builtin(self.dequantize)
        self._fake_quantize = interface.builtin(self.fake_quantize, is_random=True)

    def __reduce__(self) -> tuple[object, ...]:
        return FusedCasts, (self._interface,)

    def convert(
        self,
        src: Tensor,
        dtype: torch.dtype | None = None,
        *,
        scale: Tensor | float | None = None,
        bias: Tensor | float | None = None,
        overflow: Literal["torch", "saturate", "raise"] | None = None,
        rounding: Literal["torch", "nearest", "stochastic"] = "torch",
        generator: torch.Generator | None = None,
        memory_format: torch.memory_format = torch.preserve_format,
        out: Tensor | None = None,
    ) -> Tensor:
        """Returns `(src.float() * scale + bias).to(dtype)`, bit for bit, in one pass.

        The arithmetic is in double if `src` or `dtype` has 64 bits. `dtype` defaults to that of
        `out`, or else of `src`; but integers with a float `scale` or `bias` need one. Without
        `scale` and `bias`, only the cast is left.

        `overflow="saturate"` clamps to the finite range of `dtype`. `"raise"` gives an
        OverflowError for the first value that does not fit, and leaves `out` untouched. `"torch"`
        does as a plain cast does, and is the default unless an integer result is scaled or biased:
        that saturates.

        `rounding="nearest"` rounds once, ties to even, and to integers too. `"stochastic"`, for
        floats of 16 bits or fewer, rounds up with the probability that makes the mean exact. It
        draws one number from `generator`, which then fixes every bit of the result.

        Gradients reach `src`, `scale` and `bias`, straight through rounding and saturation. If
        one is needed, an integer `dtype` or an `out` raises. So does a `scale` with float8 on
        either side, since that would round the gradient away: use `fake_quantize`.
        """
        seed = seed_for(rounding, generator)
        operator = self._convert_or_raise if overflow == "raise" else self._convert
        result: Tensor = operator.call(
            out, src, dtype, scale, bias, overflow, rounding, seed, memory_format
        )
        return result

    def quantize(
        self,
        src: Tensor,
        dtype: torch.dtype,
        *,
        block: Sequence[int] | None = None,
        scale: Tensor | float | None = None,
        rounding: Literal["nearest", "stochastic"] = "nearest",
        generator: torch.Generator | None = None,
        memory_format: torch.memory_format = torch.preserve_format,
    ) -> tuple[Tensor, Tensor]:
        """Returns `(q, scale)`, with `q` in `torch.int8` or a signed float8 type.

        `block` is a size for each of the last dimensions, with -1 for all of one: `(1, -1)` scales
        each row, `(128, 128)` each tile of each matrix. None is the whole tensor. `scale` has one
        float32 for each block: the one given, or else the block's largest magnitude over the
        largest value of `dtype`. `q` is `src / scale`, rounded and saturated. `rounding` and
        `generator` are as in `convert`.

        A block of zeros has the scale 0. One with a NaN or an infinity has that as its scale,
        and comes back from `dequantize` as all NaN. A given scale is returned as NaN if its block
        has a NaN, or if it is 0 and its block is not. A `src` that needs a gradient raises.
        """
        seed = seed_for(rounding, generator)
        results: tuple[Tensor, Tensor] = self._quantize.call(
            None, src, dtype, block, scale, rounding, seed, memory_format
        )
        return results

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

        `block` is the one that `quantize` was given. An integer result saturates. Gradients reach
        `q` and `scale`. If one is needed, an integer `dtype` or an `out` raises, and so does a
        gradient in float8: to train through a quantised weight, use `fake_quantize`.
        """
        result: Tensor = self._dequantize.call(out, q, scale, dtype, block)
        return result

    def fake_quantize(
        self,
        src: Tensor,
        dtype: torch.dtype,
        *,
        block: Sequence[int] | None = None,
        scale: Tensor | float | None = None,
        rounding: Literal["nearest", "stochastic"] = "nearest",
        generator: torch.Generator | None = None,
    ) -> Tensor:
        """Returns `src` after `quantize` to `dtype` and `dequantize` back to its own dtype.

        The gradient passes straight through to each element that does not saturate. A given `scale`
        has a gradient too, as in torch's learnable fake quantiser: each element gives it
        `q - src / scale`, or only `q` if it saturates.
        """
        seed = seed_for(rounding, generator)
        result: Tensor = self._fake_quantize.call(None, src, dtype, block, scale, rounding, seed)
        return result
