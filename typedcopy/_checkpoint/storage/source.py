"""SRC with its headers and its config read, and found to agree."""

import math
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from ..errors import CastError
from . import config, tiles
from .config import LAYER_NOTES, MISTRAL_CONFIG, MODELOPT_CONFIG, QUANTIZATION, Json
from .files import Files
from .shards import Header, Place, Spec
from .stamps import Stamp, stamp


@dataclass(frozen=True)
class Source:
    files: Files
    stamps: dict[str, Stamp]  # by shard
    headers: dict[str, Header]  # by shard
    tensors: dict[str, Spec]
    places: dict[str, Place]
    config: Json | None
    quantization: Any  # as it was found, so not always an object
    quantization_origin: str

    def load(self, spec: Spec) -> Tensor:
        """Reads the whole of a small tensor, flattened."""
        count = math.prod(spec.shape)
        whole = tiles.Tile(0, range(1), range(count))
        return tiles.read(self.places[spec.name], (1, 1, count), whole, spec.dtype)[0]


def _is_for_comfyui(header: Header) -> bool:
    own = {spec.name.rpartition(".")[2] for spec in header.specs}
    is_marked = not own.isdisjoint(("scaled_fp8", "scale_weight", "comfy_quant"))
    return is_marked or LAYER_NOTES in (header.metadata or ())


def _quantization(files: Files, first: Header, model: Json | None) -> tuple[Any, str]:
    if files.is_one_file and (text := (first.metadata or {}).get(QUANTIZATION)):
        origin = f"the metadata of {files.path}"
        return config.parse_json(text, origin), origin
    section, beside = config.quantization(model or {}), files.folder / MODELOPT_CONFIG
    if section is None and beside.exists():
        return {"quant_method": "modelopt"} | config.read_json(beside), str(beside)
    if section is None and _is_for_comfyui(first):
        origin = f"the metadata of {files.folder / files.shards[0]}"
        notes = config.parse_json((first.metadata or {}).get(LAYER_NOTES, "{}"), origin)
        return notes | {"quant_method": "comfyui"}, origin
    return section, str(files.folder / files.config_name)


def _config(files: Files) -> Json | None:
    if not (path := files.folder / files.config_name).exists():
        return None
    found = config.read_json(path)
    return config.from_mistral(found) if path.name == MISTRAL_CONFIG else found


def read(files: Files) -> Source:
    stamps = {name: stamp(files.folder / name) for name in files.shards}
    headers = {name: Header.read(files.folder / name) for name in files.shards}
    tensors: dict[str, Spec] = {}
    places: dict[str, Place] = {}
    for shard, header in headers.items():
        path = files.folder / shard
        for spec in header.specs:
            if spec.name in tensors:
                raise CastError(f"{spec.name} is in both {places[spec.name].path} and {path}")
            tensors[spec.name] = spec
        places |= header.places(path, stamps[shard].size)
    for name, shard in files.listed().items():
        if name not in tensors:
            raise CastError(
                f"{name} is missing from {files.folder / shard}, where the index has it"
            )
    model = _config(files)
    section = _quantization(files, headers[files.shards[0]], model)
    return Source(files, stamps, headers, tensors, places, model, *section)
