"""Kernels for real and complex floats, on every backend, with gradients.

`add`, `mul`, `div` and `fma` come from declarations/kernels.yaml. `transpose`, `stride` and
`inflate` are copies. `reduce` sums over the last dimension.
"""

from ._ops import families as _families
from ._shipped import interface as _interface

_functions = _families.shipped_kernels(_interface.project)
globals().update(_functions)  # the build describes them to type checkers, in kernels.pyi
__all__ = sorted(_functions)
