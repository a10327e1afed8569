"""Gives a planned result to transformers' loader, and tells what newly goes wrong."""

from collections.abc import Sequence, Set

import torch

from ..layouts import compressed_tensors
from ..model import layers, loader
from ..model.architecture import Architecture, Fault
from ..storage.config import QUANTIZATION, Json
from ..storage.shards import Spec
from ..values.encodings import WIDE
from .subject import Subject

_RAISES, _UNSCALED, _BYPASSED = "raises", "loses the scales of", "uses the bare codes of"
_RETYPED = "gives another dtype to"


def _keeps_fp8(config: Json) -> bool:
    section = config.get(QUANTIZATION) or {}
    return section.get("quant_method") == "fp8" and not section.get("dequantize")


def _paths(config: Json) -> list[Json]:
    """The config as each kind of machine sees it. Without a GPU, fp8 is decoded as it is loaded."""
    section = config.get(QUANTIZATION)
    if not section or section.get("quant_method") == compressed_tensors.METHOD:
        return [config]
    decoded = config | {QUANTIZATION: section | {"dequantize": True}}
    return [config, decoded] if _keeps_fp8(config) else [decoded]


def _fp8_faults(model: loader.Model, architecture: Architecture, quantised: Set[str]) -> set[Fault]:
    """On a GPU the codes stay in the model, so each module must hold its scales and apply them."""
    scaled = {layers.layer_of(key) for key in model.state_dict() if key.endswith("_scale_inv")}
    faults = {Fault(_UNSCALED, f"{name}.weight") for name in quantised - scaled}
    return faults | {Fault(_BYPASSED, f"{name}.weight") for name in scaled & architecture.bypassed}


def _retyped(model: loader.Model, dtype: torch.dtype) -> set[Fault]:
    """Packed integers are decoded to the dtype of their scales, which a class may keep wide."""
    return {
        Fault(_RETYPED, key.removesuffix("_scale"))
        for key, tensor in model.state_dict().items()
        if key.endswith(".weight_scale") and tensor.dtype in WIDE and tensor.dtype != dtype
    }


def _faults(
    subject: Subject,
    architecture: Architecture,
    config: Json,
    specs: Sequence[Spec],
    quantised: Set[str],
) -> set[Fault]:
    faults: set[Fault] = set()
    for path in _paths(config):
        try:
            loaded = loader.load(architecture.cls, path, specs, subject.precision.result)
        except loader.LoadError as error:
            faults.add(Fault(_RAISES, str(error)))
            continue
        faults |= loaded.faults | _retyped(loaded.model, subject.precision.result)
        if _keeps_fp8(path):
            faults |= _fp8_faults(loaded.model, architecture, quantised)
    return faults


def _of_source(subject: Subject, architecture: Architecture, quantised: Set[str]) -> set[Fault]:
    specs = list(subject.source.tensors.values())
    return _faults(subject, architecture, subject.config, specs, quantised)


def _is_new(fault: Fault, architecture: Architecture) -> bool:
    # A class ignores whole layers that it has no use for, such as those that draft tokens.
    has_module = layers.layer_of(fault.key) in architecture.modules
    return fault not in architecture.faults and (has_module or fault.verb != loader.UNEXPECTED)


def of_quantised(
    subject: Subject,
    architecture: Architecture,
    config: Json,
    specs: Sequence[Spec],
    quantised: Set[str],
    copied: Set[str],
) -> list[Fault]:
    """`quantised` are the modules that the result quantises. Of those, `copied` are unchanged."""
    found = _faults(subject, architecture, config, specs, quantised)
    new = {fault for fault in found if _is_new(fault, architecture)}
    if in_copies := {fault for fault in new if layers.layer_of(fault.key) in copied}:
        new -= in_copies & _of_source(subject, architecture, copied)
    return sorted(new)


def raises_for_source(subject: Subject, architecture: Architecture) -> bool:
    return any(fault.verb == _RAISES for fault in _of_source(subject, architecture, frozenset()))


def of_decoded(subject: Subject, architecture: Architecture) -> list[Fault]:
    """The tensors that the class misses after decoding, unless it cannot load the source either."""
    missing = sorted(fault for fault in architecture.faults if fault.verb == loader.MISSING)
    if not missing or subject.source.quantization is None:
        return []
    old = _of_source(subject, architecture, frozenset())
    return [] if any(fault.verb in (_RAISES, loader.MISSING) for fault in old) else missing
