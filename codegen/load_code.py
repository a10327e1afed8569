"""The names and the C++ in a declaration file. Neither may change the code around it."""

import keyword
import re
from collections.abc import Collection

from .document import Value
from .model import Code

_CPP_KEYWORDS = """alignas alignof and_eq asm auto bitand bitor bool case catch char char8_t
char16_t char32_t co_await co_return co_yield compl concept const const_cast consteval constexpr
constinit decltype default delete do double dynamic_cast enum explicit export extern false float
friend goto inline int long mutable namespace new noexcept not_eq nullptr operator or_eq private
protected public register reinterpret_cast requires short signed sizeof static static_assert
static_cast struct switch template this thread_local throw true typedef typeid typename union
unsigned using virtual void volatile wchar_t xor xor_eq"""

_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_TOKEN = re.compile(
    r"""  //[^\n]* | /\*.*?\*/          # comments
        | "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*'
        | \d[\w.']* | \w+ | /\* | \S""",
    re.VERBOSE | re.DOTALL,
)


def identifier(value: Value, taken: Collection[str] = (), in_cpp: bool = True) -> str:
    """The key of a value, as a name in Python and perhaps in C++."""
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


def _tokens(value: Value) -> list[str]:
    """Of C++ that closes all it opens."""
    if value.tagged:
        raise value.error(f"YAML reads the ! that starts {value.name} as a tag; put it in quotes")
    if not isinstance(value.data, str) or not value.text():
        raise value.expected("C++")
    if value.text().endswith("\\"):
        raise value.error(f"{value.name} ends in a backslash")
    tokens = [t for t in _TOKEN.findall(value.text()) if t == "/*" or t[:2] not in ("//", "/*")]
    awaited: list[str] = []
    for token in tokens:
        if token in _CLOSERS:
            awaited.append(_CLOSERS[token])
        elif token in ("/*", '"', "'"):
            raise value.error(f"{value.name} opens a {token} that it does not close")
        elif token in _CLOSERS.values() and (not awaited or awaited.pop() != token):
            raise value.error(f"{value.name} has a {token} that closes nothing")
    if awaited:
        raise value.error(
            f"{value.name} lacks a {awaited[-1]}; if YAML cut it at a comma, put it in quotes"
        )
    return tokens


def statements(value: Value) -> Code:
    names = tuple(sorted({token for token in _tokens(value) if token.isidentifier()}))
    assert isinstance(value.data, str)
    text = value.data.rstrip().replace("\N{NO-BREAK SPACE}", " ")  # as pasting from a page leaves
    return Code(text, names, value.where.path, value.text_line or value.where.line)


def expression(value: Value) -> Code:
    if ";" in _tokens(value)[-1:]:
        raise value.error(f"{value.name} must be an expression, without a ;")
    return statements(value)
