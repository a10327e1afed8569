"""Operators that work element by element, on DTensors: each rank computes its own shard."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard


def _sharded_dim(placement: Placement) -> int | None:
    return getattr(placement, "dim", None)


def _meta(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")


def _placements(tensors: Sequence[DTensor], whole: Tensor) -> list[Placement]:
    """Returns the result's placements: those of the first sharded tensor that has its shape."""
    for tensor in tensors:
        if tensor.shape == whole.shape and any(
            _sharded_dim(p) is not None for p in tensor.placements
        ):
            return [Replicate() if p.is_partial() else p for p in tensor.placements]
    return [Replicate() for _ in tensors[0].placements]


def _local(tensor: DTensor, whole: Tensor, placements: Sequence[Placement]) -> Tensor:
    """The part of an input that this rank's part of the result needs."""
    missing = whole.ndim - tensor.ndim
    wanted: list[Placement] = []
    of_gradient: list[Placement] = []
    for placement in placements:
        dim = _sharded_dim(placement)
        if dim is not None and (dim < missing or tensor.shape[dim - missing] != whole.shape[dim]):
            # The input is broadcast over the shards, so each has a share of its gradient.
            wanted.append(Replicate())
            of_gradient.append(Partial())
            continue
        if dim is not None and missing:
            extra = {} if type(placement) is Shard else {"split_factor": placement.split_factor}  # type: ignore[attr-defined]
            placement = type(placement)(dim - missing, **extra)  # type: ignore[call-arg]
        wanted.append(placement)
        of_gradient.append(placement)
    if tuple(wanted) != tensor.placements:
        tensor = tensor.redistribute(placements=wanted)
    return tensor.to_local(grad_placements=of_gradient)


def _local_seed(seed: Tensor, mesh: DeviceMesh, placements: Sequence[Placement]) -> Tensor:
    """Returns a seed that replicas share, whatever their generators hold, and shards do not."""
    shard = 0
    agreed: list[Placement] = []
    for axis, placement in enumerate(placements):
        is_sharded = _sharded_dim(placement) is not None
        agreed.append(Replicate() if is_sharded or mesh.size(axis) == 1 else Partial("max"))
        if is_sharded:
            shard = shard * mesh.size(axis) + mesh.get_local_rank(axis)
    if any(placement.is_partial() for placement in agreed):
        seed = DTensor.from_local(seed, mesh, agreed).full_tensor().cpu()
    return seed ^ (shard << 32)


def on_shards(
    call: Callable[..., Any],
    out: Any,
    arguments: Sequence[Any],
    names: Sequence[str],
    seed_index: int | None,
) -> Tensor:
    """`call(out, *arguments)` runs the operator on plain tensors."""
    named = [*zip(names, arguments), ("out", out)]
    tensors = [x for x in (out, *arguments) if isinstance(x, DTensor)]
    mesh = tensors[0].device_mesh
    for name, value in named:
        if isinstance(value, DTensor):
            if value.device_mesh != mesh:
                raise ValueError(f"{name} is on another device mesh than the other tensors")
        elif isinstance(value, Tensor) and (value.ndim > 0 or name == "out"):
            raise TypeError(f"{name} must be a DTensor, as others are; see distribute_tensor")

    # This checks the whole tensors, so that all ranks raise or none does.
    whole = call(_meta(out), *[_meta(value) for value in arguments])
    placements = _placements(tensors, whole) if out is None else out.placements
    if any(placement.is_partial() for placement in placements):
        raise ValueError("out holds partial results; redistribute it first")

    shards = []
    for index, value in enumerate(arguments):
        if index == seed_index and value is not None:
            value = _local_seed(value, mesh, placements)
        elif isinstance(value, Tensor):
            if not isinstance(value, DTensor):
                value = DTensor.from_local(value, mesh, [Replicate() for _ in placements])
            value = _local(value, whole, placements)
        shards.append(value)
    if out is not None:
        call(out.to_local(), *shards)
        if not torch.compiler.is_compiling():
            torch.autograd.graph.increment_version(out)  # a DTensor has its own counter
        return out  # type: ignore[no-any-return]
    result = call(None, *shards)
    return DTensor.from_local(result, mesh, placements, shape=whole.shape, stride=whole.stride())
