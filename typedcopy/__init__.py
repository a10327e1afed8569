"""Tensor copies and casts at memory speed, with torch's values bit for bit."""

import importlib as _importlib
import os as _os
import sys as _sys
import typing as _typing

__version__ = "0.2.0"

# The one list of public names. A module from `load` has those that depend on the declarations.
__all__ = [
    "accelerate",
    "checkpoints",
    "convert",
    "copy_",
    "dequantize",
    "explain",
    "fake_quantize",
    "foreach_copy_",
    "formats",
    "get_include",
    "kernels",
    "load",
    "quantize",
    "stats",
    "table",
    "to",
]
_MODULES = "checkpoints", "formats", "kernels"

# Installing moves codegen/, csrc/ and declarations/ into this package. In a checkout they lie
# beside it.
if not _os.path.isdir(_os.path.join(__path__[0], "codegen")):
    __path__.append(_os.path.dirname(__path__[0]))


def _export() -> None:
    from . import _fused_casts, _shipped

    found = {name: _importlib.import_module(f".{name}", __name__) for name in _MODULES}
    found |= vars(_shipped) | vars(_fused_casts)
    globals().update({name: found[name] for name in __all__})
    globals().pop("__getattr__", None)  # while it exists, every look-up takes the slow path
    if _shipped.interface.project.find_binding():
        _shipped.interface.binding()  # loading it defines torch.ops.typedcopy


if _typing.TYPE_CHECKING:
    from . import checkpoints, formats, kernels
    from ._fused_casts import *  # noqa: F403
    from ._shipped import *  # noqa: F403
elif _sys.modules.get("torch"):
    _export()
else:
    # torch takes seconds to import, and the generator has no use for it.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'typedcopy' has no attribute {name!r}")
        _export()
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
