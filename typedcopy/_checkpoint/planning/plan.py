"""The files that a model becomes. Planning reads headers, and writes nothing."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ... import __version__
from ..errors import CastError
from ..layouts import contents
from ..layouts.protocol import Writer
from ..model import layers
from ..storage import config
from ..storage.config import LAYER_NOTES, QUANTIZATION, Json
from ..storage.files import INDEX, renumbered
from ..storage.shards import MOST_HEADER_BYTES, Header, Place
from ..storage.source import Source
from ..values.conversions import Conversion
from . import advice, sharding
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


def _metadata(old: Header, section: Json | None, command: str) -> Json:
    """transformers 4 refuses a file that has metadata but no `format`."""
    kept = {k: v for k, v in (old.metadata or {}).items() if k not in (QUANTIZATION, LAYER_NOTES)}
    own = {"typedcopy_command": command, "typedcopy_version": __version__}
    return {"format": "pt"} | kept | own | ({QUANTIZATION: json.dumps(section)} if section else {})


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
    for name, wanted in request.types().items():
        if isinstance(wanted, Writer):
            _check_quantisable(source, found, name)
    subject = study(source, found, request)
    try:
        return decide(subject, found)
    except Unworkable as error:
        if not subject.writers:
            raise
        options = advice.alternatives(subject, found)
        raise CastError(f"--to {request.to}: {error}; {options}") from None


def make(source: Source, request: Request, file_name: str | None, command: str) -> CastPlan:
    """`file_name` is that of DST, if it is one file and not a folder. Shards record `command`."""
    files, decisions = source.files, _decide(source, request)
    section, model = decisions.section, decisions.config
    metadata = {
        name: _metadata(header, section if file_name else None, command)
        for name, header in source.headers.items()
    }
    if request.max_shard_size:
        shared = {key: value for each in metadata.values() for key, value in each.items()}
        groups = sharding.by_size(source, decisions.conversions, shared, request.max_shard_size)
        names, index_name = renumbered(files.shards[0], len(groups))
        shards = {name: _shard(name, group, shared) for name, group in zip(names, groups)}
        has_index = len(shards) > 1
        if "transformers_weights" in model:
            model = model | {"transformers_weights": index_name if has_index else names[0]}
    else:
        kept = sharding.as_in_source(source, decisions.conversions)
        shards = {file_name or x: _shard(x, group, metadata[x]) for x, group in kept.items()}
        index_name = files.index_name or INDEX
        has_index = bool(files.index) or len(source.headers) > 1

    texts = {}
    homes = _homes(shards)
    if has_index:
        texts[index_name] = config.as_text(_index(files.index or {}, shards, homes))
    if not file_name and (source.config is not None or section):
        texts[files.config_name] = config.as_text(model)
    return CastPlan(source, shards, texts, decisions)
