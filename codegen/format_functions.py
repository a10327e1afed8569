"""The three functions of a block format: their Python source, docstrings and torch schemas.

Each has only the arguments that the format has a use for. torch/ops/block_format.cpp reads them in
the order of the schemas.
"""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from .model import BlockFormat
from .template import Fragment

# Nothing of a user's goes into this text but the size of a block. A real signature leaves the
# binding of arguments, and its errors, to Python.
METHOD = Fragment("""
def ${name}(self, ${parameters}) -> ${result}:
    return self._${name}.call(${arguments})
""")


@dataclass(frozen=True)
class Function:
    name: str
    source: str
    doc: str
    schema: str


@dataclass(frozen=True)
class _Argument:
    name: str
    annotation: str  # with the default
    schema: str  # empty if the operator does not take it
    doc: str = ""

    @classmethod
    def tensor(cls, name: str, doc: str = "") -> "_Argument":
        return cls(name, "Tensor", f"Tensor {name}", doc)

    @classmethod
    def one_number(cls, name: str, doc: str) -> "_Argument":
        schema = f"Tensor? {name}, Scalar? {name}_number"
        return cls(name, "Tensor | float | None = None", schema, doc)


def _function(
    format: BlockFormat,
    name: str,
    summary: str,
    positional: Sequence[_Argument],
    keywords: Sequence[_Argument],
    passed: Sequence[_Argument] = (),  # to the operator, if not in that order
    results: int = 1,
) -> Function:
    taken = [argument for argument in passed or (*positional, *keywords) if argument.schema]
    values = [x.name if x.name != "generator" else "seed_for(rounding, generator)" for x in taken]
    tensors = ", ".join(["Tensor"] * results)
    declared = [[f"{x.name}: {x.annotation}" for x in xs] for xs in (positional, keywords)]
    source = METHOD(
        name=name,
        parameters=[*declared[0], "*", *declared[1]],
        result=f"tuple[{tensors}]" if results > 1 else tensors,
        arguments=["out" if _OUT in keywords else "None", *values],
    )
    notes = [summary, *(x.doc for x in (*positional, *keywords) if x.doc)]
    returned = f"({tensors})" if results > 1 else tensors
    schema = f"{name}_{format.name}({', '.join(x.schema for x in taken)}) -> {returned}"
    return Function(name, source, "\n\n".join(textwrap.fill(n, 88) for n in notes), schema)


_SRC = _Argument.tensor(
    "src",
    "`src` is half, bfloat16 or float32, with any strides. Blocks run along its last dimension, "
    "which must be a whole number of them. A block with a NaN comes back as all NaN.",
)
_SCALE_ROUNDING = _Argument(
    "scale_rounding",
    'Literal["floor", "ceil", "even", "rceil"] | None = None',
    "str? scale_rounding",
    '`scale_rounding` picks the power of two for a block. "floor" is the OCP\'s rule, under which '
    'its largest elements may saturate; "rceil" is the least under which none does. "ceil" and '
    '"even" round the largest magnitude first: up, or to the precision of an element. The default '
    'is "floor", unless the rounding is stochastic.',
)
_SCALES = _Argument(
    "scales",
    "Tensor | None = None",
    "Tensor? scales",
    "`scales`, in the form that is returned, are used in place of chosen ones. Each comes back as "
    "it is, or as NaN if its block has a NaN, or if it is 0 and its block is not.",
)
_ZERO_POINTS = _Argument(
    "zero_points", "Tensor | None = None", "Tensor? zero_points", "`zero_points` go with `scales`."
)
_GLOBAL_SCALE = _Argument.one_number(
    "global_scale",
    "`global_scale` is one number that multiplies every scale. By default it is the one with which "
    "the largest magnitude in `src` takes the largest scale.",
)
_ROUNDING = _Argument(
    "rounding",
    'Literal["nearest", "stochastic"] = "nearest"',
    "str rounding",
    'With `rounding="stochastic"`, each element takes one of its two neighbours so that the mean '
    "is exact, and the scale is by default the least under which none saturates. One number drawn "
    "from `generator` fixes every choice.",
)
_GENERATOR = _Argument("generator", "torch.Generator | None = None", "Tensor? seed")
_OUT = _Argument("out", "Tensor | None = None", "")


