"""The `kernels` section. It has element kernels and body kernels."""

import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from ..model import (
    FLOAT32,
    Body,
    BodyKernel,
    Code,
    Complex,
    ElementKernel,
    Floating,
    Format,
    Input,
    Integer,
    Kernel,
    Opaque,
    Output,
    Parameter,
    Scalar,
)
from .code import expression, identifier, statements
from .document import Value, hint
from .scalars import spellings

# These limits match the fixed-size arrays in engine/map/map.h and engine/declared/body.h.
MAX_INPUTS = 8
MAX_OUTPUTS = 6  # of an element kernel: its updates and its results
MAX_TENSORS = 12
MAX_PARAMETERS = 16
MAX_RANK = 8
MAX_KERNELS = 256

# The names that a loaded module had in version 1 of the YAML format, which no kernel may take. The
# list never grows: a kernel with the name of a function added later replaces that function.
MODULE_NAMES = (
    *("convert", "copy_", "dequantize", "explain", "foreach_copy_"),
    *("kernels", "quantize", "stats", "table", "to"),
)
_GROUPS = {"all_floats": Floating, "all_complex": Complex, "all_integers": Integer}


class _Scope:
    """The names that a kernel's code sees."""

    def __init__(self, *taken: str) -> None:
        self.taken = {"scalar_t", "int64_t", "TYPEDCOPY_INLINE", *taken}

    def add(self, value: Value, has_gradient: bool = False) -> str:
        name = identifier(value, self.taken)
        self.taken.add(name)
        if has_gradient:
            self.add(Value(f"grad_{name}", value.where, None))
        return name


def load_kernels(section: Value, scalars: Sequence[Scalar]) -> tuple[Kernel, ...]:
    entries = list(section.entries().values())
    _count(section, entries, 1, MAX_KERNELS)
    return tuple(
        _body_kernel(entry, scalars) if _has_bodies(entry) else _element_kernel(entry, scalars)
        for entry in entries
    )


def _has_bodies(entry: Value) -> bool:
    fields = entry.entries_in_any_case()
    has_ranks = "inputs" in fields and isinstance(fields["inputs"].data, Mapping)
    return "outputs" in fields or (has_ranks and "updates" in fields)


def _count(value: Value, items: Sequence[object], least: int, most: int) -> None:
    if not least <= len(items) <= most:
        raise value.error(f"{value.name} must have {least} to {most} entries, not {len(items)}")


def _doc(value: Value | None) -> str:
    return value.text() if value and value.data is not None else ""


def _is_computable(scalar: Scalar, formats: Collection[Format]) -> bool:
    """Whether the wider type that a narrow one computes in is among the declared ones."""
    match scalar.format:
        case Floating() as real if real.bits < 32:
            return FLOAT32 in formats
        case Complex(component) if component.bits < 32:
            return Complex(FLOAT32) in formats
        case Integer(bits, signed) if bits < 8:
            return Integer(8, signed) in formats
    return True


def _check_computable(value: Value, scalar: Scalar, formats: Collection[Format]) -> None:
    if isinstance(scalar.format, Opaque):
        raise value.error(f"{scalar.name} is bits without a value, so nothing computes with it")
    if not _is_computable(scalar, formats):
        wide = "ComplexFloat" if isinstance(scalar.format, Complex) else "Float"
        if isinstance(scalar.format, Integer):
            wide = "Char" if scalar.format.signed else "Byte"
        raise value.error(f"{scalar.name} computes in {wide}; add that to scalar_types")


def _types(value: Value, scalars: Sequence[Scalar]) -> tuple[Scalar, ...]:
    """A group such as `all_floats` selects only its computable types, which may be none."""
    _count(value, value.items(), 1, 2 * len(scalars) + len(_GROUPS))
    options, formats = {**spellings(scalars), **_GROUPS}, {scalar.format for scalar in scalars}
    chosen = set()
    for item in value.items():
        chosen.add(choice := item.choice(options))
        if isinstance(choice, Scalar):
            _check_computable(item, choice, formats)
    computable = (scalar for scalar in scalars if _is_computable(scalar, formats))
    return tuple(s for s in computable if s in chosen or type(s.format) in chosen)


def _parameters(
    value: Value | None, scope: _Scope, after_default: bool = False
) -> tuple[Parameter, ...]:
    parameters = []
    for entry in value.named() if value else ():
        default = None if entry.data is None else entry.number()
        if default is None and after_default:
            raise entry.error(f"{entry.name} needs a default, as it follows an argument with one")
        after_default |= default is not None
        parameters.append(Parameter(scope.add(entry), default))
    if value:
        _count(value, parameters, 0, MAX_PARAMETERS)
    return tuple(parameters)


