"""The sizes of a body kernel's outputs as formulas, which torch can follow with symbolic sizes."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass

from ..model import BodyKernel, Code

_ACTIONS = {
    ast.Add: "Add",
    ast.Sub: "Subtract",
    ast.Mult: "Multiply",
    ast.Div: "Divide",
    ast.Mod: "Remainder",
}
# Text that C++ and Python read alike, and that is short enough for Python's parser.
_PLAIN = re.compile(r"(?!.*(//|/\*|\b0\w|\b\d+_))[\w\s+\-*/%(),.\[\]]{1,200}", re.ASCII | re.DOTALL)


@dataclass(frozen=True)
class Instruction:
    action: str
    value: int = 0  # of a literal; or the dimension of a size
    input: int = 0


def formula(size: Code, kernel: BodyKernel) -> list[Instruction]:
    """Returns a size in postfix order, or [] unless it is arithmetic on sizes and integers."""
    if not _PLAIN.fullmatch(size.text):
        return []
    try:
        tree = ast.parse(" ".join(size.text.split()), mode="eval")
        return list(_instructions(tree.body, kernel))
    except (LookupError, SyntaxError):
        return []


def _instructions(node: ast.expr, kernel: BodyKernel) -> Iterator[Instruction]:
    inputs = {input.name: i for i, input in enumerate(kernel.inputs)}
    match node:
        case ast.Constant(int(value)) if value < 2**31 and not isinstance(value, bool):
            yield Instruction("Literal", value)
        case ast.Name(name):
            places = [
                (d, i)
                for i, x in enumerate(kernel.inputs)
                for d, n in enumerate(x.shape)
                if n == name
            ]
            yield Instruction("Size", *places[0])
        case ast.Subscript(ast.Attribute(ast.Name(name), "size"), ast.Constant(int(dimension))) if (
            dimension < len(kernel.inputs[inputs[name]].shape)
        ):
            yield Instruction("Size", int(dimension), inputs[name])
        case ast.BinOp(left, action, right):
            yield from (
                *_instructions(left, kernel),
                *_instructions(right, kernel),
                Instruction(_ACTIONS[type(action)]),
            )
        case ast.Call(ast.Name("min" | "max" as name), [left, right], []):
            yield from (
                *_instructions(left, kernel),
                *_instructions(right, kernel),
                Instruction(name.title()),
            )
        case _:
            raise LookupError
