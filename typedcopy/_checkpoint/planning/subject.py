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
from ..model import layers, limits, llama4
from ..model.architecture import Architecture, NoClass, Role
from ..model.limits import Limits
from ..storage import config
from ..storage.config import CONFIG, PLAIN_DTYPES, QUANTIZATION, Json
from ..storage.shards import Spec
from ..storage.source import Source
from ..values.weights import Slice, Weight
from .precision import Precision
from .request import Request

# The oldest release of each package that the extra `checkpoints` allows.
_NEEDED_PACKAGES = {"transformers": (5, 27), "compressed-tensors": (0, 21), "accelerate": (1, 1)}

# With this config, transformers gives each expert of Llama 4 its own layers, and quantises none.
_SEPARATE_EXPERTS = {"quant_method": compressed_tensors.METHOD, "dequantize": True}


@dataclass(frozen=True)
class Subject:
    source: Source
    request: Request
    writer: Writer | None
    limits: Limits | None  # of transformers, unless the result is plain or only for vLLM
    precision: Precision
    architecture: Architecture | NoClass
    weights: Sequence[Weight]
    dropped: Sequence[str]
    stacked: Mapping[str, Slice]  # the places of the weights that the result stores in stacks
    skipped: Set[str]
    included: Set[str]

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


def _precision(source: Source, found: Contents, request: Request) -> Precision:
    precision = Precision.of(source.config or {}, found.weights)
    if request.to in PLAIN_DTYPES:
        return replace(precision, target=PLAIN_DTYPES[request.to])
    if request.is_for_vllm or source.config is None:
        return precision
    needed = limits.of(request.to).dtype
    is_so_already = precision.result == precision.prevailing == needed
    return precision if is_so_already else replace(precision, target=needed)


def _picked(weights: Sequence[Weight], patterns: Sequence[str], option: str) -> set[str]:
    """A pattern may name a weight, or the stack that it is cut from."""
    stacks = {weight.name: weight.first.name for weight in weights if isinstance(weight, Slice)}
    names = [*(weight.name for weight in weights), *stacks.values()]
    picked = {name for pattern in patterns for name in layers.matching(pattern, names, option)}
    return picked | {name for name, stack in stacks.items() if stack in picked}


def study(source: Source, found: Contents, request: Request) -> Subject:
    weights, writer = found.weights, request.writer()
    if writer and source.quantization:
        writer = layouts.continuing(writer, source.quantization, weights)
    precision = _precision(source, found, request)

    decoded_config = config.rewritten(source.config or {}, precision.result, None)
    stacked: Mapping[str, Slice] = {}
    if llama4.is_llama4(decoded_config):
        if writer and writer.method == compressed_tensors.METHOD:
            weights = llama4.unstacked(weights)
            decoded_config[QUANTIZATION] = _SEPARATE_EXPERTS
        else:
            stacked = llama4.stacked(weights, precision.result)
    whole = (weight for weight in weights if weight.name not in stacked)
    specs = [Spec(weight.name, precision.unchanged(weight), weight.shape) for weight in whole]
    specs += [*dict.fromkeys(place.first for place in stacked.values()), *found.dropped]
    architecture = _architecture(decoded_config, specs, precision.result)

    # A tensor that the class has a parameter for is kept, even if named like an activation's scale.
    roles = architecture.roles if isinstance(architecture, Architecture) else {}
    weights = [*weights, *(Weight.plain(spec) for spec in found.dropped if spec.name in roles)]
    return Subject(
        source,
        request,
        writer,
        limits.of(request.to) if writer and not request.is_for_vllm else None,
        precision,
        architecture,
        weights,
        dropped=[spec.name for spec in found.dropped if spec.name not in roles],
        stacked=stacked,
        skipped=_picked(weights, request.skip, "--skip"),
        included=_picked(weights, request.include, "--include"),
    )
