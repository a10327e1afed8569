"""Property tests for any copy function or backend: see docs/testing.md."""

import importlib.util as _util

if not _util.find_spec("hypothesis"):
    raise ModuleNotFoundError(
        "typedcopy.testing needs hypothesis: pip install 'typedcopy[testing]'", name="hypothesis"
    )

from .cases import Case, Operand
from .copy_checks import check_case, check_copy
from .layouts import View, broadcast_views, shapes, views, window_views
from .oracle import assert_same, expected, is_defined
from .strategies import copies, device_pairs, dtype_pairs, samples
from .values import DTYPES, hard_values

__all__ = [
    "DTYPES",
    "Case",
    "Operand",
    "View",
    "assert_same",
    "broadcast_views",
    "check_case",
    "check_copy",
    "copies",
    "device_pairs",
    "dtype_pairs",
    "expected",
    "hard_values",
    "is_defined",
    "samples",
    "shapes",
    "views",
    "window_views",
]
