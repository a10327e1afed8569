"""Operators on DTensors: each rank computes its own part of the results."""

from typing import Any

from ...codegen.signature.record import Sharding
from . import blocks, elements
from .call import Callee, ShardedCall


def on_shards(operator: Callee, out: Any, arguments: dict[str, Any]) -> Any:
    call = ShardedCall(operator, out, arguments)
    if operator.sharding == Sharding.ELEMENTS.name:
        return elements.by_element(call)
    if operator.sharding == Sharding.BLOCKS.name:
        return blocks.by_block(call)
    if operator.sharding == Sharding.FORMAT_BLOCKS.name:
        return blocks.by_block_of_format(call)
    return elements.on_whole_tensors(call)
