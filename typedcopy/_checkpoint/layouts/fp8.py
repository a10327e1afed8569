"""`quant_method: fp8`: DeepSeek, Qwen, and transformers' own."""

import math
import re
from collections.abc import Set
from dataclasses import replace

import torch

from ..model import layers
from ..storage.config import Json
from ..storage.shards import Spec
from ..storage.source import Source
from ..values.encodings import ALL, E8M0, FLOAT8, NIBBLES, Mx, Scaled
from ..values.weights import Weight, WeightLayout
from .protocol import Coverage, Limits, Reader, Writer, block_of, listed, unpacked

_BLOCK = 128
# The names that tools give to the scales. Each is a factor, even `_scale_inv`.
_SCALES = "{weight}_scale_inv", "{weight}_scale", "{layer}.scale", "{layer}.qscale_weight"
_LEFT, _LEFT_FOR_VLLM = "modules_to_not_convert", "ignored_layers"


# Reading


def _needs_scale(spec: Spec, left: Set[str]) -> bool:
    """Whether a tensor of bytes is of the kind that such a config quantises."""
    layer, _, own = spec.name.rpartition(".")
    if len(spec.shape) < 2 or layer in left:
        return False
    if spec.dtype in NIBBLES:
        return layers.experts_of(spec.name) is not None
    return own == "weight" or layer.endswith(".experts")


def reader(section: Json) -> Reader:
    sizes = section.get("weight_block_size")
    block = block_of(sizes) if sizes else None
    left = listed(section.get(_LEFT)) | listed(section.get(_LEFT_FOR_VLLM))

    def read(spec: Spec, source: Source) -> Weight | None:
        layer, _, own = spec.name.rpartition(".")
        is_fp4 = spec.dtype in NIBBLES and own == "weight"  # DeepSeek's later experts
        if not is_fp4 and spec.dtype not in FLOAT8:
            return None
        found = {x: source.tensors.get(x.format(weight=spec.name, layer=layer)) for x in _SCALES}
        present = ((name, x) for name, x in found.items() if x and x is not spec)
        name, scales = next(present, (_SCALES[0], None))
        if not scales and not _needs_scale(spec, left):
            return None
        names = {"codes": "{weight}", "scales": name}
        if is_fp4:
            return WeightLayout(Mx(4), names).find(spec.name, unpacked(spec), source.tensors)
        is_by_tensor = (
            not block and scales and math.prod(scales.shape) == math.prod(spec.shape[:-2])
        )
        encoding = Scaled(spec.dtype, (ALL, ALL) if is_by_tensor else block or (_BLOCK, _BLOCK))
        return WeightLayout(encoding, names).find(spec.name, spec.shape, source.tensors)

    return read


# Writing


def _exemptions(coverage: Coverage) -> Json:
    """Returns the config's lists of the layers that stay unquantised.

    transformers takes an entry as a pattern for the start of a name, and also as an ending, so
    `proj` would exempt every `q_proj`. Such a name is given as a pattern that matches only itself.
    vLLM takes only exact names, so it then gets a list of its own, which it prefers.
    """
    names = sorted(coverage.left | coverage.left_experts)
    holders = {parent for name in coverage.quantised for parent in layers.beginnings(name)}
    starts = {name.replace("_", ".") for name in holders}  # a pattern's dot matches an underscore
    lengths = set(map(len, names))
    ends = {name[-length:] for name in coverage.quantised for length in lengths}

    def entry(name: str) -> str:
        is_text = re.fullmatch(r"[\w.]+", name)
        is_exact = is_text and name not in ends and name.replace("_", ".") not in starts
        return name if is_exact else f"^{re.escape(name)}$"

    entries = [entry(name) for name in names]
    if entries == names:
        return {_LEFT: entries + coverage.patterns()}
    exact = [name for name in names if name not in holders]
    return {_LEFT: entries + coverage.patterns(), _LEFT_FOR_VLLM: exact}


def _writer(encoding: Scaled) -> Writer:
    def describe(coverage: Coverage) -> Json:
        section: Json = {
            "quant_method": "fp8",
            "fmt": "e4m3",
            "activation_scheme": "dynamic",
            "weight_block_size": list(encoding.block),
        }
        if encoding.power_of_two_dtype:
            section["scale_fmt"] = "ue8m0"
        return section | _exemptions(coverage)

    names = {"codes": "{weight}", "scales": _SCALES[0]}
    # Without a GPU, transformers infers the block from the shape of the scales.
    layout, limits = WeightLayout(encoding, names), Limits(loads_ragged_blocks=False)
    return Writer("fp8_block", "fp8", layout, describe, bits=8, takes_block=True, limits=limits)


def writer(block: int | None) -> Writer:
    size = block or _BLOCK
    return _writer(Scaled(torch.float8_e4m3fn, (size, size)))


def continuing(section: Json, kept: Weight) -> Writer:
    """One `scale_fmt` describes all the scales, so new ones must be like those that are kept."""
    assert isinstance(kept.encoding, Scaled)
    dtype = kept.specs["scales"].dtype
    are_powers = dtype in E8M0 or section.get("scale_fmt") == "ue8m0"
    return _writer(replace(kept.encoding, power_of_two_dtype=dtype if are_powers else None))
