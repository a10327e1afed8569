"""What a family of weight layouts provides."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field

import torch

from ..model import layers
from ..storage.config import Json
from ..storage.shards import Spec
from ..storage.source import Source
from ..storage.tiles import LARGEST_BLOCK
from ..values.encodings import Span
from ..values.weights import Weight, WeightLayout

# Gives the weight whose codes are in this tensor, or None if it holds no codes.
Reader = Callable[[Spec, Source], Weight | None]


class UnknownLayout(Exception):
    """The text of this error completes the sentence "config.json has ..."."""


@dataclass(frozen=True)
class Limits:
    """What transformers gets wrong silently, so that a trial load cannot find it."""

    loads_experts: bool = True  # those that it merges into one tensor as it loads them
    mixes_experts: bool = True  # it loads plain experts beside quantised ones
    loads_ragged_blocks: bool = True
    dtype: torch.dtype | None = None  # what it decodes to, whatever the model's dtype


@dataclass(frozen=True)
class Coverage:
    """Which layers a result quantises, under the checkpoint's names and under the loader's."""

    by_writer: Mapping["Writer", Set[str]]
    left: Set[str]
    left_experts: Set[str]  # modules that hold all the experts of a layer
    has_plain_rearranged: bool  # transformers joins or splits some plain weight as it loads it

    @property
    def quantised(self) -> set[str]:
        return {layer for names in self.by_writer.values() for layer in names}

    def patterns(self) -> list[str]:
        """For each unquantised layer, its shortest ending that no quantised layer shares.

        These match the layer in a class that has another head than the checkpoint's, or none, and
        so begins its names differently.
        """
        names = {*self.left, *self.left_experts, *layers.TIED_HEADS}
        own = set(own_endings(names, self.quantised).values())
        return [rf"(.*\.)?{re.escape(ending)}$" for ending in sorted(own)]


def own_endings(names: Iterable[str], others: Iterable[str]) -> dict[str, str]:
    """The shortest ending of each name that none of `others` has, where there is one."""
    taken = {ending for layer in others for ending in layers.endings(layer)}
    found = {name: next((x for x in layers.endings(name) if x not in taken), "") for name in names}
    return {name: ending for name, ending in found.items() if ending}


@dataclass(frozen=True, eq=False)
class Writer:
    name: str  # as the options give it
    method: str  # the quant_method
    layout: WeightLayout
    describe: Callable[[Coverage], Json]  # gives the quantization_config
    bits: int  # of a code
    takes_block: bool
    limits: Limits = field(default_factory=Limits)  # of transformers
    holds_stacks: bool = False  # of experts, and then nothing else
    scheme: Json = field(default_factory=dict)  # its config group, if the family has those


def block_of(sizes: Sequence[object]) -> Span:
    """Returns a config's block as (rows, columns). Raises if it is malformed or too large."""
    match sizes:
        case [int(rows), int(columns)] if min(rows, columns) > 0:
            if max(rows, columns) <= LARGEST_BLOCK:
                return rows, columns
    raise UnknownLayout(f"the block {sizes}, which is not two sizes from 1 to {LARGEST_BLOCK}")


def listed(names: object) -> frozenset[str]:
    """The names in a config's list of layers, which may be absent."""
    return frozenset(map(str, names)) if isinstance(names, list) else frozenset()


def unpacked(spec: Spec) -> tuple[int, ...]:
    """The shape of the values in a tensor with two codes in a byte."""
    return (*spec.shape[:-1], *(2 * size for size in spec.shape[-1:]))
