"""Gives a planned result to transformers' loader before anything is written."""

from collections.abc import Sequence, Set
from dataclasses import dataclass

from . import layers, loader
from .architecture import Architecture
from .config import QUANTIZATION, Json
from .layouts import compressed_tensors
from .loader import Fault
from .shards import Spec
from .source import Source

RAISES, UNSCALED, BYPASSED = "raises", "loses the scales of", "multiplies by the bare codes of"


@dataclass(frozen=True)
class Problem:
    text: str  # continues "transformers ..."
    module: str | None  # the model's name for the layer, if one is to blame


def _paths(config: Json) -> list[Json]:
    """The config as each kind of machine sees it. Without a GPU, fp8 is decoded as it is loaded."""
    section = config.get(QUANTIZATION)
    if not isinstance(section, dict) or section.get("quant_method") == compressed_tensors.METHOD:
        return [config]
    decoded = config | {QUANTIZATION: section | {"dequantize": True}}
    has_gpu_path = section.get("quant_method") == "fp8" and not section.get("dequantize")
    return [config, decoded] if has_gpu_path else [decoded]


def _fp8_faults(model: loader.Model, architecture: Architecture, quantised: Set[str]) -> set[Fault]:
    """On a GPU the codes stay in the model, so each module must hold its scales and apply them."""
    scaled = {layers.layer_of(key) for key in model.state_dict() if key.endswith("_scale_inv")}
    faults = {Fault(UNSCALED, f"{name}.weight") for name in quantised - scaled}
    return faults | {Fault(BYPASSED, f"{name}.weight") for name in scaled & architecture.bypassed}


def _faults(
    architecture: Architecture, config: Json, specs: Sequence[Spec], quantised: Set[str]
) -> set[Fault]:
    faults: set[Fault] = set()
    for path in _paths(config):
        try:
            loaded = loader.load(architecture.cls, path, specs, architecture.dtype)
        except loader.LoadError as error:
            faults.add(Fault(RAISES, str(error)))
            continue
        faults |= loaded.faults
        section = path.get(QUANTIZATION) or {}
        if section.get("quant_method") == "fp8" and not section.get("dequantize"):
            faults |= _fp8_faults(loaded.model, architecture, quantised)
    return faults


def _stored_faults(architecture: Architecture, source: Source, quantised: Set[str]) -> set[Fault]:
    return _faults(architecture, source.config or {}, list(source.tensors.values()), quantised)


def _is_new(fault: Fault, architecture: Architecture) -> bool:
    # A class ignores whole layers that it has no use for, such as those that draft tokens.
    has_module = layers.layer_of(fault.key) in architecture.modules
    return fault not in architecture.faults and (has_module or fault.verb != loader.UNEXPECTED)


def of_quantised(
    architecture: Architecture,
    source: Source,
    config: Json,
    specs: Sequence[Spec],
    quantised: Set[str],
    kept: Set[str],
) -> list[Problem]:
    """What goes wrong with a result, and did not with its source.

    `quantised` are the modules that the result quantises, and `kept` are those that it copies.
    """
    found = _faults(architecture, config, specs, quantised)
    new = {fault for fault in found if _is_new(fault, architecture)}
    if new and kept:
        old = _stored_faults(architecture, source, kept)
        new -= {x for x in old if x.verb == RAISES or layers.layer_of(x.key) in kept}
    return [
        Problem(str(fault), None if fault.verb == RAISES else layers.layer_of(fault.key))
        for fault in sorted(new)
    ]


def of_decoded(architecture: Architecture, source: Source) -> list[Problem]:
    """What the class misses in the decoded weights, though it found all in the quantised ones."""
    missing = sorted(fault for fault in architecture.faults if fault.verb == loader.MISSING)
    if not missing or source.quantization is None:
        return []
    old = _stored_faults(architecture, source, frozenset())
    if any(fault.verb in (RAISES, loader.MISSING) for fault in old):
        return []
    return [Problem(str(fault), layers.layer_of(fault.key)) for fault in missing]
