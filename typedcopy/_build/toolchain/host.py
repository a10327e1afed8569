"""The C++ compiler and the archiver."""

import os
import platform
import re
import shutil
from functools import cache

from ..store import digest
from . import flags, programs
from .programs import BuildError

# These follow the user's flags, which thus can change neither a value nor the libraries' ABI.
FIXED = (
    *("-fno-fast-math", "-ffp-contract=off"),
    *("-fPIC", "-fvisibility=hidden", "-fexceptions", "-frtti"),
    "-fno-lto",  # another compiler may link our archives
    "-fstack-clash-protection",  # so that no frame can jump the guard page
)
WARNINGS = ("-Wall", "-Wextra")
PLAIN = "plain"  # the variant that any process on this machine can load

_OLDEST = {"clang": 14, "g++": 12}
_ADVICE = f"install g++ {_OLDEST['g++']} or later, or name another compiler in CXX"


def _command(variable: str, default: str, what: str, advice: str) -> list[str]:
    program, *rest = flags.words(variable) or [default]
    if not (path := shutil.which(program)):
        raise BuildError(f"there is no {what} named {program!r}: {advice}")
    return [os.path.abspath(path), *rest]


def compiler() -> list[str]:
    program, *rest = _command("CXX", "c++", "C++ compiler", _ADVICE)
    return [program, *flags.kept(rest)]


def archiver() -> list[str]:
    return _command("AR", "ar", "archiver", "install binutils, or name another in AR")


def user_flags() -> list[str]:
    return flags.kept(flags.words("CXXFLAGS"))


def ignored_flags() -> list[str]:
    given = *flags.words("CXX")[1:], *flags.words("CXXFLAGS")
    used = "-O2", *flags.kept(given)
    return [flag for flag in given if flag not in used]


def _macros(*more: str) -> dict[str, str]:
    question = *more, "-dM", "-E", "-x", "c++", os.devnull
    answer = programs.ask([*compiler(), *user_flags()], *question)
    return dict(re.findall(r"^#define (\w+) (.*)", answer, re.MULTILINE))


def family() -> str:
    """Returns "g++" or "clang". Raises if the compiler is neither, or is too old."""
    macros = _macros()
    name, macro = ("clang", "__clang_major__") if "__clang__" in macros else ("g++", "__GNUC__")
    if macro not in macros:
        raise BuildError(f"{compiler()[0]} is neither g++ nor clang: {_ADVICE}")
    if int(macros[macro]) < _OLDEST[name]:
        raise BuildError(f"{compiler()[0]} is {name} {macros[macro]}, which is too old: {_ADVICE}")
    return name


def identity() -> str:
    """Changes whenever the same sources might compile to something else."""
    name = family()
    if _macros("-std=c++20", *FIXED).get("__FINITE_MATH_ONLY__") == "1":
        raise BuildError(f"{compiler()[0]} insists on fast math, which changes values: {_ADVICE}")
    return digest([name, programs.identity(compiler()), *user_flags()])


@cache
def _triple(*command: str) -> str:
    return programs.ask(command, "-dumpmachine").strip().rpartition("\n")[2]


def target() -> str:
    """The processor that the compiler targets, as `platform.machine` would name it."""
    return _triple(*compiler(), *user_flags()).partition("-")[0].replace("powerpc", "ppc")


def variant(machine: str) -> str:
    """Sets apart the libraries that not every process on this machine can load."""
    instruments = flags.instruments()
    is_plain = machine == platform.machine() and not instruments
    return PLAIN if is_plain else digest([machine, *instruments])
