"""What each weight becomes: chosen, rehearsed, and mended until the result loads."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, replace

import torch

from ..errors import CastError
from ..layouts import compressed_tensors
from ..layouts.contents import Contents
from ..layouts.protocol import Writer
from ..model import layers, reasons, stacks, vllm
from ..model.architecture import Architecture, NoClass
from ..model.reasons import Reason
from ..storage import config
from ..storage.config import QUANTIZATION, Json
from ..storage.shards import Spec, dtype_name
from ..values.conversions import Conversion
from ..values.encodings import Nvfp4
from ..values.weights import Slice, Weight, WeightLayout
from .choice import Chooser
from .subject import Subject, study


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
    wanted = subject.types[weight.name]
    if weight.name in subject.rules and weight.is_float and isinstance(wanted, torch.dtype):
        return Conversion.plain(weight, wanted)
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


def _copies(
    subject: Subject, chooser: Chooser, layout: WeightLayout, chosen: Iterable[str]
) -> dict[str, list[Conversion]]:
    """Copies the weights whose codes need not change, as encoding them again would add error."""
    copies = {}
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


def _check_any_quantised(
    chooser: Chooser, left: Mapping[str, Reason], names: Set[str], start: str
) -> None:
    if not names:
        raise Unworkable(f"{start} is a matrix")
    expected = reasons.EMBEDDING, reasons.HEAD, reasons.TIED, reasons.PLAIN_TYPE
    derived = reasons.JOINED, reasons.WITH_ITS_EXPERTS

    def tells_most(name: str) -> tuple[bool, bool, int, str]:
        reason = left[name]
        return bool(reason.remedy), reason not in expected + derived, chooser.size([name]), name

    if names <= left.keys():
        name = max(names, key=tells_most)
        raise Unworkable(f"{start} would be quantised, not even {name} ({left[name].text})")


def _check_worthwhile(subject: Subject, chooser: Chooser, left: Mapping[str, Reason]) -> None:
    for name, reason in left.items():
        if reason == reasons.UNLOADABLE_EXPERTS and not chooser.matrices[name].is_plain:
            raise Unworkable(f"{reason.text}, and to decode them would make the model larger")
    if not chooser.matrices:
        raise Unworkable("nothing would be quantised, since the source has no matrix")
    by_rule = defaultdict(set)
    for name, rule in subject.rules.items():
        if subject.writer_of(name) and name not in subject.skipped:
            by_rule[rule].add(name)
    for rule, names in by_rule.items():
        start = f"nothing that --layer {rule} picks"
        _check_any_quantised(chooser, left, names & chooser.matrices.keys(), start)
    _check_any_quantised(chooser, left, chooser.matrices.keys(), "nothing")


def _draft(subject: Subject, chooser: Chooser, rejected: Set[str], is_decoded: bool) -> Decisions:
    """`is_decoded` asks transformers to decode the weights as it loads them."""
    left = chooser.left(rejected)
    _check_worthwhile(subject, chooser, left)
    chosen = chooser.matrices.keys() - left.keys()
    if is_decoded and len(chooser.writers(chosen - chooser.merged_experts())) > 1:
        raise Unworkable(
            "transformers must decode this model as it loads it, and then takes all its linear "
            "layers for one type"
        )
    first = subject.writers[0]  # whose family is that of all
    section = first.describe(chooser.coverage(left))
    result = _config(subject, section | {"dequantize": True} if is_decoded else section)
    has_fp8_experts = first.method == "fp8" and any(map(layers.experts_of, chosen))
    if has_fp8_experts and vllm.needs_expert_dtype(subject.config):
        result["expert_dtype"] = "fp8"

    conversions = []
    copies: dict[str, list[Conversion]] = {}
    for each, names in chooser.writers(chosen).items():
        copies |= _copies(subject, chooser, each.layout, names)
    for weight in subject.weights:
        if weight.name in copies:
            conversions += copies[weight.name]
        elif weight.name in chosen and (writer := subject.writer_of(weight.name)):
            dtype = subject.precision.of_values(weight)
            target = writer.layout.make(weight.name, weight.shape, dtype)
            conversions.append(Conversion(weight, target, dtype))
        else:
            conversions.append(_plain(subject, weight, left))
    reported = {name: reason for name, reason in left.items() if reason != reasons.PLAIN_TYPE}
    return Decisions(subject, conversions, result, reported, chosen)


def _is_decoded_at_load(writers: Sequence[Writer], architecture: Architecture) -> bool:
    """Whether the config should ask transformers to decode the weights as it loads them.

    By default compressed-tensors decodes them at the first call, and then rounds the activations to
    imitate a kernel. That saves nothing, and sharp attention magnifies the error.
    """
    first, *others = writers
    if first.method != compressed_tensors.METHOD:
        return False
    is_coarse = first.scheme.get("input_activations", {}).get("type") == "float" and not others
    return not architecture.can_decode_lazily or (is_coarse and architecture.has_sharp_attention)


def _mended(subject: Subject, chooser: Chooser, architecture: Architecture) -> Decisions:
    """Mends a fault in a few layers by not quantising them, and any other by decoding at load."""
    from . import rehearsal

    for writer in subject.writers:
        if architecture.is_always_float32 and writer.limits.dtype:
            raise Unworkable(
                f"transformers decodes it to {dtype_name(writer.limits.dtype)}, but "
                f"{architecture.cls.__name__} runs only in float32"
            )
    is_decoded = _is_decoded_at_load(subject.writers, architecture)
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


def _decide(subject: Subject) -> Decisions:
    if not subject.writers:
        return _cast(subject)
    chooser = Chooser(subject)
    if isinstance(subject.architecture, NoClass) or subject.request.is_for_vllm:
        return _draft(subject, chooser, frozenset(), is_decoded=False)
    return _mended(subject, chooser, subject.architecture)


def _with_stacks_cut(subject: Subject, found: Contents) -> Decisions | None:
    """Quantises stacked experts as separate layers, if the loader stacks those again."""
    whole = {weight.name: weight for weight in subject.weights if stacks.is_stack(weight)}
    if not whole or not subject.writers or subject.writers[0].holds_stacks:
        return None
    if any(name not in subject.roles or subject.roles[name].is_rearranged for name in whole):
        return None
    if whole.keys() <= Chooser(subject).native:
        return None
    cut = study(subject.source, found, subject.request, unstacks=True)
    slices = {weight.name for weight in cut.weights if isinstance(weight, Slice)}
    if not slices or not slices <= Chooser(cut).merged_experts():
        return None
    with suppress(Unworkable):
        decisions = _decide(cut)
        return decisions if slices & decisions.quantised else None
    return None


def decide(subject: Subject, found: Contents) -> Decisions:
    return _with_stacks_cut(subject, found) or _decide(subject)
