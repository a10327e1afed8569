"""The signature of a function that is a torch operator."""

import textwrap
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import pairwise


@dataclass(frozen=True)
class ArgumentType:
    # A kernel may be named `float` or `torch`, but no user's name starts with an underscore. So an
    # annotation reaches each module by its name with an underscore before it.
    annotation: str
    schema: str  # empty if the operator does not take the argument
    may_be_number: bool = False  # the schema then has a second argument, for the number


def optional(type: ArgumentType) -> ArgumentType:
    schema = type.schema.removesuffix("?") + "?"
    return replace(type, annotation=f"{type.annotation} | None", schema=schema)


def one_of(*words: str) -> ArgumentType:
    return ArgumentType(f"_typing.Literal[{', '.join(map(repr, words))}]", "str")


def updated(alias: int) -> ArgumentType:
    """A tensor that is written in place. Each of a schema's needs its own `alias`."""
    return replace(TENSOR, schema=f"Tensor(a{alias}!)")


def tensor_or(number: ArgumentType) -> ArgumentType:
    return ArgumentType(f"{TENSOR.annotation} | {number.annotation}", "Tensor?", may_be_number=True)


TENSOR = ArgumentType("_torch.Tensor", "Tensor")
DTYPE = ArgumentType("_torch.dtype", "ScalarType")
MEMORY_FORMAT = ArgumentType("_torch.memory_format", "MemoryFormat")
BOOL = ArgumentType("_builtins.bool", "bool")
INT = ArgumentType("_builtins.int", "int")
INTS = ArgumentType("_typing.Sequence[_builtins.int]", "int[]")
REAL = ArgumentType("_builtins.float", "Scalar")
COMPLEX = ArgumentType("_builtins.complex", "Scalar")


@dataclass(frozen=True)
class FromTorch:
    """A default that is an attribute of torch, which the generator does not import."""

    name: str


@dataclass(frozen=True)
class Argument:
    name: str
    type: ArgumentType
    default: object = ...  # `...` if the argument must be given
    doc: str = ""  # a paragraph for the function's docstring

    @property
    def in_schema(self) -> str:
        if self.type is GENERATOR.type:
            return "Tensor? _seed"
        # These two names are keywords in a schema, though not in Python.
        name = f"_{self.name}" if self.name in ("Ellipsis", "NoneType") else self.name
        own = f"{self.type.schema} {name}"
        return f"{own}, Scalar? _{self.name}_number" if self.type.may_be_number else own


# The operator gets a seed in place of the generator, so that it is a pure function.
GENERATOR = Argument("generator", ArgumentType("_torch.Generator | None", "Tensor?"), None)
ROUNDING = Argument("rounding", one_of("nearest", "stochastic"), "nearest")
# `out` is not in the schema, since a separate overload of the operator takes it.
OUT = Argument("out", ArgumentType(f"{TENSOR.annotation} | None", ""), None)


def paragraphs(*texts: str) -> str:
    return "\n\n".join(textwrap.fill(" ".join(text.split()), 88) for text in texts if text)


def schema_of(name: str, arguments: Iterable[str], results: int = 1) -> str:
    returned = "Tensor" if results == 1 else f"({', '.join(['Tensor'] * results)})"
    return f"{name}({', '.join(arguments)}) -> {returned}"


class Sharding(Enum):
    """What a rank needs of a DTensor to compute its part of the results."""

    ELEMENTS = auto()  # the elements at the same positions
    BLOCKS = auto()  # whole blocks, as `quantize` cuts them
    FORMAT_BLOCKS = auto()  # whole blocks of a block format
    EVERYTHING = auto()


@dataclass(frozen=True)
class Signature:
    """The operator's class in csrc/torch/ops reads the arguments in this order, without `out`."""

    name: str
    summary: str  # the start of the docstring
    positional: tuple[Argument, ...]
    keywords: tuple[Argument, ...] = ()
    results: int = 1
    sharding: Sharding | None = None  # None if it takes no DTensors
    # The argument and value with which a call checks its input and may raise. torch.compile must
    # keep such a call even if its result is unused, so it has its own operator, `<name>_or_raise`.
    raises_if: tuple[str, str] | None = None

    @property
    def arguments(self) -> tuple[Argument, ...]:
        return *self.positional, *self.keywords

    @property
    def operands(self) -> tuple[Argument, ...]:
        """The arguments that the operator takes."""
        return tuple(argument for argument in self.arguments if argument.type.schema)

    @property
    def updated(self) -> tuple[str, ...]:
        """The names of the tensors that it writes in place."""
        return tuple(each.name for each in self.arguments if each.type.schema.endswith("!)"))

    @property
    def random_arguments(self) -> tuple[str, str] | None:
        """The names of `rounding` and `generator`, which always follow each other."""
        for rounding, generator in pairwise(self.keywords):
            if generator.type is GENERATOR.type:
                return rounding.name, generator.name
        return None

    @property
    def has_out(self) -> bool:
        return OUT in self.keywords

    @property
    def docstring(self) -> str:
        details = paragraphs(*(argument.doc for argument in self.arguments))
        return f"{self.summary}\n\n{details}" if details else self.summary

    def schema(self, operator: str) -> str:
        return schema_of(operator, (operand.in_schema for operand in self.operands), self.results)

    def heading(self, is_method: bool) -> str:
        """The line with `def`. Each default is `...`, since a user's number may have no literal."""

        def spelled(argument: Argument) -> str:
            typed = f"{argument.name}: {argument.type.annotation}"
            return typed if argument.default is ... else f"{typed} = ..."

        parameters = ["_self"] if is_method else []
        parameters += map(spelled, self.positional)
        if self.keywords:
            parameters += ["*", *map(spelled, self.keywords)]
        tensors = ", ".join([TENSOR.annotation] * self.results)
        returned = f"_builtins.tuple[{tensors}]" if self.results > 1 else tensors or "None"
        return f"def {self.name}({', '.join(parameters)}) -> {returned}:"
