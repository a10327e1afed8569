"""Which shard of the result each tensor goes to."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ..errors import CastError
from ..storage.config import Json
from ..storage.shards import Header
from ..storage.source import Source
from ..values.conversions import Conversion
from .decisions import specs_of

_OFFSET_DIGITS = 40  # by which a tensor's entry in a header may grow, for its place in the file


def as_in_source(source: Source, conversions: Sequence[Conversion]) -> dict[str, list[Conversion]]:
    """Each tensor goes where its first codes were."""
    by_path: dict[Path, list[Conversion]] = defaultdict(list)
    paths: dict[str, Path] = {}
    for each in conversions:
        path = paths.setdefault(each.target.first.name, source.places[each.source.first.name].path)
        by_path[path].append(each)
    groups = {name: by_path[source.files.folder / name] for name in source.headers}
    return {name: group for name, group in groups.items() if group or len(groups) == 1}


def by_size(
    source: Source, conversions: Sequence[Conversion], metadata: Json, limit: int
) -> list[list[Conversion]]:
    """Fills files of at most `limit` bytes. A larger weight gets a file to itself."""
    weights = defaultdict(list)
    for group in as_in_source(source, conversions).values():
        for each in group:
            weights[each.whole.name if each.whole else each.target.first.name].append(each)

    room = limit - len(Header.of([], metadata).encoded)
    shards: list[list[Conversion]] = [[]]
    used = 0
    for group in weights.values():
        header = Header.of(specs_of(group), None)
        size = header.data_bytes + len(header.encoded) + _OFFSET_DIGITS * len(header.specs)
        if used and used + size > room:
            shards.append([])
            used = 0
        shards[-1] += group
        used += size
    if len(shards) > 1 and source.files.shards[0].startswith("adapter_model"):
        raise CastError("--max-shard-size would split an adapter, which peft loads from one file")
    return shards
