"""What the model's class says about the weights of a checkpoint."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch

from .reasons import Reason


class NoClass(Exception):
    """No class of transformers fits the checkpoint. The text says why."""


@dataclass(frozen=True, order=True)
class Fault:
    """Something that goes wrong in loading. Its text continues "transformers ..."."""

    verb: str
    key: str  # the model's name for a tensor, or the text of an exception

    def __str__(self) -> str:
        return f"{self.verb} {self.key}"


@dataclass(frozen=True)
class Role:
    module: str  # the model's name for the layer
    dtype: torch.dtype  # that the loader gives the weight
    obstacle: Reason | None  # why it cannot be quantised
    caution: Reason | None  # why it is quantised only on request
    is_rearranged: bool  # the loader joins, splits or transposes it
    is_decoded_first: bool  # under a quantization_config, it is decoded and then rearranged
    is_merged_expert: bool  # the loader stacks it with the other experts of its layer


@dataclass(frozen=True)
class Architecture:
    cls: type
    roles: Mapping[str, Role]  # by the checkpoint's name, for each weight that the class has
    modules: frozenset[str]
    convertible: frozenset[str]  # the modules that a loader quantises unless it is told not to
    bypassed: frozenset[str]  # linear layers whose weight is used without calling them
    can_decode_lazily: bool  # at the first call, which is compressed-tensors' default
    has_sharp_attention: bool  # its scores are not divided by the root of a head's size
    is_always_float32: bool  # it makes float32 parameters whatever dtype it is asked for
    faults: frozenset[Fault]  # in loading the source, once that is decoded
