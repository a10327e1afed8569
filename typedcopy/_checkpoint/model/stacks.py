"""Experts have two forms: three linear layers each, or two stacks for all those of a layer.

Most layouts hold only the first. In a stack, `gate_proj` lies above `up_proj`. Llama 4 has the
first form only under compressed-tensors, and its stacks hold transposed matrices.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import torch

from ..errors import CastError
from ..storage import config
from ..storage.config import Json
from ..storage.shards import Spec
from ..values.weights import Slice, Weight

_STACKS = {"gate_up_proj": ("gate_proj", "up_proj"), "down_proj": ("down_proj",)}
_STACK = re.compile(r"(.*\.experts)\.(gate_up_proj|down_proj)")
_LAYER = re.compile(r"(.*\.experts)\.\d+\.(gate_proj|up_proj|down_proj)\.weight")


def is_llama4(model: Json) -> bool:
    return any(part.get("model_type") in ("llama4", "llama4_text") for part in config.models(model))


def is_stack(weight: Weight) -> bool:
    return len(weight.shape) == 3 and bool(_STACK.fullmatch(weight.name))


def _slices(stack: Weight, is_transposed: bool) -> Iterator[Slice]:
    experts, _, own = stack.name.rpartition(".")
    count, height, columns = stack.shape
    if is_transposed:
        height, columns = columns, height
    rows = height // len(_STACKS[own])
    for matrix in range(count):
        for index, layer in enumerate(_STACKS[own]):
            yield Slice(
                f"{experts}.{matrix}.{layer}.weight",
                (rows, columns),
                stack.encoding,
                stack.specs,
                stack.is_transposed != is_transposed,
                matrix,
                first_row=index * rows,
                whole=(count, height, columns),
                stack_name=stack.name,
            )


def unstacked(weights: Sequence[Weight], is_transposed: bool) -> list[Weight]:
    """Returns the weights with each stack replaced by the layers of its experts."""
    result: list[Weight] = []
    for weight in weights:
        slices = list(_slices(weight, is_transposed)) if is_stack(weight) else []
        splits_a_block = any(each.first_row % each.grain[0] for each in slices)
        result += [weight] if splits_a_block or not slices else slices
    return result


def stacked(weights: Sequence[Weight], dtype: torch.dtype) -> dict[str, Slice]:
    """The place in a new stack of Llama 4 of each weight that is a layer of one expert."""
    members: dict[tuple[str, str], dict[str, tuple[int, ...]]] = defaultdict(dict)
    for weight in weights:
        if (found := _LAYER.fullmatch(weight.name)) and len(weight.shape) == 2:
            own = "down_proj" if found[2] == "down_proj" else "gate_up_proj"
            members[found[1], own][weight.name] = weight.shape
    places: dict[str, Slice] = {}
    for (experts, own), shapes in members.items():
        (rows, columns), layers = next(iter(shapes.values())), len(_STACKS[own])
        stack = Spec(f"{experts}.{own}", dtype, (len(shapes) // layers, columns, layers * rows))
        slices = {each.name: each for each in _slices(Weight.plain(stack), is_transposed=True)}
        if shapes != {name: each.shape for name, each in slices.items()}:
            raise CastError(f"{experts} lacks a layer of some expert, or they differ in shape")
        places |= slices
    return places
