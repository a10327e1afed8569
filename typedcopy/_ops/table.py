"""The generated table, as a mapping."""

from collections.abc import Callable, Iterator, Mapping
from typing import Protocol

from torch import Tensor

from .._binding import Binding
from .._forks import cached_property
from ..codegen.read.document import hint
from ..codegen.routing import direction


class CopyFunction(Protocol):
    def __call__(self, dst: Tensor, src: Tensor, non_blocking: bool = False) -> Tensor: ...


class Table(Mapping[tuple[str, str], CopyFunction]):
    """Maps (dst type, src type) to the copy function for exactly those types.

    >>> table["CPUHalf", "CPUFloat"](dst, src)

    A function keeps the contract of `copy_`, but never delegates to torch. The keys are the pairs
    that can be copied. Looking up any other pair of declared types, such as a sparse and a dense
    one, gives the function that reaches the default arm of their switch, and raises.
    """

    def __init__(self, binding: Callable[[], Binding]) -> None:
        self._binding = binding

    @cached_property
    def _ids(self) -> dict[str, int]:
        binding = self._binding()
        types = enumerate(binding.declarations.types)
        return {type.name: id for id, type in types if type.scalar.name in binding.dtypes}

    @cached_property
    def _pairs(self) -> dict[tuple[str, str], None]:
        types = [self._binding().declarations.types[id] for id in self._ids.values()]
        return {(dst.name, src.name): None for dst in types for src in types if direction(dst, src)}

    def __getitem__(self, pair: tuple[str, str]) -> CopyFunction:
        if not (isinstance(pair, tuple) and len(pair) == 2):
            raise KeyError(
                f"a key is (dst type, src type), as in ('CPUHalf', 'CPUFloat'): {pair!r}"
            )
        for name in pair:
            if name not in self._ids:
                raise KeyError(f"no type is named {name!r}; {hint(str(name), self._ids)}")
        copy_typed = self._binding().module.copy_typed
        dst_id, src_id = map(self._ids.get, pair)

        def copy(dst: Tensor, src: Tensor, non_blocking: bool = False) -> Tensor:
            copy_typed(dst_id, src_id, dst, src, non_blocking)
            return dst

        copy.__name__ = copy.__qualname__ = "{}_from_{}".format(*pair)
        return copy

    def __contains__(self, pair: object) -> bool:
        return pair in self._pairs

    def __iter__(self) -> Iterator[tuple[str, str]]:
        return iter(self._pairs)

    def __len__(self) -> int:
        return len(self._pairs)