def _input_named(value: Value, names: Sequence[str], what: str = "an input") -> str:
    """An exact name wins over one in another case."""
    by_case = {name.lower(): name for name in names} | {name: name for name in names}
    if not (name := by_case.get(value.name) or by_case.get(value.name.lower())):
        raise value.error(f"{value.name!r} is not {what}; {hint(value.name, names)}")
    return name


def _by_input(value: Value | None, names: Sequence[str]) -> dict[str, Value]:
    """Returns a mapping's entries by input."""
    return value.entries_by(lambda entry: _input_named(entry, names)) if value else {}


def _updated(value: Value | None, names: Sequence[str]) -> set[str]:
    updated = set()
    for item in value.items() if value else ():
        name = _input_named(Value(item.text(), item.where, None), names)
        if name in updated:
            raise item.error(f"{name} is listed twice in updates")
        updated.add(name)
    return updated


def _with_types(
    value: Value | None,
    inputs: Sequence[Input],
    parameters: Sequence[Parameter],
    scalars: Sequence[Scalar],
) -> tuple[tuple[Input, ...], tuple[Parameter, ...]]:
    """Gives inputs and scalars the types that `input_types` lists."""
    # The inputs come last, so that they win where names differ only in case.
    names = [*(each.name for each in parameters), *(each.name for each in inputs)]
    what = "an input or a scalar" if parameters else "an input"
    entries = value.entries_by(lambda entry: _input_named(entry, names, what)) if value else {}
    types = {}
    for name, entry in entries.items():
        types[name] = entry.choice(spellings(scalars))
        _check_computable(entry, types[name], {scalar.format for scalar in scalars})
    if value and all(input.name in types for input in inputs):
        raise value.error("one input at least must have no type of its own, to take one of `types`")
    return (
        tuple(replace(each, type=types.get(each.name)) for each in inputs),
        tuple(replace(each, type=types.get(each.name)) for each in parameters),
    )


def _fallbacks(value: Value | None, names: Sequence[str], updated: set[str]) -> dict[str, float]:
    fallbacks = {}
    optional = _by_input(value, names)
    for input, entry in optional.items():
        if input not in names[max(1, len(names) - len(optional)) :]:
            raise entry.error("optional inputs must come last, after one that is not")
        if input in updated:
            raise entry.error(f"{input} is updated, so it cannot be left out")
        if (fallback := entry.number()).imag or not abs(fallback.real) <= sys.float_info.max:
            raise entry.expected("a finite, real number")
        fallbacks[input] = float(fallback.real)
    return fallbacks


def _results(
    fields: Mapping[str, Value], scope: _Scope, updated: set[str]
) -> tuple[str, ...] | None:
    if not (key := fields.get("results") or fields.get("updates")):
        return None
    listed = fields["results"].items() if "results" in fields else ()
    results = [scope.add(Value(x.text(), x.where, None), has_gradient=True) for x in listed]
    if not 1 <= len(updated) + len(results) <= MAX_OUTPUTS:
        raise key.error(
            f"updates and results must have 1 to {MAX_OUTPUTS} names together, "
            f"not {len(updated) + len(results)}"
        )
    return tuple(results)


def _gradients(
    backward: Value | None, inputs: Sequence[Input], results: tuple[str, ...] | None
) -> tuple[Code | None, ...]:
    if backward and results == ():
        raise backward.error("only results have gradients, and this kernel has none")
    # Expressions are checked before keys, since one that YAML cut at a comma leaves a stray key.
    for value in backward.entries().values() if backward else ():
        expression(value)
    values = _by_input(backward, [input.name for input in inputs])
    for input in inputs:
        if not (given := values.get(input.name)):
            continue
        if input.is_updated:
            raise given.error(f"{input.name} is updated, so it has no gradient")
        if input.type and not isinstance(input.type.format, Floating | Complex):
            raise given.error(
                f"{input.name} is declared as {input.type.name}, which has no gradient"
            )
    return tuple(expression(values[x.name]) if x.name in values else None for x in inputs)


def _check_mentioned(value: Value, code: Code, written: Iterable[str]) -> None:
    for name in written:
        if name not in code.names:
            raise value.error(f"{value.name} never sets {name}")


