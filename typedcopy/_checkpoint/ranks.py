"""The processes that torchrun started, or just this one."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor

from .errors import CastError

# One rank may wait for the whole of another's share. A rank that dies is noticed at once.
_PATIENCE = timedelta(days=7)


@dataclass(frozen=True)
class Ranks:
    own: int = 0
    count: int = 1
    group: dist.ProcessGroup | None = None

    @property
    def is_first(self) -> bool:
        return self.own == 0

    def share(self, sizes: Mapping[str, int]) -> list[str]:
        """This rank's files. The largest are dealt first, each to the rank that has least."""
        loads, own = [0] * self.count, set()
        for name in sorted(sizes, key=lambda name: -sizes[name]):
            rank = loads.index(min(loads))
            loads[rank] += sizes[name]
            if rank == self.own:
                own.add(name)
        return [name for name in sizes if name in own]

    def sum(self, terms: Tensor) -> Tensor:
        if self.count > 1:
            try:
                dist.all_reduce(terms, group=self.group)
            except RuntimeError:
                raise CastError(f"rank {self.own} stops because another rank has") from None
        return terms

    def from_first(self, value: int) -> int:
        return int(self.sum(torch.tensor([value if self.is_first else 0], dtype=torch.int64)))

    def wait(self) -> None:
        self.sum(torch.zeros(1))


@contextmanager
def joined() -> Iterator[Ranks]:
    """In a program that has a process group already, this makes another beside it."""
    is_inside = dist.is_available() and dist.is_initialized()
    if not is_inside and (os.environ.get("WORLD_SIZE", "1") == "1" or "RANK" not in os.environ):
        yield Ranks()
        return
    group = None
    try:
        if is_inside:
            group = dist.new_group(backend="gloo", timeout=_PATIENCE)
        else:
            dist.init_process_group("gloo", timeout=_PATIENCE)
    except (RuntimeError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise CastError(
            f"RANK and WORLD_SIZE are set, but the ranks cannot meet ({cause})"
        ) from None
    try:
        yield Ranks(dist.get_rank(), dist.get_world_size(), group)
    finally:
        dist.destroy_process_group(group)
