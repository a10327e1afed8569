"""The dtype of each tensor that is not quantised."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch

from ..model import layers
from ..model.architecture import Role
from ..model.reasons import DELIBERATE, KEPT_WIDE, ROUTER, ROUTING_BIAS, Reason
from ..storage import config
from ..storage.config import Json
from ..values.encodings import WIDE, Packed
from ..values.weights import Weight


def _own_dtype(weight: Weight) -> torch.dtype | None:
    """The dtype that a weight had before any quantising, if its tensors tell."""
    if isinstance(weight.encoding, Packed):
        return weight.specs["scales"].dtype
    if weight.is_plain and weight.first.dtype == torch.float64:
        return torch.float32
    return weight.first.dtype if weight.is_plain and weight.first.dtype in WIDE else None


def _commonest(votes: Iterable[tuple[torch.dtype | None, int]]) -> torch.dtype:
    counts: Counter[torch.dtype] = Counter()
    for dtype, count in votes:
        if dtype:
            counts[dtype] += count
    return max(counts, key=counts.__getitem__, default=torch.bfloat16)


@dataclass(frozen=True)
class Precision:
    declared: torch.dtype | None  # by the config, which may be wrong
    prevailing: torch.dtype  # of most of the source's values
    target: torch.dtype | None = None  # if the tensors are to be cast

    @classmethod
    def of(cls, model: Json, weights: Sequence[Weight]) -> "Precision":
        declared, floats = config.model_dtype(model), [x for x in weights if x.is_float]
        matrices = (x for x in floats if len(x.shape) > 1)
        usual = (x for x in matrices if layers.sensitive_kind(layers.layer_of(x.name)) != ROUTER)
        # A quantised weight counts as having the dtype that it was made from.
        before = declared or _commonest((_own_dtype(x), x.size) for x in usual)
        return cls(declared, _commonest((_own_dtype(x) or before, x.size) for x in floats))

    @property
    def result(self) -> torch.dtype:
        """The dtype of the new model."""
        return self.target or self.declared or self.prevailing

    def is_deliberate(self, weight: Weight) -> bool:
        is_float32 = weight.is_plain and weight.first.dtype == torch.float32
        return is_float32 and self.prevailing != torch.float32

    def of_values(self, weight: Weight) -> torch.dtype:
        """The dtype in which a weight is given to a quantiser."""
        own = _own_dtype(weight) if weight.is_plain else None
        return own or self.result

    def unchanged(self, weight: Weight) -> torch.dtype:
        return weight.first.dtype if weight.is_plain else self.declared or self.prevailing

    def choose(self, weight: Weight, role: Role | None) -> tuple[torch.dtype, Reason | None]:
        """The dtype, and why it is not the model's if it is kept wider."""
        stored = weight.first.dtype
        if not weight.is_float or (weight.is_plain and self.target in (None, stored)):
            return stored, None
        if self.result == torch.float32:
            return torch.float32, None
        if role and role.dtype == torch.float32:
            return torch.float32, KEPT_WIDE
        if self.is_deliberate(weight):
            return torch.float32, DELIBERATE
        if stored == torch.float32 and layers.is_routing_bias(weight.name):
            return torch.float32, ROUTING_BIAS
        return self.result, None
