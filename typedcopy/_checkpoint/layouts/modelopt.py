"""NVIDIA's Model Optimizer: NVFP4, MXFP8, and float8 with scales for a tensor, rows or blocks."""

import math
from functools import partial

import torch

from ..errors import CastError
from ..storage.config import LAYER_NOTES, QUANTIZATION, Json
from ..storage.shards import Spec
from ..storage.source import Source
from ..values.encodings import ALL, E8M0, FLOAT8, NIBBLES, ROW, Encoding, Mx, Nvfp4, Scaled, Span
from ..values.weights import Weight, WeightLayout
from .protocol import Reader, UnknownLayout, block_of, unpacked

_ALGORITHMS = "NVFP4", "W4A16_NVFP4", "FP8", "FP8_PER_CHANNEL_PER_TOKEN", "MXFP8", "FP8_PB_WO"
_BLOCK = 128
_NAMES = {"codes": "{weight}", "scales": "{weight}_scale", "global_scale": "{weight}_scale_2"}


def _check_is_not_swizzled(spec: Spec, source: Source, encoding: Encoding) -> None:
    """modelopt puts its config in the header of exactly those files that it may have rearranged."""
    path = source.places[spec.name].path
    header = source.headers[path.relative_to(source.files.folder).as_posix()]
    if not {QUANTIZATION, LAYER_NOTES}.isdisjoint(header.metadata or ()):
        raise CastError(
            f"{path} is one of modelopt's single files, which do not say whether their "
            f"{str(encoding).upper()} scales are swizzled: export the model without those options"
        )


def _read(block: Span | None, spec: Spec, source: Source) -> Weight | None:
    """`block` is that of the config's float8 blocks, if it has any."""
    scales, shape = source.tensors.get(f"{spec.name}_scale"), spec.shape
    count = math.prod(scales.shape) if scales else 1
    encoding: Encoding
    if spec.dtype in NIBBLES and spec.name.endswith(".weight"):
        encoding, shape = Nvfp4(global_scale_divides=False), unpacked(spec)
    elif spec.dtype not in FLOAT8 or spec.name.endswith("_scale"):
        return None
    elif scales and scales.dtype in E8M0 and spec.dtype == torch.float8_e4m3fn:
        encoding = Mx(8)
    elif scales and block and len(scales.shape) > 1 and scales.shape != (*shape[:-1], 1):
        encoding = Scaled(spec.dtype, block if count > 1 else (ALL, ALL))
    else:
        encoding = Scaled(spec.dtype, ROW if count > 1 else (ALL, ALL))
    if not isinstance(encoding, Scaled):
        _check_is_not_swizzled(spec, source, encoding)
    return WeightLayout(encoding, _NAMES).find(spec.name, shape, source.tensors)


def _block(layer: Json) -> Span:
    """config.json has it in a config group, and hf_quant_config.json as a group_size."""
    for group in layer.get("config_groups", {}).values():
        return block_of(group["weights"]["block_structure"])
    return block_of(2 * [layer.get("group_size") or _BLOCK])


def reader(section: Json) -> Reader:
    section = section.get("quantization", section)  # hf_quant_config.json nests it
    is_mixed = section["quant_algo"] == "MIXED_PRECISION"
    blocks = set()
    for layer in section["quantized_layers"].values() if is_mixed else [section]:
        if layer["quant_algo"] is None:  # a checkpoint that quantises only its attention cache
            continue
        if layer["quant_algo"].upper() not in _ALGORITHMS:
            raise UnknownLayout(f"the unknown layout quant_algo={layer['quant_algo']!r}")
        if layer["quant_algo"].upper() == "FP8_PB_WO":
            blocks.add(_block(layer))
    if len(blocks) > 1:
        raise UnknownLayout("float8 blocks of several sizes")
    return partial(_read, min(blocks, default=None))
