"""The copies of one set of declarations: `copy_`, `to`, and the functions that tell of them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.overrides import has_torch_function

from .._binding import Binding, is_loaded, load_binding
from .._build.project import Project
from ..codegen.routing import direction, route
from .delegation import Delegation
from .shortcut import Shortcut
from .table import Table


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
    def __init__(self, project: Project) -> None:
        self.project = project
        self.table = Table(self.binding)
        self._module: Any = _Unloaded(self.binding)
        self._copy: Callable[..., object] = lambda *args: self._module.copy_(*args)
        self._to = Shortcut.replacing(self.to)
        self._binding: Binding | None = None
        self._delegation = Delegation(project, self.binding)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """So that its functions can be pickled, as a spawned DataLoader worker needs."""
        return Interface, (self.project,)

    def binding(self) -> Binding:
        if self._binding is None:
            binding = load_binding(self.project)
            self._to.lead_to(binding.module.to_with_fallback(self._to.func))
            self._module, self._copy, self._binding = binding.module, binding.module.copy_, binding
        return self._binding

    # Under torch.compile each function is traced as the ATen operators that it stands for, so it
    # neither breaks the graph nor blocks fusion.

    def copy_(self, dst: Tensor, src: Tensor | complex, non_blocking: bool = False) -> Tensor:
        """Copies `src`, a tensor or a number, into `dst` and returns `dst`, as `dst.copy_(src)`.

        `src` is broadcast to `dst`'s shape and converted to its dtype. If the two overlap, the
        result is as if `src` were read first. An error leaves `dst` untouched.
        """
        native = self._copy  # as a method call, the look-up would take CPython's slow path
        if is_dynamo_compiling() or native(dst, src, non_blocking) is None:
            return self._delegation.copy_(dst, src, non_blocking)
        return dst

    def foreach_copy_(
        self, dsts: Iterable[Tensor], srcs: Iterable[Tensor], non_blocking: bool = False
    ) -> None:
        """Copies each of `srcs` into its counterpart in `dsts`, as if one after the other.

        Dtypes, shapes and devices may differ from pair to pair. All pairs are checked before any
        is written, and torch's threads share the list.
        """
        if isinstance(dsts, Tensor) or isinstance(srcs, Tensor):
            raise TypeError("foreach_copy_ takes lists of tensors; for one pair, use copy_")
        dsts, srcs = tuple(dsts), tuple(srcs)
        if is_dynamo_compiling() or self._module.foreach_copy_(dsts, srcs, non_blocking) is None:
            for dst, src in zip(dsts, srcs, strict=True):
                self.copy_(dst, src, non_blocking)

    def to(
        self,
        src: Tensor,
        *args: Any,
        layout: torch.layout | None = None,
        pin_memory: bool | None = None,
        **kwargs: Any,
    ) -> Tensor:
        """Returns `src` with another dtype, device or memory format, as `src.to(*args, **kwargs)`.

        The result is `src` itself if nothing changes and `copy` is not set. `pin_memory=True`
        puts a CPU result in pinned memory. `layout` must be that of `src`.
        """
        if layout is not None and layout != src.layout:
            raise RuntimeError(
                f"to() cannot convert {src.layout} to {layout}; see to_dense() and to_sparse()"
            )
        if "other" in kwargs:  # torch documents this name, but parses only "tensor"
            kwargs["tensor"] = kwargs.pop("other")
        if not is_dynamo_compiling():
            if (native := self._module.to(src, *args, pin_memory=pin_memory, **kwargs)) is not None:
                return cast(Tensor, native)
            self._module.count_delegated()
        result = self._delegation.to(src, args, kwargs)
        return result.pin_memory() if pin_memory else result

    def explain(self, dst: Tensor, src: Tensor | complex, non_blocking: bool = False) -> Plan:
        """Says what `copy_(dst, src)` would do, and copies nothing.

        Raises as `copy_` does for shapes, strides and storage that do not fit.
        """
        binding = self.binding()
        verdict = binding.module.classify(dst, src)
        if isinstance(verdict, str):
            if not (isinstance(src, Tensor) or has_torch_function((dst, src))):
                # torch raises its own error here if src is not a number.
                torch.empty(0, dtype=torch.bool).copy_(src)  # type: ignore[arg-type]
            return Plan(False, verdict, "Tensor.copy_", "", binding.isa)
        to, source = (binding.declarations.types[id] for id in verdict)
        hops = " -> ".join(function.name for function in route(binding.declarations, to, source))
        if direction(to, source) is None:
            reason = f"there is no copy from {source.name} to {to.name}, so it raises"
            return Plan(False, reason, hops, "", binding.isa)
        return Plan(True, "", hops, binding.module.describe(dst, src, non_blocking), binding.isa)

    def stats(self) -> Stats:
        """Counts the calls that typedcopy served, and those that it handed to torch."""
        return Stats(*self.binding().module.counts()) if is_loaded(self.project) else Stats(0, 0)
