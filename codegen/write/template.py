"""`string.Template`, extended just enough for code."""

import re
import string
import textwrap
from collections.abc import Iterable


class Fragment:
    """A placeholder that stands alone on its line takes whole lines, indented as it is.

    A list is joined by newlines there, and by commas anywhere else. Substituted text is never
    scanned again, so a `$` in it stays a `$`.
    """

    _ALONE = re.compile(r"( *)\$\{(\w+)\}")

    def __init__(self, text: str) -> None:
        self._lines = text.strip("\n").split("\n")

    def __call__(self, **values: str | int | Iterable[str]) -> str:
        lists = {k: [str(v)] if isinstance(v, str | int) else list(v) for k, v in values.items()}
        inline = {name: ", ".join(items) for name, items in lists.items()}
        lines = []
        for line in self._lines:
            if alone := self._ALONE.fullmatch(line):
                lines += [textwrap.indent(item, alone[1]) for item in lists[alone[2]]]
            else:
                lines.append(string.Template(line).substitute(inline))
        return "\n".join(lines)
