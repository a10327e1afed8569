"""Writes the files of a cast plan. A few threads each read, cast and write a tile at a time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import TypeVar

import torch

from .errors import trying_to
from .folders.work import Draft
from .model import vllm
from .planning.plan import CastPlan, Shard
from .storage.tiles import Tile
from .values.conversions import Conversion

THREADS = 4  # with tiles.LARGEST, this bounds the memory
BYTES_BETWEEN_MARKS = 1 << 29  # the most work that a killed run loses

T = TypeVar("T")


class Stream:
    def __init__(self, plan: CastPlan, pool: ThreadPoolExecutor) -> None:
        self._plan, self._pool, self._sources = plan, pool, plan.source.places
        self._amaxs: dict[Conversion, float] = {}
        scaled = {each.source.name: each for each in plan.conversions if each.needs_amax}
        groups = ([scaled[name] for name in group] for group in vllm.joined(scaled))
        self._groups = {each: group for group in groups for each in group}

    def _in_order(self, jobs: Iterable[Callable[[], T]]) -> Iterator[T]:
        """As `pool.map`, but submits only a few jobs ahead, where that would submit them all."""
        running: deque[Future[T]] = deque()
        for job in jobs:
            running.append(self._pool.submit(job))
            if len(running) > 2 * THREADS:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()

    def _amax(self, conversion: Conversion) -> float:
        """Finds a weight's amax just before its cast, which then reads from the page cache."""
        if not conversion.needs_amax:
            return 0.0
        if conversion not in self._amaxs:
            group = self._groups.get(conversion, [conversion])
            jobs = (partial(x.amax, self._sources, tile) for x in group for tile in x.tiles())
            self._amaxs |= dict.fromkeys(group, max(self._in_order(jobs)))
        return self._amaxs[conversion]

    def check_scales(self, shard: Shard) -> None:
        quantised = (each for each in shard.conversions if not (each.whole or each.source).is_plain)
        deque(self._in_order(partial(x.check_scales, self._sources) for x in quantised), maxlen=0)

    def _write_shard(self, shard: Shard, draft: Draft) -> Iterator[float]:
        done = draft.resume(shard.header.encoded)
        targets = shard.places(draft.path)
        work = ((each, tile) for each in shard.conversions for tile in each.tiles())
        yield sum(each.bytes_of(tile) for each, tile in islice(work, done))

        def job(conversion: Conversion, tile: Tile, amax: float) -> float:
            conversion.convert(self._sources, targets, tile, amax)
            return conversion.bytes_of(tile)

        unmarked = 0.0
        for count in self._in_order(partial(job, x, tile, self._amax(x)) for x, tile in work):
            done += 1
            unmarked += count
            if unmarked >= BYTES_BETWEEN_MARKS:
                draft.mark(done)
                unmarked = 0
            yield count

    def write(self, name: str, draft: Draft) -> Iterator[float]:
        """Yields the number of bytes as they are written."""
        plan = self._plan
        with trying_to("write", draft.path):
            if name in plan.shards:
                yield from self._write_shard(plan.shards[name], draft)
            else:
                yield draft.path.write_bytes(plan.texts[name])
            draft.finish()


@contextmanager
def streaming(plan: CastPlan) -> Iterator[Stream]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # the work is shared by tiles, not within them
    pool = ThreadPoolExecutor(THREADS)
    try:
        yield Stream(plan, pool)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)
