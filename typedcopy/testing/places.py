"""Where tensors lie, and the ways in and out. Those need only a device's copy of plain bytes."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

import typedcopy

from .carried import format_of
from .layouts import View, guarded
from .values import name

CPU = torch.device("cpu")


@cache
def has_streams(device: torch.device) -> bool:
    """Such a device is torch's accelerator, and so has pinned memory too."""
    accelerator = torch.accelerator.current_accelerator()
    return accelerator is not None and accelerator.type == device.type


def wait_for(device: torch.device) -> None:
    """Waits for the current stream alone, so that work on a wrong stream shows."""
    if has_streams(device):
        torch.accelerator.current_stream(device).synchronize()


def pinned(flat: Tensor) -> Tensor:
    raw = torch.empty(flat.nbytes, dtype=torch.uint8, pin_memory=True)
    return raw.copy_(flat.view(torch.uint8)).view(flat.dtype)


def moved(flat: Tensor, device: torch.device, non_blocking: bool = False) -> Tensor:
    """A copy of a flat tensor."""
    return flat.view(torch.uint8).to(device, non_blocking=non_blocking, copy=True).view(flat.dtype)


@contextmanager
def natively(calls: int = 1, library: ModuleType = typedcopy) -> Iterator[None]:
    """Asserts that typedcopy serves the block, so that a check never compares torch with torch."""
    before = library.stats()
    yield
    after = library.stats()
    served, left = after.native - before.native, after.delegated - before.delegated
    if (served, left) != (calls, 0):
        raise AssertionError(f"typedcopy served {served} of {calls} calls, and torch {left}")


def _describe(value: object) -> str:
    if not isinstance(value, Tensor):
        return repr(value)
    return f"<{name(value.dtype)} {list(value.shape)}, strides {value.stride()}>"


@dataclass
class Place:
    """A device, and the module whose functions are tested on it."""

    device: torch.device = CPU
    library: Any = typedcopy
    dtypes: Collection[torch.dtype] | None = None  # those that it declares, if not all
    last_call: str = ""  # for the report of a failure

    def call(self, function: Callable[..., Any], *arguments: object, **options: object) -> Any:
        """Calls a function of the library, which must serve it itself."""
        named = (f"{key}={_describe(value)}" for key, value in options.items())
        self.last_call = f"{function.__name__}({', '.join([*map(_describe, arguments), *named])})"
        with natively(1, self.library):
            return function(*arguments, **options)

    def declared(self, dtypes: Iterable[torch.dtype]) -> list[torch.dtype]:
        return [dtype for dtype in dtypes if self.dtypes is None or dtype in self.dtypes]

    @property
    def carried(self) -> list[torch.dtype]:
        """The declared types that torch lacks."""
        return [dtype for dtype in self.dtypes or () if format_of(dtype)]

    def put(self, flat: Tensor) -> Tensor:
        return flat if self.device == CPU else moved(flat, self.device)

    def fetch(self, flat: Tensor) -> Tensor:
        wait_for(self.device)
        return flat if flat.is_cpu else moved(flat, CPU)

    def get(self, tensor: Tensor) -> Tensor:
        """The same view of a CPU copy of all its memory."""
        if self.device == CPU:
            return tensor.detach()
        if tensor.numel() == 0:
            return torch.empty(tensor.shape, dtype=tensor.dtype)
        count = tensor.untyped_storage().nbytes() // tensor.itemsize
        whole = self.fetch(tensor.detach().as_strided((count,), (1,), 0))
        return whole.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def operand(place: Place, view: View, flat: Tensor) -> tuple[Tensor, Tensor]:
    """The same view on the CPU and in the place."""
    return view.of(flat), view.of(place.put(flat))


def check_out(
    place: Place,
    view: View,
    dtype: torch.dtype,
    function: Callable[..., Any],
    /,
    *arguments: object,
    **options: object,
) -> Tensor:
    """Gives `function` an `out` with guard bytes around it, and returns that."""
    memory = place.put(guarded(view, dtype))
    out = view.of(memory)
    result: object = place.call(function, *arguments, out=out, **options)
    if result is not out:
        raise AssertionError("the result is not `out`")
    if view.first_change_outside(guarded(view, dtype), place.get(memory)) is not None:
        raise AssertionError("memory outside `out` has changed")
    return out
