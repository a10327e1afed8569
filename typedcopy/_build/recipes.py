"""What each library is made of, and with which flags."""

import os
import shlex
import subprocess
import sysconfig
from pathlib import Path

from .. import csrc
from .ninja import BuildError, Library, Object, compiler, quoted

CSRC = Path(csrc.__file__).parent

# No -march=native, and nothing that lets the compiler change a result.
_FLAGS = ("-std=c++20", "-O2", "-fPIC", "-fvisibility=hidden", "-ffp-contract=off", "-Wall", "-Wextra")
_X86_SETS = {
    "avx512": ("-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mf16c", "-mfma"),
    "avx2": ("-mavx2", "-mf16c", "-mfma"),
}


def user_flags() -> list[str]:
    return shlex.split(os.environ.get("CXXFLAGS", ""))


def compile(generated: Path) -> list[str]:
    return [*compiler(), *_FLAGS, f"-I{CSRC}", f"-I{generated}", *user_flags()]


def kernels(generated: Path) -> Library:
    """The planner and the CPU kernels. They know nothing of torch."""
    base = compile(generated)
    target = subprocess.check_output([*base, "-dumpmachine"], text=True)
    sets = {**(_X86_SETS if target.startswith("x86_64") else {}), "baseline": ()}
    vectorised = [
        Object(source, [*base, f"-DTYPEDCOPY_ISA={isa}", "-falign-loops=32", *flags], isa)
        for source in (generated / "cpu_casts.cpp", CSRC / "cpu/simd/moves.cpp")
        for isa, flags in sets.items()
    ]
    plain = [Object(source, base) for part in ("core", "cpu") for source in _sources(CSRC / part)]
    return Library("kernels.a", vectorised + plain, "rm -f $out && ar rcsD $out $in")


def binding(generated: Path, archive: Path) -> Library:
    """The generated table and all that touches tensors, for the torch that is installed."""
    import torch

    python_headers = Path(sysconfig.get_paths()["include"])
    if not (python_headers / "Python.h").exists():
        raise BuildError(
            f"Python.h is not in {python_headers}: install Python's headers (python3-dev)"
        )
    root = Path(torch.__file__).parent
    base = compile(generated)
    with_torch = [
        *base,
        *("-isystem", str(root / "include"), "-isystem", str(python_headers)),
        f"-D_GLIBCXX_USE_CXX11_ABI={torch.compiled_with_cxx11_abi():d}",
        *("-DNDEBUG", "-fno-plt"),
        "-fopenmp",  # at::parallel_for is inline, and serial without it
    ]
    # The switches only choose and call: -O1 gives the same code in half the time.
    switches = [*base, "-O1", "-Wno-unused-parameter"]
    objects = [_as_one(CSRC / part, with_torch) for part in ("binding", "python")]
    objects += [Object(s, switches) for s in _sources(generated) if s.name != "cpu_casts.cpp"]
    libraries = [f"-L{root / 'lib'}", "-lc10", "-ltorch_cpu", "-ltorch_python"]
    link = quoted([*compiler(), "-shared", "-fopenmp", *user_flags()])
    return Library("binding.so", objects, f"{link} $in {quoted(libraries)} -o $out", [archive])


def _as_one(folder: Path, command: list[str]) -> Object:
    """A folder as one translation unit: torch's headers take longer to read than all of ours,
    and a small copy is mostly calls that can then be inlined."""
    *others, last = _sources(folder)
    return Object(last, [*command, *(f"-include{source}" for source in others)], label=f"{folder.name}/")


def _sources(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.cpp"))
