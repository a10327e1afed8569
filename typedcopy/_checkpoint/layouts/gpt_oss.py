"""`quant_method: mxfp4`: the experts of gpt-oss."""

from dataclasses import replace

from ..errors import CastError
from ..storage.config import Json
from ..storage.shards import Spec
from ..storage.source import Source
from ..values.encodings import NIBBLES, Mx, declared_block
from ..values.weights import Weight, WeightLayout
from .protocol import Coverage, Reader, Writer, listed

_LAYOUT = WeightLayout(Mx(4), {"codes": "{weight}_blocks", "scales": "{weight}_scales"})


def _read(spec: Spec, source: Source) -> Weight | None:
    if not spec.name.endswith("_blocks") or spec.dtype not in NIBBLES:
        return None
    _, length = declared_block("mxfp4")
    width = length // 2  # of a block, in bytes
    if len(spec.shape) != 4 or spec.shape[-1] != width:
        raise CastError(f"{spec.name} is {spec}, but must be [experts, rows, blocks, {width}]")
    name, (experts, rows, blocks, _) = spec.name.removesuffix("_blocks"), spec.shape
    parts = {spec.name: replace(spec, shape=(experts, rows, width * blocks))}
    parts |= {x: source.tensors[x] for x in [f"{name}_scales"] if x in source.tensors}
    stored = _LAYOUT.find(name, (experts, rows, length * blocks), parts)
    return replace(stored, shape=(experts, length * blocks, rows), is_transposed=True)


def reader(section: Json) -> Reader:
    return _read


def writer(section: Json) -> Writer:
    """Keeps a gpt-oss source in its weight layout, which can store only experts."""

    def describe(coverage: Coverage) -> Json:
        if not coverage.left_experts:
            return section
        left = listed(section.get("modules_to_not_convert")) | coverage.left_experts
        return section | {"modules_to_not_convert": sorted(left)}

    return Writer("mxfp4", _LAYOUT, describe, bits=4, takes_block=False, can_encode=False)
