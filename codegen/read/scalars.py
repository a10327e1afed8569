"""The `scalar_types` section: each kind's keys, and the traits that the kernels can serve."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from enum import Enum
from typing import TypeVar

from ..model import (
    CARRIERS,
    FLOAT32,
    Boolean,
    Complex,
    Floating,
    Format,
    FromDouble,
    Integer,
    LowestStep,
    Nan,
    Opaque,
    Overflow,
    Scalar,
)
from .document import Value

E = TypeVar("E", bound=Enum)

# Required and optional keys, in addition to the common ones.
_KEYS: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "bool": ((), ()),
    "signed": (("bits",), ()),
    "unsigned": (("bits",), ()),
    "float": (
        ("exponent_bits", "mantissa_bits"),
        ("bias", "signed", "nan", "overflow", "from_double", "lowest_step"),
    ),
    "complex": (("component",), ()),
    "opaque": (("bits",), ()),
}

# torch's other names for its dtypes.
_ALIASES = {
    "half": "float16",
    "float": "float32",
    "double": "float64",
    "short": "int16",
    "int": "int32",
    "long": "int64",
    "chalf": "complex32",
    "cfloat": "complex64",
    "cdouble": "complex128",
}

# The scalar formats that have conversions of their own: float64 and float32, which are native, and
# bfloat16 and e8m0, which share float32's exponent. All others use the general narrow float.
_FIXED_FLOATS = (
    Floating(11, 52, 1023, True, Nan.IEEE, Overflow.NONFINITE),
    FLOAT32,
    Floating(8, 7, 127, True, Nan.IEEE, Overflow.NONFINITE),
    *(Floating(8, 0, 127, False, Nan.ALL_ONES, overflow) for overflow in Overflow),
)


def spellings(scalars: Iterable[Scalar]) -> dict[str, Scalar]:
    """Scalar types by their own name and by torch's."""
    known = {spelling: scalar for scalar in scalars for spelling in (scalar.name, scalar.dtype)}
    return known | {alias: known[dtype] for alias, dtype in _ALIASES.items() if dtype in known}


def load_scalar(entry: Value, known: Mapping[str, Scalar], torchs: Mapping[str, Format]) -> Scalar:
    """One scalar type. `known` holds the types that a complex one may be made of.

    `torchs` has the scalar format that torch gives each dtype. It comes from the shipped types, so
    it is empty while those are being loaded.
    """
    every_key = {key for groups in _KEYS.values() for group in groups for key in group}
    common = entry.fields(("kind",), ("dtype", "optional", *sorted(every_key)))
    kind = common["kind"].choice({kind: kind for kind in _KEYS})
    required, optional = _KEYS[kind]
    fields = entry.fields(("kind", *required), ("dtype", "optional", *optional))
    if "dtype" not in fields:
        return _lacked_by_torch(kind, entry, fields)

    dtype = fields["dtype"].text().lower().removeprefix("torch.")
    dtype = _ALIASES.get(dtype, dtype)
    if not re.fullmatch(r"[a-z][a-z0-9_]*", dtype):
        raise fields["dtype"].expected("the name of a torch dtype, such as float32")
    is_optional = "optional" in fields and fields["optional"].boolean()
    format = _format(kind, entry, fields, known, torchs.get(dtype))
    if _needs_carrier(format) and dtype not in CARRIERS:
        raise fields["dtype"].error(
            f"torch would take {entry.name} for its own {dtype}; leave out dtype"
        )
    is_redefined = bool(torchs) and format != torchs.get(dtype, Opaque(format.bits))
    return Scalar(entry.name, dtype, format, is_optional, is_redefined)


def _lacked_by_torch(kind: str, entry: Value, fields: Mapping[str, Value]) -> Scalar:
    """`with_carriers` completes it."""
    if kind not in ("float", "signed", "unsigned"):
        raise entry.error(f"{entry.name} lacks dtype, which only a float or an integer may")
    if "optional" in fields:
        raise fields["optional"].error("optional is for a dtype that torch may lack; remove it")
    format = _format(kind, entry, fields, {}, None)
    if format.bits > 8:
        raise entry.error(f"{entry.name} has {format.bits} bits; with more than 8 it needs a dtype")
    return Scalar(entry.name, entry.name, format, is_redefined=True)


def _needs_carrier(format: Format) -> bool:
    """Whether no dtype with a meaning in torch may stand for it, even if it is redefined."""
    return format.bits < 8 or (isinstance(format, Floating) and format.nan in (Nan.NONE, Nan.P3109))


def with_carriers(section: Value, scalars: Sequence[Scalar]) -> tuple[Scalar, ...]:
    """Gives each type that torch lacks a carrier that no other type has as its dtype."""
    free = [dtype for dtype in CARRIERS if all(scalar.dtype != dtype for scalar in scalars)]
    lacked = [scalar.name for scalar in scalars if scalar.dtype == scalar.name]
    if len(lacked) > len(free):
        raise section.error(
            f"{len(lacked)} types have no dtype, but torch has only {len(free)} free dtypes to "
            "carry them; split the declarations, and use each part in a process of its own"
        )
    carriers = dict(zip(lacked, free))
    return tuple(replace(scalar, carrier=carriers.get(scalar.name)) for scalar in scalars)


def is_complex(entry: Value) -> bool:
    return isinstance(entry.data, Mapping) and "component" in map(str.lower, entry.data)


