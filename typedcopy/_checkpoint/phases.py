"""The phases of `typedcopy cast`, in order."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from tqdm import tqdm

from .._terminal import escaped
from . import report
from .errors import CannotResume
from .folders import destination, hub, inventory, job
from .folders.destination import Destination
from .folders.job import Job, name_in_dst, naming
from .folders.work import Run, has_size
from .planning.plan import CastPlan
from .planning.request import Request
from .ranks import Ranks
from .stream import streaming

Errors = Mapping[str, tuple[float, float]]


@dataclass(frozen=True, repr=False)
class Summary:
    """What a cast did. `str` gives what the command prints.

    In a pipeline, the name of a weight starts with its component and a slash.
    """

    lines: tuple[str, ...]
    quantised: frozenset[str]
    left: Mapping[str, str]  # why each of these weights was not converted as asked
    errors: Errors  # if asked for: the relative and the largest error of each weight that changed
    bytes_read: int
    bytes_written: int

    def __repr__(self) -> str:
        return "\n".join(map(escaped, self.lines))


def _files_of(component: str, planned: CastPlan, names: Collection[str]) -> list[str]:
    """Returns the files of a cast plan whose names in DST are among `names`."""
    return [name for name in planned.sizes if name_in_dst(component, name) in names]


def _check_scales(todo: Job, own: Collection[str]) -> None:
    for component, planned in todo.plans.items():
        with naming(component), streaming(planned) as stream:
            for name in _files_of(component, planned, own):
                if name in planned.shards:
                    stream.check_scales(planned.shards[name])


def _check_unchanged(todo: Job) -> None:
    for planned in todo.plans.values():
        for name, stamp in planned.source.stamps.items():
            if not stamp.is_still_true_of(path := planned.source.files.folder / name):
                raise CannotResume(f"{path} changed during the cast")


def _copy(todo: Job, run: Run) -> None:
    """Each run copies the files anew, so an edited README is picked up and blocks no resume."""
    run.keep_only({name for name, output in todo.outputs.items() if not output.is_copy})
    for name, output in todo.outputs.items():
        if output.is_copy:
            run.copy(name, output)


def _write(todo: Job, own: Collection[str], run: Run, team: Ranks) -> None:
    sizes = {name: todo.outputs[name].size for name in own}
    missing = {name for name in own if not has_size(run.written / name, sizes[name])}
    progress = tqdm(
        desc=f"rank 0 of {team.count}" if team.count > 1 else None,
        total=sum(sizes.values()),
        initial=sum(sizes[name] for name in own if name not in missing),
        unit="B",
        unit_scale=True,
        unit_divisor=1024,
        delay=0.5,
        leave=False,
        disable=not team.is_first,
    )
    with progress:
        for component, planned in todo.plans.items():
            with naming(component, CannotResume), streaming(planned) as stream:
                for name in _files_of(component, planned, missing):
                    whole_name = name_in_dst(component, name)
                    draft = run.draft(whole_name, todo.outputs[whole_name])
                    for count in stream.write(name, draft):
                        progress.update(int(count))
    _check_unchanged(todo)


def _errors(planned: CastPlan, names: list[str], folder: Path, team: Ranks) -> Errors:
    """Compares SRC with what is now in DST."""
    changed = [each for each in planned.conversions if not each.is_copy]
    rows = {each: row for row, each in enumerate(changed)}
    found = torch.zeros(len(changed), 2, dtype=torch.float64)
    for name, shard in planned.shards.items():
        targets = shard.places(folder / name)
        for each in shard.conversions:
            if name in names and each in rows:
                found[rows[each]] = torch.tensor(each.error(planned.source.places, targets))
    return {x.source.name: (a, b) for x, (a, b) in zip(changed, team.sum(found).tolist())}


def _all_errors(todo: Job, own: Collection[str], folder: Path, team: Ranks) -> dict[str, Errors]:
    return {
        component: _errors(planned, _files_of(component, planned, own), folder / component, team)
        for component, planned in todo.plans.items()
    }


def _notes_on_files(todo: Job) -> Iterator[str]:
    notes = defaultdict(list)
    for component, planned in todo.plans.items():
        for name in planned.source.files.omitted:
            notes["cast too, and added to the index"].append(name_in_dst(component, name))
    for name in todo.inventory.copies:
        if name.endswith((".safetensors", "model.bin")):
            notes["copied without casting"].append(name)
    for name, reason in todo.inventory.left_out.items():
        notes[f"not copied ({reason})"].append(name)
    for note, names in notes.items():
        yield f"{note}: {', '.join(names)}"


def _lines(todo: Job, tables: Mapping[str, Iterator[str]]) -> Iterator[str]:
    for component, table in tables.items():
        if component:
            yield f"{component}:"
        yield from [*table, ""]
    for component, planned in todo.plans.items():
        for note in report.notes(planned):
            yield f"{component}: {note}" if component else note
    yield from _notes_on_files(todo)


def _summary(
    todo: Job, tables: Mapping[str, Iterator[str]], errors: Mapping[str, Errors], last_line: str
) -> Summary:
    decided = {component: planned.decisions for component, planned in todo.plans.items()}
    return Summary(
        (*_lines(todo, tables), last_line),
        frozenset(name_in_dst(key, name) for key, x in decided.items() for name in x.quantised),
        {name_in_dst(key, a): str(b) for key, x in decided.items() for a, b in x.left.items()},
        {name_in_dst(key, a): b for key, found in errors.items() for a, b in found.items()},
        todo.bytes_read,
        todo.bytes_written,
    )


def cast(
    src: str,
    revision: str | None,
    dst: Path,
    request: Request,
    team: Ranks,
    *,
    is_dry_run: bool,
    has_errors: bool,
) -> Summary:
    path, origin = hub.locate(src, revision, dst)
    found = inventory.take(path, request.skip)
    start = time.monotonic()
    file_name = destination.file_name(dst, found)
    todo = job.make(found, request, file_name, origin)
    target = Destination(dst, file_name, todo)
    own = team.share({name: x.size for name, x in todo.outputs.items() if not x.is_copy})
    if team.is_first:
        target.check()
    _check_scales(todo, own)
    team.wait()
    totals = f"{report.size(todo.bytes_read)} in, {report.size(todo.bytes_written)} out"
    if is_dry_run:
        tables = {key: report.listing(planned) for key, planned in todo.plans.items()}
        return _summary(todo, tables, {}, f"{totals}; nothing was written")

    with target.claimed(team) as run:
        if not team.from_first(target.is_being_moved()):
            if team.is_first:
                _copy(todo, run)
            _write(todo, own, run, team)
        team.wait()
        if team.is_first:
            target.publish(run)
        team.wait()
        seconds = time.monotonic() - start
        # Errors are measured before the work folder goes, so a run stopped here can be repeated.
        errors = _all_errors(todo, own, target.folder, team) if has_errors else {}
    tables = {component: report.errors(each) for component, each in errors.items()}
    return _summary(todo, tables, errors, f"{dst}: {totals}, in {seconds:.1f} s")
