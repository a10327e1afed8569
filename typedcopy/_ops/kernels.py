"""The shipped kernels, for one set of declarations."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from .declared import declared_functions
from .interface import Interface


class _HandWritten:
    def __init__(self, interface: Interface) -> None:
        self._interface = interface
        self._transpose = interface.builtin(self.transpose)
        self._stride = interface.builtin(self.stride)
        self._inflate = interface.builtin(self.inflate)
        self._reduce = interface.builtin(self.reduce)

    def __reduce__(self) -> tuple[object, ...]:
        return _HandWritten, (self._interface,)

    def transpose(self, x: Tensor, perm: Sequence[int], conjugate: bool = False) -> Tensor:
        """Returns `x.permute(perm)`, perhaps conjugated, as a new, contiguous tensor."""
        result: Tensor = self._transpose.call(None, x, perm, conjugate)
        return result

    def stride(self, x: Tensor, steps: Sequence[int]) -> Tensor:
        """Returns every `steps[i]`-th element along each dimension `i`, as a new tensor."""
        result: Tensor = self._stride.call(None, x, steps)
        return result

    def inflate(self, x: Tensor, steps: Sequence[int]) -> Tensor:
        """Returns the elements `steps[i]` apart, with zeros between: the adjoint of `stride`.

        A dimension of size `n` becomes one of size `(n - 1) * step + 1`.
        """
        result: Tensor = self._inflate.call(None, x, steps)
        return result

    def reduce(
        self, x: Tensor, block_size: int | None = None, coarsening: int | None = None
    ) -> Tensor:
        """Returns the sum over the last dimension, accumulated in at least float32.

        On a device, `block_size` is the threads in a block: a power of two from 32 to 1024.
        `coarsening` is the loads that each makes: 1 to 1024. The CPU only checks them.
        """
        result: Tensor = self._reduce.call(None, x, block_size, coarsening)
        return result


def shipped_kernels(interface: Interface) -> dict[str, Callable[..., Any]]:
    """Those of declarations/kernels.yaml, and those that are written by hand."""
    by_hand = _HandWritten(interface)
    functions = {name: getattr(by_hand, name) for name in vars(_HandWritten) if name[0] != "_"}
    return declared_functions(interface.project.with_shipped_kernels()) | functions
