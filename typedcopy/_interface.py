"""The public functions, for one set of declarations."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ._binding import Binding, load_binding
from ._build.project import Project
from ._table import Table
from .codegen.routing import direction, route


@dataclass(frozen=True)
class Plan:
    """What `copy_` would do."""

    native: bool  # whether typedcopy's kernels do the work
    reason: str  # why not; empty if they do
    route: str  # the generated functions that the copy passes through
    kernel: str  # the pattern, its tiles, and the stages that each tile goes through
    isa: str  # the instruction set of the CPU kernels

    def __str__(self) -> str:
        if not self.native:
            return f"{self.route}: {self.reason}"
        return f"{self.route} [{self.isa}] {self.kernel}"


class Stats(NamedTuple):
    """Calls so far in this process."""

    native: int
    delegated: int


class _Unloaded:
    """Stands in for the compiled module until its first use."""

    def __init__(self, binding: Callable[[], Binding]) -> None:
        self._binding = binding

    def __getattr__(self, name: str) -> Any:
        return getattr(self._binding().module, name)


class Interface:
    PUBLIC = ("copy_", "explain", "stats", "table", "to")

    def __init__(self, project: Project) -> None:
        self.project = project
        self.table = Table(self.binding)
        self._module: Any = _Unloaded(self.binding)
        self._binding: Binding | None = None
        self._loading = threading.Lock()

    def binding(self) -> Binding:
        if self._binding is None:
            with self._loading:
                self._binding = self._binding or load_binding(self.project)
                self._module = self._binding.module
        return self._binding

    def copy_(self, dst: Tensor, src: Tensor, non_blocking: bool = False) -> Tensor:
        """Copies `src` into `dst` and returns `dst`, as `dst.copy_(src)` does.

        `src` is broadcast to `dst`'s shape and converted to its dtype. If the two overlap, the
        result is as if `src` were read first. An error leaves `dst` untouched.
        """
        if self._module.copy_(dst, src, non_blocking) is None:
            return dst.copy_(src, non_blocking)
        return dst

    def to(
        self,
        src: Tensor,
        dtype: torch.dtype | None = None,
        *,
        memory_format: torch.memory_format = torch.preserve_format,
    ) -> Tensor:
        """Returns `src` as another dtype or memory format, as `src.to(...)` does."""
        result: Tensor | None = self._module.to(src, dtype, memory_format)
        return src.to(dtype=dtype, memory_format=memory_format) if result is None else result

    def explain(self, dst: Tensor, src: Tensor, non_blocking: bool = False) -> Plan:
        """Says what `copy_(dst, src)` would do, and copies nothing.

        Raises as `copy_` does for shapes, strides and storage that do not fit.
        """
        binding = self.binding()
        verdict = binding.module.classify(dst, src)
        if isinstance(verdict, str):
            return Plan(False, verdict, "Tensor.copy_", "", binding.isa)
        to, source = (binding.declarations.types[id] for id in verdict)
        hops = " -> ".join(function.name for function in route(binding.declarations, to, source))
        if direction(to, source) is None:
            reason = f"there is no copy from {source.name} to {to.name}, so it raises"
            return Plan(False, reason, hops, "", binding.isa)
        return Plan(True, "", hops, binding.module.describe(dst, src, non_blocking), binding.isa)

    def stats(self) -> Stats:
        """Counts the calls that typedcopy served, and those that it handed to torch."""
        return Stats(*self._binding.module.counts()) if self._binding else Stats(0, 0)
