"""What each weight becomes: chosen with the model's class, rehearsed, and mended until it loads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from . import architecture, config, layers, layouts, limits, llama4, vllm
from .architecture import Architecture, Role
from .choice import SKIPPED, UNLOADABLE_EXPERTS, Chooser
from .config import PLAIN_DTYPES, QUANTIZATION, Json
from .contents import Contents
from .conversions import Conversion
from .errors import CastError
from .layouts import compressed_tensors
from .layouts.protocol import Writer
from .precision import Precision
from .request import Request
from .shards import Spec, dtype_name
from .source import Source
from .weights import Slice, Weight

# Under this, transformers gives each expert of Llama 4 its own layers, and quantises none.
_SEPARATE_EXPERTS = {"quant_method": compressed_tensors.METHOD, "dequantize": True}


class Unworkable(CastError):
    """These options give no result, though others may."""


@dataclass(frozen=True)
class Decisions:
    conversions: Sequence[Conversion]
    config: Json  # of the result
    left: Mapping[str, str]  # why a weight is not converted as asked, by its name
    dropped: Sequence[str]
    verdict: str  # what the result was checked with, or why it was not
    share: float | None = None  # of the values, that are quantised in the result
    remarks: Sequence[str] = field(default_factory=list)

    @property
    def section(self) -> Json | None:
        return self.config.get(QUANTIZATION)


def specs_of(conversions: Sequence[Conversion]) -> list[Spec]:
    """The tensors that they write. Several may fill one stack."""
    return list(dict.fromkeys(spec for x in conversions for spec in x.target.specs.values()))


class Decider:
    def __init__(self, source: Source, found: Contents, request: Request) -> None:
        self._source, self._request, self._model = source, request, source.config or {}
        self._weights = list(found.weights)
        self._writer = request.writer()
        if self._writer and source.quantization:
            self._writer = layouts.continuing(self._writer, source.quantization, self._weights)
        self._limits = None if request.is_for_vllm else limits.BY_LAYOUT.get(request.to)
        self._precision = self._choose_precision()

        self._stacked: Mapping[str, Slice] = {}
        plain_config = config.rewritten(self._model, self._precision.result, None)
        if llama4.is_llama4(self._model):
            if self._writer and self._writer.method == compressed_tensors.METHOD:
                self._weights = llama4.unstacked(self._weights)
                plain_config[QUANTIZATION] = _SEPARATE_EXPERTS
            else:
                self._stacked = llama4.stacked(self._weights, self._precision.result)

        specs = [*self._decoded_specs(), *found.dropped]
        self._class = architecture.of(plain_config, specs, self._precision.result)
        self._roles: Mapping[str, Role] = {}
        if isinstance(self._class, Architecture):
            self._roles = self._class.roles
        # What the class has a parameter for is no scale of an activation, whatever its name.
        self._weights += [Weight.plain(x) for x in found.dropped if x.name in self._roles]
        self._dropped = [spec.name for spec in found.dropped if spec.name not in self._roles]
        self._skipped = self._picked(request.skip, "--skip")

    def _choose_precision(self) -> Precision:
        precision = Precision.of(self._model, self._weights)
        if not self._writer:
            return replace(precision, target=PLAIN_DTYPES[self._request.to])
        needed = self._limits.dtype if self._limits and self._source.config is not None else None
        if needed and {precision.result, precision.prevailing} != {needed}:
            return replace(precision, target=needed)
        return precision

    def _decoded_specs(self) -> list[Spec]:
        whole = (weight for weight in self._weights if weight.name not in self._stacked)
        specs = [Spec(x.name, self._precision.unchanged(x), x.shape) for x in whole]
        return [*specs, *dict.fromkeys(each.first for each in self._stacked.values())]

    def _picked(self, patterns: Sequence[str], option: str) -> set[str]:
        """A pattern may name a weight, or the stack that it is cut from."""
        aliases = {x.name: x.first.name for x in self._weights if isinstance(x, Slice)}
        names = [*(weight.name for weight in self._weights), *set(aliases.values())]
        picked = {name for x in patterns for name in layers.matching(x, names, option)}
        return picked | {name for name, stack in aliases.items() if stack in picked}

    def _config(self, section: Json | None) -> Json:
        dtype = self._precision.target
        result = config.rewritten(self._model, dtype, section)
        if "model_type" in result and not self._precision.declared:
            # transformers would take the dtype of the first tensor, which may be a scale.
            result["dtype"] = dtype_name(self._precision.result)
        return result

    def _verdict(self) -> str:
        if not isinstance(self._class, Architecture):
            return f"not checked: {self._class.reason}"
        name = self._class.cls.__name__
        if self._writer and self._request.is_for_vllm:
            return f"not checked: planned with {name} for vLLM, and transformers may misread it"
        return f"checked: transformers loads it as {name}"

    def _dense(self, weight: Weight, left: dict[str, str]) -> Conversion:
        if place := self._stacked.get(weight.name):
            return Conversion(weight, place, place.first.dtype)
        if weight.name in self._skipped and weight.is_float:
            left[weight.name] = SKIPPED
            return Conversion.plain(weight, self._precision.unchanged(weight))
        dtype, reason = self._precision.choose(weight, self._roles.get(weight.name))
        if reason:
            left.setdefault(weight.name, reason)
        return Conversion.plain(weight, dtype)

    def _cast(self) -> Decisions:
        if isinstance(self._class, Architecture):
            from . import rehearsal

            if problems := rehearsal.of_decoded(self._class, self._source):
                raise Unworkable(f"transformers {problems[0].text} in the result")
        left: dict[str, str] = {}
        conversions = [self._dense(weight, left) for weight in self._weights]
        return Decisions(conversions, self._config(None), left, self._dropped, self._verdict())

    def chooser(self, writer: Writer) -> Chooser:
        names = [weight.name for weight in self._weights]
        is_same_family = (self._source.quantization or {}).get("quant_method") == writer.method
        same = (x.name for x in self._weights if x.encoding == writer.layout.encoding)
        return Chooser(
            self._weights,
            writer,
            self._limits,
            self._precision,
            self._roles,
            native=set(same) if is_same_family else set(),
            skipped=self._skipped,
            included=self._picked(self._request.include, "--include"),
            has_conv1d=layers.has_conv1d(self._model, names),
        )

    def _encoded(self, weight: Weight, chooser: Chooser) -> list[Conversion]:
        """To decode and encode a weight that has the layout already would only add error."""
        if weight.name in chooser.native:
            parts = (Weight.plain(self._source.tensors[x.name]) for x in weight.specs.values())
            return [Conversion(part, part, part.first.dtype) for part in parts]
        layout = chooser.writer.layout
        if carried := layout.carry(weight):
            return [Conversion(old, new, new.first.dtype) for old, new in carried]
        dtype = self._precision.of_values(weight)
        return [Conversion(weight, layout.make(weight.name, weight.shape, dtype), dtype)]

    def _draft(self, chooser: Chooser, rejected: Mapping[str, str], is_decoded: bool) -> Decisions:
        """`is_decoded` asks transformers to decode the weights as it loads them."""
        left = chooser.left(rejected)
        chosen = {x.name: x for x in chooser.matrices if x.name not in left}
        self._check_worthwhile(chooser, left, chosen)
        convertible = self._class.convertible if isinstance(self._class, Architecture) else ()
        section = chooser.writer.describe(chooser.coverage(left, set(convertible)))
        remarks = []
        if is_decoded:
            section = section | {"dequantize": True}
            remarks.append("transformers will decode the weights as it loads them (dequantize)")
        result = self._config(section)
        has_experts = any(map(layers.experts_of, chosen))
        if chooser.writer.method == "fp8" and has_experts and vllm.needs_expert_dtype(self._model):
            result["expert_dtype"] = "fp8"
        conversions = []
        for weight in self._weights:
            if weight.name in chosen:
                conversions += self._encoded(weight, chooser)
            else:
                conversions.append(self._dense(weight, left))
        total = sum(weight.size for weight in self._weights if weight.is_float)
        share = sum(weight.size for weight in chosen.values()) / total
        return Decisions(conversions, result, left, self._dropped, self._verdict(), share, remarks)

    def _check_worthwhile(
        self, chooser: Chooser, left: Mapping[str, str], chosen: Mapping[str, Weight]
    ) -> None:
        for weight in chooser.matrices:
            if left.get(weight.name) == UNLOADABLE_EXPERTS and not weight.is_plain:
                raise Unworkable(
                    f"transformers cannot load experts in {self._request.to}, and to decode "
                    f"{weight.name} and its like would make the result larger than the source"
                )
        if chosen:
            return
        if not left:
            raise Unworkable("nothing would be quantised, since the source has no matrix")
        usual = layers.EMBEDDING, layers.HEAD, architecture.TIED, architecture.NOT_LINEAR

        def telling(weight: Weight) -> tuple[bool, bool, int]:
            reason = left[weight.name]
            return reason not in usual, "that is left" not in reason, weight.size

        name = max(chooser.matrices, key=telling).name
        reason = left[name].partition("; see")[0]
        raise Unworkable(f"nothing would be quantised, not even {name} ({reason})")

    def _quantise(self, writer: Writer) -> Decisions:
        chooser = self.chooser(writer)
        unstackable = dict.fromkeys(self._stacked, "the class stacks its experts")
        if not isinstance(self._class, Architecture) or self._request.is_for_vllm:
            return self._draft(chooser, unstackable, is_decoded=False)
        from . import rehearsal

        # compressed-tensors decodes a model when it is first called, but not when a part of it is.
        is_decoded = self._class.has_side_entrance and writer.method == compressed_tensors.METHOD
        rejected = unstackable
        while True:
            draft = self._draft(chooser, rejected, is_decoded)
            chosen = {x.name: x for x in chooser.matrices if x.name not in draft.left}
            problems = rehearsal.of_quantised(
                self._class,
                self._source,
                draft.config,
                specs_of(draft.conversions),
                quantised=chooser.modules(chosen.keys()),
                kept=chooser.modules(chosen.keys() & chooser.native),
            )
            if not problems:
                return draft
            texts = {problem.module: problem.text for problem in problems}
            roles = {name: self._roles[name] for name in chosen if name in self._roles}
            blamed = [name for name, role in roles.items() if role.module in texts]
            is_few = 3 * sum(chosen[x].size for x in blamed) <= sum(x.size for x in chosen.values())
            if blamed and (is_few or is_decoded):
                rejected = rejected | dict.fromkeys(blamed, "transformers cannot load it quantised")
            elif not is_decoded:
                rejected, is_decoded = unstackable, True
            else:
                raise Unworkable(f"transformers {problems[0].text} in loading the result")

    def decide(self) -> Decisions:
        return self._quantise(self._writer) if self._writer else self._cast()