def _format(
    kind: str,
    entry: Value,
    fields: Mapping[str, Value],
    known: Mapping[str, Scalar],
    torchs: Format | None,
) -> Format:
    if kind == "bool":
        return Boolean()
    if kind == "float":
        return _floating(entry, fields, torchs)
    if kind == "complex":
        return _complex(fields["component"], known)
    bits = fields["bits"].integer()
    if kind == "opaque" and bits not in (8, 16, 32, 64):
        raise fields["bits"].expected("8, 16, 32 or 64")
    if bits not in (*range(1, 9), 16, 32, 64):
        raise fields["bits"].expected("1 to 8, 16, 32 or 64")
    return Opaque(bits) if kind == "opaque" else Integer(bits, signed=kind == "signed")


def _complex(component: Value, known: Mapping[str, Scalar]) -> Complex:
    format = component.choice(known).format
    if not isinstance(format, Floating) or format.bits < 16:
        raise component.expected("a float of at least 16 bits")
    return Complex(format)


def _member(fields: Mapping[str, Value], key: str, default: E) -> E:
    if key not in fields:
        return default
    options = {member.value: member for member in type(default)}
    if fields[key].null and "none" in options:  # `null` and `~` are YAML's words for it
        return options["none"]
    return fields[key].choice(options)


def _floating(entry: Value, fields: Mapping[str, Value], torchs: Format | None) -> Floating:
    exponent_bits = fields["exponent_bits"].integer()
    if not 1 <= exponent_bits <= 11:
        raise fields["exponent_bits"].expected("from 1 to 11")
    widths = exponent_bits, fields["mantissa_bits"].integer()
    if not 0 <= widths[1] <= 52:
        raise fields["mantissa_bits"].expected("from 0 to 52")
    # An omitted trait defaults to the dtype's own, unless the declared widths differ from torch's.
    if isinstance(torchs, Floating) and (torchs.exponent_bits, torchs.mantissa_bits) == widths:
        default = torchs
    else:
        default = _usual_float(*widths, _member(fields, "nan", Nan.IEEE))
    format = Floating(
        *widths,
        fields["bias"].integer() if "bias" in fields else default.bias,
        fields["signed"].boolean() if "signed" in fields else default.signed,
        _member(fields, "nan", default.nan),
        _member(fields, "overflow", default.overflow),
    )
    if problem := _problem(format):
        raise entry.error(f"{entry.name} {problem}")
    if "from_double" in fields and format.bits > 16:
        raise fields["from_double"].error("from_double is for a float of up to 16 bits; remove it")
    if "lowest_step" in fields and not format.is_power_of_two:
        raise fields["lowest_step"].error(
            "lowest_step is for a float with no mantissa and 8 exponent bits; remove it"
        )
    is_own = "dtype" not in fields or _needs_carrier(format)
    if is_own:
        default = replace(default, from_double=FromDouble.ONCE, lowest_step=LowestStep.NEAREST)
    from_double = _member(fields, "from_double", default.from_double)
    # In a float with less range, an integer that float32 would round overflows anyway.
    reaches_2_to_24 = (format.largest_code >> format.mantissa_bits) - format.bias >= 23
    return replace(
        format,
        from_double=from_double,
        lowest_step=_member(fields, "lowest_step", default.lowest_step),
        rounds_integers_once=is_own and from_double is FromDouble.ONCE and reaches_2_to_24,
    )


def _usual_float(exponent_bits: int, mantissa_bits: int, nan: Nan) -> Floating:
    bias = (1 << (exponent_bits - 1)) - (0 if nan is Nan.P3109 else 1)
    overflow = Overflow.SATURATE if nan is Nan.NONE else Overflow.NONFINITE
    return Floating(exponent_bits, mantissa_bits, bias, True, nan, overflow)


def _problem(format: Floating) -> str | None:
    """Returns why no kernel supports a scalar format, or None if it is supported."""
    if format in _FIXED_FLOATS:
        return None
    if format.bits not in (*range(2, 9), 16, 32, 64):
        return (
            f"has {format.bits} bits ({format.signed:d} sign + {format.exponent_bits} exponent + "
            f"{format.mantissa_bits} mantissa); a float has 2 to 8, 16, 32 or 64"
        )
    if format.bits > 16 or format.exponent_bits >= 8:
        return (
            "is wider than 16 bits or has 8 or more exponent bits, "
            "so its traits must be those of float64, float32, bfloat16 or float8_e8m0fnu"
        )
    if format.bits == 16 and format.nan in (Nan.NONE, Nan.P3109):
        return f"has 16 bits, but `nan: {format.nan.value}` is for 8 or fewer"
    if format.nan is Nan.IEEE and format.mantissa_bits == 0:
        return "needs a mantissa bit to tell NaN from infinity, or another `nan`"
    if format.nan in (Nan.NEGATIVE_ZERO, Nan.P3109) and not format.signed:
        return "is unsigned, so it has no negative zero to be its NaN; use all_ones or ieee"
    if format.nan is Nan.NONE and format.overflow is not Overflow.SATURATE:
        return "has neither NaN nor infinity, so it must saturate; remove overflow"
    if format.largest_code >> format.mantissa_bits == 0:
        return f"has no normal number with `nan: {format.nan.value}`; try `nan: none`"
    # Rounding adds a float32 that is 2^23 units in the last place, which must itself be normal.
    lowest, highest = 2**format.exponent_bits - 104, 126 - format.mantissa_bits
    if not lowest <= format.bias <= highest:
        return f"has bias {format.bias}; to round through float32 it must be {lowest} to {highest}"
    return None
