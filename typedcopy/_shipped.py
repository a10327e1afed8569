"""The interface of the shipped declarations: the names that `typedcopy` exports."""

from collections.abc import Iterator
from contextlib import contextmanager

from ._binding import Binding
from ._build.project import Project
from ._interface import Interface
from ._load import load as load
from .codegen.load import SOURCES


class _Shipped(Interface):
    def _load(self) -> Binding:
        binding = super()._load()
        binding.module.register_operators()
        return binding


interface = _Shipped(Project.cached())

copy_ = interface.copy_
explain = interface.explain
foreach_copy_ = interface.foreach_copy_
stats = interface.stats
table = interface.table
to = interface.to


@contextmanager
def accelerate() -> Iterator[None]:
    """Sends torch's own CPU copies through typedcopy, in all threads, until the block ends.

    That covers `copy_`, `to`, `contiguous`, `clone` and `load_state_dict` in code that knows
    nothing of typedcopy. It nests, and `@accelerate()` decorates a function.
    """
    module = interface.binding().module
    module.enter_acceleration()
    try:
        yield
    finally:
        module.leave_acceleration()


def get_include() -> str:
    """Returns the folder that holds `typedcopy/typedcopy.h`, for other C++ extensions."""
    interface.binding()  # it holds the operators that the header calls
    return str(SOURCES / "include")
