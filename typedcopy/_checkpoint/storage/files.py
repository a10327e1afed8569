"""Which files in a folder hold the weights of its model."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path, PurePosixPath

from ..errors import CastError, trying_to
from . import signatures
from .config import (
    CONFIG,
    MISTRAL_CONFIG,
    MODELOPT_CONFIG,
    Json,
    from_mistral,
    quantization,
    read_json,
)

INDEX = "model.safetensors.index.json"
PIPELINE = "model_index.json"  # diffusers' list of a pipeline's components

# Copies of the weights in other formats, which the new config would misdescribe.
OTHER_WEIGHTS = (
    *("pytorch_model*.bin*", "diffusion_pytorch_model*.bin*", "tf_model*.h5*", "rust_model.ot"),
    *("*flax_model*.msgpack*", "consolidated*", "model*.ckpt*", "model*.pt", "model*.pth"),
    *("*.gguf", "*.onnx", "*.onnx_data", "*.tflite"),
    *("original/*", "metal/*", "onnx/*", "openvino/*", "coreml/*"),
)

# What transformers, diffusers and peft call their weights. The first that a folder has is taken.
_STEMS = "model", "diffusion_pytorch_model", "adapter_model"
# The layers for multi-token prediction, which quantisers save apart from the rest.
_PREDICTION_HEADS = "mtp*.safetensors", "model[-_]mtp*.safetensors"
_NUMBER = re.compile(r"-\d+-of-(\d+)")


@dataclass(frozen=True)
class Files:
    """The weights of one model. Names are relative to `folder`."""

    path: Path  # the folder, or the one shard that SRC names
    folder: Path
    shards: tuple[str, ...]
    index_name: str | None = None
    index: Json | None = None
    omitted: tuple[str, ...] = ()  # those of the shards that the index does not list

    @property
    def is_one_file(self) -> bool:
        return self.path != self.folder

    @cached_property
    def config_name(self) -> str:
        """Mistral's own shards go with a params.json. A config.json may be for other shards."""
        params = self.folder / MISTRAL_CONFIG
        if not self.shards[0].startswith("consolidated") or not params.exists():
            return CONFIG
        if not (self.folder / CONFIG).exists():
            return MISTRAL_CONFIG
        is_quantised = quantization(from_mistral(read_json(params)))
        is_described = quantization(read_json(self.folder / CONFIG))
        return MISTRAL_CONFIG if is_quantised and not is_described else CONFIG

    @property
    def paths(self) -> list[Path]:
        """The shards, and the files that describe them."""
        names = list(self.shards)
        if self.index_name:
            names.append(self.index_name)
        if not self.is_one_file:
            names += [x for x in (self.config_name, MODELOPT_CONFIG) if (self.folder / x).exists()]
        return [self.folder / name for name in names]

    def listed(self) -> Mapping[str, str]:
        """The shard of each tensor, by the index."""
        return self.index["weight_map"] if self.index else {}


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name.lower(), pattern) for pattern in patterns)


def names_in(folder: Path) -> list[str]:
    with trying_to("read", folder):
        return sorted(os.listdir(folder))


def check_is_file(path: Path) -> None:
    if not path.is_file():
        raise CastError(f"{path} is missing, or is not a regular file")


def _is_shard(name: str) -> bool:
    return name.endswith(".safetensors")


def _is_index(name: str) -> bool:
    return matches(name, ["*.safetensors.*index*.json"])


def _stem(name: str) -> str:
    return _NUMBER.sub("", name).partition(".")[0]


def _variant(name: str) -> str:
    """The `fp16` of `model.fp16-00001-of-00002.safetensors`, or of that shard's index."""
    stem, *words = _NUMBER.sub("", name).split(".")
    variant = ".".join(word for word in words if word not in ("safetensors", "index", "json"))
    return variant if stem.endswith("model") and variant[:1].isalpha() else ""


def _series(name: str) -> str:
    """Returns a pattern for a shard's name that all the numbered shards of one save share."""
    return _NUMBER.sub(r"-*-of-\1", name)


def _inside(name: str, origin: Path) -> str:
    if name.startswith("/") or ".." in PurePosixPath(name).parts:
        raise CastError(f"{origin} names the shard {name!r}, which leaves the folder")
    return str(PurePosixPath(name))


def _named_by_config(folder: Path) -> str | None:
    """The shard or index in `transformers_weights`, which transformers prefers to any other."""
    config = read_json(folder / CONFIG) if (folder / CONFIG).exists() else {}
    name = config.get("transformers_weights")
    return _inside(name, folder / CONFIG) if isinstance(name, str) else None


