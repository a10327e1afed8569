"""Users' own declarations, and the cache that their builds go to."""

import errno
import fcntl
import os
import pwd
import signal
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from oracle import assert_same, expected, hard_values, natively
from processes import SUPPORT, run, run_python
from small_builds import cache as cache
from small_builds import complaint, script, small_library
from small_builds import sources as sources

import typedcopy
from typedcopy._build import cache as cache_module
from typedcopy._build import cuda, recipes, store
from typedcopy._build.project import Project
from typedcopy._build.toolchain import ninja
from typedcopy._build.toolchain.ninja import Artifact, BuildError, Object

# One of torch's bit containers is given values here, to show that traits are all a type needs.
OWN = """\
backends: [CPU]
densities: [Dense]
scalar_types:
  Float:
  E3M4:
    {dtype: int7, kind: float, exponent_bits: 3, mantissa_bits: 4,
     nan: all_ones, overflow: saturate}
"""


def test_own_declarations_and_an_edit(tmp_path, capsys):
    path = tmp_path / "my types" / "own.yaml"
    path.parent.mkdir()
    path.write_text(OWN)
    own = typedcopy.load(path)
    assert set(own.table) == {
        (f"CPU{d}", f"CPU{s}") for d in ("Float", "E3M4") for s in ("Float", "E3M4")
    }

    codes = torch.arange(127, dtype=torch.uint8)
    exponent, mantissa = codes.int() >> 4, codes.int() & 15
    values = (mantissa / 16 + (exponent > 0)) * 2.0 ** (exponent.clamp(min=1) - 3)
    ties, even = (values[:-1] + values[1:]) / 2, (codes[1:] & 0x7E)
    with natively(3, own):
        assert torch.equal(own.to(codes.view(torch.int7), torch.float32), values)
        assert torch.equal(own.to(-ties, torch.int7).view(torch.uint8), even | 0x80)
        assert own.to(torch.full((70,), 1e9), torch.int7).view(torch.uint8).tolist() == [126] * 70
    assert "not declared" in own.explain(torch.ones(1).half(), torch.ones(1)).reason

    capsys.readouterr()
    assert typedcopy.load(str(path)) is own
    assert capsys.readouterr().err == ""

    path.write_text(OWN + "  Half:\n")
    edited, src = typedcopy.load(path), hard_values(torch.float32)
    assert "moves.a" not in capsys.readouterr().err
    assert_same(
        edited.table["CPUHalf", "CPUFloat"](src.half().zero_(), src), expected(src, torch.half)
    )
    assert ("CPUHalf", "CPUFloat") not in own.table

    path.write_text(OWN + "  Half: {dtype: float17, kind: opaque, bits: 16}\n")
    with pytest.raises(BuildError, match="float17, which this torch does not have"):
        typedcopy.load(path)


def test_a_type_that_this_torch_lacks_is_reported(tmp_path, monkeypatch):
    def warnings_of(text):
        (tmp_path / "own.yaml").write_text(text)
        with warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            typedcopy.load(tmp_path / "own.yaml")
        assert all(warning.filename == __file__ for warning in seen)
        return [str(warning.message).partition(": ")[2] for warning in seen]

    absent = "  Later: {dtype: bits24, optional: true, kind: opaque, bits: 32}\n"
    assert warnings_of(OWN + absent) == [
        f"Later is left out, as torch {torch.__version__} has no dtype bits24; a type of up to 8 "
        "bits can be declared without one"
    ]
    assert warnings_of("densities: [Dense, Sparse]") == []
    kernel = "kernels:\n  same: {inputs: [x], types: [Float, torch.bcomplex32], forward: x}"
    assert len(warnings_of(kernel)) == (not hasattr(torch, "bcomplex32"))


def test_nothing_is_compiled_when_nothing_changed():
    run("-m", "typedcopy", "build")
    result = run("-m", "typedcopy", "build")
    assert result.stderr == ""
    assert "up to date" in result.stdout


def test_a_built_binding_serves_whatever_the_environment():
    typedcopy.get_include()
    script = "import torch, typedcopy; torch.ops.typedcopy.to; typedcopy.to(torch.ones(1), int)"
    assert run_python(script, CXX="false", CXXFLAGS="-march=nocona -O2", PATH="").stderr == ""


def test_importing_compiles_nothing(cache):
    run_python(
        """
        import torch
        torch.__version__ = "2.99.0"
        import typedcopy
        typedcopy.copy_, typedcopy.table, typedcopy.stats()
        """
    )
    assert list(cache.iterdir()) == []


def test_a_binding_for_another_torch_is_not_found(monkeypatch):
    typedcopy.get_include()
    assert Project.cached().find_binding()
    monkeypatch.setattr(torch, "__version__", "2.99.0")
    assert Project.cached().find_binding() is None


def test_one_binding_serves_every_build_of_a_release(monkeypatch):
    built = Project.cached().binding()
    monkeypatch.setattr(torch, "__version__", f"{torch.__version__.partition('+')[0]}+cu999")
    assert Project.cached().find_binding() == built
    monkeypatch.setattr(torch.version, "git_version", "a vendor's own")
    assert Project.cached().find_binding() is None


def test_a_binding_that_misreads_a_tensor_is_refused(tmp_path):
    from typedcopy._binding import _check_reading
    from typedcopy._shipped import interface

    *layout, _ = interface.binding().module.read_known_tensor()
    misfit = SimpleNamespace(read_known_tensor=lambda: (*layout, 0))
    assert "does not fit this build of torch" in complaint(_check_reading, misfit, tmp_path)


