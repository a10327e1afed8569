"""What the model's class says about each weight of a checkpoint."""

import importlib
import inspect
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

import torch

from . import config, layers
from .config import Json
from .errors import CastError
from .shards import Spec

if TYPE_CHECKING:
    from .loader import Fault, Loaded, Model, Route

NOT_LINEAR = "not the weight of a linear layer"
KEPT_WIDE = "the model keeps it in float32"
TIED = "tied to another weight"
TOWER = "in a tower that feeds the language model"

_PACKAGES = "transformers", "compressed_tensors", "accelerate"


@dataclass(frozen=True)
class Role:
    module: str  # the model's name for the layer
    dtype: torch.dtype  # that the loader gives it
    obstacle: str | None  # why it cannot be quantised
    caution: str | None  # why it is quantised only on request
    is_merged_expert: bool  # the loader stacks it with the other experts of its layer
    is_rearranged: bool  # the loader joins, splits or transposes it
    is_decoded_to_rearrange: bool  # which under a quantization_config begins with decoding it


@dataclass(frozen=True)
class Architecture:
    cls: Any
    dtype: torch.dtype
    roles: Mapping[str, Role]  # by the checkpoint's name, of each weight that the class has
    modules: frozenset[str]
    convertible: frozenset[str]  # the modules that a loader quantises unless it is told not to
    bypassed: frozenset[str]  # linear layers whose weight is used without calling them
    has_side_entrance: bool  # its parts are run without a call of the whole
    faults: frozenset["Fault"]  # in loading the source, once that is decoded


@dataclass(frozen=True)
class Unknown:
    """There is no class at hand."""

    reason: str


@cache
def _weights_read_by(cls: type) -> frozenset[str]:
    """The children whose `weight` a method of this module uses for more than its attributes."""
    found: set[str] = set()
    for name, method in inspect.getmembers(cls, inspect.isfunction):
        if "init" not in name and "weight" in inspect.unwrap(method).__code__.co_names:
            uses = r"self\.(\w+)\.weight(?!\w|\.dtype|\.device|\.shape|,\s*torch\.Tensor)"
            found.update(re.findall(uses, inspect.getsource(method)))
    return frozenset(found)


def _towers(model: "Model") -> tuple[str, ...]:
    """In a model that writes text from pictures or sound, the parts that only encode those."""
    from . import loader

    text = model.config.get_text_config()
    if text is model.config or not model.can_generate():
        return ()
    parts = (getattr(model.config, key) for key in model.config.sub_configs)
    others = {type(part) for part in parts} - {type(text), type(model.config)}
    found = loader.submodels(model).items()
    return tuple(f"{name}." for name, each in found if type(each.config) in others)


class _Reading:
    """One loaded model, asked about its parameters."""

    def __init__(self, model: "Model") -> None:
        self._model = model
        self.modules = dict(model.named_modules(remove_duplicate=False))
        self._state = model.state_dict(keep_vars=True)
        self._uses = Counter(map(id, self._state.values()))
        self._tied = {*model.all_tied_weights_keys, *model.all_tied_weights_keys.values()}
        self._head = model.get_output_embeddings()
        self._towers = _towers(model)

    def _obstacle(self, key: str, is_merged_expert: bool) -> str | None:
        from . import loader

        name, _, own = key.rpartition(".")
        module = self.modules[name]
        if isinstance(module, torch.nn.Embedding):
            return layers.EMBEDDING
        if not is_merged_expert and not (isinstance(module, torch.nn.Linear) and own == "weight"):
            return layers.ROUTER if layers.sensitive_kind(name) == layers.ROUTER else NOT_LINEAR
        if key in self._tied or self._uses[id(self._state[key])] > 1:
            return TIED
        return KEPT_WIDE if loader.is_kept_in_float32(self._model, name) else None

    def _caution(self, name: str) -> str | None:
        module = self.modules[name]
        if module is self._head:
            return layers.HEAD
        if "Router" in type(module).__name__:
            return layers.ROUTER
        return TOWER if name.startswith(self._towers) else layers.sensitive_kind(name)

    def role(self, route: "Route") -> Role:
        module, pattern = layers.layer_of(route.key), route.pattern or ""
        is_merged_expert = "*" in pattern and module.endswith("experts")
        return Role(
            module,
            self._state[route.key].dtype,
            self._obstacle(route.key, is_merged_expert),
            self._caution(module),
            is_merged_expert,
            is_rearranged=bool(pattern),
            is_decoded_to_rearrange=pattern.endswith(".weight"),
        )

    def convertible(self) -> frozenset[str]:
        return frozenset(
            name
            for name, module in self.modules.items()
            if isinstance(module, torch.nn.Linear) or name.endswith(".experts")
        )

    def bypassed(self) -> frozenset[str]:
        return frozenset(
            f"{name}.{child}".removeprefix(".")
            for name, module in self.modules.items()
            if any(isinstance(child, torch.nn.Linear) for child in module.children())
            for child in _weights_read_by(type(module))  # type: ignore[arg-type]
        )


def _describe(loaded: "Loaded", specs: Sequence[Spec], dtype: torch.dtype) -> Architecture:
    from . import loader

    model = loaded.model
    reading, routes = _Reading(model), loader.routes(model, (spec.name for spec in specs))
    roles = {route: reading.role(route) for route in set(routes.values())}
    # `generate` calls an encoder by itself, and CLIP's users call one tower.
    has_side_entrance = (
        getattr(model.config, "is_encoder_decoder", False)
        or hasattr(model, "get_text_features")
        or loader.has_own_generate(model)
    )
    return Architecture(
        type(model),
        dtype,
        {name: roles[route] for name, route in routes.items()},
        frozenset(reading.modules),
        reading.convertible(),
        reading.bypassed(),
        has_side_entrance,
        loaded.faults,
    )


def _check_installed(model_type: str) -> None:
    for package in _PACKAGES:
        try:
            importlib.import_module(package)
        except ImportError:
            raise CastError(
                f"checking a model of the type {model_type} needs {package.replace('_', '-')}: "
                "pip install 'typedcopy[checkpoints]'"
            ) from None


def of(model: Json, specs: Sequence[Spec], dtype: torch.dtype) -> Architecture | Unknown:
    """Builds the class of the config `model` on the meta device, and loads `specs` into it."""
    model_type = model.get("model_type")
    if not isinstance(model_type, str) or not model_type:
        return Unknown(f"no {config.CONFIG} gives a model_type")
    _check_installed(model_type)
    from . import loader

    attempts, cause = [], f"has no class for the model_type {model_type}"
    for cls in loader.classes(model):
        try:
            attempts.append(loader.load(cls, model, specs, dtype))
        except loader.LoadError as error:
            cause = f"cannot load the source as {cls.__name__} ({error})"
    if not attempts:
        return Unknown(f"transformers {loader.VERSION} {cause}")
    loaded = min(attempts, key=lambda attempt: len(attempt.faults))
    found, name = _describe(loaded, specs, dtype), type(loaded.model).__name__
    if grave := [x for x in loaded.faults if x.verb in (loader.MISSHAPEN, loader.UNREADABLE)]:
        return Unknown(f"{name} does not fit the source: it {min(grave)}")
    known = sum(math.prod(spec.shape) for spec in specs if spec.name in found.roles)
    if 2 * known < sum(math.prod(spec.shape) for spec in specs):
        return Unknown(f"{name} does not fit the source: it ignores most of the weights")
    return found
