"""NVIDIA's Model Optimizer: NVFP4, and float8 with a scale for the tensor or for each row."""

import math
from pathlib import Path

from ..errors import CastError
from ..storage.config import QUANTIZATION, Json
from ..storage.shards import Spec
from ..storage.source import Source
from ..values.encodings import ALL, FLOAT8, NIBBLES, Nvfp4, Scaled
from ..values.weights import Weight, WeightLayout
from .protocol import Reader, UnknownLayout, unpacked

_ALGORITHMS = "NVFP4", "W4A16_NVFP4", "FP8", "FP8_PER_CHANNEL_PER_TOKEN"
_NAMES = {"codes": "{weight}", "scales": "{weight}_scale", "global_scale": "{weight}_scale_2"}


def _is_single_file(path: Path, source: Source) -> bool:
    """modelopt puts its config in the header of exactly those files that it may have rearranged."""
    header = source.headers[path.relative_to(source.files.folder).as_posix()]
    return not {QUANTIZATION, "_quantization_metadata"}.isdisjoint(header.metadata or ())


def _read(spec: Spec, source: Source) -> Weight | None:
    if spec.dtype in NIBBLES and spec.name.endswith(".weight"):
        path = source.places[spec.name].path
        if _is_single_file(path, source):
            raise CastError(
                f"{path} is one of modelopt's single files, which do not say whether their NVFP4 "
                "scales are swizzled: export the model without those options"
            )
        layout = WeightLayout(Nvfp4(global_scale_divides=False), _NAMES)
        return layout.find(spec.name, unpacked(spec), source.tensors)
    if spec.dtype not in FLOAT8 or spec.name.endswith("_scale"):
        return None
    scales = source.tensors.get(f"{spec.name}_scale")
    block = (1, ALL) if scales and math.prod(scales.shape) > 1 else (ALL, ALL)
    return WeightLayout(Scaled(spec.dtype, block), _NAMES).find(
        spec.name, spec.shape, source.tensors
    )


def reader(section: Json) -> Reader:
    section = section.get("quantization", section)  # hf_quant_config.json nests it
    is_mixed = section["quant_algo"] == "MIXED_PRECISION"
    for layer in section["quantized_layers"].values() if is_mixed else [section]:
        # None is a checkpoint that quantises only its attention cache.
        if layer["quant_algo"] is not None and layer["quant_algo"].upper() not in _ALGORITHMS:
            raise UnknownLayout(f"the unknown layout quant_algo={layer['quant_algo']!r}")
    return _read
