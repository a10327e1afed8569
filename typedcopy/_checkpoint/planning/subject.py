"""All that is known about a model before any of its weights is chosen."""

import importlib.metadata
import importlib.util
import re
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace

import torch

from .. import layouts
from ..errors import INSTALL_THE_EXTRA, CastError
from ..layouts import compressed_tensors
from ..layouts.contents import Contents
from ..layouts.protocol import Writer
from ..model import layers, stacks
from ..model.architecture import Architecture, NoClass, Role
from ..storage import config
from ..storage.config import CONFIG, QUANTIZATION, Json
from ..storage.shards import Spec, dtype_name
from ..storage.source import Source
from ..values.weights import Slice, Weight
from .precision import Precision
from .request import Request, Type

# The oldest release of each package that the extra `checkpoints` allows.
_NEEDED_PACKAGES = {"transformers": (5, 27), "compressed-tensors": (0, 21), "accelerate": (1, 1)}

# With this config, transformers gives each expert of Llama 4 its own layers, and quantises none.
_SEPARATE_EXPERTS = {"quant_method": compressed_tensors.METHOD, "dequantize": True}


@dataclass(frozen=True)
class Subject:
    source: Source
    request: Request
    writers: Sequence[Writer]  # all of one family, with that of --to first
    types: Mapping[str, Type]  # what is asked for each weight
    rules: Mapping[str, str]  # for each weight whose type --layer gives, that option's value
    precision: Precision
    architecture: Architecture | NoClass
    weights: Sequence[Weight]
    dropped: Sequence[str]
    stacked: Mapping[str, Slice]  # the places of the weights that the result stores in stacks
    skipped: Set[str]
    included: Set[str]

    @property
    def is_for_transformers(self) -> bool:
        return not self.request.is_for_vllm

    def writer_of(self, name: str) -> Writer | None:
        return wanted if isinstance(wanted := self.types[name], Writer) else None

    @property
    def config(self) -> Json:
        return self.source.config or {}

    @property
    def roles(self) -> Mapping[str, Role]:
        return self.architecture.roles if isinstance(self.architecture, Architecture) else {}


def _check_packages(model_type: str) -> None:
    start = f"checking a model of the type {model_type} needs"
    for package in _NEEDED_PACKAGES:
        if not importlib.util.find_spec(package.replace("-", "_")):
            raise CastError(f"{start} {package}: {INSTALL_THE_EXTRA}")
    for package, oldest in _NEEDED_PACKAGES.items():
        release = importlib.metadata.version(package)
        if tuple(map(int, re.findall(r"\d+", release))) < oldest:
            raise CastError(f"{start} a newer {package} than {release}: {INSTALL_THE_EXTRA}")


def _architecture(model: Json, specs: Sequence[Spec], dtype: torch.dtype) -> Architecture | NoClass:
    model_type = model.get("model_type")
    if not isinstance(model_type, str) or not model_type:
        return NoClass(f"no {CONFIG} gives a model_type")
    _check_packages(model_type)
    from ..model import inspection

    try:
        return inspection.inspect_class(model, specs, dtype)
    except NoClass as absence:
        return absence


def _precision(
    source: Source, found: Contents, request: Request, types: Sequence[Type]
) -> Precision:
    precision = Precision.of(source.config or {}, found.weights)
    if isinstance(types[0], torch.dtype):
        precision = replace(precision, target=types[0])
    needed = next((x.limits.dtype for x in types if isinstance(x, Writer) and x.limits.dtype), None)
    if not needed or request.is_for_vllm or source.config is None:
        return precision
    if precision.target not in (None, needed):
        raise CastError(
            f"transformers decodes the types of --layer to {dtype_name(needed)}: use --to "
            f"{dtype_name(needed)} or --for vllm"
        )
    is_so_already = precision.result == precision.prevailing == needed
    return precision if is_so_already else replace(precision, target=needed)


def _picked(weights: Sequence[Weight], patterns: Sequence[str], option: str) -> set[str]:
    """A pattern may name a weight, or the stack that it is cut from."""
    cut = {weight.name: weight.stack_name for weight in weights if isinstance(weight, Slice)}
    names = [*(weight.name for weight in weights), *set(cut.values())]
    found = {name for pattern in patterns for name in layers.matching(pattern, names, option)}
    return (found - set(cut.values())) | {name for name, stack in cut.items() if stack in found}


def _types(source: Source, weights: Sequence[Weight], request: Request) -> dict[str, Type]:
    types = request.types()
    names = [name for name, each in types.items() if isinstance(each, Writer)]
    if len(names) == 1 and isinstance(writer := types[names[0]], Writer):
        model, section = source.config or {}, source.quantization or {}
        types[names[0]] = layouts.suited(writer, model, section, weights)
    return types


def study(source: Source, found: Contents, request: Request, unstacks: bool = False) -> Subject:
    """`unstacks` cuts each stack of experts into their layers."""
    weights = found.weights
    types = _types(source, weights, request)
    writers = [each for each in types.values() if isinstance(each, Writer)]
    precision = _precision(source, found, request, list(types.values()))

    decoded_config = config.rewritten(source.config or {}, precision.result, None)
    stacked: Mapping[str, Slice] = {}
    if not stacks.is_llama4(decoded_config):
        weights = stacks.unstacked(weights, is_transposed=False) if unstacks else weights
    elif writers and writers[0].method == compressed_tensors.METHOD:
        weights = stacks.unstacked(weights, is_transposed=True)
        decoded_config[QUANTIZATION] = _SEPARATE_EXPERTS
    else:
        stacked = stacks.stacked(weights, precision.result)
    whole = (weight for weight in weights if weight.name not in stacked)
    specs = [Spec(weight.name, precision.unchanged(weight), weight.shape) for weight in whole]
    specs += [*dict.fromkeys(place.first for place in stacked.values()), *found.dropped]
    architecture = _architecture(decoded_config, specs, precision.result)

    # A tensor that the class has a parameter for is kept, even if named like an activation's scale.
    roles = architecture.roles if isinstance(architecture, Architecture) else {}
    weights = [*weights, *(Weight.plain(spec) for spec in found.dropped if spec.name in roles)]
    rules = {x: rule for rule in request.layers for x in _picked(weights, rule[:1], "--layer")}
    usual = "", request.to
    return Subject(
        source,
        request,
        writers,
        {weight.name: types[rules.get(weight.name, usual)[1]] for weight in weights},
        {name: "=".join(rule) for name, rule in rules.items()},
        precision,
        architecture,
        weights,
        dropped=[spec.name for spec in found.dropped if spec.name not in roles],
        stacked=stacked,
        skipped=_picked(weights, request.skip, "--skip"),
        included=_picked(weights, request.include, "--include"),
    )
