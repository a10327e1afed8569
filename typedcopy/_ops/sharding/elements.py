"""`convert` and declared kernels on DTensors."""

from collections.abc import Sequence
from typing import Any

from torch.distributed.tensor import DTensor, Placement, Replicate, Shard

from .call import Placements, ShardedCall, sharded_dim, without_partials


def _leading_placements(call: ShardedCall, shape: Sequence[int]) -> list[Placement]:
    """Those of the first tensor that is written, or else of the first sharded one of this shape."""
    for tensor in call.written.values():
        return list(tensor.placements)
    for tensor in call.tensors:
        if tensor.shape == shape and any(sharded_dim(p) is not None for p in tensor.placements):
            return without_partials(tensor.placements)
    return call.replicated


def _broadcast(tensor: DTensor, shape: Sequence[int], placement: Placement) -> Placement:
    """How to place an input along one axis of the mesh, if the results are placed so."""
    dim, missing = sharded_dim(placement), len(shape) - tensor.ndim
    if dim is None or dim < missing or tensor.shape[dim - missing] != shape[dim]:
        return Replicate()
    if not missing:
        return placement
    extra = {} if type(placement) is Shard else {"split_factor": placement.split_factor}  # type: ignore[attr-defined]
    return type(placement)(dim - missing, **extra)  # type: ignore[call-arg]


def _run(call: ShardedCall, parts: dict[str, Any], placements: Placements) -> Any:
    results = call.run(call.with_own_seed(parts, placements), placements)
    return call.returned(results, [placements for _ in results])


def by_element(call: ShardedCall) -> Any:
    shape = [*call.written.values(), *call.whole_results][0].shape
    placements = _leading_placements(call, shape)
    parts = {}
    for name, value in call.arguments.items():
        wanted = call.replicated
        if isinstance(value, DTensor):
            wanted = [_broadcast(value, shape, each) for each in placements]
        parts[name] = call.part(value, wanted, placements)
    return _run(call, parts, placements)


def on_whole_tensors(call: ShardedCall) -> Any:
    """A body may use any element, so every rank does all the work."""
    everywhere = call.replicated
    parts = {name: call.part(x, everywhere, everywhere) for name, x in call.arguments.items()}
    return _run(call, parts, everywhere)
