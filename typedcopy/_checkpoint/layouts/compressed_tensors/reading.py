"""Finds the weights that a config of compressed-tensors describes."""

import re
from collections.abc import Mapping, Set
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Literal

import torch

from ...errors import CastError
from ...model import layers
from ...storage.config import Json
from ...storage.shards import Spec
from ...storage.source import Source
from ...values.encodings import (
    ALL,
    FLOAT8,
    Encoding,
    Mx,
    Nvfp4,
    Packed,
    Scaled,
    Span,
    declared_block,
)
from ...values.weights import Weight, WeightLayout
from ..protocol import Reader, UnknownLayout, block_of, listed, unpacked
from . import NAMES, PACKED_NAMES

_FORMATS = (
    *("float-quantized", "int-quantized", "naive-quantized", "pack-quantized", "mxfp8-quantized"),
    *("mxfp4-pack-quantized", "nvfp4-pack-quantized", "mixed-precision", "dense", None),
)


@dataclass(frozen=True)
class _Scheme:
    """The `weights` of a config group."""

    kind: str
    bits: int
    block: Span
    is_symmetric: bool

    @classmethod
    def of(cls, weights: Json) -> "_Scheme":
        size, sizes = weights.get("group_size") or 0, weights.get("block_structure")
        if sizes:
            block = block_of([*map(int, sizes.split("x"))] if isinstance(sizes, str) else sizes)
        elif size > 0:
            block = block_of([1, size])
        else:
            block = (1 if size == -1 or weights.get("strategy") == "channel" else ALL), ALL
        kind, bits = weights.get("type", "int").lower(), weights.get("num_bits", 8)
        return cls(kind, bits, block, weights.get("symmetric", True))


class _Targets:
    """The scheme of each layer, by the library's precedence: a name, a pattern, then a class."""

    def __init__(self, schemes: Mapping[str, _Scheme], ignored: Set[str]) -> None:
        self._schemes, self._distinct = schemes, [*set(schemes.values())]
        self._patterns = {x: re.compile(x[3:]) for x in sorted(schemes) if x.startswith("re:")}
        self.ignored = ignored

    def scheme_for(self, layer: str) -> _Scheme:
        # Targets may use the model's names for its layers, which are not always the checkpoint's.
        if len(self._distinct) == 1:
            return self._distinct[0]
        patterns = (target for target, regex in self._patterns.items() if regex.match(layer))
        classes = ["Embedding", "Linear"] if layers.is_embedding(layer) else ["Linear"]
        for target in chain([layer], patterns, classes):
            if target in self._schemes:
                return self._schemes[target]
        raise CastError(f"{layer} is quantised, but none of the config_groups targets it")


def _is_plain(spec: Spec, targets: _Targets) -> bool:
    """Whether the config expects no scale for a `weight` of bytes that has none."""
    layer = layers.layer_of(spec.name)
    if len(spec.shape) < 2 or layer in targets.ignored:
        return True
    scheme = targets.scheme_for(layer)
    return scheme.bits != 8 or (scheme.kind == "float") != spec.dtype.is_floating_point


def _shape(name: str, source: Source) -> tuple[int, ...]:
    spec = source.tensors.get(f"{name}_shape")
    if not spec or spec.shape != (2,) or spec.dtype not in (torch.int64, torch.int32):
        raise CastError(f"{name}_shape is missing, or is not two integers")
    return tuple(source.load(spec).tolist())


def _read(targets: _Targets, spec: Spec, source: Source) -> Weight | None:
    is_packed = spec.name.endswith(".weight_packed")
    if not (is_packed or (spec.name.endswith(".weight") and spec.dtype in (torch.int8, *FLOAT8))):
        return None
    name = spec.name.removesuffix("_packed")
    scales, zeros = (source.tensors.get(name + end) for end in ("_scale", "_zero_point"))
    if not is_packed and not scales and _is_plain(spec, targets):
        return None
    scheme = targets.scheme_for(layers.layer_of(name))
    has_zeros = bool(zeros) or not scheme.is_symmetric
    has_exponents = scales and scales.dtype == torch.uint8
    encoding: Encoding
    match is_packed, scheme.kind, scheme.bits, scheme.block:
        case False, "float", 8, block if block == declared_block("mxfp8") and has_exponents:
            encoding, shape = Mx(8), spec.shape
        case False, "float" | "int", _, block:
            encoding, shape = Scaled(spec.dtype, block, has_zeros), spec.shape
        case True, "float", 4, block if block == declared_block("mxfp4") and not has_zeros:
            encoding, shape = Mx(4), unpacked(spec)
        case True, "float", 4, block if block == declared_block("nvfp4") and not has_zeros:
            encoding, shape = Nvfp4(global_scale_divides=True), unpacked(spec)
        case True, "int", 4 | 8, block:
            stored: Literal["int8", "packed"]
            stored = "int8" if zeros and zeros.dtype == torch.int8 else "packed"
            encoding = Packed(4 if scheme.bits == 4 else 8, block, stored if has_zeros else "none")
            shape = _shape(name, source)
        case _:
            raise CastError(f"{spec.name} has an unknown layout of {scheme.kind}{scheme.bits}")
    return WeightLayout(encoding, PACKED_NAMES if is_packed else NAMES).find(
        name, shape, source.tensors
    )


def reader(section: Json) -> Reader:
    groups = list((section.get("config_groups") or {}).values())
    for part in section, section.get("sparsity_config") or {}, *groups:
        if part.get("format") not in _FORMATS:
            raise UnknownLayout(f"the unknown layout format={part['format']!r}")
    for key in "transform_config", "moe_sparsity_config":
        if section.get(key):
            raise UnknownLayout(f"a {key}, without which its weights would be wrong")
    schemes = {
        target: _Scheme.of(group["weights"])
        for group in groups
        if group.get("weights")
        for target in group["targets"]
    }
    return partial(_read, _Targets(schemes, listed(section.get("ignore"))))
