"""`convert`, `quantize`, `dequantize` and `fake_quantize`, which `typedcopy` exports."""

from ._ops import families as _families
from ._shipped import interface as _interface

_functions = _families.fused_casts(_interface.project)
globals().update(_functions)  # the build describes them to type checkers, in _fused_casts.pyi
__all__ = sorted(_functions)
