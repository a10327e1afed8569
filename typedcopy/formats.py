"""Block formats: `mxfp4`, `mxfp8`, `nvfp4`, `int4` and `int4_affine`.

Each has `quantize`, `dequantize` and `fake_quantize`. They come from declarations/formats.yaml.
"""

from ._ops import families as _families
from ._shipped import interface as _interface

_declared = _families.formats(_interface.project)
globals().update(_declared)  # the build describes them to type checkers, in formats.pyi
__all__ = list(_declared)
