"""Which weights are quantised, and why each of the others is left."""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass

from . import layers, vllm
from .architecture import NOT_LINEAR, Role
from .encodings import Scaled
from .layouts.protocol import Coverage, Writer
from .limits import Limits
from .precision import DELIBERATE, Precision
from .weights import Weight

SKIPPED = "--skip"
UNKNOWN = "not known to be a linear layer; see --include"
UNLOADABLE_EXPERTS = "transformers cannot load experts in this layout; see --to and --for"
MIXED_EXPERTS = "transformers cannot load quantised experts beside plain ones; see --for"
REARRANGED = "transformers rearranges it while loading; see --for"


@dataclass(frozen=True)
class Chooser:
    weights: Sequence[Weight]
    writer: Writer
    limits: Limits | None  # of transformers, unless the result is only for vLLM
    precision: Precision
    roles: Mapping[str, Role]
    native: Set[str]  # the weights that have the writer's layout already
    skipped: Set[str]
    included: Set[str]
    has_conv1d: bool

    @property
    def matrices(self) -> list[Weight]:
        return [weight for weight in self.weights if weight.is_float and len(weight.shape) > 1]

    # One weight at a time

    def _by_name(self, weight: Weight) -> str | None:
        layer = layers.layer_of(weight.name)
        if layers.is_embedding(layer) and weight.name not in self.included:
            return layers.EMBEDDING
        if weight.name in self.native:
            return None
        if len(weight.shape) != 2 or not weight.name.endswith(".weight"):
            return NOT_LINEAR
        if weight.name in self.included:
            return None
        # What some tool has quantised is a linear layer, whatever its name.
        is_linear = not weight.is_plain or layers.is_known_linear(layer, self.has_conv1d)
        return layers.sensitive_kind(layer) or (None if is_linear else UNKNOWN)

    def _by_role(self, weight: Weight, role: Role) -> str | None:
        if self.limits and role.is_merged_expert and not self.limits.loads_experts:
            return UNLOADABLE_EXPERTS
        if weight.name in self.native:
            return role.obstacle if role.obstacle == layers.EMBEDDING else None
        if role.obstacle or len(weight.shape) != 2 or not weight.name.endswith(".weight"):
            return role.obstacle or NOT_LINEAR
        if role.caution and weight.name not in self.included:
            return role.caution
        if self.limits and role.is_rearranged and not role.is_merged_expert:
            return REARRANGED
        return None

    def _by_shape(self, weight: Weight, has_rows_below: bool) -> str | None:
        if 0 in weight.shape:
            return "empty"
        encoding = self.writer.layout.encoding
        if not isinstance(encoding, Scaled):
            return encoding.misfit(*weight.shape)
        for size, step, side in zip(weight.shape, encoding.block, ("rows", "columns")):
            # A block must not reach from one of the layers that vLLM joins into the next.
            is_shared = has_rows_below and side == "rows"
            is_misread = self.limits and not self.limits.loads_ragged_blocks and size > step
            if size % step and (is_shared or is_misread):
                return f"{size} {side} are not a multiple of {step}"
        return None

    def _obstacle(self, weight: Weight, has_rows_below: bool) -> str | None:
        if weight.name in self.skipped:
            return SKIPPED
        role = self.roles.get(weight.name)
        reason = self._by_role(weight, role) if role else self._by_name(weight)
        if reason or weight.name in self.native:
            return reason
        if not self.writer.can_encode:
            return "the source's layout holds only experts"
        if weight.name not in self.included:
            if vllm.keeps_unquantised(layers.layer_of(weight.name)):
                return "vLLM keeps it unquantised"
            if self.precision.is_deliberate(weight):
                return DELIBERATE
        misfit = self._by_shape(weight, has_rows_below)
        return f"{misfit}; see --block" if misfit and self.writer.takes_block else misfit

    # Weights that go together

    def has_plain_rearranged(self, left: Mapping[str, str]) -> bool:
        return any(self.roles[x].is_decoded_to_rearrange for x in left if x in self.roles)

    def left(self, rejected: Mapping[str, str]) -> dict[str, str]:
        """The reason for each matrix that is left. `rejected` are those that failed a rehearsal."""
        names = [weight.name for weight in self.matrices]
        joined = vllm.joined(names)
        upper = {name for group in joined for name in group[:-1]}
        reasons = {x.name: self._obstacle(x, x.name in upper) for x in self.matrices}
        left = {name: reason for name, reason in reasons.items() if reason} | dict(rejected)

        experts = defaultdict(list)
        for name in names:
            if (module := layers.experts_of(name)) and name.endswith(".weight"):
                experts[module].append(name)
        for groups, bond in (joined, "vLLM joins it with"), (experts.values(), "an expert, as is"):
            for group in groups:
                if first := next((name for name in group if name in left), None):
                    reason = f"{bond} a {layers.layer_of(first).rpartition('.')[2]} that is left"
                    left |= {name: reason for name in group if name not in left}

        if self.limits and not self.writer.mixes_experts and self.has_plain_rearranged(left):
            merged = (name for name, role in self.roles.items() if role.is_merged_expert)
            left |= {name: MIXED_EXPERTS for name in merged if name not in left}
        return {name: left[name] for name in names if name in left}

    def modules(self, names: Set[str]) -> set[str]:
        """The model's names for the layers of these weights."""
        return {self.roles[name].module for name in names if name in self.roles}

    def coverage(self, left: Mapping[str, str], convertible: Set[str]) -> Coverage:
        """`convertible` are the class's linear layers and experts, in the checkpoint or not."""
        chosen = {weight.name for weight in self.matrices} - left.keys()
        quantised = {*map(layers.layer_of, chosen), *self.modules(chosen)}
        stored = (name for name in left if name.endswith(".weight") or layers.experts_of(name))
        others = {"lm_head", *convertible, *map(layers.layer_of, stored)} - quantised
        experts = {layers.experts_of(f"{name}.") for name in others}
        experts -= {layers.experts_of(f"{name}.") for name in quantised} | {None}
        return Coverage(
            quantised,
            {name for name in others if layers.experts_of(f"{name}.") not in experts},
            set(filter(None, experts)),
            has_plain_rearranged=bool(self.limits) and self.has_plain_rearranged(left),
        )
