"""YAML as a tree of values that know their file and line.

Scalars stay text until a field asks for a type, so YAML's guesses (`no` is false, `1e-3` is a
string, `010` is eight) never apply.
"""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import yaml

from .number import BOOLEANS, parse_number

MAX_BYTES = 1 << 18
MAX_DEPTH = 32
# These limits apply to the document after its aliases are expanded.
MAX_VALUES = 100_000
MAX_CHARACTERS = 1 << 26

T = TypeVar("T")


class DeclarationError(ValueError):
    """A mistake in a declaration file. The message says where, what and how to mend it."""


@dataclass(frozen=True)
class Location:
    path: Path
    line: int

    def __str__(self) -> str:
        return f"{self.path}:{self.line}"

    def error(self, message: str) -> DeclarationError:
        return DeclarationError(f"{self}: {message}")


def hint(word: str, known: Collection[str]) -> str:
    """The end of a message about a word that is not among the known ones."""
    folded = {name.lower(): name for name in reversed(list(known))}
    if close := difflib.get_close_matches(word.lower(), folded, n=1):
        return f"did you mean {folded[close[0]]!r}?"
    return f"expected one of {', '.join(known)}"


@dataclass(frozen=True)
class Value:
    name: str  # the key that it stands under
    where: Location
    data: str | tuple[Value, ...] | Mapping[str, Value] | None
    text_line: int = 0  # where its text starts
    tagged: bool = False  # YAML took a leading `!word` off its text
    null: str = ""  # the word that YAML took to mean nothing
    layer: int = 0  # of the entries that merge keys bring together, the lowest layer wins

    def error(self, message: str) -> DeclarationError:
        return self.where.error(message)

    def expected(self, what: str) -> DeclarationError:
        match self.data:
            case None if self.null.isalpha():
                found = f"nothing, which is what {self.null} means unless it is in quotes"
            case None:
                found = "nothing"
            case str():
                found = repr(self.data)
            case tuple():
                found = "a list"
            case _:
                found = "a mapping"
        return self.error(f"{self.name} must be {what}, not {found}")

    def text(self) -> str:
        if not isinstance(self.data, str):
            raise self.expected("text")
        return self.data.strip()

    def integer(self) -> int:
        number = parse_number(self.data) if isinstance(self.data, str) else None
        if number is None or isinstance(number, bool) or number.imag or number.real % 1:
            raise self.expected("a whole number")
        if abs(number.real) >= 1 << 63:
            raise self.expected("a whole number that fits in 64 bits")
        return int(number.real)

    def number(self) -> complex:
        if not isinstance(self.data, str) or (number := parse_number(self.data)) is None:
            raise self.expected("a number")
        return number

    def boolean(self) -> bool:
        if not isinstance(self.data, str) or self.text().lower() not in BOOLEANS:
            raise self.expected("true or false")
        return BOOLEANS[self.text().lower()]

    def choice(self, options: Mapping[str, T]) -> T:
        """The option that the text names, in any letter case, with or without `torch.`."""
        word = self.text().lower().removeprefix("torch.")
        for name, option in options.items():
            if name.lower() == word:
                return option
        raise self.error(f"unknown value {self.text()!r} for {self.name}; {hint(word, options)}")

    def entries(self) -> Mapping[str, Value]:
        if not isinstance(self.data, Mapping):
            raise self.expected("a mapping of `name: value` lines")
        return self.data

    def entries_by(self, meaning: Callable[[Value], str]) -> dict[str, Value]:
        """Returns a mapping's entries by the `meaning` of each key, which may have synonyms."""
        entries: dict[str, Value] = {}
        for value in self.entries().values():
            other = entries.setdefault(key := meaning(value), value)
            if value.layer < other.layer:
                entries[key] = value
            elif value.layer == other.layer and value is not other:
                raise _duplicate(value, other, self.name)
        return entries

    def entries_in_any_case(self) -> dict[str, Value]:
        """Returns a mapping's entries by lower-case key."""
        return self.entries_by(lambda value: value.name.lower())

    def items(self) -> tuple[Value, ...]:
        """Returns the items of a list. A single item may be written without brackets."""
        if isinstance(self.data, str):
            return (self,)
        if not isinstance(self.data, tuple):
            raise self.expected("a list")
        return self.data

    def named(self) -> list[Value]:
        """Returns the entries of a mapping. A list of names counts as a mapping without values."""
        if isinstance(self.data, Mapping):
            return list(self.data.values())
        return [Value(item.text(), item.where, None) for item in self.items()]

    def fields(self, required: Iterable[str], optional: Iterable[str] = ()) -> dict[str, Value]:
        """The entries of a record, by lower-case key."""
        known = [*required, *optional]
        fields = self.entries_in_any_case()
        for key, value in fields.items():
            if key not in known:
                raise value.error(f"unknown key {value.name!r} in {self.name}; {hint(key, known)}")
        for key in required:
            if key not in fields:
                raise self.error(f"{self.name} lacks the key {key!r}")
        return fields


def _duplicate(value: Value, first: Value, parent: str) -> DeclarationError:
    return value.error(
        f"duplicate key {value.name!r} in {parent}; it is on line {first.where.line} too"
    )


