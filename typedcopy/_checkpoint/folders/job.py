"""All that one command writes: a cast plan for each model in SRC, and the copied files."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from ... import __version__
from ..errors import CastError, trying_to
from ..layouts import contents
from ..model import layers
from ..planning import plan
from ..planning.plan import CastPlan
from ..planning.request import Request
from ..storage import source
from ..storage.config import CONFIG, MISTRAL_CONFIG
from ..storage.files import PIPELINE
from ..storage.source import Source
from .inventory import Inventory
from .work import Output, Recipe


@dataclass(frozen=True)
class Job:
    inventory: Inventory
    plans: Mapping[str, CastPlan]  # keyed as the inventory's models are
    outputs: Mapping[str, Output]  # by name in DST. The last is the one that makes DST a model
    recipe: Recipe
    bytes_read: int

    @property
    def bytes_written(self) -> int:
        return sum(output.size for output in self.outputs.values())


def name_in_dst(component: str, name: str) -> str:
    return str(PurePosixPath(component, name))


@contextmanager
def naming(component: str, kind: type[CastError] = CastError) -> Iterator[None]:
    """The components of a pipeline have tensors of the same names, so an error says whose it is."""
    try:
        yield
    except kind as error:
        if not component:
            raise
        raise type(error)(f"{component}: {error} (--skip {component} leaves it as it is)") from None


def _requests(
    sources: Mapping[str, Source], request: Request, inventory: Inventory
) -> dict[str, Request]:
    """Gives each component only the patterns that match in it, as any other raises."""
    request = replace(request, skip=tuple(x for x in request.skip if x not in inventory.skipped))
    if len(sources) == 1 or not (request.skip or request.layers):
        return dict.fromkeys(sources, request)
    names = {key: [x.name for x in contents.of(each).weights] for key, each in sources.items()}
    everything = [name for listed in names.values() for name in listed]

    def matches(pattern: str, option: str, component: str) -> bool:
        return not set(layers.matching(pattern, everything, option)).isdisjoint(names[component])

    return {
        component: replace(
            request,
            skip=tuple(x for x in request.skip if matches(x, "--skip", component)),
            layers=tuple(x for x in request.layers if matches(x[0], "--layer", component)),
        )
        for component in sources
    }


def _output(original: Path, size: int | None = None) -> Output:
    with trying_to("read", original):
        status = original.stat()
    if size is None:
        return Output(original, status.st_size, status.st_mode & 0o777, is_copy=True)
    return Output(original, size, status.st_mode & 0o777, is_copy=False)


def _outputs(inventory: Inventory, plans: Mapping[str, CastPlan]) -> dict[str, Output]:
    outputs = {name: _output(inventory.path / name) for name in inventory.copies}
    for component, planned in plans.items():
        files = planned.source.files
        for name, size in planned.sizes.items():
            original = files.folder / name
            is_new = not original.exists() or (files.is_one_file and name != files.config_name)
            if is_new:  # a new file takes the permissions of the weights
                original = files.folder / files.shards[0]
            outputs[name_in_dst(component, name)] = _output(original, size)
    for name in MISTRAL_CONFIG, CONFIG, PIPELINE:
        if name in outputs:
            outputs[name] = outputs.pop(name)
    return outputs


def _recipe(request: Request, plans: Mapping[str, CastPlan]) -> Recipe:
    appearance, identity = hashlib.sha256(), hashlib.sha256()
    for component, planned in plans.items():
        stamps = planned.source.stamps
        looks = {name: stamp.appearance for name, stamp in stamps.items()}
        read = component, looks, planned.source.config, planned.source.quantization
        appearance.update(json.dumps(read).encode())
        identity.update(json.dumps([stamp.identity for stamp in stamps.values()]).encode())
        # The cast plan counts too, since it can depend on which other packages are installed.
        appearance.update(repr([x.layout for x in planned.decisions.subject.writers]).encode())
        for shard in planned.shards.values():
            appearance.update(shard.header.encoded)
        for text in planned.texts.values():
            appearance.update(text)
    return Recipe(str(request), __version__, appearance.hexdigest(), identity.hexdigest())


def make(inventory: Inventory, request: Request, file_name: str | None, origin: str) -> Job:
    """`file_name` is that of DST, if it is one file and not a folder. `origin` is as recorded."""
    if file_name and request.max_shard_size:
        raise CastError(f"--max-shard-size needs a folder to write, and {file_name} is one file")
    command = f"typedcopy cast {origin} {request}"
    sources = {component: source.read(files) for component, files in inventory.models.items()}
    plans = {}
    for component, own in _requests(sources, request, inventory).items():
        with naming(component):
            plans[component] = plan.make(sources[component], own, file_name, command)
    read = [path for files in inventory.models.values() for path in files.paths]
    read += [inventory.path / name for name in inventory.copies]
    bytes_read = sum(path.stat().st_size for path in read)
    return Job(inventory, plans, _outputs(inventory, plans), _recipe(request, plans), bytes_read)
