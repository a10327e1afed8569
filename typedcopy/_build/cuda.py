"""Finding nvcc, choosing GPU architectures, and the commands that build for them."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from . import recipes
from .store import digest
from .toolchain import flags, host, programs
from .toolchain.ninja import quoted
from .toolchain.programs import BuildError

NO_ROCM = "this torch is built for ROCm, and typedcopy has no kernels for AMD GPUs"

# The names of GPU generations that torch accepts in TORCH_CUDA_ARCH_LIST.
_GENERATIONS = {
    "turing": "7.5+PTX",
    "ampere": "8.0 8.6+PTX",
    "ada": "8.9+PTX",
    "ampere+tegra": "8.7",
    "hopper": "9.0+PTX",
    "blackwell": "10.0 10.3 12.0 12.1+PTX",
    "blackwell+tegra": "11.0",
    "rubin": "10.7+PTX",
}
# These follow the user's flags, which thus can change neither a value nor the default stream.
_FIXED = (
    "--fmad=false",
    "--ftz=false",
    "--prec-div=true",
    "--prec-sqrt=true",
    "--default-stream=legacy",
)
# nvcc itself reads the two NVCC_*_FLAGS, and would put NVCC_APPEND_FLAGS after our flags.
_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCCFLAGS", "NVCC_APPEND_FLAGS")
# Options with a value that we drop from the user's flags, since nvcc warns of a repeated option.
_OURS = re.compile(r"--?(std|fmad|ftz|prec-div|prec-sqrt|default-stream|O|optimize|Werror)")
_ORIN = 87
_TO_HOST = ("-Xcompiler", "--compiler-options")


def is_rocm() -> bool:
    """Whether torch is built for AMD's GPUs, which it also calls `cuda`."""
    import torch

    return bool(torch.version.hip)


def nvcc() -> str | None:
    """Finds nvcc. It may be a wrapper, so its path does not tell where the toolkit is."""
    if home := os.environ.get("CUDA_HOME"):
        return shutil.which("nvcc", path=Path(home, "bin").absolute())
    return shutil.which("nvcc") or shutil.which("nvcc", path="/usr/local/cuda/bin")


def listed_architectures() -> list[str]:
    """TORCH_CUDA_ARCH_LIST, as nvcc's targets: `sm90` for machine code, `ptx90` for PTX."""
    words = os.environ.get("TORCH_CUDA_ARCH_LIST", "").lower().replace(";", " ").replace(",", " ")
    targets = set()
    for word in " ".join(_GENERATIONS.get(word, word) for word in words.split()).split():
        if not (match := re.fullmatch(r"(\d+)\.(\d)[af]?(\+ptx)?", word, re.IGNORECASE)):
            raise BuildError(f"TORCH_CUDA_ARCH_LIST has {word!r}; write it like '8.0;9.0+PTX'")
        targets.add(f"sm{match[1]}{match[2]}")
        if match[3]:
            targets.add(f"ptx{match[1]}{match[2]}")
    return sorted(targets)


def visible_architectures() -> list[str]:
    import torch

    capabilities = map(torch.cuda.get_device_capability, range(torch.cuda.device_count()))
    return sorted({f"sm{major}{minor}" for major, minor in capabilities})


def architectures() -> list[str]:
    return sorted({*visible_architectures(), *listed_architectures()})


def runs_on(gpus: Sequence[str], library: str) -> bool:
    """Whether the library with this file name has code for each GPU, such as `sm86`.

    Machine code runs on its own and later GPUs of one generation, except on Orin, which is no
    desktop GPU. PTX is compiled by the driver for any later GPU.
    """
    targets = [(kind, int(number)) for kind, number in re.findall(r"(sm|ptx)(\d+)_", library)]

    def serves(kind: str, number: int, gpu: int) -> bool:
        if kind == "ptx":
            return number <= gpu
        if _ORIN in (number, gpu):
            return number == gpu
        return number <= gpu and number // 10 == gpu // 10

    numbers = (int(gpu.removeprefix("sm")) for gpu in gpus)
    return all(any(serves(*target, gpu) for target in targets) for gpu in numbers)


def _user_flags() -> Iterator[str]:
    words = (word for variable in _VARIABLES for word in flags.words(variable))
    for word in words:
        option, has_value, value = word.partition("=")
        if option in ("-use_fast_math", "--use_fast_math"):
            continue
        if option in _TO_HOST or _OURS.fullmatch(option):
            value = value if has_value else next(words, "")
            if option in _TO_HOST and (kept := flags.kept(re.findall(r"[^,\s]+", value))):
                yield f"-Xcompiler={','.join(kept)}"
        elif option in ("-maxrregcount", "-m64") or not flags.is_dropped(word):
            yield word


def _nvcc() -> str:
    if not (path := nvcc()):
        raise BuildError("there is no nvcc: install the CUDA toolkit, or set CUDA_HOME to it")
    return os.path.abspath(path)


def identity() -> str:
    return digest([programs.identity([_nvcc()]), *_user_flags()])


def toolchain(generated: Path, header: Path, architectures: Sequence[str]) -> recipes.Toolchain:
    if not architectures:
        raise BuildError("there is no GPU to build for: name one, as in TORCH_CUDA_ARCH_LIST=9.0")
    targets = []
    for architecture in architectures:
        number = architecture.lstrip("smptx")
        code = "sm" if architecture.startswith("sm") else "compute"
        targets.append(f"-gencode=arch=compute_{number},code={code}_{number}")
    base = ["env", *(f"-u{variable}" for variable in _VARIABLES), _nvcc(), *targets]
    base += ["-ccbin", programs.executables(host.compiler())[-1], *_user_flags()]
    command = [*base, "-x", "cu", recipes.STANDARD, "-O2", *recipes.includes(generated), *_FIXED]
    command += [f"-Xcompiler={','.join((*host.WARNINGS, *host.FIXED))}"]
    command += ["--expt-relaxed-constexpr", "-include", str(header)]  # for std::max and the like
    # The CUDA runtime is static and private, so the library loads with any torch, and no driver.
    link = quoted([*base, "-shared", "-cudart=static", "-Xlinker=--exclude-libs,ALL"])
    return recipes.Toolchain(command, f"{link} $in -o $out")
