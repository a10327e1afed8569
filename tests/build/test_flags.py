"""No flag of the user's changes a value or breaks the build."""

import platform
import shutil
import subprocess

import pytest
from processes import run_python
from small_builds import cache as cache
from small_builds import script, shared_library
from small_builds import sources as sources

from typedcopy._build import cuda, recipes
from typedcopy._build.toolchain import flags

HOSTILE = """
-Ofast -ffast-math -funsafe-math-optimizations -ffinite-math-only -ffp-contract=fast
-fassociative-math -freciprocal-math -fno-signed-zeros -fsingle-precision-constant -ffp-model=fast
-fcx-limited-range -fexcess-precision=fast -fdenormal-fp-math=preserve-sign -fno-honor-nans
-mfpmath=387 -mdaz-ftz -mpc32 -mrecip -march=nocona -march=native -mavx2 -m32 -Xclang -ffast-math
-funsigned-char -fshort-enums -fpack-struct -fno-exceptions -fno-rtti -Werror -Werror=unused
-fvisibility=default -fno-PIC -fPIE -pie -static -flto -std=c++17 -stdlib=libc++ -O0
-D _GLIBCXX_USE_CXX11_ABI=0 -D_GLIBCXX_DEBUG -fno-stack-clash-protection
-Wl,--as-needed -Wl,-z,now,-z,defs -Xlinker -O2
"""
SENSITIVE = """
#include <cfloat>
#include <string>
#include <typeinfo>
#if defined(__SSE3__) || !defined(__OPTIMIZE__) || defined(_GLIBCXX_DEBUG) || __FINITE_MATH_ONLY__
#error
#endif
enum Small { one };
struct Padded { char c; int i; };
static_assert(__cplusplus == 202002 && _GLIBCXX_USE_CXX11_ABI && FLT_EVAL_METHOD == 0);
static_assert(sizeof(Small) == 4 && sizeof(Padded) == 8 && sizeof(0.1) == 8 && char(-1) < 0);

int hidden(int unused) { throw typeid(Small).name(); }

#pragma GCC visibility push(default)
extern "C" double absorb(double x) { return (x + 1e30) - 1e30; }
extern "C" int Py_IsInitialized();
extern "C" int large_frame() { volatile char page[1 << 16]{}; return page[Py_IsInitialized()]; }
"""
CHECK = """
import ctypes
library = ctypes.CDLL({!r})
library.absorb.restype = ctypes.c_double
assert library.absorb(ctypes.c_double(1)) == 0 and not hasattr(library, "_Z6hiddeni")
assert (sys.float_info.min / 2).hex() == "0x0.8000000000000p-1022"
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the flags are x86's")
@pytest.mark.parametrize("compiler", ["g++", "clang++"])
@pytest.mark.parametrize("where", ["CXXFLAGS", "CXX", "a wrapper"])
def test_hostile_flags(sources, monkeypatch, compiler, where):
    if not shutil.which(compiler):
        pytest.skip(f"there is no {compiler}")
    (sources / "a.cpp").write_text(SENSITIVE)
    wrapper = script(sources / "cxx", f'exec {compiler} -Ofast -ffast-math -march=native "$@"')
    commands = {"CXXFLAGS": compiler, "CXX": compiler + HOSTILE, "a wrapper": f"'{wrapper}'"}
    monkeypatch.setenv("CXX", commands[where])
    monkeypatch.setenv("CXXFLAGS", HOSTILE * (where == "CXXFLAGS"))
    library = shared_library(sources)
    run_python(CHECK.format(str(library)))
    assert b"$0x1000,%rsp" in subprocess.check_output(["objdump", "-d", library])  # page by page


def test_useful_flags_are_kept():
    useful = "-O1 -g -static -fsanitize=address,float-cast-overflow -fno-sanitize-recover=all -lm"
    useful += " -fno-omit-frame-pointer -ffile-prefix-map=/math=. -Xlinker -melf_x86_64 -fsycl"
    assert flags.kept(useful.split()) == useful.split()


def test_relative_paths_are_the_users(sources, monkeypatch):
    for folder in "first", "second", "lib", "c++":
        (sources / folder).mkdir()
        (sources / folder / f"{folder}.h").write_text("int b();")
    monkeypatch.chdir(sources)
    subprocess.check_call("c++ -c b.cpp && ar rc lib/libb.a b.o && rm b.cpp", shell=True)
    (sources / "a.cpp").write_text("#include <first.h>\n#include <second.h>\nint a = b();")
    monkeypatch.setenv("CXX", "c++")
    monkeypatch.setenv("CXXFLAGS", "-Ifirst -isystem second -L lib -l b")
    assert b"T _Z1bv" in subprocess.check_output(["nm", shared_library(sources)])


@pytest.mark.skipif(not cuda.nvcc(), reason="there is no nvcc")
def test_hostile_flags_for_nvcc(sources, monkeypatch):
    hostile = "--use_fast_math -std=c++17 --ftz true -O0 -Werror all-warnings"
    monkeypatch.setenv("NVCCFLAGS", f"{hostile} -Xcompiler '-Ofast -mavx2,-DKEPT' -Xptxas=-O3")
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "--prec-div=false")
    monkeypatch.setenv("CXX", "env c++ -std=c++17")
    source = sources / "kernel.cuh"
    source.write_text(
        "#if !defined(KEPT) || defined(__AVX2__) || __cplusplus < 202002\n#error\n#endif\n"
        "__global__ void kernel(float* x) { x[0] = sinf(x[1]) / x[2]; }"
    )
    command = [*cuda.toolchain(sources, source, ["ptx90"]).compile, "-ptx", sources / "a.cpp"]
    result = subprocess.run([*command, "-o", sources / "ptx"], capture_output=True, text=True)
    assert result.stderr == ""
    ptx = (sources / "ptx").read_text()
    assert "div.rn.f32" in ptx and "sin.approx" not in ptx


def test_condas_optimisation_level_does_not_replace_ours(sources, monkeypatch):
    monkeypatch.setenv("CXXFLAGS", "-O2")
    command = recipes.cpu_toolchain(sources, "baseline").compile
    assert [flag for flag in command if flag.startswith("-O")] == ["-O3"]