def _listed_shards(path: Path, index: Json) -> list[str]:
    listed = index.get("weight_map")
    if not (listed and isinstance(listed, dict) and all(type(x) is str for x in listed.values())):
        raise CastError(f"{path} has no weight_map from tensors to shards")
    return sorted({_inside(name, path) for name in set(listed.values())})


def _is_present(folder: Path, name: str) -> bool:
    """An index counts only with its shards, since a download of one variant brings every index."""
    if _is_shard(name):
        return True
    shards = _listed_shards(folder / name, read_json(folder / name))
    return any((folder / shard).exists() for shard in shards)


def _one_set(folder: Path, names: Sequence[str]) -> list[str]:
    """The shards and indexes that a loader takes, of a folder that may hold its weights twice."""
    names = [name for name in names if _is_shard(name) or _is_index(name)]
    names = [name for name in names if not matches(name, [".*", "optimizer*"])]
    if stem := next((stem for stem in _STEMS if stem in map(_stem, names)), None):
        names = [name for name in names if _stem(name) == stem]
    else:
        names = [name for name in names if not matches(name, OTHER_WEIGHTS)] or names
    plain = [name for name in names if not _variant(name)]
    variants = sorted({_variant(name) for name in names if _is_shard(name)} - {""})
    if not variants or any(_is_present(folder, name) for name in plain):
        return plain
    if len(variants) > 1:
        raise CastError(f"{folder} has only the variants {' and '.join(variants)}: keep one")
    return [name for name in names if _variant(name) == variants[0]]


def _unlisted_shards(folder: Path, shards: list[str]) -> list[str]:
    for name in shards:
        if name.removesuffix(".safetensors") in _STEMS:
            return [name]
    series = [_series(name) for name in shards]
    for name, own in zip(shards, series):
        if (number := _NUMBER.search(name)) and series.count(own) < int(number[1]):
            raise CastError(f"{folder} has only {series.count(own)} of the shards {own}")
    return shards


def _no_shards(folder: Path, names: Sequence[str]) -> CastError:
    sentence = f"{folder} has no .safetensors file at its top level"
    for name in names:
        is_weights = matches(name, (*OTHER_WEIGHTS, "*model*.bin", "*.ckpt", "*.pth"))
        is_file = (folder / name).is_file() and not name.endswith(".json")
        if is_weights and is_file and (kind := signatures.other_format(folder / name)):
            return CastError(f"{sentence}, and {name} is {kind}")
    return CastError(sentence)


def in_folder(folder: Path) -> Files:
    names = names_in(folder)
    named = _named_by_config(folder)
    chosen = [named] if named else _one_set(folder, names)
    if not chosen:
        raise _no_shards(folder, names)
    indexes = [name for name in chosen if _is_index(name)]
    if len(indexes) > 1:
        raise CastError(f"{folder} has several indexes, {' and '.join(indexes)}: keep one")
    if indexes:
        index_name, index = indexes[0], read_json(folder / indexes[0])
        shards = _listed_shards(folder / index_name, index)
        whole = index_name.removesuffix(".index.json")
        if whole != index_name and whole in chosen and whole not in shards:
            raise CastError(f"{folder} has both {whole} and an index of other shards: keep one")
    else:
        index_name, index = None, None
        shards = _unlisted_shards(folder, chosen)
    for name in shards:
        check_is_file(folder / name)
    return Files(folder, folder, tuple(shards), index_name, index)


def with_omitted(files: Files) -> Files:
    """Adds the files that are named like further shards, though no index lists them."""
    series = set(map(_series, files.shards))
    omitted = tuple(
        name
        for name in names_in(files.folder)
        if _series(name) in series or matches(name, _PREDICTION_HEADS)
        if name not in files.shards and (files.folder / name).is_file()
    )
    return replace(files, shards=files.shards + omitted, omitted=omitted)


def renumbered(first: str, count: int) -> tuple[list[str], str]:
    """The names of `count` shards and of their index, as a loader of `first` expects them."""
    stem, variant = _stem(PurePosixPath(first).name), _variant(first)
    start = f"{stem}.{variant}" if variant else stem
    index = ".".join(filter(None, [stem, "safetensors.index", variant, "json"]))
    if count == 1:
        return [f"{start}.safetensors"], index
    return [f"{start}-{n:05}-of-{count:05}.safetensors" for n in range(1, count + 1)], index


def lone(path: Path) -> Files:
    check_is_file(path)
    return Files(path, path.parent, (path.name,))
