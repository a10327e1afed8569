"""Lets an eager call of `to` enter C++ at once, while torch.compile still traces its Python.

A tiny `to` then takes 0.72 of the time. The other functions would gain 5% at most, and have none.
"""

from collections.abc import Callable
from functools import partial, update_wrapper
from types import MethodType
from typing import Any, cast


class Shortcut(partial[Any]):
    """Stands in for a method, whose own frame would cost as much as a tiny call of torch's does.

    A partial is called in C, through a pointer that can be changed. All that looks into one,
    torch.compile included, reads `func` instead, and there it finds the method. It must not define
    `__get__`, or torch 2.11 breaks the graph wherever an object holds it.
    """

    __wrapped__: MethodType

    @classmethod
    def replacing(cls, method: Callable[..., Any]) -> "Shortcut":
        """Takes the place of a bound method in its object, and calls that method for now."""
        shortcut = cls(method)
        update_wrapper(shortcut, method)
        setattr(cast(MethodType, method).__self__, method.__name__, shortcut)
        return shortcut

    def lead_to(self, native: Callable[..., Any]) -> None:
        """Calls go to `native` from now on. It must call the method for what it cannot serve."""
        # If threads race to get here, the first wins: its function may be running by now.
        entry = vars(self).setdefault("_entry", native)
        self.__setstate__((entry, (), {}, vars(self)))  # type: ignore[attr-defined]

    @property
    def func(self) -> MethodType:
        return self.__wrapped__

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self.func.__self__, self.func.__name__)

    def __repr__(self) -> str:
        return repr(self.func)
