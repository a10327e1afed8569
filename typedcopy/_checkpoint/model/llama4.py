"""The experts of Llama 4, which have two forms.

Under compressed-tensors each expert has three linear layers. Everywhere else, the experts of a
layer are two stacks of transposed matrices, with `gate_proj` and `up_proj` side by side.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import torch

from ..errors import CastError
from ..storage import config
from ..storage.config import Json
from ..storage.shards import Spec
from ..values.encodings import Plain
from ..values.weights import Slice, Weight

_STACKS = {"gate_up_proj": ("gate_proj", "up_proj"), "down_proj": ("down_proj",)}
_STACK = re.compile(r"(.*\.experts)\.(gate_up_proj|down_proj)")
_LAYER = re.compile(r"(.*\.experts)\.\d+\.(gate_proj|up_proj|down_proj)\.weight")


def is_llama4(model: Json) -> bool:
    return any(part.get("model_type") in ("llama4", "llama4_text") for part in config.models(model))


def _slices(stack: Spec) -> Iterator[Slice]:
    experts, _, own = stack.name.rpartition(".")
    count, columns, width = stack.shape
    rows = width // len(_STACKS[own])
    for matrix in range(count):
        for index, layer in enumerate(_STACKS[own]):
            name = f"{experts}.{matrix}.{layer}.weight"
            place = {"matrix": matrix, "first_column": index * rows}
            yield Slice(name, (rows, columns), Plain(), {"values": stack}, True, **place)


def unstacked(weights: Sequence[Weight]) -> list[Weight]:
    """Returns the weights with each stack replaced by the layers of its experts."""
    result: list[Weight] = []
    for weight in weights:
        if weight.is_plain and len(weight.shape) == 3 and _STACK.fullmatch(weight.name):
            result += _slices(weight.first)
        else:
            result.append(weight)
    return result


def stacked(weights: Sequence[Weight], dtype: torch.dtype) -> dict[str, Slice]:
    """The place in a new stack of each weight that is a layer of one expert."""
    members: dict[tuple[str, str], dict[str, tuple[int, ...]]] = defaultdict(dict)
    for weight in weights:
        if (found := _LAYER.fullmatch(weight.name)) and len(weight.shape) == 2:
            own = "down_proj" if found[2] == "down_proj" else "gate_up_proj"
            members[found[1], own][weight.name] = weight.shape
    places: dict[str, Slice] = {}
    for (experts, own), shapes in members.items():
        (rows, columns), layers = next(iter(shapes.values())), len(_STACKS[own])
        stack = Spec(f"{experts}.{own}", dtype, (len(shapes) // layers, columns, layers * rows))
        slices = {each.name: each for each in _slices(stack)}
        if shapes != {name: each.shape for name, each in slices.items()}:
            raise CastError(f"{experts} lacks a layer of some expert, or they differ in shape")
        places |= slices
    return places
