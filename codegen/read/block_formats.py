"""The `formats` section, and the `elements` section whose entries it names."""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..model import (
    BlockElement,
    BlockFormat,
    FixedPoint,
    Floating,
    Integer,
    Listed,
    Nan,
    Nibble,
    Overflow,
    Scalar,
)
from .code import identifier
from .document import Value
from .scalars import spellings

MAX_FORMATS = 64
MAX_BLOCK = 1 << 30  # see engine/blocks/codec.h

# Required and optional keys, besides `kind` and `dtype`.
_KEYS: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "float": (("exponent_bits", "mantissa_bits"), ("bias",)),
    "signed": ((), ("offset",)),
    "table": (("values",), ()),
}
# The exponent and mantissa bits of half, bfloat16 and float32.
_WIDE_SCALES = ((5, 10), (8, 7), (8, 23))


def load_elements(section: Value | None) -> dict[str, BlockElement]:
    entries = section.entries_in_any_case().values() if section else ()
    return {identifier(entry, in_cpp=False): _element(entry) for entry in entries}


def _element(entry: Value) -> BlockElement:
    every_key = sorted({key for groups in _KEYS.values() for group in groups for key in group})
    kind = entry.fields(("kind",), ("dtype", *every_key))["kind"].choice({k: k for k in _KEYS})
    required, optional = _KEYS[kind]
    fields = entry.fields(("kind", *required), ("dtype", *optional))
    dtypes = {name: name for name in ("uint8", "int8", "float4_e2m1fn_x2", "bits4x2")}
    dtype = fields["dtype"].choice(dtypes) if "dtype" in fields else "uint8"
    if kind == "float":
        return BlockElement(entry.name, dtype, _float4(entry, fields), per_byte=2)
    if kind == "table":
        return BlockElement(entry.name, dtype, _listed(fields["values"]), per_byte=2)
    if (offset := fields["offset"].integer() if "offset" in fields else 0) not in (0, 8):
        raise fields["offset"].expected("8, or 0 for two's complement")
    return BlockElement(entry.name, dtype, Nibble(offset), per_byte=2)


def _float4(entry: Value, fields: Mapping[str, Value]) -> Floating:
    exponent, mantissa = fields["exponent_bits"].integer(), fields["mantissa_bits"].integer()
    if 1 + exponent + mantissa != 4:
        raise entry.error(
            f"{entry.name} has {1 + exponent + mantissa} bits (1 sign + {exponent} exponent + "
            f"{mantissa} mantissa), but an element has 4; any other belongs in scalar_types"
        )
    if min(exponent, mantissa) < 1:
        raise entry.error(
            f"{entry.name} needs an exponent bit and a mantissa bit; or list its values in a table"
        )
    bias = fields["bias"].integer() if "bias" in fields else 2 ** (exponent - 1) - 1
    if not 0 <= bias <= 16:
        raise fields["bias"].expected("from 0 to 16")
    return Floating(exponent, mantissa, bias, True, Nan.NONE, Overflow.SATURATE)


def _listed(values: Value) -> Listed:
    if len(values.items()) != 16:
        raise values.error(f"values must have 16 entries, not {len(values.items())}")
    numbers = []
    for item in values.items():
        number = item.number()
        if isinstance(number, bool) or number.imag or not abs(number) <= 1e30:
            raise item.expected("real numbers from -1e30 to 1e30")
        numbers.append(struct.unpack("f", struct.pack("f", number.real))[0])
    if max(map(abs, numbers)) < 1e-30:
        raise values.error("values are all 0, or nearly so; one must be at least 1e-30 in size")
    return Listed(tuple(numbers))


def load_formats(
    section: Value, elements: Mapping[str, BlockElement], scalars: Sequence[Scalar]
) -> tuple[BlockFormat, ...]:
    entries = list(section.entries().values())
    if not 1 <= len(entries) <= MAX_FORMATS:
        raise section.error(f"formats must have 1 to {MAX_FORMATS} entries, not {len(entries)}")
    return tuple(_format(entry, elements, scalars) for entry in entries)


