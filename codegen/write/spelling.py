"""How C++ names the model's scalar formats: see csrc/scalar."""

import struct

from ..model import Boolean, Complex, FixedPoint, Floating, Format, Integer, Listed, Nibble, Opaque


def _camel(snake: str) -> str:
    return snake.title().replace("_", "")


def spelled(format: Format | FixedPoint | Nibble | Listed) -> str:
    match format:
        case Boolean():
            return "format::Bool"
        case Integer(bits, signed):
            return f"format::{'Signed' if signed else 'Unsigned'}<{bits}>"
        case Floating(exponent_bits, mantissa_bits, bias, signed, nan, overflow):
            rules = f"format::Nan::{_camel(nan.value)}, format::Overflow::{_camel(overflow.value)}"
            if format.rounds_integers_once or not signed:
                rules += f", format::Sign::{'Bit' if signed else 'None'}"
            if format.rounds_integers_once:
                rules += ", format::FromIntegers::Once"
            return f"format::Float<{exponent_bits}, {mantissa_bits}, {bias}, {rules}>"
        case Complex(component):
            return f"format::Complex<{spelled(component)}>"
        case Opaque(bits):
            return f"format::Opaque<{bits}>"
        case FixedPoint(bits, fraction_bits):
            return f"format::FixedPoint<{bits}, {fraction_bits}>"
        case Nibble(offset):
            return f"format::Nibble<{offset}>"
        case Listed(values):
            words = (f"0x{struct.pack('>f', value).hex()}" for value in values)
            return f"format::Listed<{', '.join(words)}>"
