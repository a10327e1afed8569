"""Keeps the macros of C's headers, such as M_PI and errno, from replacing a declared name."""

import re
from collections.abc import Iterable

_HEADING = "// Declared names, which a header may have taken for macros."
# The first can never be a macro. The generated code needs the second, which expands to a name.
_LEFT_ALONE = ("defined", "TYPEDCOPY_ISA")


def undefine(names: Iterable[str]) -> list[str]:
    """Lines to stand after the last #include."""
    return [_HEADING, *(f"#undef {n}" for n in dict.fromkeys(names) if n not in _LEFT_ALONE)]


def undefine_types(names: Iterable[str]) -> list[str]:
    """For the table's many names. One with a word like `Float` in it is no macro of C's."""
    suspects = [name for name in names if not re.search(r"[A-Z][a-z]{2}", name)]
    return ["", *undefine(suspects)] if suspects else []
