"""The user's commands and flags, less those that could change a value or break the build.

Most flags need no attention, since ours come after them and the last one counts. Dropped here are
those that have no opposite in both g++ and clang, or whose opposite does not undo them.
"""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from .programs import BuildError

_DROPPED = re.compile(
    r"""
    # Arithmetic. Some of these also link code that sets the whole process's floating-point mode.
      -f[\w-]*(math|fp-|float-store|precision|signed-zeros|nans|infinities|approx-func).*
    | -f(no-)?(cx-|complex-arithmetic|trapv).* | .*\bcrt(fastmath|prec\d+)\.o
    # Processor flags: each instruction set has its own, and the baseline must have none.
    | -m(?!branch-protection|(no-)?omit-leaf-frame-pointer).*
    # -O2 would only undo our -O3. Without inlining, baseline code could call AVX code.
    | -O(?![13]$).* | -fno-inline | -fwhole-program
    # The language and the layout of types, which torch and archives built earlier share with us.
    | -f(no-)?((un)?signed-char|short-|pack-struct|abi-version|threadsafe-statics|freestanding).*
    | -stdlib=.* | (-Wp,)?-[DU]_GLIBCXX_(USE_CXX11_ABI|DEBUG|PARALLEL).*
    # Other compilers and other torch releases have other warnings.
    | -Werror.* | -pedantic-errors
    """,
    re.VERBOSE,
)
_PATH = re.compile(
    r"(-[ILB]|-i(?:system|quote|dirafter|nclude)|--(?:sysroot|gcc-toolchain)=|--?specs=|(?!-))(.+)"
)
_NAMES_NO_FILE = ("-D", "-U", "-l")
# Each hands the next word to another program, where it means something else.
_FORWARDING = ("-Xlinker", "-Xassembler", "-mllvm")


def _split(text: str, origin: str) -> Iterator[str]:
    try:
        split = shlex.split(text)
    except ValueError as error:
        raise BuildError(f"{origin} is not quoted as a shell would: {str(error).lower()}") from None
    for word in split:
        if word.startswith("@") and os.path.isfile(word[1:]):
            yield from _split(Path(word[1:]).read_text(), word[1:])
        else:
            yield word


def _anchored(before: str, word: str) -> str:
    """Makes a relative path in a flag absolute, since compilers run in the build folder."""
    match = _PATH.fullmatch(word)
    is_on_path = not before.startswith("-") and re.fullmatch(r"\w[\w+-]*", word)
    if not match or is_on_path or not os.path.exists(match[2]):
        return word
    return match[1] + str(Path(match[2]).absolute())


def words(variable: str) -> list[str]:
    """Splits an environment variable, reading response files and making paths absolute."""
    joined: list[str] = []
    for word in _split(os.environ.get(variable, ""), variable):
        if joined and joined[-1] in _NAMES_NO_FILE:
            joined[-1] += word
        else:
            joined.append(word)
    return list(map(_anchored, ["", *joined], joined))


def is_dropped(flag: str) -> bool:
    return bool(_DROPPED.fullmatch(flag))


def kept(flags: Sequence[str]) -> list[str]:
    result: list[str] = []
    for before, flag in zip(["", *flags], flags):
        if flag in _FORWARDING or before in _FORWARDING or not is_dropped(flag):
            result.append(flag)
        elif before in ("-Xclang", "-Xpreprocessor"):
            result.pop()
    return result


def instruments() -> list[str]:
    """The sanitizer and profiler flags. Every run calls this, so bad quoting must not raise."""
    text = " ".join(os.environ.get(name, "") for name in ("CXX", "CXXFLAGS", "NVCCFLAGS"))
    return re.findall(r"-fsanitize=[\w,-]+|--coverage|-fprofile-(?:arcs|(?:instr-)?generate)", text)
