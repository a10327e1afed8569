"""One call with DTensors: their parts on this rank, and the way back to DTensors."""

from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate

Placements = Sequence[Placement]


class Callee(Protocol):
    """What sharding needs of an Operator."""

    name: str
    names: tuple[str, ...]  # of its operands
    sharding: str | None
    updated: tuple[str, ...]
    seed_name: str | None

    @property
    def quantize(self) -> "Callee": ...
    def call(self, out: Tensor | None, *arguments: object) -> Any: ...


def sharded_dim(placement: Placement) -> int | None:
    return getattr(placement, "dim", None)


def without_partials(placements: Placements) -> list[Placement]:
    return [Replicate() if each.is_partial() else each for each in placements]


def meta(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")


def _redistributed(tensor: DTensor, placements: Placements) -> DTensor:
    if tuple(placements) == tensor.placements:
        return tensor
    is_summed = any(each.is_partial() for each in tensor.placements)
    if tensor.dtype.itemsize > 1 or is_summed or tensor.requires_grad:
        return tensor.redistribute(placements=placements)

    # gloo moves few of the dtypes of one byte.
    def viewed(x: DTensor, dtype: torch.dtype) -> DTensor:
        local = x.to_local().view(dtype)
        return DTensor.from_local(
            local, x.device_mesh, x.placements, shape=x.shape, stride=x.stride()
        )

    return viewed(viewed(tensor, torch.uint8).redistribute(placements=placements), tensor.dtype)


class ShardedCall:
    def __init__(self, operator: Callee, out: Any, arguments: dict[str, Any]) -> None:
        self.operator, self.out, self.arguments = operator, out, arguments
        self.written = {name: arguments[name] for name in operator.updated}
        if out is not None:
            self.written["out"] = out
        named = {**arguments, **self.written}
        self.tensors = [x for x in named.values() if isinstance(x, DTensor)]
        self.mesh = self.tensors[0].device_mesh
        for name, value in named.items():
            self._check(name, value)

        # This checks the whole tensors, so that all ranks raise or none does.
        whole = operator.call(meta(out), *[meta(value) for value in arguments.values()])
        self.whole_results = _listed(whole)

    def _check(self, name: str, value: object) -> None:
        if not isinstance(value, DTensor):
            if isinstance(value, Tensor) and (value.ndim > 0 or name in self.written):
                raise TypeError(f"{name} must be a DTensor, as others are; see distribute_tensor")
        elif value.device_mesh != self.mesh:
            raise ValueError(f"{name} is on another device mesh than the other tensors")
        elif name in self.written and any(each.is_partial() for each in value.placements):
            raise ValueError(f"{name} holds partial results; redistribute it first")

    @property
    def replicated(self) -> list[Placement]:
        return [Replicate() for _ in range(self.mesh.ndim)]

    def part(self, value: Any, wanted: Placements, of_work: Placements) -> Any:
        """This rank's part of an argument, when the work is placed as `of_work` is."""
        if not isinstance(value, DTensor):
            if not (isinstance(value, Tensor) and value.requires_grad):
                return value
            value = DTensor.from_local(value, self.mesh, self.replicated)
        # Where shards of the work share an argument, each has a share of its gradient.
        of_gradient = [
            Partial() if own.is_replicate() and not work.is_replicate() else own
            for own, work in zip(wanted, of_work)
        ]
        return _redistributed(value, wanted).to_local(grad_placements=of_gradient)

    def largest(self, local: Tensor, along: Sequence[bool]) -> Tensor:
        """The largest of the ranks' values along those axes of the mesh."""
        placements = [Partial("max") if is_due else Replicate() for is_due in along]
        return DTensor.from_local(local, self.mesh, placements).full_tensor()

    def with_own_seed(self, parts: dict[str, Any], of_work: Placements) -> dict[str, Any]:
        """Replicas share a seed, whatever their generators hold, and shards do not."""
        name = self.operator.seed_name
        if name is None or parts[name] is None:
            return parts
        seed, shard, are_replicas = parts[name], 0, []
        for axis, placement in enumerate(of_work):
            are_replicas.append(placement.is_replicate() and self.mesh.size(axis) > 1)
            if not placement.is_replicate():
                shard = shard * self.mesh.size(axis) + self.mesh.get_local_rank(axis)
        if any(are_replicas):
            seed = self.largest(seed, are_replicas).cpu()
        return {**parts, name: seed ^ (shard << 32)}

    def run(self, parts: dict[str, Any], of_work: Placements) -> list[Tensor]:
        """Calls the operator on this rank's parts. What it writes is placed as `of_work` is."""
        written = {name: parts[name] for name in self.operator.updated}
        if self.out is not None:
            written["out"] = self.part(self.out, of_work, of_work)
        results = _listed(self.operator.call(written.get("out"), *parts.values()))
        for name, part in written.items():
            self._write_back(self.written[name], part, of_work)
        return results

    def _write_back(self, tensor: DTensor, part: Tensor, placements: Placements) -> None:
        if tuple(placements) != tensor.placements:
            new = self._joined(part, tensor, placements)
            tensor.to_local().copy_(_redistributed(new, tensor.placements).to_local())
        if not torch.compiler.is_compiling():
            torch.autograd.graph.increment_version(tensor)  # a DTensor has its own counter

    def _joined(self, part: Tensor, whole: Tensor, placements: Placements) -> DTensor:
        return DTensor.from_local(
            part, self.mesh, placements, shape=whole.shape, stride=whole.stride()
        )

    def returned(self, results: Sequence[Tensor], placements: Sequence[Placements]) -> Any:
        """What the function returns, given this rank's part of each result and its placements."""
        if self.out is not None:
            return self.out
        joined = [self._joined(*each) for each in zip(results, self.whole_results, placements)]
        return joined[0] if len(joined) == 1 else tuple(joined) or None


def _listed(returned: Any) -> list[Tensor]:
    return [returned] if isinstance(returned, Tensor) else list(returned or ())
