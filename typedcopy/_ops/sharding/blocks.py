"""Quantising and dequantising DTensors.

A rank works on whole blocks, with one exception: ranks may share a block that spans a whole
dimension. Each then finds a scale for its own part. A larger magnitude never gives a smaller scale,
so the largest of those is the scale of the whole block.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Placement, Replicate

from .call import Placements, ShardedCall, meta, sharded_dim, without_partials

WHOLE = -1  # the length of a block that spans its dimension
GLOBAL_SCALES = "global_scale", "inverse_global_scale"


def _aligned(
    call: ShardedCall, data: Any, shape: Sequence[int], lengths: Sequence[int]
) -> list[Placement]:
    """The placements of `out` or else of the data, less those that would cut a block."""
    leader = data if call.out is None else call.out
    if not isinstance(leader, DTensor):
        return call.replicated
    placements = without_partials(leader.placements)
    shards = [1 for _ in shape]
    for axis, placement in enumerate(placements):
        if (dim := sharded_dim(placement)) is not None:
            shards[dim] *= call.mesh.size(axis) * getattr(placement, "split_factor", 1)

    def fits(dim: int | None) -> bool:
        if dim is None or lengths[dim] in (1, WHOLE):
            return True
        return shape[dim] % (lengths[dim] * shards[dim]) == 0

    return [each if fits(sharded_dim(each)) else Replicate() for each in placements]


def _quantized(call: ShardedCall, parts: dict[str, Any]) -> Any:
    """The results of the `quantize` that belongs to this operator, for those parts."""
    quantize, given = call.operator.quantize, {"memory_format": torch.preserve_format, **parts}
    with torch.no_grad():
        return quantize.call(None, *[given.get(name) for name in quantize.names])


def _agreed(call: ShardedCall, scales: Tensor, along: Sequence[bool]) -> Tensor:
    """The largest of the ranks' scales, or NaN if one has that. An all-reduce may drop a NaN."""
    is_nan = scales.isnan()
    both = call.largest(
        torch.stack([is_nan.to(scales.dtype), scales.masked_fill(is_nan, 0)]), along
    )
    return both[1].masked_fill(both[0] > 0, math.nan)


def _lengths(shape: Sequence[int], block: Sequence[int] | None) -> list[int]:
    if block is None:
        return [WHOLE for _ in shape]
    lengths = [*[1 for _ in shape[len(block) :]], *block]
    return [WHOLE if 0 < size <= length else length for size, length in zip(shape, lengths)]


def _of_scales(placements: Placements, lengths: Sequence[int]) -> list[Placement]:
    def is_shared(dim: int | None) -> bool:
        return dim is None or lengths[dim] == WHOLE

    return [Replicate() if is_shared(sharded_dim(each)) else each for each in placements]


def by_block(call: ShardedCall) -> Any:
    """For `quantize`, `dequantize` and `fake_quantize`."""
    arguments, function = call.arguments, call.operator.name
    data_name = "q" if function == "dequantize" else "src"
    data, scale, block = arguments[data_name], arguments["scale"], arguments["block"]
    lengths = _lengths(data.shape, block)
    placements = _aligned(call, data, data.shape, lengths)
    of_scales = _of_scales(placements, lengths)
    if isinstance(scale, DTensor) and block is not None:
        grid = [1 if n == WHOLE else -(-size // n) for size, n in zip(data.shape, lengths)]
        scale = scale if list(scale.shape) == grid else scale.reshape(grid)
    parts = {
        **arguments,
        data_name: call.part(data, placements, placements),
        "scale": call.part(scale, of_scales, placements),
        "block": None if block is None else lengths,
    }
    parts = call.with_own_seed(parts, placements)
    shares_blocks = [own != whole for own, whole in zip(of_scales, placements)]
    if function == "dequantize" or not any(shares_blocks):
        return call.returned(call.run(parts, placements), [placements, of_scales])

    scales = _agreed(call, _quantized(call, parts)[1], shares_blocks)
    if scale is None:
        # A given scale of 0 is an error unless its block is zeros. 1 also makes zeros of a block
        # whose scale underflowed.
        parts["scale"] = scales.masked_fill(scales == 0, 1)
    elif isinstance(parts["scale"], Tensor):
        own = parts["scale"].to(scales.device, torch.float32).reshape(scales.shape)
        parts["scale"] = own.masked_fill(scales.isnan(), math.nan)  # this keeps its gradient
    else:
        parts["scale"] = scales
    results = call.run(parts, placements)
    if function == "quantize":
        results[1] = scales
    return call.returned(results, [placements, of_scales])


def by_block_of_format(call: ShardedCall) -> Any:
    """For the three functions of a block format."""
    arguments, decodes = call.arguments, call.operator.name == "dequantize"
    if decodes:
        data, scales, shape = arguments["codes"], arguments["scales"], call.whole_results[0].shape
    else:
        data, shape = arguments["src"], arguments["src"].shape
        scales = _quantized(call, {name: meta(x) for name, x in arguments.items()})[1]
    length = shape[-1] // scales.shape[-1] if shape[-1] else 2
    # One element of `codes` may hold more values than a block has.
    whole_codes = math.lcm(length, shape[-1] // data.shape[-1] if shape[-1] else 1)
    placements = _aligned(call, data, shape, [*[1 for _ in shape[1:]], whole_codes])
    parts = {
        name: call.part(value, call.replicated if name in GLOBAL_SCALES else placements, placements)
        for name, value in arguments.items()
    }
    parts = call.with_own_seed(parts, placements)
    are_shards = [not each.is_replicate() for each in placements]
    if (
        not decodes
        and "global_scale" in parts
        and parts["global_scale"] is None
        and any(are_shards)
    ):
        parts["global_scale"] = _agreed(call, _quantized(call, parts)[-1], are_shards)
    results = call.run(parts, placements)
    return call.returned(results, [placements if x.ndim else call.replicated for x in results])
