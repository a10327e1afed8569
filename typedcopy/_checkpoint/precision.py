"""The dtype of each tensor that is not quantised."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from . import config, layers
from .architecture import KEPT_WIDE, Role
from .config import Json
from .encodings import WIDE, Packed
from .weights import Weight

DELIBERATE = "float32 in a model of 16 bits or fewer"
ROUTING_BIAS = "a router's bias, which models keep in float32"


def _original_dtype(weight: Weight, declared: torch.dtype | None) -> torch.dtype:
    """What a weight was before any quantising, as far as can be told."""
    if weight.is_plain and weight.first.dtype == torch.float64:
        return torch.float32
    if weight.is_plain and weight.first.dtype in WIDE:
        return weight.first.dtype
    if declared is None and isinstance(weight.encoding, Packed):
        return weight.specs["scales"].dtype
    return declared or torch.bfloat16


@dataclass(frozen=True)
class Precision:
    declared: torch.dtype | None  # by the config, which may be wrong
    prevailing: torch.dtype  # of most of the source's values
    target: torch.dtype | None = None  # if the tensors are to be cast

    @classmethod
    def of(cls, model: Json, weights: Sequence[Weight]) -> "Precision":
        declared = config.model_dtype(model)
        counts: Counter[torch.dtype] = Counter()
        for weight in weights:
            if weight.is_float:
                counts[_original_dtype(weight, declared)] += weight.size
        return cls(declared, max(counts, key=counts.__getitem__, default=torch.bfloat16))

    @property
    def result(self) -> torch.dtype:
        """The dtype of the new model."""
        return self.target or self.declared or self.prevailing

    def is_deliberate(self, weight: Weight) -> bool:
        is_float32 = weight.is_plain and weight.first.dtype == torch.float32
        return is_float32 and self.prevailing != torch.float32

    def of_values(self, weight: Weight) -> torch.dtype:
        """The dtype in which a weight is given to a quantiser."""
        return _original_dtype(weight, None) if weight.is_plain else self.result

    def unchanged(self, weight: Weight) -> torch.dtype:
        return weight.first.dtype if weight.is_plain else self.declared or self.prevailing

    def choose(self, weight: Weight, role: Role | None) -> tuple[torch.dtype, str | None]:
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
