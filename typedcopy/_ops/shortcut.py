"""Public functions that an eager call enters in C++, and that torch.compile traces in Python."""

import inspect
from collections.abc import Callable, Collection, Sequence
from functools import partial, update_wrapper
from types import MethodType, ModuleType
from typing import Any, cast


class Shortcut(partial[Any]):
    """Stands in for a method, whose own frame would cost as much as a tiny call of torch's does.

    A partial is called in C, through a pointer that can be changed. All that looks into one,
    torch.compile included, reads `func` instead, and there it finds the method.
    """

    __wrapped__: MethodType

    @classmethod
    def replacing(cls, method: Callable[..., Any]) -> "Shortcut":
        """Takes the place of a bound method in its object, and calls that method for now."""
        shortcut = cls(method)
        update_wrapper(shortcut, method)
        setattr(cast(MethodType, method).__self__, method.__name__, shortcut)
        return shortcut

    def lead_to(self, module: ModuleType, native: Callable[..., Any]) -> None:
        """Calls go to `native` from now on, and to the method only if that returns None."""
        # If threads race to get here, the first wins: its function may be running by now.
        entry = vars(self).setdefault("_entry", module.shortcut(native, self.func))
        self.__setstate__((entry, (), {}, vars(self)))  # type: ignore[attr-defined]

    def lead_to_positional(
        self,
        module: ModuleType,
        native: Callable[..., Any],
        names: Sequence[str],
        left_to_method: Collection[str] = (),
    ) -> None:
        """The same for a function that takes, in order, a value for each of these parameters.

        It gets None for a name that the method lacks. A call that gives a keyword which is not
        among the names, or which is left to the method, does not reach it.
        """
        parameters = inspect.signature(self.func).parameters
        default = {n: ... if p.default is p.empty else p.default for n, p in parameters.items()}
        defaults = tuple(map(default.get, names))
        slots = [(n, names.index(n)) for n in parameters if n in names and n not in left_to_method]
        positional = sum(p.kind is not p.KEYWORD_ONLY for p in parameters.values())
        self.lead_to(module, module.with_signature(native, slots, positional, defaults))

    @property
    def func(self) -> MethodType:
        return self.__wrapped__

    def __get__(self, instance: object, owner: type | None = None) -> "Shortcut":
        """It is bound already. Having this also makes `help` show it as a function."""
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self.func.__self__, self.func.__name__)

    def __repr__(self) -> str:
        return repr(self.func)
