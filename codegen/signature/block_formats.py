"""The three functions of a block format. Each has only the arguments that the format can use."""

from functools import partial
from typing import NamedTuple

from ..model import BlockFormat
from .record import (
    BOOL,
    DTYPE,
    GENERATOR,
    INT,
    OUT,
    REAL,
    TENSOR,
    Argument,
    Sharding,
    Signature,
    one_of,
    optional,
    paragraphs,
    tensor_or,
)

_signature = partial(Signature, sharding=Sharding.FORMAT_BLOCKS)

_ONE_NUMBER = optional(tensor_or(REAL))

_SRC = Argument(
    "src",
    TENSOR,
    doc="""`src` is half, bfloat16 or float32, with any strides. Blocks run along its last
    dimension, which must be a whole number of them. A block with a NaN comes back as all NaN.""",
)
_SCALE_ROUNDING = Argument(
    "scale_rounding",
    optional(one_of("floor", "ceil", "even", "rceil")),
    None,
    """`scale_rounding` picks the power of two for a block. "floor" is the OCP's rule, under which
    its largest elements may saturate; "rceil" is the least under which none does. "ceil" and "even"
    round the largest magnitude first: up, or to the precision of an element. The default is
    "floor", unless the rounding is stochastic.""",
)
_SEARCH = Argument(
    "search",
    BOOL,
    False,
    """With `search=True`, each block takes whichever of five scales around the usual one gives it
    the least squared error.""",
)
_SCALES = Argument(
    "scales",
    optional(TENSOR),
    None,
    """`scales`, in the form that is returned, are used in place of chosen ones. Each comes back as
    it is, or as NaN if its block has a NaN, or if it is 0 and its block is not.""",
)
_ZERO_POINTS = Argument("zero_points", optional(TENSOR), None, "`zero_points` go with `scales`.")
_GLOBAL_SCALE = Argument(
    "global_scale",
    _ONE_NUMBER,
    None,
    """`global_scale` is one number that multiplies every scale. By default it is the one with which
    the largest magnitude in `src` takes the largest scale.""",
)
_INVERSE_GLOBAL_SCALE = Argument(
    "inverse_global_scale",
    _ONE_NUMBER,
    None,
    "`inverse_global_scale`, given in place of `global_scale`, divides each scale.",
)
_ROUNDING = Argument(
    "rounding",
    one_of("nearest", "stochastic"),
    "nearest",
    """With `rounding="stochastic"`, each element takes one of its two neighbours so that the mean
    is exact, and the scale is by default the least under which none saturates. One number drawn
    from `generator` fixes every choice.""",
)


class Signatures(NamedTuple):
    quantize: Signature
    dequantize: Signature
    fake_quantize: Signature


def _what_is_stored(format: BlockFormat) -> str:
    codes = f"`codes` is {format.element.dtype}"
    if format.element.per_byte == 2:
        half = "high" if format.high_nibble_first else "low"
        codes += f", with two elements in a byte and the even one in the {half} bits"
    scale = f"a {format.scale.dtype}" if format.scale else "a value of the source's dtype"
    block = "block" if format.has_integers else f"{format.block} elements"
    zero_points = ", and `zero_points` an int8" if format.has_zero_points else ""
    return f"{codes}. `scales` has {scale} for each {block}{zero_points}."


def docstring(format: BlockFormat) -> str:
    """For the object that has the three functions."""
    return f"{format.doc or 'A block format.'}\n\n{paragraphs(_what_is_stored(format))}"


def _encoding_options(format: BlockFormat) -> tuple[Argument, ...]:
    """The keywords that quantize and fake_quantize share."""
    options = []
    if format.has_integers:
        doc = f"""`block` is the elements that share a scale, or -1 for the whole last dimension.
        It defaults to {format.block}, unless given scales show another."""
        options.append(Argument("block", optional(INT), None, doc))
    if format.has_power_scale:
        options.append(_SCALE_ROUNDING)
    if format.has_global_scale:
        options.append(_GLOBAL_SCALE)
    if format.can_search:
        options.append(_SEARCH)
    return *options, _ROUNDING, GENERATOR


def _quantize(format: BlockFormat) -> Signature:
    results, given = ["codes", "scales"], [_SCALES]
    if format.has_zero_points:
        results.append("zero_points")
        given.append(_ZERO_POINTS)
    if format.has_global_scale:
        results.append("global_scale")
    returns = f"Returns `src` in {format.name}, as `({', '.join(results)})`."
    summary = paragraphs(f"{returns} {_what_is_stored(format)}")
    keywords = *_encoding_options(format), *given
    return _signature("quantize", summary, (_SRC,), keywords, results=len(results))


def _dequantize(format: BlockFormat) -> Signature:
    as_stored = """It takes what `quantize` returns, or the same bytes as checkpoints store them:
    `codes` as uint8, int8 or int32"""
    as_stored += ", and `scales` as uint8." if format.has_power_scale else "."
    if format.has_integers:
        as_stored += " The size of a block is read from the shapes."
    tensors = [Argument("codes", TENSOR, doc=as_stored), Argument("scales", TENSOR)]
    value, scale, keywords = "value", "scale", [OUT]
    if format.has_zero_points:
        value = "(value - zero_point)"
        tensors.append(Argument("zero_points", TENSOR))
    if format.has_global_scale:
        scale, keywords = "(scale * global_scale)", [_INVERSE_GLOBAL_SCALE, OUT]
        tensors.append(Argument("global_scale", _ONE_NUMBER, None))
    default = "bfloat16" if format.scale else "that of `scales`"
    doc = f"""`dtype` is half, bfloat16 or float32. It defaults to that of `out`, or else to
    {default}. `out` may have any strides."""
    dtype = Argument("dtype", optional(DTYPE), None, doc)
    summary = f"Returns `{value} * {scale}` for each code of {format.name}, rounded once."
    return _signature("dequantize", paragraphs(summary), (*tensors, dtype), tuple(keywords))


def _fake_quantize(format: BlockFormat) -> Signature:
    summary = f"""Returns `src` after `quantize` to {format.name} and `dequantize` back to its own
    dtype. The gradient passes straight through."""
    return _signature("fake_quantize", paragraphs(summary), (_SRC,), _encoding_options(format))


def signatures(format: BlockFormat) -> Signatures:
    return Signatures(_quantize(format), _dequantize(format), _fake_quantize(format))
