"""Copies that are left to torch, with what it takes for torch to get them right.

csrc/torch/copy/delegation.h has the checks, and does the same for calls from C++.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling, is_exporting
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from .._binding import Binding, declared_dtypes, load_builtin
from .._build.project import Project
from ..codegen.signature.builtin import CONVERT
from . import graph_inputs
from .operator import Operator, run_while_tracing

_PLAIN = Tensor, torch.nn.Parameter


def _parts(value: object) -> Iterator[Tensor]:
    """The tensors that hold a value's elements, within subclasses and functorch's wrappers."""
    if not isinstance(value, Tensor):
        return
    tensor = torch.func.debug_unwrap(value)
    if is_traceable_wrapper_subclass(tensor):
        for name in tensor.__tensor_flatten__()[0]:
            yield from _parts(getattr(tensor, name))
    else:
        yield tensor


def _as_tensor(number: Any) -> Tensor:
    """In the widest dtype of its kind, as torch takes a number."""
    if isinstance(number, complex):
        return torch.tensor(number, dtype=torch.complex128, device="cpu")
    return torch.tensor(
        number, dtype=torch.float64 if isinstance(number, float) else None, device="cpu"
    )


def _bytes(value: Any) -> Any:
    """An argument of a copy, with uint8 in place of a carrier."""
    if isinstance(value, Tensor):
        return value.view(torch.uint8)
    return torch.uint8 if isinstance(value, torch.dtype) else value


class Delegation:
    def __init__(self, project: Project, binding: Callable[[], Binding]) -> None:
        self._project, self._binding = project, binding
        # torch would cast a redefined dtype by its own traits, so our `convert` operator does it.
        dtypes = declared_dtypes(project)
        names = [scalar.name for scalar in project.declarations.scalars if scalar.is_redefined]
        self._redefined = tuple(dtypes[name] for name in names if name in dtypes)
        # torch cannot even copy most of these, so it is given their bytes.
        self._carriers = tuple(
            dtype
            for dtype in self._redefined
            if dtype.itemsize == 1 and dtype != torch.uint8 and not dtype.is_floating_point
        )
        self._convert = Operator(CONVERT, partial(load_builtin, project, CONVERT.name))

    def copy_(self, dst: Tensor, src: Any, non_blocking: bool) -> Tensor:
        if self._redefined:
            src = self._cast_if_redefined(src, dst.dtype)
            if dst.dtype in self._carriers:
                self.copy_(_bytes(dst), _bytes(src), non_blocking)
                return dst
        if not is_dynamo_compiling():
            is_staged = self._check_pair(dst, src)
        elif self._may_overlap_unseen(dst, src):
            self._load_opaque_copy()
            self._opaque_copy(dst, src, non_blocking)
            return dst
        else:
            is_staged = isinstance(src, Tensor)  # a compiler drops this copy where it can
        return dst.copy_(src.to(dst.dtype, copy=True) if is_staged else src, non_blocking)

    def to(self, src: Tensor, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor:
        memory_format = kwargs.get("memory_format")
        if self._redefined:
            options = {key: value for key, value in kwargs.items() if key != "memory_format"}
            empty = src.new_empty(0)
            like = empty.to(*args, **options)
            if like.dtype in self._carriers and like.device == src.device:
                # This way has no view of a carrier as bytes, which inductor cannot compile.
                order = memory_format or torch.preserve_format
                is_in_order = order == torch.preserve_format or src.is_contiguous(
                    memory_format=order
                )
                return src if like is empty and is_in_order else self._cast(src, like.dtype, order)
            src = self._cast_if_redefined(src, like.dtype)
            if src.dtype in self._carriers:
                raw = _bytes(src)
                moved = self.to(
                    raw, tuple(map(_bytes, args)), {k: _bytes(x) for k, x in kwargs.items()}
                )
                return src if moved is raw else moved.view(src.dtype)
        result = src.to(*args, **kwargs)
        # torch returns src if its strides only resemble the memory format, as a transpose's may.
        if result is src and memory_format not in (None, torch.preserve_format):
            return src.contiguous(memory_format=memory_format)
        return result

    def _cast_if_redefined(self, src: Any, dtype: torch.dtype) -> Any:
        if not isinstance(src, Tensor):
            if dtype not in self._redefined:
                return src
            src = _as_tensor(src)
        if src.dtype == dtype or not (src.dtype in self._redefined or dtype in self._redefined):
            return src
        return self._cast(src, dtype, torch.preserve_format)

    def _cast(self, src: Tensor, dtype: torch.dtype, memory_format: torch.memory_format) -> Any:
        plain_cast = None, None, "torch", "torch", None
        return self._convert.call(None, src, dtype, *plain_cast, memory_format)

    def _check_pair(self, dst: object, src: object) -> bool:
        """Raises where torch would crash. Returns whether src must be copied first."""
        module, dsts, srcs = self._binding().module, list(_parts(dst)), list(_parts(src))
        for name, tensors in ("dst", dsts), ("src", srcs):
            for tensor in tensors:
                module.check_for_torch(tensor, name)
        if isinstance(src, torch.fx.Proxy):
            return True
        return any(module.needs_staging(to, source) for to in dsts for source in srcs)

    def _may_overlap_unseen(self, dst: Tensor, src: object) -> bool:
        """Whether dst and src are both inputs of the graph, which a later call may overlap.

        inductor assumes that inputs never overlap, so such a copy is hidden in an opaque operator.
        That costs nothing, since inductor could not fuse the copy with anything.
        """
        if is_exporting() or type(dst) not in _PLAIN or type(src) not in _PLAIN:
            return False
        assert isinstance(src, Tensor)
        if torch.is_grad_enabled() and (dst.requires_grad or src.requires_grad):
            return False  # torch then writes dst after the graph has run
        return graph_inputs.are_inputs(dst, src)

    @run_while_tracing
    def _load_opaque_copy(self) -> None:
        self._binding()
        self._opaque_copy = getattr(torch.ops, self._project.namespace)._opaque_copy.default
