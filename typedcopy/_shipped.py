"""The interface of the shipped declarations: the names that `typedcopy` exports."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from torch.utils._contextlib import _DecoratorContextManager

from ._build.project import Project
from ._load import load as load
from ._ops.interface import Interface
from .codegen.read.load import SOURCES

F = TypeVar("F", bound=Callable[..., Any])


class _Shipped(Interface):
    def __reduce__(self) -> str:
        return "interface"


interface = _Shipped(Project.cached())

copy_ = interface.copy_
explain = interface.explain
foreach_copy_ = interface.foreach_copy_
stats = interface.stats
table = interface.table
to = interface.to


class _Uninterruptible:
    """A method that is a function of the binding, with no Python around it.

    Ctrl-C can strike between any two lines of Python: in `__enter__` after the switch is made, or
    in `__exit__` before it is undone. `with` looks up both methods before it calls either.
    """

    def __init__(self, name: str) -> None:
        def method(instance: object, *arguments: object) -> None:
            getattr(interface.binding().module, name)(*arguments)

        self._name, self._in_python = name, method

    def __get__(self, instance: object, owner: type) -> Any:
        if instance is None:  # as ExitStack asks for it
            return self._in_python
        native = partial(getattr(interface.binding().module, self._name))
        vars(native)["__func__"] = self._in_python  # what torch.compile traces
        return native


class accelerate(_DecoratorContextManager):
    """Sends torch's own CPU copies through typedcopy, in all threads, until the block ends.

    That covers `copy_`, `to`, `contiguous`, `clone` and `load_state_dict` in code that knows
    nothing of typedcopy. It nests, and `@accelerate()` decorates a function or a generator.
    """

    __enter__: Any = _Uninterruptible("enter_acceleration")
    __exit__: Any = _Uninterruptible("leave_acceleration")

    def __call__(self, orig_func: F) -> F:
        if inspect.iscoroutinefunction(orig_func) or inspect.isasyncgenfunction(orig_func):
            raise TypeError("in an async function, write `with accelerate():` instead")
        return super().__call__(orig_func)


def get_include() -> str:
    """Returns the folder that holds the headers for other C++ extensions."""
    interface.binding()  # loading it defines the operators that the headers call
    return str(SOURCES / "include")
