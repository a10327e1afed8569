"""ComfyUI's scaled float8, with one scale for each weight. These files have no config.

Older ones have a tensor `scaled_fp8` as a mark, and call a scale `scale_weight`. Newer ones call it
`weight_scale`, and describe each layer in the header or in a tensor `comfy_quant` of JSON.
"""

import torch

from ..errors import CastError
from ..model.layers import layer_of
from ..storage import config
from ..storage.config import Json
from ..storage.shards import Spec
from ..storage.source import Source
from ..values.encodings import ALL, FLOAT8, Scaled
from ..values.weights import Weight, WeightLayout
from .protocol import Reader, UnknownLayout

_FORMATS = "float8_e4m3fn", "float8_e5m2"
_HARMLESS = {"format", "full_precision_matrix_mult"}
_MOST_NOTE_BYTES = 1 << 16


def is_mark(spec: Spec) -> bool:
    return spec.name.rpartition(".")[2] in ("scaled_fp8", "comfy_quant")


def _check(layer: str, note: Json) -> None:
    if note.get("format") not in _FORMATS:
        raise UnknownLayout(f"the unknown layout format={note.get('format')!r} for {layer}")
    if others := sorted(key for key in note.keys() - _HARMLESS if note[key]):
        raise UnknownLayout(f"the unknown option {others[0]} for {layer}")


def _check_note(spec: Spec, source: Source) -> None:
    if spec.dtype != torch.uint8 or not 0 < spec.nbytes <= _MOST_NOTE_BYTES:
        raise CastError(f"{spec.name} is {spec}, and not a short text")
    try:
        _check(layer_of(spec.name), config.parse_json(bytes(source.load(spec).tolist()), spec.name))
    except UnknownLayout as error:
        raise CastError(f"{source.places[spec.name].path} has {error}") from None


def reader(section: Json) -> Reader:
    described = section.get("layers", {})
    for layer, note in described.items():
        _check(layer, {"format": note} if isinstance(note, str) else note)

    def read(spec: Spec, source: Source) -> Weight | None:
        layer, _, own = spec.name.rpartition(".")
        if own == "comfy_quant":
            _check_note(spec, source)
        if own != "weight" or spec.dtype not in FLOAT8:
            return None
        names = "{layer}.scale_weight", "{layer}.weight_scale"
        scales = next((x for x in names if x.format(layer=layer) in source.tensors), None)
        if not scales and layer not in described and f"{layer}.comfy_quant" not in source.tensors:
            return None
        names_by_role = {"codes": "{weight}", "scales": scales or names[1]}
        layout = WeightLayout(Scaled(spec.dtype, (ALL, ALL)), names_by_role)
        return layout.find(spec.name, spec.shape, source.tensors)

    return read
