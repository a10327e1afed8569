"""One copy to try, as plain data, and the judgement of what a function makes of it."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from .layouts import MARGIN, View, guarded
from .oracle import differs, expected, is_defined
from .places import CPU, moved, pinned, wait_for
from .values import DTYPES, WORDS, as_rows, from_rows

CopyFunction = Callable[[Tensor, Tensor, bool], object]  # of dst, src and non_blocking

BUSY_BYTES = 1 << 24  # an upload that keeps a GPU's stream busy for longer than a call takes


@dataclass(frozen=True)
class Operand:
    """The dst or the src of a case."""

    dtype: torch.dtype
    view: View
    device: torch.device = CPU
    is_pinned: bool = False
    is_conj: bool = False
    is_neg: bool = False

    def lazily(self, tensor: Tensor) -> Tensor:
        tensor = tensor.conj() if self.is_conj else tensor
        return torch._neg_view(tensor) if self.is_neg else tensor

    def of(self, memory: Tensor) -> Tensor:
        return self.lazily(self.view.of(memory))


class Fault(NamedTuple):
    problem: str
    assertion: str = ""  # a line of Python that fails, in the names of script.py
    error: Exception | None = None  # what the copy raised


@dataclass(frozen=True, eq=False)
class Case:
    """A copy between two views. `tensors()` makes them, and `fault(copy)` judges a function."""

    dst: Operand
    src: Operand
    values: Tensor  # flat, on the CPU. They are repeated to fill the memory of src
    non_blocking: bool = False
    on_side_stream: bool = False  # on which the operands are still on their way to the device
    shares_memory: bool = False  # dst views the memory of src, and has its dtype
    is_strict: bool = False  # typedcopy's rules hold where torch has none

    @property
    def accelerator(self) -> torch.device:
        return self.src.device if self.dst.device == CPU else self.dst.device

    @property
    def src_elements(self) -> int:
        """The length of the memory of src."""
        return max(self.src.view.span, self.dst.view.span + MARGIN if self.shares_memory else 0)

    @property
    def frees_src_on_return(self) -> bool:
        """Whether the caller of an upload may overwrite src at once."""
        is_upload = self.src.device == CPU != self.dst.device
        return is_upload and (not self.non_blocking or (self.is_strict and not self.src.is_pinned))

    def tensors(self) -> tuple[Tensor, Tensor]:
        """A new dst and src, on their devices."""
        dst_memory, src_memory = self._placed(*self._memories())
        return self.dst.of(dst_memory), self.src.of(src_memory)

    def expected(self) -> Tensor:
        """What dst should hold afterwards, on the CPU."""
        return expected(self.src.of(self._memories()[1]), self.dst.dtype).expand(
            self.dst.view.shape
        )

    def fault(self, copy: CopyFunction) -> Fault | None:
        """Runs `copy` on new tensors, and says what is wrong with the outcome."""
        dst_before, src_before = self._memories()
        try:
            with torch.Stream(self.accelerator) if self.on_side_stream else nullcontext():
                dst_after, src_after = self._run(copy, *self._placed(dst_before, src_before))
        except Exception as error:
            return Fault(f"it raises {type(error).__name__}: {error}", error=error)
        if (at := self.dst.view.first_change_outside(dst_before, dst_after)) is not None:
            return _change("dst_memory", dst_before, at, "which is outside dst")
        if not self.shares_memory:
            nothing = View((0,), (1,))
            if (at := nothing.first_change_outside(src_before, src_after)) is not None:
                return _change("src_memory", src_before, at, "which it should only read")
        return self._wrong_value(self.dst.view.of(dst_after), self.src.of(src_before))

    def _memories(self) -> tuple[Tensor, Tensor]:
        rows, count = as_rows(self.values), self.src_elements
        src = from_rows(rows.repeat(-(-count // len(rows)), 1)[:count], self.src.dtype)
        return src if self.shares_memory else guarded(self.dst.view, self.dst.dtype), src

    def _placed(self, dst_memory: Tensor, src_memory: Tensor) -> tuple[Tensor, Tensor]:
        def place(operand: Operand, memory: Tensor) -> Tensor:
            if operand.is_pinned:
                return pinned(memory)
            if self.on_side_stream and operand.device != CPU:
                busy = torch.empty(BUSY_BYTES, dtype=torch.uint8, pin_memory=True)
                moved(busy, operand.device, non_blocking=True)
                return moved(pinned(memory), operand.device, non_blocking=True)
            return moved(memory, operand.device)

        src_memory = place(self.src, src_memory)
        return src_memory if self.shares_memory else place(self.dst, dst_memory), src_memory

    def _run(self, copy: CopyFunction, dst: Tensor, src: Tensor) -> tuple[Tensor, Tensor]:
        """Takes the two memories, and returns them at the first moment that a caller may look."""
        copy(self.dst.of(dst), self.src.of(src), self.non_blocking)
        if self.frees_src_on_return:
            src, reused = moved(src, CPU), src
            reused.view(torch.uint8).zero_()
        if self.non_blocking or self.dst.device != CPU:
            wait_for(self.src.device)
            wait_for(self.dst.device)
        return moved(dst, CPU), moved(src, CPU)

    def _wrong_value(self, stored: Tensor, src: Tensor) -> Fault | None:
        """`stored` is dst without its lazy bits."""
        want = expected(self.dst.lazily(expected(src, self.dst.dtype)), self.dst.dtype)
        want = want.expand(stored.shape)
        if not self.is_strict and want.is_complex() and (self.dst.is_neg or self.src.is_neg):
            # torch negates some complex zeros to 0.0 and others to -0.0. Adding 0 drops the sign.
            stored, want = (torch.complex(x.real + 0, x.imag + 0) for x in (stored, want))
        wrong = differs(stored, want)
        if not self.is_strict and wrong.any():
            wrong &= is_defined(src, self.dst.dtype)
        if not wrong.any():
            return None
        index = wrong.nonzero()[0].tolist()
        at = self.dst.view.offset + sum(i * step for i, step in zip(index, self.dst.view.strides))
        (got, _), (right, reading) = (_read(x[tuple(index)]) for x in (stored, want))
        element = f"dst_memory.cpu()[{at}]"
        return Fault(
            f"dst_memory[{at}] is {got}, and should be {right}",
            f"assert repr({element}{reading}) == {right!r}",
        )


def _read(element: Tensor) -> tuple[str, str]:
    """An element as text, and the calls that give its value."""
    if element.dtype in DTYPES:
        return repr(element.item()), ".item()"
    word = WORDS[element.itemsize]
    return repr(element.view(word).item()), f".view({word}).item()"


def _change(memory: str, before: Tensor, at: int, remark: str) -> Fault:
    raw = as_rows(before)[at].tolist()
    return Fault(
        f"it changes {memory}[{at}], {remark}",
        f"assert {memory}.cpu()[{at}:{at + 1}].view(torch.uint8).tolist() == {raw}",
    )
