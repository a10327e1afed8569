"""Runs one copy between given views, with the kit as its judge."""

from contextlib import nullcontext

import typedcopy
from typedcopy.testing import Case
from typedcopy.testing.places import natively
from typedcopy.testing.values import ordinary


def check_views(dst, src, library=typedcopy, non_blocking=False, around=nullcontext):
    """Takes two Operands, and returns the plan that ran. `around()` is entered for the copy."""
    plans = []

    def copy(*arguments):
        with natively(1, library), around():
            library.copy_(*arguments)
        plans.append(library.explain(*arguments))

    case = Case(dst, src, ordinary(src.view.span, src.dtype), non_blocking, is_strict=True)
    assert case.fault(copy) is None
    return plans[0]
