"""Finds how a body uses each tensor: see Access in engine/declared/body.h.

Most bodies only read and assign single elements. Those can be converted one at a time, so the
tensor stays as it is stored. Any other use needs the whole tensor in the computed type.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from ..read.code import TOKEN

_ASSIGNMENT = re.compile(r"[-+*/%&|^]?=(?!=)")
_OTHER_WRITE = re.compile(r"\+\+|--|<<=|>>=|\.")
_BEFORE_STATEMENT = "", ";", "{", "}", ")", "else"


class Use(Enum):
    READ = auto()
    ASSIGN = auto()  # with a plain =
    MODIFY = auto()  # with += or the like
    OTHER = auto()


@dataclass(frozen=True)
class _Mention:
    name: str
    use: Use
    end: int  # of the name, in the text
    first: int  # the indices of its first token, and of the one after its last
    after: int


class Accesses:
    def __init__(
        self,
        text: str,
        inputs: Collection[str],
        updated: Collection[str],
        outputs: Collection[str],
    ) -> None:
        self._text = text
        self._tokens = [x for x in TOKEN.finditer(text) if not x[0].startswith(("//", "/*"))]
        self._mentions = list(self._find({*inputs, *updated, *outputs}))
        # An output that is read back, or added to, must not be rounded before the end.
        allowed = {name: {Use.READ} for name in inputs}
        allowed |= {name: {Use.READ, Use.ASSIGN, Use.MODIFY} for name in updated}
        allowed |= {name: {Use.ASSIGN} for name in outputs}
        self.whole = {each.name for each in self._mentions if each.use not in allowed[each.name]}

        # A run without its writes takes the same course, unless something reads what they wrote.
        writes = [each for each in self._mentions if each.name in {*updated, *outputs}]
        self.can_rehearse = bool(updated) and all(
            each.name not in self.whole and each.use != Use.READ and self._starts_statement(each)
            for each in writes
        )

    def of(self, name: str, loops: Sequence[str]) -> str:
        """The name of the tensor's Access."""
        if name in self.whole:
            return "Whole"
        own_indices = f"({','.join(loops)})"
        is_covered = any(
            each.name == name
            and each.use == Use.ASSIGN
            and "".join(map(self._word, range(each.first + 1, each.after))) == own_indices
            and self._is_always_run(each)
            for each in self._mentions
        )
        return "EachPoint" if is_covered and not self._may_hide(loops) else "ByElement"

    def _is_always_run(self, mention: _Mention) -> bool:
        before = Counter(map(self._word, range(mention.first)))
        return (
            self._word(mention.first - 1) in ("", ";", "}")
            and (before["("], before["{"]) == (before[")"], before["}"])
            and not (before["return"] or before["goto"] or before["#"])
        )

    def _may_hide(self, names: Collection[str]) -> bool:
        """Whether the code may declare one of these names anew."""
        return any(
            token[0] in names and self._word(i + 1) in ("=", "{", "(")
            for i, token in enumerate(self._tokens)
        )

    def _starts_statement(self, mention: _Mention) -> bool:
        return self._word(mention.first - 1) in _BEFORE_STATEMENT

    def rewritten(self) -> str:
        """The text, with the calls that ConvertingTensor needs. Line numbers do not change."""
        mentions = {each.first: each for each in self._mentions if each.name not in self.whole}
        calls = {each.end: "._element" for each in mentions.values() if each.use != Use.READ}
        for target in mentions.values():
            source = mentions.get(target.after + 1)
            is_move = source and source.use == Use.READ and self._word(source.after) == ";"
            if target.use == Use.ASSIGN and self._starts_statement(target) and source and is_move:
                calls[source.end] = "._stored"
        text = self._text
        for end in sorted(calls, reverse=True):
            text = text[:end] + calls[end] + text[end:]
        return text

    def _word(self, index: int) -> str:
        return self._tokens[index][0] if 0 <= index < len(self._tokens) else ""

    def _find(self, names: Collection[str]) -> Iterator[_Mention]:
        closers, opened = {}, []
        for i, token in enumerate(self._tokens):
            if token[0] == "(":
                opened.append(i)
            elif token[0] == ")":
                closers[opened.pop()] = i
        for i, token in enumerate(self._tokens):
            is_shape = self._word(i + 1) == "." and self._word(i + 2) == "size"
            if token[0] not in names or self._word(i - 1) == "." or is_shape:
                continue
            after = closers.get(i + 1, i) + 1
            use = self._use(i, after) if i + 1 in closers else Use.OTHER
            yield _Mention(token[0], use, token.end(), i, after)

    def _use(self, first: int, after: int) -> Use:
        """How the call between these tokens is used."""
        lead = first - 1
        while self._word(lead) == "(":
            lead -= 1
        before = self._word(lead - 1) + self._word(lead)
        takes_address = self._word(lead) == "&" and before != "&&"
        takes_reference = self._word(lead) in ("=", "{") and self._word(lead - 2) == "&"
        if takes_address or takes_reference or before in ("++", "--"):
            return Use.OTHER
        if after == len(self._tokens):
            return Use.READ
        position = self._tokens[after].start()
        if assignment := _ASSIGNMENT.match(self._text, position):
            return Use.ASSIGN if assignment[0] == "=" else Use.MODIFY
        return Use.OTHER if _OTHER_WRITE.match(self._text, position) else Use.READ
