"""Builds a model's class on the meta device, and asks it about each weight."""

import inspect
import math
import re
from collections import Counter
from collections.abc import Sequence
from functools import cache

import torch

from ..storage.config import Json
from ..storage.shards import Spec
from . import layers, loader, reasons
from .architecture import Architecture, NoClass, Role
from .loader import Loaded, Model, Route
from .reasons import Reason

# These find in a module's source a child whose `weight` is read directly, and a retyped buffer.
_USED_WEIGHT = r"self\.(\w+)\.weight(?!\w|\.dtype|\.device|\.shape|,\s*torch\.Tensor)"
_RETYPED = r"self\.(\w+) = self\.\1\.to\("


@cache
def _found_in_methods(cls: type, pattern: str, word: str) -> frozenset[str]:
    """To fetch a method's source is slow, so only those that use `word` are searched."""
    found: set[str] = set()
    for name, method in inspect.getmembers(cls, inspect.isfunction):
        if "init" not in name and word in inspect.unwrap(method).__code__.co_names:
            found.update(re.findall(pattern, inspect.getsource(method)))
    return frozenset(found)


def _towers(model: Model) -> tuple[str, ...]:
    """In a model that writes text from pictures or sound, the parts that only encode those."""
    text = model.config.get_text_config()
    if text is model.config or not model.can_generate():
        return ()
    parts = (getattr(model.config, key) for key in model.config.sub_configs)
    others = {type(part) for part in parts} - {type(text), type(model.config)}
    found = loader.submodels(model).items()
    return tuple(f"{name}." for name, each in found if type(each.config) in others)


class _Reading:
    """One loaded model, asked about its parameters."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self.modules = dict(model.named_modules(remove_duplicate=False))
        self._state = model.state_dict(keep_vars=True)
        self._uses = Counter(map(id, self._state.values()))
        self._tied = {*model.all_tied_weights_keys, *model.all_tied_weights_keys.values()}
        self._head = model.get_output_embeddings()
        self._towers = _towers(model)

    def _obstacle(self, key: str, is_merged_expert: bool) -> Reason | None:
        name, _, own = key.rpartition(".")
        module = self.modules[name]
        if isinstance(module, torch.nn.Embedding):
            return reasons.EMBEDDING
        if not is_merged_expert and not (isinstance(module, torch.nn.Linear) and own == "weight"):
            if name.endswith(".experts"):
                return reasons.STACKED
            return layers.sensitive_kind(name) or reasons.NOT_LINEAR
        if key in self._tied or self._uses[id(self._state[key])] > 1:
            return reasons.TIED
        return reasons.KEPT_WIDE if loader.is_kept_in_float32(self._model, name) else None

    def _caution(self, name: str) -> Reason | None:
        module = self.modules[name]
        if module is self._head:
            return reasons.HEAD
        if "Router" in type(module).__name__:
            return reasons.ROUTER
        return reasons.TOWER if name.startswith(self._towers) else layers.sensitive_kind(name)

    def role(self, route: Route) -> Role:
        module, pattern = layers.layer_of(route.key), route.pattern or ""
        is_merged_expert = "*" in pattern and module.endswith("experts")
        return Role(
            module,
            self._state[route.key].dtype,
            self._obstacle(route.key, is_merged_expert),
            self._caution(module),
            is_rearranged=bool(pattern),
            is_decoded_first=pattern.endswith(".weight"),
            is_merged_expert=is_merged_expert,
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
            for child in _found_in_methods(type(module), _USED_WEIGHT, "weight")  # type: ignore[arg-type]
        )

    def can_decode_lazily(self) -> bool:
        model = self._model
        # `generate` calls an encoder by itself, and CLIP's users call one tower.
        has_side_entrance = (
            getattr(model.config, "is_encoder_decoder", False)
            or hasattr(model, "get_text_features")
            or loader.has_own_generate(model)
        )
        # After it has decoded a model, compressed-tensors holds each buffer to its dtype.
        retypes_a_buffer = any(
            buffer in _found_in_methods(type(module), _RETYPED, "to")  # type: ignore[arg-type]
            for module in self.modules.values()
            for buffer, _ in module.named_buffers(recurse=False)
        )
        return not has_side_entrance and not retypes_a_buffer

    def has_sharp_attention(self) -> bool:
        attentions = (vars(module) for module in self.modules.values())
        return any("head_dim" in each and each.get("scaling") == 1 for each in attentions)


def _is_always_float32(model: Model, dtype: torch.dtype) -> bool:
    """A model takes the dtype of its first parameter for its own, and computes in that."""
    first = next((name for name, _ in model.named_parameters()), None)
    if first is None or loader.is_kept_in_float32(model, first):
        return False
    return bool(model.dtype == torch.float32 and dtype != torch.float32)


def _describe(loaded: Loaded, specs: Sequence[Spec], dtype: torch.dtype) -> Architecture:
    model = loaded.model
    reading, routes = _Reading(model), loader.routes(model, (spec.name for spec in specs))
    roles = {route: reading.role(route) for route in set(routes.values())}
    return Architecture(
        type(model),
        {name: roles[route] for name, route in routes.items()},
        frozenset(reading.modules),
        reading.convertible(),
        reading.bypassed(),
        reading.can_decode_lazily(),
        reading.has_sharp_attention(),
        _is_always_float32(model, dtype),
        loaded.faults,
    )


def inspect_class(config: Json, specs: Sequence[Spec], dtype: torch.dtype) -> Architecture:
    """`specs` are the source's weights as plain tensors, and `dtype` is that of the result."""
    attempts, cause = [], f"has no class for the model_type {config['model_type']}"
    for cls in loader.classes(config):
        try:
            attempts.append(loader.load(cls, config, specs, dtype))
        except loader.LoadError as error:
            cause = f"cannot load the source as {cls.__name__} ({error})"
    if not attempts:
        raise NoClass(f"transformers {loader.VERSION} {cause}")
    found = _describe(min(attempts, key=lambda attempt: len(attempt.faults)), specs, dtype)
    misfit = f"{found.cls.__name__} does not fit the source"
    if grave := [x for x in found.faults if x.verb in (loader.MISSHAPEN, loader.UNREADABLE)]:
        raise NoClass(f"{misfit}, since it {min(grave)}")
    known = sum(math.prod(spec.shape) for spec in specs if spec.name in found.roles)
    if 2 * known < sum(math.prod(spec.shape) for spec in specs):
        raise NoClass(f"{misfit}, since it ignores most of the weights")
    return found
