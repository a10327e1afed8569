"""The `kernels` section. A kernel with `outputs` has bodies; any other has expressions."""

import sys
from collections.abc import Collection, Mapping, Sequence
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
        _body_kernel(entry, scalars)
        if "outputs" in map(str.lower, entry.entries())
        else _element_kernel(entry, scalars)
        for entry in entries
    )


def _count(value: Value, items: Sequence[object], least: int, most: int) -> None:
    if not least <= len(items) <= most:
        raise value.error(f"{value.name} must have {least} to {most} entries, not {len(items)}")


def _doc(value: Value | None) -> str:
    return value.text() if value and value.data is not None else ""


def _is_computable(scalar: Scalar, formats: Collection[Format]) -> bool:
    """Whether the wider type that a narrow float computes in is among the declared ones."""
    match scalar.format:
        case Floating() as real if real.bits < 32:
            return FLOAT32 in formats
        case Complex(component) if component.bits < 32:
            return Complex(FLOAT32) in formats
    return True


def _check_computable(value: Value, scalar: Scalar, formats: Collection[Format]) -> None:
    if isinstance(scalar.format, Opaque):
        raise value.error(f"{scalar.name} is bits without a value, so nothing computes with it")
    if not _is_computable(scalar, formats):
        wide = "ComplexFloat" if isinstance(scalar.format, Complex) else "Float"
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


def _by_input(value: Value | None, names: Sequence[str]) -> dict[str, Value]:
    """Returns a mapping's entries by input. An exact name wins over one in another case."""
    by_case = {name.lower(): name for name in names} | {name: name for name in names}

    def input(entry: Value) -> str:
        if not (name := by_case.get(entry.name) or by_case.get(entry.name.lower())):
            raise entry.error(f"{entry.name!r} is not an input; {hint(entry.name, names)}")
        return name

    return value.entries_by(input) if value else {}


def _input_types(
    value: Value | None, names: Sequence[str], scalars: Sequence[Scalar]
) -> dict[str, Scalar]:
    types = {}
    for input, entry in _by_input(value, names).items():
        types[input] = entry.choice(spellings(scalars))
        _check_computable(entry, types[input], {scalar.format for scalar in scalars})
    if value and len(types) == len(names):
        raise value.error("one input at least must have no type of its own, to take one of `types`")
    return types


def _element_kernel(entry: Value, scalars: Sequence[Scalar]) -> ElementKernel:
    name = identifier(entry, MODULE_NAMES, in_cpp=False)
    fields = entry.fields(
        ("inputs", "types", "forward"), ("doc", "input_types", "optional", "scalars", "backward")
    )
    if isinstance(fields["inputs"].data, Mapping):
        raise fields["inputs"].error("inputs with ranks belong to a body kernel; add its outputs")
    scope = _Scope("grad", "dtype", "out")
    names = [scope.add(item) for item in fields["inputs"].named()]
    _count(fields["inputs"], names, 1, MAX_INPUTS)

    fallbacks: dict[str, float] = {}
    optional = _by_input(fields.get("optional"), names)
    for input, value in optional.items():
        if input not in names[max(1, len(names) - len(optional)) :]:
            raise value.error("optional inputs must come last, after one that is not")
        if (fallback := value.number()).imag or not abs(fallback.real) <= sys.float_info.max:
            raise value.expected("a finite, real number")
        fallbacks[input] = float(fallback.real)

    # Expressions are checked before keys, since one that YAML cut at a comma leaves a stray key.
    backward = fields.get("backward")
    for value in backward.entries().values() if backward else ():
        expression(value)
    gradients = {input: expression(value) for input, value in _by_input(backward, names).items()}
    types = _input_types(fields.get("input_types"), names, scalars)
    for input, value in _by_input(backward, names).items():
        if input in types and not isinstance(types[input].format, Floating | Complex):
            raise value.error(f"{input} is declared as {types[input].name}, which has no gradient")
    return ElementKernel(
        name,
        _doc(fields.get("doc")),
        tuple(
            Input(input, fallback=fallbacks.get(input), type=types.get(input)) for input in names
        ),
        _parameters(fields.get("scalars"), scope, after_default=bool(fallbacks)),
        _types(fields["types"], scalars),
        expression(fields["forward"]),
        tuple(gradients.get(input) for input in names),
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
        ("inputs", "outputs", "types", "forward"), ("doc", "input_types", "scalars", "backward")
    )
    scope, sizes = _Scope(), set[str]()
    inputs = tuple(
        Input(scope.add(value, has_gradient=True), _input_shape(value, scope, sizes))
        for value in fields["inputs"].entries().values()
    )
    _count(fields["inputs"], inputs, 1, MAX_INPUTS)
    types = _input_types(fields.get("input_types"), [input.name for input in inputs], scalars)
    inputs = tuple(replace(input, type=types.get(input.name)) for input in inputs)
    outputs = tuple(
        Output(scope.add(value, has_gradient=True), _output_shape(value, inputs))
        for value in fields["outputs"].entries().values()
    )
    _count(fields["outputs"], outputs, 1, MAX_TENSORS - len(inputs))
    return BodyKernel(
        name,
        _doc(fields.get("doc")),
        inputs,
        _parameters(fields.get("scalars"), scope),
        _types(fields["types"], scalars),
        outputs,
        _body(fields["forward"], scope),
        _body(fields["backward"], scope) if "backward" in fields else None,
    )
