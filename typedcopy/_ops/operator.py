"""One of the binding's operators, called directly or through torch's dispatcher."""

import numbers
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .._binding import Exposed
from ..codegen.signature.record import Signature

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

    Each way to call it takes `out` or None, and then a value for each operand of the signature.
    """

    def __init__(self, signature: Signature, load: Callable[[], Exposed]) -> None:
        self.signature, self._expose = signature, load
        operands = signature.operands
        self.name, self.names = signature.name, tuple(operand.name for operand in operands)
        self.updated = signature.updated
        self.sharding = signature.sharding.name if signature.sharding else None
        self.seed_name = signature.random_arguments[1] if signature.random_arguments else None
        self.family: dict[str, Operator] = {}  # see make_family
        self._take_numbers = tuple(operand.type.may_be_number for operand in operands)
        self._raises_if = signature.raises_if
        # It skips torch's dispatcher, and returns None for tensors or modes that need that.
        self.direct: Callable[..., Any] = self._first_call

    @property
    def quantize(self) -> "Operator":
        """The operator that finds the scales for this one."""
        return self.family["quantize"]

    def _first_call(self, *arguments: object) -> Any:
        self._load()
        return self.direct(*arguments)

    @run_while_tracing
    def _load(self) -> None:
        if self.direct == self._first_call:
            direct, qualified_name = self._expose()
            namespace, name = qualified_name.split("::")
            operators = getattr(torch.ops, namespace)
            self._usual = getattr(operators, name)
            self._raising = getattr(operators, f"{name}_or_raise") if self._raises_if else None
            self.direct = direct

    def call(self, out: Tensor | None, *arguments: object) -> Any:
        if not is_dynamo_compiling() and (result := self.direct(out, *arguments)) is not None:
            return result
        return self.through_torch(out, *arguments)

    def through_torch(self, out: Tensor | None, *arguments: object) -> Any:
        if is_dynamo_compiling():
            self._load()
        else:
            arguments = tuple(map(_plain, arguments))
        if self.sharding and any(_is_dtensor(x) for x in (out, *arguments)):
            from .sharding import on_shards  # it imports DTensor, which is slow

            return on_shards(self, out, dict(zip(self.names, arguments)))

        overloads, values = self._overloads_for(arguments), self._as_in_schema(arguments)
        if out is None:
            return overloads.default(*values)
        overloads.out(*values, out)
        return out

    def _overloads_for(self, arguments: Sequence[object]) -> Any:
        if self._raises_if:
            name, value = self._raises_if
            if arguments[self.names.index(name)] == value:
                return self._raising
        return self._usual

    def _as_in_schema(self, arguments: Sequence[object]) -> list[object]:
        """An operand that may be a number has two places there: for a tensor, and for a number."""
        values: list[object] = []
        for value, takes_number in zip(arguments, self._take_numbers):
            if not takes_number:
                values.append(value)
            elif isinstance(value, _NUMBERS):
                values += [None, value]
            else:
                values += [value, None]
        return values
