"""Keeps the macros of C's headers, such as M_PI and errno, from replacing a declared name."""

import re
from collections.abc import Iterable

_HEADING = "// Declared names, which a header may have taken for macros."
# `defined` can never be a macro, and the generated code needs the macro TYPEDCOPY_ISA.
_LEFT_ALONE = ("defined", "TYPEDCOPY_ISA")


def undefine(names: Iterable[str]) -> list[str]:
    """Returns an #undef for each name. The lines belong after the last #include."""
    return [_HEADING, *(f"#undef {n}" for n in dict.fromkeys(names) if n not in _LEFT_ALONE)]


def undefine_types(names: Iterable[str]) -> list[str]:
    """As `undefine`, but skips names with a word like `Float` in them, as no C macro has one."""
    suspects = [name for name in names if not re.search(r"[A-Z][a-z]{2}", name)]
    return ["", *undefine(suspects)] if suspects else []