BUILD_SMALL = "from small_builds import *; print(small_library({!r}))"


def test_processes_that_start_at_once_build_once(sources):
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(run_python, [BUILD_SMALL.format(str(sources))] * 8))
    assert len({result.stdout for result in results}) == 1
    assert sum("building small.a" in result.stderr for result in results) == 1


def test_a_killed_build_blocks_nobody(sources):
    dies = 'for out; do :; done\necho half > "$out"\nkill -9 -$LEADER'
    compiler = script(
        sources / "dies", f'case "$*" in *" -c "*) ;; *) exec c++ "$@";; esac\n{dies}'
    )
    code = "import os; os.environ['LEADER'] = str(os.getpid());" + BUILD_SMALL.format(str(sources))
    environment = os.environ | {"CXX": f"'{compiler}'", "PYTHONPATH": str(SUPPORT)}
    killed = subprocess.run([sys.executable, "-c", code], env=environment, start_new_session=True)
    assert killed.returncode == -signal.SIGKILL
    assert b"T _Z1av" in subprocess.check_output(["nm", small_library(sources)])


def test_damaged_files_are_built_again(sources):
    path = small_library(sources)
    whole = path.read_bytes()
    for file in cache_module.cache_root().rglob("*"):
        if file.suffix in (".a", ".o", ".h"):
            file.write_bytes(file.read_bytes()[:40])
    assert store.find([path.parent.parent], "small.a", "key") is None
    assert small_library(sources).read_bytes() == whole


@pytest.mark.parametrize("name", ["a|b", "caf\udce9", "$x #y 'z:"], ids=["bar", "latin-1", "signs"])
def test_a_cache_with_an_odd_name(tmp_path, name):
    path = tmp_path / "own.yaml"
    kernel = f"kernels:\n  odd: {{inputs: [x], types: [Float], forward: x + {ord(name[0])}}}"
    path.write_text(kernel)
    script = f"import torch, typedcopy; print(typedcopy.load({str(path)!r}).odd(torch.zeros(())))"
    result = run_python(script, TORCH_EXTENSIONS_DIR=tmp_path / name)
    assert result.stdout == f"tensor({ord(name[0])}.)\n"
    assert list((tmp_path / name).rglob("declared-*.so"))


def test_missing_python_headers_are_named(sources, monkeypatch):
    monkeypatch.setattr("sysconfig.get_paths", lambda: {"include": str(sources)})
    assert "install Python's headers" in complaint(recipes.frontend, sources, sources)


def test_without_a_home_directory(sources, monkeypatch):
    for variable in "HOME", "XDG_CACHE_HOME":
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    built = small_library(sources)
    monkeypatch.delenv("TORCH_EXTENSIONS_DIR")
    assert "no home directory" in complaint(small_library, sources)
    monkeypatch.setattr(cache_module, "PREBUILT", built.parent.parent)
    assert small_library(sources) == built


@pytest.mark.parametrize("code", [errno.EACCES, errno.ENOENT], ids=["unreadable", "vanished"])
def test_a_file_that_cannot_be_read_is_passed_over(sources, monkeypatch, code):
    theirs, read = small_library(sources), Path.read_bytes

    def refuse(path):
        if path == theirs:
            raise OSError(code, os.strerror(code))
        return read(path)

    monkeypatch.setattr(Path, "read_bytes", refuse)  # permissions would not stop root
    monkeypatch.setattr(os, "geteuid", lambda: 54321)
    assert small_library(sources).parent != theirs.parent


def test_a_file_system_without_locks_is_named(sources, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    monkeypatch.setattr(fcntl, "lockf", refuse)
    assert "a file system that has locks" in complaint(small_library, sources)


def test_a_gpu_without_nvcc_is_left_to_torch_with_advice(cache, monkeypatch):
    from typedcopy._binding import _locate

    monkeypatch.setenv("CUDA_HOME", str(cache))
    monkeypatch.setattr(cache_module, "PREBUILT", cache)
    with pytest.warns(UserWarning, match="no nvcc: install the CUDA toolkit.*build --cuda") as seen:
        assert _locate(Project.cached(), "CUDA", None) == b""
    assert len(seen) == 1


@pytest.mark.parametrize(
    ("listed", "targets"),
    [
        ("", []),
        ("9.0a", ["sm90"]),
        ("8.0 9.0+PTX;8.0", ["ptx90", "sm80", "sm90"]),
        ("Ada", ["ptx89", "sm89"]),
    ],
)
def test_the_architecture_list(monkeypatch, listed, targets):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", listed)
    assert cuda.listed_architectures() == targets


def test_a_large_frame_fails_the_build(tmp_path, monkeypatch):
    monkeypatch.delenv("CXXFLAGS", raising=False)
    source = tmp_path / "frame.cpp"
    source.write_text("void use(char*); void f() { char buffer[20000]; use(buffer); }")
    for item in recipes.moves(tmp_path).objects[0], recipes.frontend(tmp_path, tmp_path).objects[0]:
        command = [word for word in item.command if word != "-include" and word[-4:] != ".cpp"]
        library = Artifact("frame.a", [Object(source, command)], recipes.archive())
        with pytest.raises(BuildError, match="frame-larger-than"):
            ninja.run(library, tmp_path / "out", print)


def test_rocm_is_not_told_to_build_for_cuda(monkeypatch):
    from typedcopy._binding import _locate

    monkeypatch.setattr(torch.version, "hip", "7.0")
    with pytest.warns(UserWarning, match=r"no kernels for AMD GPUs\.$"):
        assert _locate(Project.cached(), "CUDA", None) == b""
