"""Decides what each tensor and each file becomes. It reads headers, and writes nothing."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from . import config, contents, layers
from .config import CONFIG, PLAIN_DTYPES, QUANTIZATION, Json
from .conversions import Conversion
from .encodings import WIDE
from .errors import CastError
from .files import INDEX
from .layouts import WRITERS
from .layouts.protocol import Writer
from .shards import MOST_HEADER_BYTES, Header, Place, Spec
from .source import Source
from .tiles import LARGEST_BLOCK
from .weights import Weight

SKIPPED = "--skip"
NOT_LINEAR = "not the weight of a linear layer"


@dataclass(frozen=True)
class Request:
    to: str
    block: int | None
    skip: tuple[str, ...]

    def __str__(self) -> str:
        skips = (f" --skip {pattern}" for pattern in sorted(set(self.skip)))
        return f"--to {self.to}{f' --block {self.block}' * bool(self.block)}{''.join(skips)}"

    def writer(self) -> Writer | None:
        if self.block is not None and not 0 < self.block <= LARGEST_BLOCK:
            raise CastError(f"--block {self.block}: it must be from 1 to {LARGEST_BLOCK}")
        if self.to in WRITERS:
            return WRITERS[self.to](self.block)
        if self.block:
            raise CastError(f"--block {self.block}: {self.to} has no blocks")
        return None


@dataclass(frozen=True)
class Shard:
    header: Header
    conversions: Sequence[Conversion]

    @property
    def size(self) -> int:
        return len(self.header.encoded) + self.header.data_bytes

    def places(self, path: Path) -> dict[str, Place]:
        return self.header.places(path, self.size)


@dataclass(frozen=True)
class Plan:
    """Files are keyed by their names in DST."""

    source: Source
    shards: Mapping[str, Shard]
    texts: Mapping[str, bytes]  # the index, and then the config
    left: Mapping[str, str]  # why a tensor is not converted as asked, by its name
    dropped: Sequence[str]
    has_unloadable_experts: bool

    @property
    def conversions(self) -> list[Conversion]:
        return [each for shard in self.shards.values() for each in shard.conversions]

    @property
    def sizes(self) -> dict[str, int]:
        """In the order in which the files appear, so that the last makes DST a model."""
        sizes = {name: shard.size for name, shard in self.shards.items()}
        return sizes | {name: len(text) for name, text in self.texts.items()}


class _Chooser:
    """Picks the conversions of each weight, and remembers what it left."""

    def __init__(self, source: Source, request: Request, names: Sequence[str]) -> None:
        self.writer = request.writer()
        self.dtype = PLAIN_DTYPES.get(request.to)
        self.left: dict[str, str] = {}
        self._quantised_layers: list[str] = []
        self._left_layers: list[str] = []
        self._model_dtype = config.model_dtype(source.config or {})
        self._has_conv1d = layers.has_conv1d(source.config or {}, names)
        self._skipped = {x for pattern in request.skip for x in layers.matching(pattern, names)}

    def _dense(self, weight: Weight, dtype: torch.dtype | None = None) -> Conversion:
        dtype = dtype or (weight.first.dtype if weight.is_plain else self._model_dtype)
        return Conversion(weight, Weight.plain(Spec(weight.name, dtype, weight.shape)), dtype)

    def _cast(self, weight: Weight) -> Conversion:
        if weight.name in self._skipped:
            self.left[weight.name] = SKIPPED
        elif layers.is_routing_bias(weight.name) and weight.first.dtype == torch.float32:
            if self.dtype != torch.float32:
                self.left[weight.name] = "a router's bias, which models keep in float32"
        else:
            return self._dense(weight, self.dtype)
        return self._dense(weight)

    def _obstacle(self, weight: Weight, writer: Writer) -> str | None:
        if weight.name in self._skipped:
            return SKIPPED
        if kind := layers.usual_exception(layers.layer_of(weight.name)):
            return kind
        if not layers.is_linear(weight.name, len(weight.shape), self._has_conv1d):
            return NOT_LINEAR
        if 0 in weight.shape:
            return "empty"
        misfit = writer.layout.encoding.misfit(*weight.shape)
        return f"{misfit}; see --block" if misfit and writer.takes_block else misfit

    def _quantise(self, weight: Weight, writer: Writer) -> list[Conversion]:
        layer = layers.layer_of(weight.name)
        if obstacle := self._obstacle(weight, writer):
            self.left[weight.name] = obstacle
            if weight.name.endswith(".weight") or layer.endswith(".experts"):
                self._left_layers.append(layer)
            return [self._dense(weight)]
        self._quantised_layers.append(layer)
        stored = weight.first.dtype
        dtype = stored if weight.is_plain and stored in WIDE else self._model_dtype
        target = writer.layout.make(weight.name, weight.shape, dtype)
        if target == weight:  # to decode and encode it again would only add error
            return [self._dense(Weight.plain(spec)) for spec in weight.specs.values()]
        return [Conversion(weight, target, dtype)]

    def choose(self, weight: Weight) -> list[Conversion]:
        if weight.is_plain and not weight.first.dtype.is_floating_point:
            return [self._dense(weight)]
        if not self.writer:
            return [self._cast(weight)]
        return (
            self._quantise(weight, self.writer) if len(weight.shape) > 1 else [self._dense(weight)]
        )

    def has_unloadable_experts(self) -> bool:
        is_loadable = not self.writer or self.writer.has_loadable_experts
        return not is_loadable and any(map(layers.is_expert, self._quantised_layers))

    def section(self) -> Json | None:
        """The quantization_config for what has been chosen."""
        if not self.writer:
            return None
        return self.writer.describe(self._quantised_layers, sorted({*self._left_layers, "lm_head"}))


def _shard(name: str, conversions: Sequence[Conversion], metadata: Json | None) -> Shard:
    specs = (spec for each in conversions for spec in each.target.specs.values())
    header = Header.of(specs, metadata)
    if len(header.encoded) > MOST_HEADER_BYTES:
        raise CastError(f"the header of {name} would pass the limit of {MOST_HEADER_BYTES:,} bytes")
    return Shard(header, conversions)


def _homes(shards: Mapping[str, Shard]) -> dict[str, str]:
    homes = {}
    for name, shard in shards.items():
        for spec in shard.header.specs:
            if spec.name in homes:
                raise CastError(f"the result would have two tensors named {spec.name}")
            homes[spec.name] = name
    return dict(sorted(homes.items()))


def _index(old: Json, shards: Mapping[str, Shard], homes: Mapping[str, str]) -> Json:
    metadata = old["metadata"] if isinstance(old.get("metadata"), dict) else {}
    total = sum(shard.header.data_bytes for shard in shards.values())
    return old | {"metadata": metadata | {"total_size": total}, "weight_map": homes}


def _metadata(old: Mapping[str, str] | None, section: Json | None) -> Json | None:
    kept = {key: value for key, value in (old or {}).items() if key != QUANTIZATION}
    return (kept | {QUANTIZATION: json.dumps(section)} if section else kept) or None


def make(source: Source, request: Request, file_name: str | None) -> Plan:
    """`file_name` is that of DST, if it is one file and not a folder."""
    files, found = source.files, contents.of(source)
    chooser = _Chooser(source, request, [weight.name for weight in found.weights])
    by_path: dict[Path, list[Conversion]] = defaultdict(list)
    for weight in found.weights:  # each goes where its codes were
        by_path[source.places[weight.first.name].path] += chooser.choose(weight)
    section = chooser.section()

    shards = {}
    for name, header in source.headers.items():
        conversions = by_path[files.folder / name]
        if conversions or len(source.headers) == 1:
            metadata = _metadata(header.metadata, section if file_name else None)
            shards[file_name or name] = _shard(name, conversions, metadata)

    texts, homes = {}, _homes(shards)
    if files.index or len(source.headers) > 1:
        texts[files.index_name or INDEX] = config.as_text(_index(files.index or {}, shards, homes))
    if not file_name and (source.config is not None or section):
        texts[CONFIG] = config.as_text(
            config.rewritten(source.config or {}, chooser.dtype, section)
        )
    return Plan(
        source, shards, texts, chooser.left, found.dropped, chooser.has_unloadable_experts()
    )
