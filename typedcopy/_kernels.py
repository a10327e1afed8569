"""The shipped kernels, for one set of declarations."""

from collections.abc import Callable, Sequence
from typing import Any, cast

from torch import Tensor

from ._binding import Binding, operations
from ._build.project import Project
from ._declared import declared_functions


def shipped_kernels(
    project: Project, binding: Callable[[], Binding], module: str
) -> dict[str, Callable[..., Any]]:
    """Those of declarations/kernels.yaml, and those that are written by hand."""
    native = operations(binding)

    def transpose(x: Tensor, perm: Sequence[int], conjugate: bool = False) -> Tensor:
        """Returns `x.permute(perm)`, perhaps conjugated, as a new, contiguous tensor."""
        return cast(Tensor, native("transpose", x, perm, conjugate))

    def stride(x: Tensor, steps: Sequence[int]) -> Tensor:
        """Returns every `steps[i]`-th element along each dimension `i`, as a new tensor."""
        return cast(Tensor, native("stride", x, steps))

    def inflate(x: Tensor, steps: Sequence[int]) -> Tensor:
        """Returns the elements `steps[i]` apart, with zeros between: the adjoint of `stride`.

        A dimension of size `n` becomes one of size `(n - 1) * step + 1`.
        """
        return cast(Tensor, native("inflate", x, steps))

    def reduce(x: Tensor, block_size: int | None = None, coarsening: int | None = None) -> Tensor:
        """Returns the sum over the last dimension, accumulated in at least float32.

        On a device, `block_size` is the threads in a block: a power of two from 32 to 1024.
        `coarsening` is the loads that each makes: 1 to 1024. The CPU only checks them.
        """
        return cast(Tensor, native("reduce", x, block_size, coarsening))

    functions = declared_functions(project.with_shipped_kernels(), binding, module)
    for function in transpose, stride, inflate, reduce:
        function.__module__, function.__qualname__ = module, function.__name__
        functions[function.__name__] = function
    return functions