def _chosen_element(
    value: Value, elements: Mapping[str, BlockElement], scalars: Sequence[Scalar]
) -> BlockElement:
    if isinstance(value.data, Mapping):
        return _element(value)
    options: dict[str, BlockElement | Scalar] = {**elements}
    options |= {name: s for name, s in spellings(scalars).items() if name not in elements}
    chosen = value.choice(options)
    if isinstance(chosen, BlockElement):
        return chosen
    match chosen.format:
        case Floating(signed=True) as real if real.bits <= 8:
            saturating = replace(real, overflow=Overflow.SATURATE)
            return BlockElement(chosen.name, chosen.dtype, saturating, per_byte=1)
        case Integer(signed=True) as whole if 2 <= whole.bits <= 8:
            return BlockElement(chosen.name, chosen.dtype, whole, per_byte=1)
    raise value.error(
        f"{chosen.name} cannot be an element; choose a signed float or integer of 2 to 8 bits, "
        f"or one of {', '.join(elements)}"
    )


def _with_fraction(element: BlockElement, value: Value | None) -> BlockElement:
    if not value:
        return element
    if not isinstance(element.format, Integer):
        raise value.error("fraction_bits is for an integer of scalar_types; remove it")
    if not 1 <= value.integer() <= 16:
        raise value.expected("from 1 to 16")
    return replace(element, format=FixedPoint(element.format.bits, value.integer()))


def _scale(value: Value, scalars: Sequence[Scalar]) -> Scalar | None:
    options: dict[str, Scalar | None] = {"source": None, **spellings(scalars)}
    if (scale := value.choice(options)) is None:
        return None
    real = scale.format
    if isinstance(real, Floating) and real.nan is Nan.NONE:
        raise value.error(
            f"{scale.name} cannot be a scale, since it has no NaN to mark a bad block"
        )
    if isinstance(real, Floating) and (
        real.bits <= 8 or (real.exponent_bits, real.mantissa_bits) in _WIDE_SCALES
    ):
        return scale
    raise value.error(
        f"{scale.name} cannot be a scale; choose a float of up to 8 bits, Half, BFloat16, Float or "
        "source"
    )


def _format(
    entry: Value, elements: Mapping[str, BlockElement], scalars: Sequence[Scalar]
) -> BlockFormat:
    fields = entry.fields(
        ("element", "block", "scale"),
        ("doc", "global_scale", "zero_point", "nibble_order", "fraction_bits"),
    )
    doc, order = fields.get("doc"), fields.get("nibble_order")
    element = _chosen_element(fields["element"], elements, scalars)
    format = BlockFormat(
        identifier(entry, in_cpp=False),
        doc.text() if doc and doc.data is not None else "",
        _with_fraction(element, fields.get("fraction_bits")),
        fields["block"].integer(),
        _scale(fields["scale"], scalars),
        "global_scale" in fields and fields["global_scale"].boolean(),
        "zero_point" in fields and fields["zero_point"].boolean(),
        order.choice({"low_first": False, "high_first": True}) if order else False,
    )
    _check(format, fields)
    if missing := sorted({format.element.dtype, "float32"} - {s.dtype for s in scalars}):
        raise entry.error(f"{entry.name} needs {' and '.join(missing)} among the scalar_types")
    return format


def _check(format: BlockFormat, fields: Mapping[str, Value]) -> None:
    """Raises if the fields of a block format, each valid alone, contradict one another."""
    is_packed = format.element.per_byte == 2
    if not 1 <= format.block <= MAX_BLOCK:
        raise fields["block"].expected("from 1 to 2^30")
    if is_packed and format.block % 2:
        raise fields["block"].expected("even, since two elements share a byte")
    if not is_packed and "nibble_order" in fields:
        raise fields["nibble_order"].error(
            "nibble_order is for elements that share a byte; remove it"
        )
    has_byte_scale = format.scale is not None and format.scale.format.bits <= 8
    if format.has_global_scale and (not has_byte_scale or format.has_power_scale):
        raise fields["global_scale"].error(
            "global_scale is for a scale of one byte other than e8m0; remove it"
        )
    if "fraction_bits" in fields and not format.has_power_scale:
        raise fields["fraction_bits"].error("fraction_bits is for a scale of e8m0; remove it")
    if format.has_zero_points and not format.has_integers:
        raise fields["zero_point"].error("zero_point is for integer elements; remove it")
    if format.has_zero_points and has_byte_scale:
        raise fields["zero_point"].error("zero_point needs a scale of 16 or 32 bits")
