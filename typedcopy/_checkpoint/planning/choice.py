"""Which weights are quantised, and why each of the others is not."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from ..layouts.protocol import Coverage, Writer
from ..model import layers, reasons, vllm
from ..model.architecture import Architecture, Role
from ..model.reasons import Reason
from ..values.encodings import Scaled
from ..values.weights import Weight
from .subject import Subject


def _form_obstacle(weight: Weight) -> Reason | None:
    if len(weight.shape) == 2 and weight.name.endswith(".weight"):
        return None
    is_stack = len(weight.shape) == 3 and layers.experts_of(weight.name)
    return reasons.STACKED if is_stack else reasons.NOT_LINEAR


def _experts(names: Iterable[str]) -> list[list[str]]:
    """Groups the weights of each layer's experts, which loaders need in one weight layout."""
    groups = defaultdict(list)
    for name in names:
        if (module := layers.experts_of(name)) and not name.endswith("bias"):
            groups[module].append(name)
    return list(groups.values())


class Chooser:
    def __init__(self, subject: Subject, writer: Writer) -> None:
        self._subject, self._limits, self.writer = subject, subject.limits, writer
        self.matrices = {x.name: x for x in subject.weights if x.is_float and len(x.shape) > 1}
        self.joined = vllm.joined(self.matrices)
        self._has_conv1d = layers.has_conv1d(subject.config, list(self.matrices))
        # The weights that already have the writer's weight layout, down to their parts' names.
        self.native: set[str] = set()
        if (subject.source.quantization or {}).get("quant_method") == writer.method:
            encoding = writer.layout.encoding
            self.native = {name for name, x in self.matrices.items() if x.encoding == encoding}

    # One weight at a time

    def _by_name(self, weight: Weight) -> Reason | None:
        layer = layers.layer_of(weight.name)
        if weight.name in self._subject.included:
            return _form_obstacle(weight)
        if layers.is_embedding(layer):
            return reasons.EMBEDDING
        if weight.name in self.native:
            return None
        if reason := layers.sensitive_kind(layer) or _form_obstacle(weight):
            return reason
        # A weight that some tool has quantised belongs to a linear layer, whatever its name.
        is_linear = not weight.is_plain or layers.is_known_linear(layer, self._has_conv1d)
        return None if is_linear else reasons.UNKNOWN

    def _by_role(self, weight: Weight, role: Role) -> Reason | None:
        if self._limits and role.is_merged_expert and not self._limits.loads_experts:
            return reasons.UNLOADABLE_EXPERTS
        if weight.name in self.native:
            return role.obstacle if role.obstacle == reasons.EMBEDDING else None
        if reason := role.obstacle or _form_obstacle(weight):
            return reason
        if role.caution and weight.name not in self._subject.included:
            return role.caution
        if self._limits and role.is_rearranged and not role.is_merged_expert:
            return reasons.REARRANGED
        return None

    def _misfit(self, weight: Weight, has_rows_below: bool) -> str | None:
        encoding = self.writer.layout.encoding
        if not isinstance(encoding, Scaled):
            return encoding.misfit(*weight.shape)
        for size, length, side in zip(weight.shape, encoding.block, ("rows", "columns")):
            # A block must not reach from one of the layers that vLLM joins into the next.
            is_shared = has_rows_below and side == "rows"
            is_misread = self._limits and not self._limits.loads_ragged_blocks and size > length
            if size % length and (is_shared or is_misread):
                return f"{size} {side} are not a multiple of {length}"
        return None

    def _obstacle(self, weight: Weight, has_rows_below: bool) -> Reason | None:
        subject = self._subject
        if weight.name in subject.skipped:
            return reasons.SKIPPED
        if weight.name in subject.stacked:
            return reasons.STACKED
        role = subject.roles.get(weight.name)
        reason = self._by_role(weight, role) if role else self._by_name(weight)
        if reason or weight.name in self.native:
            return reason
        if not self.writer.can_encode:
            return reasons.ONLY_EXPERTS
        if vllm.keeps_unquantised(layers.layer_of(weight.name)):
            return reasons.PLAIN_IN_VLLM
        if subject.precision.is_deliberate(weight) and weight.name not in subject.included:
            return reasons.DELIBERATE
        if not weight.size:
            return reasons.EMPTY
        if misfit := self._misfit(weight, has_rows_below):
            return Reason(misfit, "--block" if self.writer.takes_block else None)
        return None

    # Weights that go together

    def _has_plain_rearranged(self, left: Iterable[str]) -> bool:
        roles = self._subject.roles
        return bool(self._limits) and any(roles[x].is_decoded_first for x in left if x in roles)

    def left(self, rejected: Iterable[str] = ()) -> dict[str, Reason]:
        """The reason for each matrix that stays unquantised. `rejected` failed a rehearsal."""
        upper = {name for group in self.joined for name in group[:-1]}
        found = {name: self._obstacle(x, name in upper) for name, x in self.matrices.items()}
        found |= dict.fromkeys(rejected, reasons.FAILED_REHEARSAL)

        def leave(names: Iterable[str], reason: Reason) -> None:
            found.update({name: reason for name in names if not found[name]})

        for group in _experts(self.matrices):
            if any(found[name] for name in group):
                leave(group, reasons.WITH_ITS_EXPERTS)
        for group in self.joined:
            if any(found[name] for name in group):
                leave(group, reasons.JOINED)
        if not self.writer.mixes_experts and self._has_plain_rearranged(filter(found.get, found)):
            roles = self._subject.roles
            merged = (name for name in found if name in roles and roles[name].is_merged_expert)
            leave(merged, reasons.MIXED_EXPERTS)
        return {name: reason for name, reason in found.items() if reason}

    def size(self, names: Iterable[str]) -> int:
        return sum(self.matrices[name].size for name in names)

    def modules(self, names: Iterable[str]) -> set[str]:
        """The model's names for the layers of these weights."""
        roles = self._subject.roles
        return {roles[name].module for name in names if name in roles}

    def coverage(self, left: Mapping[str, Reason]) -> Coverage:
        chosen = self.matrices.keys() - left.keys()
        quantised = {*map(layers.layer_of, chosen), *self.modules(chosen)}
        stored = (name for name in left if name.endswith(".weight") or layers.experts_of(name))
        others = {"lm_head", *map(layers.layer_of, stored)}
        if isinstance(architecture := self._subject.architecture, Architecture):
            others |= architecture.convertible
        holders = {name: layers.experts_of(f"{name}.") for name in others - quantised}
        busy = {layers.experts_of(f"{name}.") for name in quantised}
        experts = {module for module in holders.values() if module and module not in busy}
        return Coverage(
            quantised,
            left={name for name, module in holders.items() if module not in experts},
            left_experts=experts,
            has_plain_rearranged=self._has_plain_rearranged(left),
        )
