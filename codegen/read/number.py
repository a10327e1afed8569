"""Numbers as people type them in YAML or Python."""

import re
from contextlib import suppress

BOOLEANS = {"true": True, "false": False, "yes": True, "no": False, "on": True, "off": False}

_DASHES = str.maketrans("\N{MINUS SIGN}\N{EN DASH}", "--")  # as in text pasted from a web page


def parse_number(text: str) -> complex | None:
    """An int, a float or a complex number, or a bool. None if the text is none of these."""
    text = " ".join(text.lower().translate(_DASHES).split())
    text = re.sub(r" ?([-+]) ?", r"\1", text).replace("+-", "-")
    text = re.sub(r"\.(inf|nan)$", r"\1", text)
    # Plain `int` is tried first, so that 010 is ten.
    for parse in int, _with_base, float, complex, _imaginary_first, BOOLEANS.__getitem__:
        with suppress(KeyError, OverflowError, ValueError):
            return parse(text)
    return None


def _with_base(text: str) -> int:
    number = int(text, 0)
    float(number)  # raises if the number is too large for any scalar type, or even to print
    return number


def _imaginary_first(text: str) -> complex:
    return complex(re.sub(r"^(\(?)([^j]*j)([-+][^)]*)", r"\1\3+\2", text).replace("+-", "-"))
