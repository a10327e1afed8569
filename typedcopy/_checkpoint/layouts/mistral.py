"""Mistral's own float8, which the `quantization` in a params.json describes."""

from ..storage.config import Json
from . import fp8
from .protocol import Reader, UnknownLayout


def reader(section: Json) -> Reader:
    if section["qformat_weight"] != "fp8_e4m3":
        raise UnknownLayout(f"the unknown layout qformat_weight={section['qformat_weight']!r}")
    match section.get("qscheme_weight"):
        case None | "TENSOR":
            return fp8.reader({})
        case "BLOCK":
            block = [section["block_size_out"], section["block_size_in"]]
            return fp8.reader({"weight_block_size": block})
        case other:
            raise UnknownLayout(f"the unknown layout qscheme_weight={other!r}")
