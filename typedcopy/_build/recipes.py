"""What each library is made of, and with which flags."""

import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..codegen.read.load import SOURCES
from . import instruction_sets as sets
from .toolchain import host
from .toolchain.ninja import Artifact, Object, quoted
from .toolchain.programs import BuildError

# The baseline is explicit, since a compiler's default may use newer instructions.
_X86_BASELINE = ("-march=x86-64", "-mtune=generic")
# These let loops over plain C++ be vectorised. None of them changes a result.
_LOOP_FLAGS = ("-fno-math-errno", "-fno-trapping-math")
# A loop in a body kernel is vectorised only once g++ has moved the checks out of it, and made a
# version for strides of 1. By default it does neither for a loop as long as a cast to float8.
_LONG_LOOP_FLAGS = ("--param=max-unswitch-insns=500", "--param=loop-versioning-max-inner-insns=500")
_FOR_PROGRAMS = ("-static", "-static-pie", "-pie", "-no-pie")
ENGINE = SOURCES / "engine"
_MACHINE = ENGINE / "cpu/machine.cpp"
STANDARD = "-std=c++20"
# A thread may have as little as 64 KiB of stack, of which Python and torch take their share.
MAX_FRAME_BYTES = 12 << 10


def includes(generated: Path) -> list[str]:
    return [f"-I{SOURCES}", f"-I{generated}"]


def compile(generated: Path, *flags: str, level: str = "-O2") -> list[str]:
    """Returns a compile command. The user's flags override `defaults`, but not `fixed`."""
    defaults = [level, *host.WARNINGS, *includes(generated)]
    baseline = _X86_BASELINE if host.target() == "x86_64" else ()
    fixed = [STANDARD, *host.FIXED, *baseline, *flags]
    return [*host.compiler(), *defaults, *host.user_flags(), *fixed]


def _compile_loops(generated: Path, *flags: str) -> list[str]:
    return compile(generated, *_LOOP_FLAGS, *flags, level="-O3")


def frame_limit(is_own_code: bool = True) -> list[str]:
    """Makes a large stack frame an error, or a warning if a user's code or flags may cause it."""
    warning = f"-Wframe-larger-than={MAX_FRAME_BYTES}"
    if not is_own_code or host.user_flags() or host.compiler()[1:]:
        return [warning]
    size = f"={MAX_FRAME_BYTES}" if host.family() == "g++" else ""
    return [warning, f"-Werror=frame-larger-than{size}"]


def _link(compiler: Sequence[str], flags: Sequence[str]) -> str:
    # The last two flags undo a wrapper's -Ofast or -ffast-math, which would link crtfastmath.o.
    return f"{quoted(compiler)} $in {quoted([*flags, '-O2', '-fno-fast-math'])} -o $out"


def link_program() -> str:
    return _link(host.compiler(), host.user_flags())


def link_shared(*flags: str) -> str:
    """Our libraries are searched first. Python's symbols are left to the interpreter."""
    compiler, users = (
        [word for word in words if word not in _FOR_PROGRAMS]
        for words in (host.compiler(), host.user_flags())
    )
    return _link(compiler, ["-shared", *flags, *users, "-Wl,--unresolved-symbols=ignore-all"])


def archive() -> str:
    return f"{quoted(host.archiver())} rcsD $out $in"


def instruction_sets() -> dict[str, Sequence[str]]:
    """Returns the flags of each instruction set of the compiler's target processor."""
    return {isa.name: (*isa.flags, "-falign-loops=32") for isa in sets.of(host.target())}


def for_each_set(source: Path, command: Sequence[str]) -> list[Object]:
    return [Object(source, [*command, *flags], isa) for isa, flags in instruction_sets().items()]


def engine(generated: Path) -> Artifact:
    """The planners, and all else that knows nothing of torch, types or instruction sets."""
    folders = (
        "core",
        "copy",
        "map",
        "blocks",
        "declared",
        "self_check",
        "cpu",
        "cpu/copy",
        "cpu/map",
    )
    sources = _sources(SOURCES / "scalar")
    sources += [source for folder in folders for source in _sources(ENGINE / folder)]
    sources += _sources(ENGINE / "device", "*/*plan.cpp")
    command = compile(generated, *frame_limit())
    return Artifact("engine.a", [Object(s, command) for s in sources if s != _MACHINE], archive())


def moves(generated: Path) -> Artifact:
    """The CPU kernels that serve any scalar types, and the choice of an instruction set."""
    limit = frame_limit()
    objects = [
        *for_each_set(ENGINE / "cpu/simd/moves/moves.cpp", compile(generated, *limit)),
        *for_each_set(ENGINE / "cpu/simd/maps/fused.cpp", _compile_loops(generated, *limit)),
        Object(_MACHINE, compile(generated, *limit, sets.as_macro(host.target()))),
    ]
    return Artifact("moves.a", objects, archive())


def casts(generated: Path) -> Artifact:
    """The CPU's casts and folds for the declared scalar types."""
    simd = ENGINE / "cpu/simd"
    sources = generated / "cpu_casts.cpp", simd / "maps/arithmetic.cpp", simd / "casts/spaced.cpp"
    command = compile(generated, *frame_limit())
    objects = [item for source in sources for item in for_each_set(source, command)]
    return Artifact("casts.a", objects, archive())


def cpu(generated: Path, archives: Sequence[Path], key: str) -> Artifact:
    """The CPU's archives as one library for the bindings of every torch, found by its soname."""
    link = link_shared(f"-Wl,--undefined=typedcopy_detect_machine,-soname,typedcopy-cpu-{key}.so")
    return Artifact("cpu.so", [], link, archives)