class _Composer(yaml.SafeLoader):
    """PyYAML, made to accept trailing tabs and `- 1`, and to give every error a line."""

    depth = 0

    def __init__(self, raw: bytes) -> None:
        super().__init__(raw)
        # YAML allows a tab at the end of a line, where nobody can see it; PyYAML does not.
        self.buffer = re.sub(r"(?<![ \t])[ \t]+(?=[\r\n\0])", "", self.buffer)

    def check_printable(self, data: str) -> None:
        if found := self.NON_PRINTABLE.search(data):
            mark = yaml.Mark("", 0, data.count("\n", 0, found.start()), 0, None, 0)
            problem = f"YAML does not allow {found[0]!r}; remove it, or save the file as UTF-8"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=mark)

    def fetch_block_entry(self) -> None:
        """Where no list can start, as in `alpha: - 1`, a dash is a minus sign."""
        if self.flow_level or not self.allow_simple_key:
            self.fetch_plain()
        else:
            super().fetch_block_entry()

    def fetch_more_tokens(self) -> None:
        try:
            super().fetch_more_tokens()
        except (OverflowError, ValueError):  # from "\UFFFFFFFF", or a %YAML of endless digits
            problem = "the number in this escape or directive is too large"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=self.get_mark()) from None

    def compose_node(self, parent: Any, index: Any) -> Any:
        """Refuses deep nesting before Python's recursion limit does."""
        self.depth += 1
        if self.depth > MAX_DEPTH:
            problem = f"nested more than {MAX_DEPTH} levels deep"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=self.get_mark())
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


class _Expander:
    """Turns YAML nodes into values, expanding aliases and merge keys within the limits."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.values = 0
        self.characters = 0

    def locate(self, node: yaml.Node) -> Location:
        return Location(self.path, node.start_mark.line + 1)

    def value(
        self, name: str, where: Location, node: yaml.Node, depth: int, layer: int = 0
    ) -> Value:
        self.values += 1
        if self.values > MAX_VALUES:
            raise where.error(f"more than {MAX_VALUES:,} values once aliases are expanded")
        if depth > MAX_DEPTH:
            raise where.error(f"aliases nest more than {MAX_DEPTH} levels deep, or form a cycle")
        if isinstance(node, yaml.MappingNode):
            return Value(name, where, self.mapping(name, node, depth + 1), layer=layer)
        if isinstance(node, yaml.SequenceNode):
            items = (self.value(name, self.locate(item), item, depth + 1) for item in node.value)
            return Value(name, where, tuple(items), layer=layer)
        text, tagged = self.text(node, where), node.tag.startswith("!")
        if node.tag.endswith(":null"):
            return Value(name, where, None, tagged=tagged, null=text, layer=layer)
        is_block = isinstance(node, yaml.ScalarNode) and node.style in ("|", ">")
        text_line = self.locate(node).line + (1 if is_block else 0)
        return Value(name, where, text, text_line, tagged, layer=layer)

    def text(self, node: yaml.Node, where: Location) -> str:
        text: str = node.value
        self.characters += len(text)
        if self.characters > MAX_CHARACTERS:
            raise where.error(f"more than {MAX_CHARACTERS >> 20} MiB once aliases are expanded")
        return text

    def mapping(self, name: str, node: yaml.MappingNode, depth: int) -> dict[str, Value]:
        # The count is a precedence: a mapping is visited before those that it merges, in order.
        layer = self.values
        own: dict[str, Value] = {}
        merged: dict[str, Value] = {}
        for key, child in node.value:
            where = self.locate(key)
            if not isinstance(key, yaml.ScalarNode):
                raise where.error(f"a key in {name} must be plain text")
            value = self.value(self.text(key, where).strip(), where, child, depth, layer)
            if key.tag.endswith(":merge"):
                for base in value.data if isinstance(value.data, tuple) else (value,):
                    for inherited in base.entries().values():
                        merged.setdefault(inherited.name, inherited)
            elif (first := own.setdefault(value.name, value)) is not value:
                raise _duplicate(value, first, name)
        return merged | own


def _explained(error: yaml.MarkedYAMLError) -> str:
    """PyYAML's words, and the likely cause where they do not give it."""
    problem = ", ".join(filter(None, (error.context, error.problem)))
    if "'\\t'" in problem:
        return "YAML does not allow a tab here; use spaces"
    text = (error.problem_mark.buffer or "") if error.problem_mark else ""
    if found := re.search(r"(:|^ *)\N{NO-BREAK SPACE}", text, re.MULTILINE):
        line = text.count("\n", 0, found.end()) + 1
        return f"{problem}; line {line} has a no-break space where YAML needs a plain one"
    if problem.startswith("mapping values are not allowed"):
        return f"{problem}; check the indentation, or put text that holds a colon in quotes"
    if problem.startswith("while parsing a flow"):
        return f"{problem}; in braces or brackets, text that holds any of []{{}},:? needs quotes"
    return problem


def read(path: Path) -> Value:
    """The one document in a YAML file."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise DeclarationError(f"{path}: {error.strerror}") from None
    except ValueError:
        raise DeclarationError(f"{str(path)!r} cannot be the name of a file") from None
    start = Location(path, 1)
    if len(raw) > MAX_BYTES:
        raise start.error(f"the file is larger than {MAX_BYTES >> 10} KiB")
    try:
        root = yaml.compose(raw, _Composer)
    except yaml.reader.ReaderError as error:
        where = Location(path, raw.count(b"\n", 0, error.position) + 1)
        raise where.error(f"unreadable text ({error.reason}); save the file as UTF-8") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise Location(path, line).error(_explained(error)) from None
    if root is None:
        raise start.error("the file is empty")
    return _Expander(path).value("the file", start, root, 0)
