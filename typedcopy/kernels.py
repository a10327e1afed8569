"""Kernels for real and complex floats, on every backend, with gradients.

`add`, `mul`, `div` and `fma` come from declarations/kernels.yaml. `transpose`, `stride` and
`inflate` are copies. `reduce` sums over the last dimension.
"""

import typing as _typing

from ._kernels import shipped_kernels as _shipped_kernels
from ._shipped import interface as _interface

_functions = _shipped_kernels(_interface)
globals().update(_functions)
__all__ = sorted(_functions)

if _typing.TYPE_CHECKING:
    import torch

    def __getattr__(name: str) -> _typing.Callable[..., torch.Tensor]: ...
