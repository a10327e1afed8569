"""The files that a model becomes. Planning reads headers, and writes nothing."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import CastError
from ..layouts import contents
from ..model import layers
from ..storage import config
from ..storage.config import CONFIG, QUANTIZATION, Json
from ..storage.files import INDEX
from ..storage.shards import MOST_HEADER_BYTES, Header, Place
from ..storage.source import Source
from ..values.conversions import Conversion
from . import advice
from .decisions import Decisions, Unworkable, decide, specs_of
from .request import Request
from .subject import study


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
class CastPlan:
    """Files are keyed by their names in DST."""

    source: Source
    shards: Mapping[str, Shard]
    texts: Mapping[str, bytes]  # the index, and then the config
    decisions: Decisions

    @property
    def conversions(self) -> list[Conversion]:
        return [each for shard in self.shards.values() for each in shard.conversions]

    @property
    def sizes(self) -> dict[str, int]:
        """The size of each file, in the order of writing. The last one makes DST a model."""
        sizes = {name: shard.size for name, shard in self.shards.items()}
        return sizes | {name: len(text) for name, text in self.texts.items()}


def _shard(name: str, conversions: Sequence[Conversion], metadata: Json | None) -> Shard:
    header = Header.of(specs_of(conversions), metadata)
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


def _check_quantisable(source: Source, found: contents.Contents, to: str) -> None:
    model = source.config or {}
    if "model_type" not in model and ("_class_name" in model or "_diffusers_version" in model):
        raise CastError(
            f"{source.files.path} is a model of diffusers, which cannot load {to}: "
            "use --to bfloat16 or float16"
        )
    sizes = [weight.size for weight in found.weights if layers.is_of_an_adapter(weight.name)]
    is_mostly_adapter = 2 * sum(sizes) > sum(weight.size for weight in found.weights)
    if is_mostly_adapter or (sizes and "model_type" not in model):
        raise CastError(
            f"{source.files.path} is a LoRA adapter, which nothing loads quantised: use --to "
            "bfloat16 or float16, or merge it into its model first"
        )


def _decide(source: Source, request: Request) -> Decisions:
    found = contents.of(source)
    if request.writer():
        _check_quantisable(source, found, request.to)
    subject = study(source, found, request)
    try:
        return decide(subject)
    except Unworkable as error:
        if not subject.writer:
            raise
        options = advice.alternatives(subject, found, subject.writer)
        raise CastError(f"--to {request.to}: {error}; {options}") from None


def make(source: Source, request: Request, file_name: str | None) -> CastPlan:
    """`file_name` is that of DST, if it is one file and not a folder."""
    files, decisions = source.files, _decide(source, request)
    section = decisions.section
    by_path: dict[Path, list[Conversion]] = defaultdict(list)
    paths: dict[str, Path] = {}
    for each in decisions.conversions:  # each tensor goes where its first codes were
        path = paths.setdefault(each.target.first.name, source.places[each.source.first.name].path)
        by_path[path].append(each)

    shards = {}
    for name, header in source.headers.items():
        conversions = by_path[files.folder / name]
        if conversions or len(source.headers) == 1:
            metadata = _metadata(header.metadata, section if file_name else None)
            shards[file_name or name] = _shard(name, conversions, metadata)

    texts = {}
    homes = _homes(shards)
    if files.index or len(source.headers) > 1:
        texts[files.index_name or INDEX] = config.as_text(_index(files.index or {}, shards, homes))
    if not file_name and (source.config is not None or section):
        texts[CONFIG] = config.as_text(decisions.config)
    return CastPlan(source, shards, texts, decisions)