def _compile_with_torch(generated: Path, root: Path) -> list[str]:
    return [
        *compile(generated, *frame_limit()),
        *("-isystem", str(root / "include")),
        *("-D_GLIBCXX_USE_CXX11_ABI=1", "-DNDEBUG", "-fno-plt"),
        "-fopenmp",  # at::parallel_for is inline, and serial without it
    ]


def _link_with_torch(root: Path, *flags: str) -> str:
    return link_shared("-fopenmp", "-ldl", f"-L{root / 'lib'}", "-lc10", "-ltorch_cpu", *flags)


def _copies() -> list[Path]:
    folders = "table", "core", "transport", "copy"
    return [source for folder in folders for source in _sources(SOURCES / "torch" / folder)]


def _switches(generated: Path) -> list[Object]:
    """The generated switches only choose and call, so more than -O1 would gain nothing."""
    command = [*compile(generated), "-O1", "-Wno-unused-parameter"]
    sources = [generated / "types.cpp", *_sources(generated, "copy_*.cpp")]
    return [Object(source, command) for source in sources]


def frontend(generated: Path, torch: Path) -> Artifact:
    """All that touches tensors, for the torch in that folder. It serves any declarations."""
    python_headers = Path(sysconfig.get_paths()["include"])
    if not (python_headers / "Python.h").exists():
        raise BuildError(
            f"Python.h is not in {python_headers}: install Python's headers (python3-dev)"
        )
    command = [*_compile_with_torch(generated, torch), "-isystem", str(python_headers)]
    # The two halves take equally long to compile. Only the first reads autograd's headers.
    recording = SOURCES / "torch/dispatch/recording.cpp"
    others = _sources(SOURCES / "torch/dispatch") + _sources(SOURCES / "torch/ops")
    others.remove(recording)
    halves = [recording, *_copies()], [*others, *_sources(SOURCES / "python")]
    return Artifact("frontend.a", [_as_one(half, command) for half in halves], archive())


def binding(generated: Path, libraries: Sequence[Path], torch: Path) -> Artifact:
    """The generated table as an extension module, with the frontend and the engine."""
    link = _link_with_torch(torch, "-ltorch_python", "-Wl,--undefined=PyInit__binding")
    return Artifact("binding.so", _switches(generated), link, libraries)


def standalone(generated: Path, name: str, libtorch: Path, archives: Sequence[Path]) -> Artifact:
    """The generated table and all that it needs, for a program without Python."""
    sources = [*_copies(), SOURCES / "torch/standalone/start.cpp"]
    objects = [_as_one(sources, _compile_with_torch(generated, libtorch)), *_switches(generated)]
    link = _link_with_torch(libtorch, f"-Wl,-soname,{name}", f"-Wl,-rpath,{libtorch / 'lib'}")
    return Artifact(name, objects, link, archives)


@dataclass(frozen=True)
class Toolchain:
    """How a shared library is made for one device backend, or one instruction set."""

    compile: Sequence[str]
    link: str


def cpu_toolchain(generated: Path, isa: str) -> Toolchain:
    flags = *instruction_sets()[isa], *frame_limit(is_own_code=False)
    return Toolchain(_compile_loops(generated, *flags), link_shared())


def device_toolchain(generated: Path, header: Path) -> Toolchain:
    return Toolchain([*compile(generated), "-include", str(header)], link_shared())


def device(generated: Path, toolchain: Toolchain) -> Artifact:
    """The kernels and primitives of one device backend. They do not depend on torch."""
    sources = _sources(ENGINE / "device", "*/*.cpp")
    sources += [ENGINE / "map/map.cpp", ENGINE / "core/overlap.cpp"]
    sources += _sources(generated, "device_casts_*.cpp")
    return Artifact("device.so", [Object(s, toolchain.compile) for s in sources], toolchain.link)


def declared(generated: Path, toolchain: Toolchain, is_host: bool) -> Artifact:
    """Declared kernels, for one instruction set or one device backend."""
    header = ENGINE / ("cpu/simd/maps/declared.h" if is_host else "device/map/declared.h")
    command = [*toolchain.compile, "-include", str(header)]
    if is_host and host.family() == "g++":
        command += _LONG_LOOP_FLAGS
    sources = [
        *_sources(generated, "kernel*.cpp"),
        *([] if is_host else [ENGINE / "map/map.cpp", ENGINE / "device/map/map_plan.cpp"]),
    ]
    return Artifact("declared.so", [Object(source, command) for source in sources], toolchain.link)


def formats(generated: Path, toolchain: Toolchain, is_host: bool) -> Artifact:
    """Block formats, for one instruction set or one device backend."""
    header = ENGINE / ("cpu/simd" if is_host else "device") / "blocks/kernels.h"
    command = [*toolchain.compile, "-include", str(header)]
    return Artifact("formats.so", [Object(generated / "formats.cpp", command)], toolchain.link)


def _as_one(sources: Sequence[Path], command: list[str]) -> Object:
    """Sources as one translation unit: torch's headers take longer to read than all of ours,
    and a small copy is mostly calls that can then be inlined."""
    *others, last = sources
    includes = [word for source in others for word in ("-include", str(source))]
    return Object(last, [*command, *includes], label=f"{last.parent.name}/")


def _sources(folder: Path, pattern: str = "*.cpp") -> list[Path]:
    return sorted(folder.glob(pattern))
