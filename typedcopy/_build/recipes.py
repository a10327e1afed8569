"""What each library is made of, and with which flags."""

import os
import shlex
import subprocess
import sysconfig
from collections.abc import Sequence
from pathlib import Path

from ..codegen.load import SOURCES
from .ninja import BuildError, Library, Object, compiler, quoted

# No -march=native, and nothing that lets the compiler change a result.
HOST_FLAGS = ("-fPIC", "-fvisibility=hidden", "-ffp-contract=off", "-Wall", "-Wextra")
_X86_SETS = {
    "avx512": ("-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mf16c", "-mfma"),
    "avx2": ("-mavx2", "-mf16c", "-mfma"),
}
_ARCHIVE = "ar rcsD $out $in"


def user_flags() -> list[str]:
    return shlex.split(os.environ.get("CXXFLAGS", ""))


def common_flags(generated: Path) -> list[str]:
    return ["-std=c++20", "-O2", f"-I{SOURCES}", f"-I{generated}"]


def compile(generated: Path) -> list[str]:
    return [*compiler(), *common_flags(generated), *HOST_FLAGS, *user_flags()]


def link_shared(*flags: str) -> str:
    return f"{quoted(compiler())} -shared $in {quoted([*flags, *user_flags()])} -o $out"


def kernels(generated: Path) -> Library:
    """The planners and the CPU kernels. They know nothing of torch."""
    base = compile(generated)
    target = subprocess.check_output([*base, "-dumpmachine"], text=True)
    sets = {**(_X86_SETS if target.startswith("x86_64") else {}), "baseline": ()}
    vectorised = [
        Object(source, [*base, f"-DTYPEDCOPY_ISA={isa}", "-falign-loops=32", *flags], isa)
        for source in (generated / "cpu_casts.cpp", SOURCES / "cpu/simd/moves.cpp")
        for isa, flags in sets.items()
    ]
    plain = [*_sources(SOURCES / "core"), *_sources(SOURCES / "cpu"), SOURCES / "device/plan.cpp"]
    return Library("kernels.a", vectorised + [Object(source, base) for source in plain], _ARCHIVE)


def runtime(generated: Path) -> Library:
    """All that touches tensors, for the torch that is installed. It serves any declarations."""
    import torch

    python_headers = Path(sysconfig.get_paths()["include"])
    if not (python_headers / "Python.h").exists():
        raise BuildError(
            f"Python.h is not in {python_headers}: install Python's headers (python3-dev)"
        )
    command = [
        *compile(generated),
        *("-isystem", str(Path(torch.__file__).parent / "include")),
        *("-isystem", str(python_headers)),
        f"-D_GLIBCXX_USE_CXX11_ABI={torch.compiled_with_cxx11_abi():d}",
        *("-DNDEBUG", "-fno-plt"),
        "-fopenmp",  # at::parallel_for is inline, and serial without it
    ]
    objects = [_as_one(SOURCES / part, command) for part in ("binding", "python")]
    return Library("runtime.a", objects, _ARCHIVE)


def binding(generated: Path, archives: Sequence[Path]) -> Library:
    """The generated table, linked with the two above into the extension module."""
    import torch

    # The switches only choose and call, so more optimisation would buy nothing.
    command = [*compile(generated), "-O1", "-Wno-unused-parameter"]
    sources = [generated / "types.cpp", *_sources(generated, "copy_*.cpp")]
    libraries = [
        f"-L{Path(torch.__file__).parent / 'lib'}",
        "-lc10",
        "-ltorch_cpu",
        "-ltorch_python",
    ]
    link = link_shared("-Wl,--undefined=PyInit__binding", "-fopenmp", "-ldl", *libraries)
    return Library("binding.so", [Object(source, command) for source in sources], link, archives)


def device(generated: Path, header: Path, command: Sequence[str], link: str) -> Library:
    """The kernels and primitives of one device backend. They know nothing of torch either."""
    sources = [*_sources(generated, "device_casts_*.cpp"), *_sources(SOURCES / "device")]
    sources.append(SOURCES / "core/overlap.cpp")
    objects = [Object(source, [*command, "-include", str(header)]) for source in sources]
    return Library("device.so", objects, link)


def _as_one(folder: Path, command: list[str]) -> Object:
    """A folder as one translation unit: torch's headers take longer to read than all of ours,
    and a small copy is mostly calls that can then be inlined."""
    *others, last = _sources(folder)
    includes = [word for source in others for word in ("-include", str(source))]
    return Object(last, [*command, *includes], label=f"{folder.name}/")


def _sources(folder: Path, pattern: str = "*.cpp") -> list[Path]:
    return sorted(folder.glob(pattern))
