"""`quant_method: mxfp4`: the experts of gpt-oss, in stacks of transposed matrices."""

from dataclasses import replace

import torch

from ..errors import CastError
from ..storage.config import Json
from ..storage.shards import Spec
from ..storage.source import Source
from ..values.encodings import NIBBLES, Mx, declared_block
from ..values.weights import Weight, WeightLayout
from .protocol import Coverage, Limits, Reader, Writer, listed

_LEFT = "modules_to_not_convert"
_LENGTH = declared_block("mxfp4")[1]
_WIDTH = _LENGTH // 2  # of a block, in bytes


class _Layout(WeightLayout):
    def shape_of(self, role: str, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The bytes of each block have a dimension of their own."""
        grid = super().shape_of("scales", shape)
        return (*grid, _WIDTH) if role == "codes" else grid


LAYOUT = _Layout(Mx(4), {"codes": "{weight}_blocks", "scales": "{weight}_scales"}, True)


def _read(spec: Spec, source: Source) -> Weight | None:
    if not spec.name.endswith("_blocks") or spec.dtype not in NIBBLES:
        return None
    if len(spec.shape) != 4 or spec.shape[-1] != _WIDTH:
        raise CastError(f"{spec.name} is {spec}, but must be [experts, rows, blocks, {_WIDTH}]")
    name, (experts, rows, blocks, _) = spec.name.removesuffix("_blocks"), spec.shape
    parts = {spec.name: replace(spec, shape=(experts, rows, _WIDTH * blocks))}
    parts |= {x: source.tensors[x] for x in [f"{name}_scales"] if x in source.tensors}
    stored = LAYOUT.find(name, (experts, rows, _LENGTH * blocks), parts)
    return replace(stored, shape=(experts, _LENGTH * blocks, rows), is_transposed=True)


def reader(section: Json) -> Reader:
    return _read


def writer(name: str, kept: Json | None) -> Writer:
    """`kept` is the config of a source that has this layout already."""

    def describe(coverage: Coverage) -> Json:
        if kept is None:
            return {"quant_method": "mxfp4", _LEFT: sorted(coverage.left | coverage.left_experts)}
        if not coverage.left_experts:
            return kept
        return kept | {_LEFT: sorted(listed(kept.get(_LEFT)) | coverage.left_experts)}

    limits = Limits(dtype=torch.bfloat16)
    return Writer(name, "mxfp4", LAYOUT, describe, 4, False, limits, holds_stacks=True)
