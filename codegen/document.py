"""YAML as a tree of values that know their file and line.

Scalars stay text until a field asks for a type, so YAML's guesses (`no` is false, `1e-3` is a
string, `010` is eight) never apply.
"""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import yaml

MAX_BYTES = 1 << 18
MAX_DEPTH = 32
MAX_VALUES = 100_000  # once aliases are expanded

T = TypeVar("T")

_BOOLEANS = {"true": True, "false": False, "yes": True, "no": False, "on": True, "off": False}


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

    def error(self, message: str) -> DeclarationError:
        return self.where.error(message)

    def expected(self, what: str) -> DeclarationError:
        match self.data:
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
        number = r"[-+]?(\d{1,15}\.?\d*|\.\d+)([eE][-+]?\d)?"
        is_number = isinstance(self.data, str) and re.fullmatch(number, self.text(), re.ASCII)
        if not (is_number and float(self.text()).is_integer()):
            raise self.expected("a whole number")
        return int(float(self.text()))

    def number(self) -> complex:
        """An int, a float or a complex number, or a bool, as YAML or Python spells it."""
        if isinstance(self.data, str):
            text = re.sub(r"\.(inf|nan)$", r"\1", self.text().lower()).replace(" + ", "+")
            for parse in int, float, complex, _BOOLEANS.__getitem__:
                with suppress(KeyError, ValueError):
                    return parse(text)
        raise self.expected("a number")

    def boolean(self) -> bool:
        if not isinstance(self.data, str) or self.text().lower() not in _BOOLEANS:
            raise self.expected("true or false")
        return _BOOLEANS[self.text().lower()]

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

    def items(self) -> tuple[Value, ...]:
        """Of a list. One item needs no brackets."""
        if isinstance(self.data, str):
            return (self,)
        if not isinstance(self.data, tuple):
            raise self.expected("a list")
        return self.data

    def named(self) -> list[Value]:
        """Of a mapping. A list of bare names is short for a mapping without values."""
        if isinstance(self.data, Mapping):
            return list(self.data.values())
        return [Value(item.text(), item.where, None) for item in self.items()]

    def fields(self, required: Iterable[str], optional: Iterable[str] = ()) -> dict[str, Value]:
        """The entries of a record, by lower-case key."""
        known = [*required, *optional]
        fields = {key.lower(): value for key, value in self.entries().items()}
        for key, value in fields.items():
            if key not in known:
                raise value.error(f"unknown key {value.name!r} in {self.name}; {hint(key, known)}")
        for key in required:
            if key not in fields:
                raise self.error(f"{self.name} lacks the key {key!r}")
        return fields


class _Composer(yaml.SafeLoader):
    """Refuses deep nesting before Python's recursion limit does."""

    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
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

    def locate(self, node: yaml.Node) -> Location:
        return Location(self.path, node.start_mark.line + 1)

    def value(self, name: str, where: Location, node: yaml.Node, depth: int) -> Value:
        self.values += 1
        if self.values > MAX_VALUES:
            raise where.error(f"more than {MAX_VALUES:,} values once aliases are expanded")
        if depth > MAX_DEPTH:
            raise where.error(f"aliases nest more than {MAX_DEPTH} levels deep, or form a cycle")
        if isinstance(node, yaml.MappingNode):
            return Value(name, where, self.mapping(name, node, depth + 1))
        if isinstance(node, yaml.SequenceNode):
            items = (self.value(name, self.locate(item), item, depth + 1) for item in node.value)
            return Value(name, where, tuple(items))
        text = None if node.tag.endswith(":null") else node.value
        is_block = isinstance(node, yaml.ScalarNode) and node.style in ("|", ">")
        line = self.locate(node).line + is_block
        return Value(name, where, text, line, tagged=node.tag.startswith("!"))

    def mapping(self, name: str, node: yaml.MappingNode, depth: int) -> dict[str, Value]:
        own: dict[str, Value] = {}
        merged: dict[str, Value] = {}
        for key, child in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self.locate(key).error(f"a key in {name} must be plain text")
            value = self.value(key.value.strip(), self.locate(key), child, depth)
            if key.tag.endswith(":merge"):
                for base in value.data if isinstance(value.data, tuple) else (value,):
                    for inherited in base.entries().values():
                        merged.setdefault(inherited.name.lower(), inherited)
            elif (first := own.setdefault(value.name.lower(), value)) is not value:
                raise value.error(
                    f"duplicate key {value.name!r} in {name}; it is on line {first.where.line} too"
                )
        return {value.name: value for value in (merged | own).values()}


def read(path: Path) -> Value:
    """The one document in a YAML file."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise DeclarationError(f"{path}: {error.strerror}") from None
    start = Location(path, 1)
    if len(raw) > MAX_BYTES:
        raise start.error(f"the file is larger than {MAX_BYTES >> 10} KiB")
    try:
        # YAML allows a tab at the end of a line, where nobody can see it; PyYAML does not.
        root = yaml.compose(
            re.sub(rb"(?<![ \t])[ \t]+(?=\r?$)", b"", raw, flags=re.MULTILINE), _Composer
        )
    except yaml.reader.ReaderError as error:
        where = Location(path, raw.count(b"\n", 0, error.position) + 1)
        raise where.error(f"unreadable text ({error.reason}); save the file as UTF-8") from None
    except yaml.MarkedYAMLError as error:
        where = Location(path, error.problem_mark.line + 1 if error.problem_mark else 1)
        if "'\\t'" in str(error.problem):
            raise where.error("YAML does not allow a tab here; use spaces") from None
        problem = ", ".join(filter(None, (error.context, error.problem)))
        if problem.startswith("mapping values are not allowed"):
            problem += "; check the indentation, or put text that holds a colon in quotes"
        elif problem.startswith("while parsing a flow"):
            problem += "; within braces or brackets, text that holds any of []{},:? needs quotes"
        raise where.error(problem) from None
    if root is None:
        raise start.error("the file is empty")
    return _Expander(path).value("the file", start, root, 0)
