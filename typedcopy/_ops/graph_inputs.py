"""Asks torch.compile, while it traces, whether tensors are inputs of its graph."""

from typing import Any

import torch
from torch import Tensor
from torch._C._functorch import is_functorch_wrapped_tensor

from .operator import run_while_tracing

# `comptime` drops its function's result, so it is passed here. Only one thread traces at a time.
_answers: list[bool] = []


def _storage(fake: object) -> object:
    if (
        not isinstance(fake, Tensor)
        or is_functorch_wrapped_tensor(fake)
        or fake.layout != torch.strided
    ):
        return None
    return fake.untyped_storage()


def _look(context: Any) -> None:
    inputs = [
        node.meta.get("example_value") for node in context.graph().find_nodes(op="placeholder")
    ]
    held = {_storage(fake) for fake in inputs} - {None}
    _answers.append(all(_storage(context.get_local(n).as_fake()) in held for n in ("dst", "src")))


@run_while_tracing
def _answer() -> bool:
    return _answers.pop()


def are_inputs(dst: Tensor, src: Tensor) -> bool:
    """Whether each is an input, or a view of one. Only for code that torch.compile traces."""
    from torch._dynamo.comptime import comptime  # the compiler takes a second to import

    comptime(_look)
    return _answer()
