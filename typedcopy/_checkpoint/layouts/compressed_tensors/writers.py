"""The types that compressed-tensors can hold. Each function takes the value of --block."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from ...._load import load
from ....codegen.model import BlockFormat
from ...errors import CastError
from ...storage.config import Json
from ...storage.tiles import LARGEST_BLOCK
from ...values.declared import Declared
from ...values.encodings import ROW, Encoding, Mx, Nvfp4, Packed, Scaled, declaration
from ...values.weights import WeightLayout
from ..protocol import Limits, Writer
from . import METHOD, NAMES, PACKED_NAMES
from .section import describe

_FP8_BLOCK = 128
_PLAIN = Limits(mixes_experts=False)
_NO_EXPERTS = Limits(loads_experts=False)


def _arguments(kind: str, bits: int, strategy: str, **others: object) -> Json:
    usual = {"num_bits": bits, "type": kind, "symmetric": True, "strategy": strategy}
    return usual | {"dynamic": False} | others


def _writer(
    name: str, encoding: Encoding, format: str, limits: Limits, **arguments: Json
) -> Writer:
    layout = WeightLayout(encoding, PACKED_NAMES if "pack" in format else NAMES)
    scheme, bits = arguments | {"format": format}, arguments["weights"]["num_bits"]
    return Writer(name, METHOD, layout, describe, bits, False, limits, scheme=scheme)


def _fixed(
    encoding: Mx | Nvfp4, format: str, limits: Limits, strategy: str, scale_dtype: str
) -> Writer:
    declared = declaration(str(encoding))
    others = {"group_size": declared.block, "scale_dtype": scale_dtype}
    weights = _arguments("float", declared.element.format.bits, strategy, **others)
    limits = replace(limits, dtype=torch.bfloat16)
    return _writer(str(encoding), encoding, format, limits, weights=weights)


def mxfp4(block: int | None) -> Writer:
    return _fixed(Mx(4), "mxfp4-pack-quantized", _PLAIN, "group", "torch.uint8")


def mxfp8(block: int | None) -> Writer:
    # transformers takes the exponents of an expert for factors.
    return _fixed(Mx(8), "mxfp8-quantized", _NO_EXPERTS, "group", "torch.uint8")


def nvfp4(block: int | None) -> Writer:
    # transformers drops the global scale of an expert.
    encoding, format = Nvfp4(global_scale_divides=True), "nvfp4-pack-quantized"
    return _fixed(encoding, format, _NO_EXPERTS, "tensor_group", "torch.float8_e4m3fn")


def _integers(name: str, encoding: Encoding, packed: Packed) -> Writer:
    is_symmetric = packed.zero_points == "none"
    others = {"group_size": packed.block[1], "symmetric": is_symmetric}
    weights = _arguments("int", packed.bits, "group", **others)
    limits = _PLAIN if is_symmetric else _NO_EXPERTS  # whose zero points transformers drops
    return _writer(name, encoding, "pack-quantized", limits, weights=weights)


def int4(block: int | None, name: str = "int4") -> Writer:
    if block and block % 8:
        raise CastError(f"--block {block}: a block of int4 must be a multiple of 8")
    format = declaration(name)
    encoding = Packed(4, (1, block or format.block), "packed" if format.has_zero_points else "none")
    return replace(_integers(name, encoding, encoding), takes_block=True)


int4_affine = partial(int4, name="int4_affine")


def _by_row(name: str, dtype: torch.dtype, kind: str) -> Writer:
    return _writer(
        name,
        Scaled(dtype, ROW, is_scaled_like_values=True),
        f"{kind}-quantized",
        Limits(),
        weights=_arguments(kind, 8, "channel"),
        input_activations=_arguments(kind, 8, "token", dynamic=True),
    )


def fp8_channel(block: int | None) -> Writer:
    return _by_row("fp8_channel", torch.float8_e4m3fn, "float")


def int8(block: int | None) -> Writer:
    return _by_row("int8", torch.int8, "int")


def fp8_block(block: int | None) -> Writer:
    """For a result that mixes it with other types. Alone, it has a family of its own."""
    size = block or _FP8_BLOCK
    writer = _writer(
        "fp8_block",
        Scaled(torch.float8_e4m3fn, (size, size), is_scaled_like_values=True),
        "float-quantized",
        # transformers multiplies an expert by its scales without spreading them over the blocks.
        Limits(loads_experts=False, loads_ragged_blocks=False),
        weights=_arguments("float", 8, "block", block_structure=[size, size]),
        input_activations=_arguments("float", 8, "group", group_size=size, dynamic=True),
    )
    return replace(writer, takes_block=True)


def _is_like(format: BlockFormat, name: str) -> bool:
    """Whether a format has the values of a shipped one. The order of nibbles does not matter."""

    def meaning(each: BlockFormat) -> object:
        scale = each.scale and each.scale.format
        return each.element.format, each.block, scale, each.has_global_scale, each.has_zero_points

    return meaning(format) == meaning(declaration(name))


def declared(format: BlockFormat, path: Path) -> Writer:
    """The writer of a format from the declarations in `path`."""
    for same in mxfp4, mxfp8, nvfp4:
        if _is_like(format, same.__name__):
            return replace(same(None), name=format.name)
    refusal, block = f"no layout holds {format.name}, since", (1, format.block)
    if format.has_global_scale:
        raise CastError(f"{refusal} only nvfp4 may have a global scale")
    if format.block > LARGEST_BLOCK:
        raise CastError(f"{refusal} its block is past the limit of {LARGEST_BLOCK}")
    if format.has_integers:
        if format.block % 8:
            raise CastError(f"{refusal} its block is not a multiple of 8")
        bits = format.element.format.bits
        packed = Packed(
            4 if bits <= 4 else 8, block, "packed" if format.has_zero_points else "none"
        )
        return _integers(format.name, Declared(format, packed, load(path)), packed)
    if format.element.format != declaration("mxfp8").element.format:
        raise CastError(f"{refusal} its elements are neither integers nor float8_e4m3fn")
    holder = Scaled(torch.float8_e4m3fn, block, is_scaled_like_values=True)
    weights = _arguments("float", 8, "group", group_size=format.block)
    encoding = Declared(format, holder, load(path))
    return _writer(format.name, encoding, "float-quantized", _NO_EXPERTS, weights=weights)