def _element_kernel(entry: Value, scalars: Sequence[Scalar]) -> ElementKernel:
    name = identifier(entry, MODULE_NAMES, in_cpp=False)
    fields = entry.fields(
        ("inputs", "types", "forward"),
        ("doc", "input_types", "optional", "scalars", "updates", "results", "backward"),
    )
    if isinstance(fields["inputs"].data, Mapping):
        raise fields["inputs"].error(
            "inputs with ranks belong to a body kernel; add its outputs or its updates"
        )
    scope = _Scope("grad", "dtype", "out")
    names = [scope.add(item) for item in fields["inputs"].named()]
    _count(fields["inputs"], names, 1, MAX_INPUTS)
    updated = _updated(fields.get("updates"), names)
    fallbacks = _fallbacks(fields.get("optional"), names, updated)
    inputs, parameters = _with_types(
        fields.get("input_types"),
        [Input(x, fallback=fallbacks.get(x), is_updated=x in updated) for x in names],
        _parameters(fields.get("scalars"), scope, after_default=bool(fallbacks)),
        scalars,
    )
    results = _results(fields, scope, updated)
    backward = _gradients(fields.get("backward"), inputs, results)
    forward = expression(fields["forward"]) if results is None else statements(fields["forward"])
    _check_mentioned(fields["forward"], forward, [*sorted(updated), *(results or ())])
    types = _types(fields["types"], scalars)
    return ElementKernel(
        name, _doc(fields.get("doc")), inputs, parameters, types, forward, backward, results
    )


def _rank(value: Value) -> int:
    if not (isinstance(value.data, str) and value.text()[:1].isdigit()):
        raise value.expected("a rank, or a list with an entry for each dimension")
    if value.integer() > MAX_RANK:
        raise value.expected(f"a rank of 0 to {MAX_RANK}")
    return value.integer()


def _input_shape(value: Value, scope: _Scope, sizes: set[str]) -> tuple[str | int | None, ...]:
    if not isinstance(value.data, tuple):
        return (None,) * _rank(value)
    _count(value, value.data, 0, MAX_RANK)
    for item in value.data:
        if not item.text()[:1].isdigit() and item.text() not in sizes:
            sizes.add(scope.add(Value(item.text(), item.where, None)))
    return tuple(item.text() if item.text() in sizes else item.integer() for item in value.data)


def _output_shape(value: Value, inputs: Sequence[Input]) -> tuple[Code, ...]:
    if isinstance(value.data, tuple):
        _count(value, value.data, 0, MAX_RANK)
        return tuple(map(expression, value.data))
    rank = _rank(value)
    like = next((input.name for input in inputs if len(input.shape) == rank), None)
    if rank and not like:
        raise value.error(f"no input has rank {rank} to give {value.name} a shape; list its sizes")
    return tuple(expression(Value("size", value.where, f"{like}.size[{i}]")) for i in range(rank))


def _body(value: Value, scope: _Scope) -> Body:
    if not isinstance(value.data, Mapping):
        return Body((), statements(value))
    fields = value.fields(("body",), ("each",))
    own = _Scope(*scope.taken)
    loops = list(fields["each"].entries().values()) if "each" in fields else []
    _count(fields.get("each", value), loops, 0, MAX_RANK)
    each = tuple((own.add(loop), expression(loop)) for loop in loops)
    return Body(each, statements(fields["body"]))


def _body_kernel(entry: Value, scalars: Sequence[Scalar]) -> BodyKernel:
    name = identifier(entry, MODULE_NAMES, in_cpp=False)
    fields = entry.fields(
        ("inputs", "types", "forward"),
        ("doc", "outputs", "updates", "input_types", "scalars", "backward"),
    )
    scope, sizes = _Scope(), set[str]()
    shaped = [
        Input(scope.add(value, has_gradient=True), _input_shape(value, scope, sizes))
        for value in fields["inputs"].entries().values()
    ]
    _count(fields["inputs"], shaped, 1, MAX_INPUTS)
    updated = _updated(fields.get("updates"), [input.name for input in shaped])
    outputs = tuple(
        Output(scope.add(value, has_gradient=True), _output_shape(value, shaped))
        for value in (fields["outputs"].entries().values() if "outputs" in fields else ())
    )
    if "outputs" in fields:
        _count(fields["outputs"], outputs, 0 if updated else 1, MAX_TENSORS - len(shaped))
    elif not updated:
        raise fields["updates"].error("updates must name an input, as there are no outputs")
    if updated and "backward" in fields:
        raise fields["backward"].error("a body kernel with updates has no gradient")
    inputs, parameters = _with_types(
        fields.get("input_types"),
        [replace(input, is_updated=input.name in updated) for input in shaped],
        _parameters(fields.get("scalars"), scope),
        scalars,
    )
    types = _types(fields["types"], scalars)
    forward = _body(fields["forward"], scope)
    _check_mentioned(fields["forward"], forward.code, sorted(updated))
    backward = _body(fields["backward"], scope) if "backward" in fields else None
    return BodyKernel(
        name, _doc(fields.get("doc")), inputs, parameters, types, outputs, forward, backward
    )
