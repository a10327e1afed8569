"""What each weight becomes: chosen, rehearsed, and mended until the result loads."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace

from ..errors import CastError
from ..layouts import compressed_tensors
from ..model import layers, reasons, vllm
from ..model.architecture import Architecture, NoClass
from ..model.reasons import Reason
from ..storage import config
from ..storage.config import QUANTIZATION, Json
from ..storage.shards import Spec, dtype_name
from ..values.conversions import Conversion
from ..values.encodings import Nvfp4
from ..values.weights import Weight
from .choice import Chooser
from .subject import Subject


class Unworkable(CastError):
    """These options give no result, though others may."""


@dataclass(frozen=True)
class Decisions:
    subject: Subject
    conversions: Sequence[Conversion]
    config: Json  # of the result
    left: Mapping[str, Reason]  # by the name of the weight
    quantised: Set[str] = frozenset()

    @property
    def section(self) -> Json | None:
        return self.config.get(QUANTIZATION)


def specs_of(conversions: Iterable[Conversion]) -> list[Spec]:
    """The tensors that the conversions write. Several conversions may fill one stack."""
    specs = {id(spec): spec for each in conversions for spec in each.target.specs.values()}
    return list(specs.values())


def _config(subject: Subject, section: Json | None) -> Json:
    result = config.rewritten(subject.config, subject.precision.target, section)
    if "model_type" in result and not subject.precision.declared:
        # transformers would take the dtype of the first tensor, which may be a scale.
        result["dtype"] = dtype_name(subject.precision.result)
    return result


def _plain(subject: Subject, weight: Weight, left: dict[str, Reason]) -> Conversion:
    """Converts a weight to a plain tensor. If it keeps another dtype, `left` gets the reason."""
    if place := subject.stacked.get(weight.name):
        return Conversion(weight, place, place.first.dtype)
    if weight.name in subject.skipped and weight.is_float:
        left[weight.name] = reasons.SKIPPED
        return Conversion.plain(weight, subject.precision.unchanged(weight))
    dtype, reason = subject.precision.choose(weight, subject.roles.get(weight.name))
    if reason:
        left.setdefault(weight.name, reason)
    return Conversion.plain(weight, dtype)


def _cast(subject: Subject) -> Decisions:
    if isinstance(subject.architecture, Architecture):
        from . import rehearsal

        if faults := rehearsal.of_decoded(subject, subject.architecture):
            raise Unworkable(f"transformers {faults[0]} in the result")
    left: dict[str, Reason] = {}
    conversions = [_plain(subject, weight, left) for weight in subject.weights]
    return Decisions(subject, conversions, _config(subject, None), left)


def _copies(subject: Subject, chooser: Chooser, chosen: Set[str]) -> dict[str, list[Conversion]]:
    """Copies the weights whose codes need not change, as encoding them again would add error."""
    layout, copies = chooser.writer.layout, {}
    for name in chosen:
        weight = chooser.matrices[name]
        if name in chooser.native:
            stored = (subject.source.tensors[spec.name] for spec in weight.specs.values())
            pairs = [(part, part) for part in map(Weight.plain, stored)]
        else:
            pairs = layout.carry(weight)
        if pairs:
            copies[name] = [Conversion(old, new, new.first.dtype, weight) for old, new in pairs]
    if isinstance(layout.encoding, Nvfp4):  # whose joined layers must share a global scale
        for group in chooser.joined:
            if not all(name in copies for name in group):
                for name in group:
                    copies.pop(name, None)
    return copies


def _check_worthwhile(chooser: Chooser, left: Mapping[str, Reason]) -> None:
    for name, reason in left.items():
        if reason == reasons.UNLOADABLE_EXPERTS and not chooser.matrices[name].is_plain:
            raise Unworkable(f"{reason.text}, and to decode them would make the model larger")
    if not chooser.matrices:
        raise Unworkable("nothing would be quantised, since the source has no matrix")
    if len(left) == len(chooser.matrices):
        expected = reasons.EMBEDDING, reasons.HEAD, reasons.TIED
        derived = reasons.JOINED, reasons.WITH_ITS_EXPERTS

        def tells_most(name: str) -> tuple[bool, bool, int]:
            reason = left[name]
            return bool(reason.remedy), reason not in expected + derived, chooser.size([name])

        name = max(left, key=tells_most)
        raise Unworkable(f"nothing would be quantised, not even {name} ({left[name].text})")


def _draft(subject: Subject, chooser: Chooser, rejected: Set[str], is_decoded: bool) -> Decisions:
    """`is_decoded` asks transformers to decode the weights as it loads them."""
    writer, left = chooser.writer, chooser.left(rejected)
    _check_worthwhile(chooser, left)
    chosen = chooser.matrices.keys() - left.keys()
    section = writer.describe(chooser.coverage(left))
    result = _config(subject, section | {"dequantize": True} if is_decoded else section)
    has_fp8_experts = writer.method == "fp8" and any(map(layers.experts_of, chosen))
    if has_fp8_experts and vllm.needs_expert_dtype(subject.config):
        result["expert_dtype"] = "fp8"

    conversions = []
    copies = _copies(subject, chooser, chosen)
    for weight in subject.weights:
        if weight.name in copies:
            conversions += copies[weight.name]
        elif weight.name in chosen:
            dtype = subject.precision.of_values(weight)
            target = writer.layout.make(weight.name, weight.shape, dtype)
            conversions.append(Conversion(weight, target, dtype))
        else:
            conversions.append(_plain(subject, weight, left))
    return Decisions(subject, conversions, result, left, chosen)


def _mended(subject: Subject, chooser: Chooser, architecture: Architecture) -> Decisions:
    """Mends a fault in a few layers by not quantising them, and any other by decoding at load."""
    from . import rehearsal

    if architecture.is_always_float32 and subject.limits and subject.limits.dtype:
        raise Unworkable(
            f"transformers decodes it to {dtype_name(subject.limits.dtype)}, but "
            f"{architecture.cls.__name__} runs only in float32"
        )
    is_lazy = chooser.writer.method == compressed_tensors.METHOD
    is_decoded = is_lazy and not architecture.can_decode_lazily
    rejected: set[str] = set()
    while True:
        draft = _draft(subject, chooser, rejected, is_decoded)
        faults = rehearsal.of_quantised(
            subject,
            architecture,
            draft.config,
            specs_of(draft.conversions),
            quantised=chooser.modules(draft.quantised),
            copied=chooser.modules(draft.quantised & chooser.native),
        )
        if not faults:
            return draft
        modules = {layers.layer_of(fault.key) for fault in faults}
        blamed = {name for name in draft.quantised if chooser.modules([name]) & modules}
        are_few = 3 * chooser.size(blamed) <= chooser.size(draft.quantised)
        if blamed and (are_few or is_decoded):
            rejected |= blamed
        elif not is_decoded:
            rejected, is_decoded = set(), True
        elif chooser.native and rehearsal.raises_for_source(subject, architecture):
            unchecked = replace(
                subject, architecture=NoClass("transformers cannot load the source")
            )
            return _draft(unchecked, chooser, frozenset(), is_decoded=False)
        else:
            raise Unworkable(f"in loading the result, transformers {faults[0]}")


def decide(subject: Subject) -> Decisions:
    if not subject.writer:
        return _cast(subject)
    chooser = Chooser(subject, subject.writer)
    if isinstance(subject.architecture, NoClass) or subject.request.is_for_vllm:
        return _draft(subject, chooser, frozenset(), is_decoded=False)
    return _mended(subject, chooser, subject.architecture)
