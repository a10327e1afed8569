"""One of the binding's operators, called directly or through torch's dispatcher."""

import numbers
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ._binding import Binding, Exposed
from ._shortcut import Shortcut

F = TypeVar("F", bound=Callable[..., Any])

_NUMBERS = int, float, complex, torch.SymInt, torch.SymFloat


def run_while_tracing(function: F) -> F:
    """`torch.compiler.assume_constant_result`, which would take a second to import the compiler."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def _plain(value: object) -> object:
    """A number of NumPy's, or one beyond 64 bits, as the direct call would take it."""
    if type(value) in (bool, float, complex) or not isinstance(value, numbers.Complex):
        return value
    if isinstance(value, numbers.Integral) and -(2**63) <= int(value) < 2**64:
        return int(value)
    return float(value) if isinstance(value, numbers.Real) else complex(value)


def _is_dtensor(value: object) -> bool:
    return isinstance(value, Tensor) and hasattr(value, "placements")


class Operator:
    """Nothing is built or loaded until it is first called.

    `method` is its public function, if it has one, which hands its arguments to `call` as they are.
    It is replaced by a shortcut, so that a plain eager call runs no Python at all.
    """

    def __init__(
        self,
        method: Callable[..., Any] | None,
        binding: Callable[[], Binding],
        expose: Callable[[], Exposed],
        is_elementwise: bool = False,
        is_random: bool = False,
    ) -> None:
        self._shortcut = Shortcut.replacing(method) if method else None
        self._binding, self._expose, self._is_elementwise = binding, expose, is_elementwise
        self.is_random = is_random  # its argument `seed` is a seed
        self._direct: Callable[..., Any] = self._first_call

    def _first_call(self, *arguments: object) -> Any:
        self._load()
        return self._direct(*arguments)

    @run_while_tracing
    def _load(self) -> None:
        if self._direct == self._first_call:
            direct, name, parameters = self._expose()
            namespace, name = name.split("::")
            overloads = getattr(getattr(torch.ops, namespace), name)
            self._functional, self._into_out = overloads.default, getattr(overloads, "out", None)
            self.names = tuple(name for name, _ in parameters)
            self._take_numbers = tuple(takes_number for _, takes_number in parameters)
            self._direct = direct
            if self._shortcut:
                self._open_shortcut(self._shortcut)

    def _open_shortcut(self, shortcut: Shortcut) -> None:
        # A schema puts an underscore before a name that is one of its keywords.
        names = ["out" if self._into_out else "", *(name.lstrip("_") for name in self.names)]
        needs_seed = ["rounding"] if self.is_random else []  # and only the method can draw one
        shortcut.lead_to_positional(self._binding().module, self._direct, names, needs_seed)

    def call(self, out: Tensor | None, *arguments: object) -> Any:
        """With the arguments of the schema, but one value for an input that may be a number."""
        if is_dynamo_compiling():
            self._load()
        elif (result := self._direct(out, *arguments)) is not None:
            return result
        else:
            arguments = tuple(map(_plain, arguments))
        if self._is_elementwise and any(_is_dtensor(x) for x in (out, *arguments)):
            from ._sharding import on_shards  # it imports DTensor, which is slow

            return on_shards(self, out, arguments)
        return self.dispatch(out, arguments)

    def dispatch(self, out: Tensor | None, arguments: Sequence[object]) -> Any:
        values: list[object] = []
        for value, takes_number in zip(arguments, self._take_numbers):
            is_number = isinstance(value, _NUMBERS)
            values += ([None, value] if is_number else [value, None]) if takes_number else [value]
        if out is None:
            return self._functional(*values)
        self._into_out(*values, out)  # type: ignore[misc]
        return out
