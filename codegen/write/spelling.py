"""How C++ names the model's scalar formats: see csrc/scalar."""

import struct

from ..model import Boolean, Complex, Floating, Format, Integer, Listed, Nibble, Opaque


def _camel(snake: str) -> str:
    return snake.title().replace("_", "")


def spelled(format: Format | Nibble | Listed) -> str:
    match format:
        case Boolean():
            return "format::Bool"
        case Integer(bits, signed):
            return f"format::{'Signed' if signed else 'Unsigned'}<{bits}>"
        case Floating(exponent_bits, mantissa_bits, bias, signed, nan, overflow):
            rules = f"format::Nan::{_camel(nan.value)}, format::Overflow::{_camel(overflow.value)}"
            rules += "" if signed else ", format::Sign::None"
            return f"format::Float<{exponent_bits}, {mantissa_bits}, {bias}, {rules}>"
        case Complex(component):
            return f"format::Complex<{spelled(component)}>"
        case Opaque(bits):
            return f"format::Opaque<{bits}>"
        case Nibble(offset):
            return f"format::Nibble<{offset}>"
        case Listed(values):
            words = (f"0x{struct.pack('>f', value).hex()}" for value in values)
            return f"format::Listed<{', '.join(words)}>"
