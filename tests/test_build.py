"""Users' own declarations, and the cache that their builds go to."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from oracle import assert_same, expected, hard_values, natively
from processes import run, run_python

import typedcopy
from typedcopy._build import cuda, ninja, store
from typedcopy._build import project as project_module
from typedcopy._build.ninja import BuildError, Library, Object
from typedcopy._build.project import Project

# One of torch's bit containers is given values here, to show that traits are all a type needs.
OWN = """\
backends: [CPU]
densities: [Dense]
scalar_types:
  Float:
  E3M4:
    {dtype: bits8, kind: float, exponent_bits: 3, mantissa_bits: 4,
     nan: all_ones, overflow: saturate}
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path / "a cache, $HOME's"))
    return tmp_path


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
        assert torch.equal(own.to(codes.view(torch.bits8), torch.float32), values)
        assert torch.equal(own.to(-ties, torch.bits8).view(torch.uint8), even | 0x80)
        assert own.to(torch.full((70,), 1e9), torch.bits8).view(torch.uint8).tolist() == [126] * 70
    assert "not declared" in own.explain(torch.ones(1).half(), torch.ones(1)).reason

    capsys.readouterr()
    assert typedcopy.load(str(path)) is own
    assert capsys.readouterr().err == ""

    path.write_text(OWN + "  Half:\n")
    edited, src = typedcopy.load(path), hard_values(torch.float32)
    assert "engine.a" not in capsys.readouterr().err
    assert_same(
        edited.table["CPUHalf", "CPUFloat"](src.half().zero_(), src), expected(src, torch.half)
    )
    assert ("CPUHalf", "CPUFloat") not in own.table

    path.write_text(OWN + "  Half: {dtype: float17, kind: opaque, bits: 16}\n")
    with pytest.raises(BuildError, match="float17, which this torch does not have"):
        typedcopy.load(path)


def test_nothing_is_compiled_when_nothing_changed():
    typedcopy.get_include()
    result = run("-m", "typedcopy", "build", CXX="false")
    assert result.stderr == ""
    assert "up to date" in result.stdout


def test_importing_compiles_nothing(cache):
    run_python(
        "import torch, typedcopy; typedcopy.copy_, typedcopy.table, typedcopy.stats()",
        CXXFLAGS="-DOTHER",
    )
    assert list(cache.iterdir()) == []


def test_a_binding_for_another_torch_is_not_found(monkeypatch):
    typedcopy.get_include()
    assert Project.cached().find_binding()
    monkeypatch.setattr(torch, "__version__", "2.11.0+another")
    assert Project.cached().find_binding() is None


def small_library(folder):
    """Through the same lock, ninja and store as the real ones, but in no time."""
    objects = [Object(path, ninja.compiler()) for path in sorted(folder.glob("*.cpp"))]
    library = Library("small.a", objects, "ar rcsD $out $in")
    return Project.cached()._library("small.a", "key", "small", lambda generated: library)


@pytest.fixture
def sources(cache):
    folder = cache / "some sources"
    folder.mkdir()
    for name in "ab":
        (folder / f"{name}.cpp").write_text(f"int {name}() {{ return 1; }}")
    return folder


BUILD_SMALL = "from test_build import *; from pathlib import Path; print(small_library(Path({!r})))"


def test_processes_that_start_at_once_build_once(sources):
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(run_python, [BUILD_SMALL.format(str(sources))] * 8))
    assert len({result.stdout for result in results}) == 1
    assert sum("building small.a" in result.stderr for result in results) == 1


def test_a_killed_build_blocks_nobody(sources):
    compiler = sources / "dies"
    compiler.write_text('#!/bin/sh\nfor out; do :; done\necho half > "$out"\nkill -9 -$LEADER\n')
    compiler.chmod(0o755)
    script = "import os; os.environ['LEADER'] = str(os.getpid());" + BUILD_SMALL.format(
        str(sources)
    )
    environment = os.environ | {"CXX": f"'{compiler}'", "PYTHONPATH": os.path.dirname(__file__)}
    killed = subprocess.run([sys.executable, "-c", script], env=environment, start_new_session=True)
    assert killed.returncode == -signal.SIGKILL
    assert b"T _Z1av" in subprocess.check_output(["nm", small_library(sources)])


def test_damaged_files_are_built_again(sources):
    path = small_library(sources)
    whole = path.read_bytes()
    for file in project_module.cache_root().rglob("*"):
        if file.suffix in (".a", ".o", ".h"):
            file.write_bytes(file.read_bytes()[:40])
    assert store.find([path.parent.parent], "small.a", "key") is None
    assert small_library(sources).read_bytes() == whole


def test_what_is_missing_is_said_in_one_sentence(sources, monkeypatch):
    def complaint(build):
        with pytest.raises(BuildError) as caught:
            build()
        assert "\n" not in str(caught.value)
        return str(caught.value)

    with monkeypatch.context() as patch:
        patch.setenv("CXX", "no-such-compiler")
        assert "install g++" in complaint(lambda: small_library(sources))
    with monkeypatch.context() as patch:
        patch.setenv("CXXFLAGS", "-DNOT_PREBUILT")
        patch.setattr("sysconfig.get_paths", lambda: {"include": str(sources)})
        assert "install Python's headers" in complaint(Project.cached().runtime)
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(sources / "a.cpp"))
    assert "set TORCH_EXTENSIONS_DIR" in complaint(lambda: small_library(sources))


def test_a_gpu_without_nvcc_is_left_to_torch_with_advice(cache, monkeypatch):
    from typedcopy._binding import _locate

    monkeypatch.setenv("CUDA_HOME", str(cache))
    monkeypatch.setenv("NVCCFLAGS", "-DNOT_PREBUILT")
    with pytest.warns(UserWarning, match="no nvcc: install the CUDA toolkit.*build --cuda") as seen:
        assert _locate(Project.cached(), "CUDA", None) == ""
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
