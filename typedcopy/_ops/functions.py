"""Makes the Python function of each operator from its signature."""

import builtins
import typing
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..codegen.signature.record import Argument, FromTorch, Signature
from ..codegen.write.template import Fragment
from .operator import Operator

Function = Callable[..., Any]

# A real `def` leaves the binding of arguments, and its errors, to Python. A plain eager call enters
# no other Python function, since each would add a fifth to the time of a tiny call. Only names go
# into this text, and a user's have been checked to be identifiers without a leading underscore.
METHOD = Fragment("""
${heading}
    ${seed}
    if not _is_compiling():
        _direct = _self._operators[${index}].direct
        if (_result := _direct(${arguments})) is not None:
            return ${returned}
    return _self._operators[${index}].through_torch(${arguments})
""")
SEED = Fragment("""
_is_random = ${generator} is not None or ${rounding} == "stochastic"
_seed = _draw_seed(${rounding}, ${generator}) if _is_random else None
""")

# What METHOD and the annotations use. torch.compile looks for the module of a function's globals,
# so the functions have those of this module.
_builtins, _torch, _typing = builtins, torch, typing
_is_compiling = torch.compiler.is_dynamo_compiling


def _draw_seed(rounding: str, generator: torch.Generator | None) -> Tensor | None:
    """The seed is drawn by one of torch's operators, which every transform knows to be random."""
    if not (generator is None or isinstance(generator, torch.Generator)):
        raise TypeError(f"generator must be a torch.Generator, not {type(generator).__name__}")
    if rounding != "stochastic":
        return None
    if generator is None:
        return torch.randint(-(2**63), 2**63 - 1, (), device="cpu")
    seed = torch.randint(-(2**63), 2**63 - 1, (), generator=generator, device=generator.device)
    return seed.cpu()


def _defaults(arguments: Sequence[Argument]) -> dict[str, object]:
    given = {each.name: each.default for each in arguments if each.default is not ...}
    return {n: getattr(torch, x.name) if isinstance(x, FromTorch) else x for n, x in given.items()}


def _method(signature: Signature, index: int) -> Function:
    rounding, generator = signature.random_arguments or ("", "")
    passed = ["_seed" if each.name == generator else each.name for each in signature.operands]
    source = METHOD(
        heading=signature.heading(is_method=True),
        seed=SEED(rounding=rounding, generator=generator) if generator else "",
        returned="_result" if signature.results else "None",
        index=index,
        arguments=", ".join(["out" if signature.has_out else "None", *passed]),
    )
    defined: dict[str, Function] = {}
    exec(source, globals(), defined)
    method = defined[signature.name]
    method.__doc__ = signature.docstring
    method.__defaults__ = tuple(_defaults(signature.positional).values())
    method.__kwdefaults__ = _defaults(signature.keywords)
    return method


class Family:
    """An object with a method for each of some operators. Nothing is built until one is called.

    They are methods so that they can be pickled, which a function made at run time cannot.
    """

    def __init__(self, operators: Sequence[Operator], remake: Function, *sources: object) -> None:
        self._operators, self._recipe = tuple(operators), (remake, sources)

    def __reduce__(self) -> tuple[object, ...]:
        return self._recipe

    def __repr__(self) -> str:
        return f"<typedcopy's {type(self).__name__}>"


def make_family(
    name: str, operators: Sequence[Operator], remake: Function, *sources: object, doc: str = ""
) -> Family:
    """`remake(*sources)` must give the same family again. It is what a pickle holds."""
    for operator in operators:
        operator.family = {each.name: each for each in operators}
    methods = {op.signature.name: _method(op.signature, i) for i, op in enumerate(operators)}
    kind = type(name, (Family,), {**methods, "__doc__": doc})
    family: Family = kind(operators, remake, *sources)
    return family


def functions_of(family: Family) -> dict[str, Function]:
    return {op.signature.name: getattr(family, op.signature.name) for op in family._operators}
