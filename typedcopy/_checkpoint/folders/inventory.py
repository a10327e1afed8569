"""SRC as a whole: the models in it, the files that go with them, and the rest."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import CastError
from ..layouts import contents
from ..storage import files, source
from ..storage.config import CONFIG, read_json
from ..storage.files import OTHER_WEIGHTS, PIPELINE, Files
from .companions import Companions
from .work import RECIPE, UNFINISHED


@dataclass(frozen=True)
class Inventory:
    """Names are relative to `path`."""

    path: Path
    models: Mapping[str, Files]  # by pipeline component; any other model has the key ""
    skipped: Sequence[str] = ()  # the components that are copied as they are
    copies: Sequence[str] = ()
    left_out: Mapping[str, str] = field(default_factory=dict)  # why, by name

    @property
    def is_one_file(self) -> bool:
        return any(model.is_one_file for model in self.models.values())


def _components(folder: Path) -> dict[str, str]:
    """The class of each component of a diffusers pipeline, by the name of its folder."""
    index, classes = read_json(folder / PIPELINE), {}
    for name in files.names_in(folder):
        match index.get(name):
            case [str(), str(class_name), *_] if (folder / name).is_dir():
                classes[name] = class_name
    return classes


def _has_weights(folder: Path, class_name: str) -> bool:
    """Whether a folder has weights or should, so that a broken model is not silently copied."""
    names = files.names_in(folder)
    if any(files.matches(name, ("*.safetensors", *OTHER_WEIGHTS)) for name in names):
        return True
    return CONFIG in names and not re.search("Tokenizer|Processor|Extractor|Scheduler", class_name)


def _model(folder: Path) -> Files:
    """A shard that the index omits is taken too, if it fits the other shards and the config."""
    listed = files.in_folder(folder)
    whole = files.with_omitted(listed)
    if not whole.omitted:
        return listed
    try:
        contents.of(source.read(whole))
    except CastError:  # as when it repeats a tensor, or is in a layout that the config has lost
        return listed
    return whole


def _of_pipeline(folder: Path, skip: Collection[str]) -> Inventory:
    components = _components(folder)
    weighted = [name for name in components if _has_weights(folder / name, components[name])]
    skipped = [name for name in weighted if name in skip]
    models = {name: _model(folder / name) for name in weighted if name not in skip}
    # Weights at the top with no config are the same components again, packed into one file.
    if (folder / CONFIG).exists() and any(folder.glob("*.safetensors")):
        models[""] = _model(folder)
    if skipped and not models:
        raise CastError(f"--skip leaves no component of {folder} to cast")
    if not models:
        raise CastError(f"{folder / PIPELINE} names no folder that holds weights")
    rest = Companions(folder, models.values(), components)
    return Inventory(folder, models, skipped, rest.copies, rest.left_out)


def _check_finished(folder: Path) -> None:
    if (folder / UNFINISHED / RECIPE).exists():
        raise CastError(f"{folder} is the result of a cast that has not finished")


def take(path: Path, skip: Collection[str]) -> Inventory:
    if not path.is_dir():
        return Inventory(path, {"": files.lone(path)})
    _check_finished(path)
    if (path / PIPELINE).exists() and _components(path):
        return _of_pipeline(path, skip)
    model = _model(path)
    rest = Companions(path, [model], ())
    return Inventory(path, {"": model}, (), rest.copies, rest.left_out)


def one_model(path: Path) -> Files:
    if not path.is_dir():
        return files.lone(path)
    _check_finished(path)
    if (path / PIPELINE).exists() and not (path / CONFIG).exists() and (parts := _components(path)):
        raise CastError(f"{path} is a pipeline: open one of its folders, {', '.join(parts)}")
    return _model(path)
