"""Which weights are quantised, and why each of the others is not."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from ..errors import CastError
from ..layouts.protocol import Coverage, Writer
from ..model import layers, reasons, stacks, vllm
from ..model.architecture import Architecture, Role
from ..model.reasons import Reason
from ..values.encodings import ALL, Scaled
from ..values.weights import Slice, Weight
from .subject import Subject


def _form_obstacle(weight: Weight, writer: Writer) -> Reason | None:
    if len(weight.shape) == 2 and weight.name.endswith(".weight"):
        return None
    if writer.holds_stacks and stacks.is_stack(weight):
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
    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self.matrices = {x.name: x for x in subject.weights if x.is_float and len(x.shape) > 1}
        self.joined = vllm.joined(self.matrices)
        self._has_conv1d = layers.has_conv1d(subject.config, list(self.matrices))
        # The weights that already have their writer's weight layout, down to their parts' names.
        self.native = {name for name, weight in self.matrices.items() if self._is_native(weight)}

    # One weight at a time

    def _is_native(self, weight: Weight) -> bool:
        writer, section = self._subject.writer_of(weight.name), self._subject.source.quantization
        if not writer or not section or isinstance(weight, Slice):
            return False
        is_of_family = section.get("quant_method") == writer.method
        return is_of_family and weight.encoding == writer.layout.encoding

    def _by_name(self, weight: Weight, writer: Writer) -> Reason | None:
        layer = layers.layer_of(weight.name)
        if weight.name in self._subject.included:
            return _form_obstacle(weight, writer)
        if layers.is_embedding(layer):
            return reasons.EMBEDDING
        if weight.name in self.native:
            return None
        if reason := layers.sensitive_kind(layer) or _form_obstacle(weight, writer):
            return reason
        # A weight that some tool has quantised belongs to a linear layer, whatever its name.
        is_linear = not weight.is_plain or layers.is_known_linear(layer, self._has_conv1d)
        return None if is_linear or stacks.is_stack(weight) else reasons.UNKNOWN

    def _by_role(self, weight: Weight, role: Role, writer: Writer) -> Reason | None:
        is_limited = self._subject.is_for_transformers
        if is_limited and role.is_merged_expert and not writer.limits.loads_experts:
            return reasons.UNLOADABLE_EXPERTS
        if weight.name in self.native:
            return role.obstacle if role.obstacle == reasons.EMBEDDING else None
        if role.obstacle and role.obstacle != reasons.STACKED:
            return role.obstacle
        if reason := _form_obstacle(weight, writer):
            return role.obstacle or reason
        if role.caution and weight.name not in self._subject.included:
            return role.caution
        if is_limited and role.is_rearranged and not role.is_merged_expert:
            return reasons.REARRANGED
        return None

    def _misfit(self, weight: Weight, writer: Writer, has_rows_below: bool) -> str | None:
        encoding, (rows, columns) = writer.layout.encoding, weight.shape[-2:]
        if writer.layout.is_transposed:
            rows, columns = columns, rows
        if not isinstance(encoding, Scaled):
            return encoding.misfit(rows, columns)
        is_limited = self._subject.is_for_transformers and not writer.limits.loads_ragged_blocks
        for size, length, side in zip((rows, columns), encoding.block, ("rows", "columns")):
            # A block must not reach from one of the layers that vLLM joins into the next.
            is_shared = has_rows_below and side == "rows"
            if length != ALL and size % length and (is_shared or (is_limited and size > length)):
                return f"{size} {side} are not a multiple of {length}"
        return None

    def _obstacle(self, weight: Weight, has_rows_below: bool) -> Reason | None:
        subject = self._subject
        if weight.name in subject.skipped:
            return reasons.SKIPPED
        if not (writer := subject.writer_of(weight.name)):
            return reasons.PLAIN_TYPE
        if weight.name in subject.stacked:
            return reasons.STACKED
        role = subject.roles.get(weight.name)
        reason = self._by_role(weight, role, writer) if role else self._by_name(weight, writer)
        if reason or weight.name in self.native:
            return reason
        if writer.holds_stacks and not stacks.is_stack(weight):
            return reasons.ONLY_EXPERTS
        if vllm.keeps_unquantised(layers.layer_of(weight.name)):
            return reasons.PLAIN_IN_VLLM
        if subject.precision.is_deliberate(weight) and weight.name not in subject.included:
            return reasons.DELIBERATE
        if not weight.size:
            return reasons.EMPTY
        if misfit := self._misfit(weight, writer, has_rows_below):
            return Reason(misfit, "--block" if writer.takes_block else None)
        return None

    # Weights that go together

    def _has_plain_rearranged(self, left: Iterable[str]) -> bool:
        roles = self._subject.roles
        is_limited = self._subject.is_for_transformers
        return is_limited and any(roles[x].is_decoded_first for x in left if x in roles)

    def writers(self, names: Iterable[str]) -> dict[Writer, list[str]]:
        """Groups weights that are to be quantised, in the order of the options."""
        groups: dict[Writer, list[str]] = {writer: [] for writer in self._subject.writers}
        for name in names:
            if writer := self._subject.writer_of(name):
                groups[writer].append(name)
        return {writer: group for writer, group in groups.items() if group}

    def _check_one_type(self, names: Iterable[str], cause: str) -> None:
        types = [f"{min(group)} in {writer.name}" for writer, group in self.writers(names).items()]
        if len(types) > 1:
            raise CastError(f"--layer would put {types[0]} and {types[1]}, but {cause}")

    def merged_experts(self) -> set[str]:
        roles = self._subject.roles
        return {name for name in self.matrices if name in roles and roles[name].is_merged_expert}

    def left(self, rejected: Iterable[str] = ()) -> dict[str, Reason]:
        """The reason for each matrix that stays unquantised. `rejected` failed a rehearsal."""
        upper = {name for group in self.joined for name in group[:-1]}
        found = {name: self._obstacle(x, name in upper) for name, x in self.matrices.items()}
        found |= dict.fromkeys(rejected, reasons.FAILED_REHEARSAL)

        def leave(names: Iterable[str], reason: Reason) -> None:
            found.update({name: reason for name in names if not found[name]})

        def keep_together(groups: list[list[str]], reason: Reason, cause: str) -> None:
            for group in groups:
                if any(found[name] for name in group):
                    leave(group, reason)
                else:
                    self._check_one_type(group, cause)

        cause = "the experts of a layer need one type"
        keep_together(_experts(self.matrices), reasons.WITH_ITS_EXPERTS, cause)
        keep_together(self.joined, reasons.JOINED, "vLLM joins them into one matrix")
        if self._subject.is_for_transformers:
            merged = [name for name in self.merged_experts() if not found[name]]
            self._check_one_type(merged, "transformers gives all experts one type: see --for")
            is_strict = any(not writer.limits.mixes_experts for writer in self.writers(merged))
            if is_strict and self._has_plain_rearranged(filter(found.get, found)):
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
        by_writer = {
            writer: {*map(layers.layer_of, names), *self.modules(names)}
            for writer, names in self.writers(chosen).items()
        }
        quantised = {layer for names in by_writer.values() for layer in names}
        stored = (name for name in left if name.endswith(".weight") or layers.experts_of(name))
        others = {"lm_head", *map(layers.layer_of, stored)}
        integers = (x for x in self._subject.weights if not x.is_float and len(x.shape) > 1)
        others |= {layers.layer_of(x.name) for x in integers if x.name.endswith(".weight")}
        if isinstance(architecture := self._subject.architecture, Architecture):
            others |= architecture.convertible
        holders = {name: layers.experts_of(f"{name}.") for name in others - quantised}
        busy = {layers.experts_of(f"{name}.") for name in quantised}
        experts = {module for module in holders.values() if module and module not in busy}
        return Coverage(
            by_writer,
            left={name for name, module in holders.items() if module not in experts},
            left_experts=experts,
            has_plain_rearranged=self._has_plain_rearranged(left),
        )
