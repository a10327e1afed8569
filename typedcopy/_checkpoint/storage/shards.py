"""The headers of safetensors files: read by that library, and written as it writes them."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open

from ..errors import CastError, trying_to
from . import signatures

MOST_HEADER_BYTES = 100_000_000  # the library's limit

# A safetensors file orders its tensors by dtype, in this order.
DTYPES = {
    "U64": torch.uint64,
    "I64": torch.int64,
    "F64": torch.float64,
    "C64": torch.complex64,
    "F32": torch.float32,
    "U32": torch.uint32,
    "I32": torch.int32,
    "BF16": torch.bfloat16,
    "F16": torch.float16,
    "U16": torch.uint16,
    "I16": torch.int16,
    "F8_E5M2FNUZ": torch.float8_e5m2fnuz,
    "F8_E4M3FNUZ": torch.float8_e4m3fnuz,
    "F8_E8M0": torch.float8_e8m0fnu,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E5M2": torch.float8_e5m2,
    "I8": torch.int8,
    "U8": torch.uint8,
    "F4": torch.float4_e2m1fn_x2,
    "BOOL": torch.bool,
}
_LABELS = {dtype: label for label, dtype in DTYPES.items()}
_RANKS = {dtype: rank for rank, dtype in enumerate(_LABELS)}


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


@dataclass(frozen=True)
class Spec:
    """A tensor without its data."""

    name: str
    dtype: torch.dtype
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{dtype_name(self.dtype)} {list(self.shape)}"


@dataclass(frozen=True)
class Place:
    """Where a tensor's data starts."""

    path: Path
    offset: int


@dataclass(frozen=True)
class Header:
    specs: tuple[Spec, ...]  # in the order of their data, which has no gaps
    metadata: Mapping[str, str] | None

    @classmethod
    def of(cls, specs: Iterable[Spec], metadata: Mapping[str, str] | None) -> "Header":
        return cls(tuple(sorted(specs, key=lambda x: (_RANKS[x.dtype], x.name))), metadata)

    @classmethod
    def read(cls, path: Path) -> "Header":
        if kind := signatures.other_format(path):
            raise CastError(f"{path} is not a safetensors file, but {kind}")
        with trying_to("read", path), path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
        if length > MOST_HEADER_BYTES:
            raise CastError(
                f"{path} has a header of {length:,} bytes, past the limit of {MOST_HEADER_BYTES:,}"
            )
        try:
            with safe_open(path, "pt", backend="pread") as opened:
                specs = tuple(_spec(path, opened, name) for name in opened.offset_keys())
                return cls(specs, opened.metadata())
        except SafetensorError as error:
            raise CastError(f"{path} is truncated or damaged ({error})") from None

    @property
    def data_bytes(self) -> int:
        return sum(spec.nbytes for spec in self.specs)

    def _starts(self) -> Iterator[tuple[Spec, int]]:
        start = 0
        for spec in self.specs:
            yield spec, start
            start += spec.nbytes

    def places(self, path: Path, file_size: int) -> dict[str, Place]:
        before = file_size - self.data_bytes
        return {spec.name: Place(path, before + start) for spec, start in self._starts()}

    @cached_property
    def encoded(self) -> bytes:
        entries: dict[str, object] = {}
        if self.metadata is not None:
            entries["__metadata__"] = dict(sorted(self.metadata.items()))
        for spec, start in self._starts():
            entries[spec.name] = {
                "dtype": _LABELS[spec.dtype],
                "shape": spec.shape,
                "data_offsets": (start, start + spec.nbytes),
            }
        text = json.dumps(entries, ensure_ascii=False, separators=(",", ":")).encode()
        text += b" " * (-len(text) % 8)
        return len(text).to_bytes(8, "little") + text


def _spec(path: Path, opened: safe_open, name: str) -> Spec:
    view = opened.get_slice(name)  # type: ignore[no-untyped-call]
    label, shape = view.get_dtype(), view.get_shape()
    if label not in DTYPES or (label == "F4" and shape[-1] % 2):
        raise CastError(f"{name} in {path} is {label} {shape}, which torch cannot hold")
    if label == "F4":  # a header counts elements, and torch counts pairs
        shape[-1] //= 2
    return Spec(name, DTYPES[label], tuple(shape))
