"""The names and the C++ in a declaration file. Neither may change the code around it."""

import keyword
import re
from collections.abc import Collection, Iterator
from functools import lru_cache

from ..model import Code
from .document import Value

_CPP_KEYWORDS = """alignas alignof and_eq asm auto bitand bitor bool case catch char char8_t
char16_t char32_t co_await co_return co_yield compl concept const const_cast consteval constexpr
constinit decltype default delete do double dynamic_cast enum explicit export extern false float
friend goto inline int long mutable namespace new noexcept not_eq nullptr operator or_eq private
protected public register reinterpret_cast requires short signed sizeof static static_assert
static_cast struct switch template this thread_local throw true typedef typeid typename union
unsigned using virtual void volatile wchar_t xor xor_eq"""

_CLOSERS = {"(": ")", "[": "]", "{": "}"}
TOKEN = re.compile(
    r"""  //[^\n]* | /\*.*?\*/          # comments
        | "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*'
        | \d[\w.']* | \w+ | /\* | \S""",
    re.VERBOSE | re.DOTALL,
)


def identifier(value: Value, taken: Collection[str] = (), in_cpp: bool = True) -> str:
    """Returns the key of a value, once it is known to be a valid name in Python (and in C++)."""
    name = value.name
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name):
        raise value.error(
            f"the name {name!r} must be an identifier: a letter, then letters, digits or _"
        )
    if keyword.iskeyword(name) or (in_cpp and name in _CPP_KEYWORDS.split()):
        language = "Python" if keyword.iskeyword(name) else "C++"
        raise value.error(f"the name {name!r} is a keyword of {language}; choose another")
    if name in taken:
        raise value.error(f"the name {name!r} is already taken; choose another")
    return name


class _Malformed(Exception):
    """Says what is wrong with a piece of C++, as the rest of a sentence about it."""


def _tokens(text: str) -> Iterator[str]:
    """Yields the tokens of C++, except comments. Raises for an unmatched bracket or quote."""
    awaited: list[str] = []
    # Tokens are matched lazily, since each unclosed quote or comment costs a search to the end.
    for match in TOKEN.finditer(text):
        token = match[0]
        if token in ("/*", '"', "'"):
            raise _Malformed(f"opens a {token} that it does not close")
        if token in _CLOSERS:
            awaited.append(_CLOSERS[token])
        elif token in _CLOSERS.values() and (not awaited or awaited.pop() != token):
            raise _Malformed(f"has a {token} that closes nothing")
        if not token.startswith(("//", "/*")):
            yield token
    if awaited:
        raise _Malformed(f"lacks a {awaited[-1]}; if YAML cut it at a comma, put it in quotes")


@lru_cache(maxsize=1024)  # aliases can repeat a long text hundreds of times
def _names(text: str, is_expression: bool) -> tuple[str, ...]:
    if half := re.search(r"[\ud800-\udfff]", text):
        raise _Malformed(f"holds {half[0]!r}, which is half a character; type the character itself")
    if text.endswith("\\"):
        raise _Malformed("ends in a backslash")
    tokens = list(_tokens(text))
    if is_expression and tokens[-1:] == [";"]:
        raise _Malformed("must be an expression, without a ;")
    return tuple(sorted({token for token in tokens if token.isidentifier()}))


def _code(value: Value, is_expression: bool) -> Code:
    if value.tagged:
        raise value.error(f"YAML reads the ! that starts {value.name} as a tag; put it in quotes")
    if not isinstance(value.data, str) or not value.text():
        raise value.expected("C++")
    try:
        names = _names(value.text(), is_expression)
    except _Malformed as problem:
        raise value.error(f"{value.name} {problem}") from None
    text = value.data.rstrip().replace("\N{NO-BREAK SPACE}", " ")  # from pasted web pages
    text = re.sub(r"\r\n?", "\n", text)  # a compiler also ends a line at a lone \r
    return Code(text, names, value.where.path, value.text_line or value.where.line)


def statements(value: Value) -> Code:
    return _code(value, is_expression=False)


def expression(value: Value) -> Code:
    return _code(value, is_expression=True)