def _options(format: BlockFormat) -> list[_Argument]:
    """Of quantize and fake_quantize."""
    block = _Argument(
        "block",
        "int | None = None",
        "int? block",
        "`block` is the elements that share a scale, or -1 for the whole last dimension. It "
        f"defaults to {format.block}, unless given scales show another.",
    )
    return [
        *[block] * format.has_integers,
        *[_SCALE_ROUNDING] * format.has_power_scale,
        *[_GLOBAL_SCALE] * format.has_global_scale,
        _ROUNDING,
        _GENERATOR,
    ]


def _parts(format: BlockFormat) -> list[str]:
    extras = ["zero_points"] * format.has_zero_points + ["global_scale"] * format.has_global_scale
    return ["codes", "scales", *extras]


def description(format: BlockFormat) -> str:
    """Of what is stored."""
    half = "high" if format.high_nibble_first else "low"
    packing = f", with two elements in a byte and the even one in the {half} bits"
    scale = f"a {format.scale.dtype}" if format.scale else "a value of the source's dtype"
    text = f"`codes` is {format.element.dtype}{packing * (format.element.format.bits == 4)}. "
    text += f"`scales` has {scale} for each "
    text += "block" if format.has_integers else f"{format.block} elements"
    return text + ", and `zero_points` an int8" * format.has_zero_points + "."


def _dequantize(format: BlockFormat) -> Function:
    value = "(value - zero_point)" if format.has_zero_points else "value"
    scale = "(scale * global_scale)" if format.has_global_scale else "scale"
    summary = f"Returns `{value} * {scale}` for each code of {format.name}, rounded once."
    as_stored = "It takes what `quantize` returns, or the same bytes as checkpoints store them: "
    as_stored += "`codes` as uint8, int8 or int32"
    as_stored += ", and `scales` as uint8." if format.has_power_scale else "."
    as_stored += " The size of a block is read from the shapes." * format.has_integers
    tensors = [_Argument.tensor("codes", as_stored), _Argument.tensor("scales")]
    tensors += [_Argument.tensor("zero_points")] * format.has_zero_points
    inverse = []
    if format.has_global_scale:
        tensors.append(_Argument.one_number("global_scale", ""))
        doc = "`inverse_global_scale`, given in place of `global_scale`, divides each scale."
        inverse.append(_Argument.one_number("inverse_global_scale", doc))
    dtype = _Argument(
        "dtype",
        "torch.dtype | None = None",
        "ScalarType? dtype",
        "`dtype` is half, bfloat16 or float32. It defaults to that of `out`, or else to "
        f"{'bfloat16' if format.scale else 'that of `scales`'}. `out` may have any strides.",
    )
    passed = [*tensors, *inverse, dtype]
    return _function(format, "dequantize", summary, [*tensors, dtype], [*inverse, _OUT], passed)


def functions(format: BlockFormat) -> tuple[Function, Function, Function]:
    """quantize, dequantize and fake_quantize."""
    parts, options = _parts(format), _options(format)
    encodes = f"Returns `src` in {format.name}, as `({', '.join(parts)})`. {description(format)}"
    fakes = (
        f"Returns `src` after `quantize` to {format.name} and `dequantize` back to its own dtype. "
        "The gradient passes straight through."
    )
    given = [_SCALES, _ZERO_POINTS] if format.has_zero_points else [_SCALES]
    return (
        _function(format, "quantize", encodes, [_SRC], [*options, *given], results=len(parts)),
        _dequantize(format),
        _function(format, "fake_quantize", fakes, [_SRC], options),
    )
