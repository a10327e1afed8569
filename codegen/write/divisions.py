"""Routes each division in a user's C++ through the checks of engine/declared/checked.h."""

import re

from ..read.code import TOKEN

# In a directive other than #define, a slash is part of a path or of preprocessor arithmetic.
_DIRECTIVE = re.compile(r"[ \t]*#(?![ \t]*define\b)")


def with_checked_divisions(text: str) -> str:
    """Adds a check to each `/` and `%`. Comments, strings and line numbers do not change."""
    pieces = []
    done = 0
    previous = ""
    is_directive = False
    for match in TOKEN.finditer(text):
        token, end = match[0], match.end()
        if not previous or "\n" in text[done : match.start()]:
            is_directive = bool(_DIRECTIVE.match(text, match.start()))
        is_division = token in ("/", "%") and previous != "operator" and not is_directive
        if is_division and text.startswith("=", end):
            end += 1
            pieces.append(f"{text[done:end]} _checked() =")
        elif is_division:
            pieces.append(f"{text[done:end]} _checked() {token}")
        else:
            pieces.append(text[done:end])
        done, previous = max(done, end), token
    return "".join(pieces) + text[done:]
