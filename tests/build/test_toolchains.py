"""Any library serves a run, and `typedcopy build` demands the present toolchain's."""

import shutil
import subprocess
import sys

import pytest
import torch
from small_builds import cache as cache
from small_builds import complaint, script, small_library
from small_builds import sources as sources

from typedcopy import _cli
from typedcopy._build import cache as cache_module
from typedcopy._build import cuda, recipes
from typedcopy._build.project import Project
from typedcopy._build.toolchain.ninja import Artifact, Object
from typedcopy.codegen.read.load import SHIPPED


def build(sources):
    return small_library(sources, Project.cached(exact=True))


def names(library):
    return subprocess.check_output(["nm", "-C", library], text=True)


@pytest.fixture
def prebuilt(cache, monkeypatch):
    """A project like that of setup.py."""
    monkeypatch.setattr(cache_module, "PREBUILT", cache / "prebuilt")
    return Project(SHIPPED, cache / "work", cache / "prebuilt", exact=True)


def test_a_run_needs_no_toolchain(sources, monkeypatch):
    built = build(sources)
    for variable in "CXX", "CXXFLAGS", "AR", "NVCCFLAGS", "MAX_JOBS":
        monkeypatch.setenv(variable, "'-fsanitize=address")
    monkeypatch.setattr(subprocess, "Popen", None)
    assert small_library(sources) == built


@pytest.mark.parametrize("change", ["flags", "response file", "wrapper", "upgrade", "link"])
def test_a_build_follows_the_toolchain(sources, monkeypatch, capsys, change):
    def compiler(name, version, flags=""):
        text = f'[ "$1" = --version ] && echo {version} && exit\nexec c++ {flags} "$@"'
        return script(sources / name, text)

    compiler("real", 1)
    (sources / "link").symlink_to(script(sources / "wrapper", f'exec "{sources}/real" "$@"'))
    (sources / "flags").write_text("")
    monkeypatch.chdir(sources)
    monkeypatch.setenv("CXX", "./link")
    monkeypatch.setenv("CXXFLAGS", "@flags")
    old = build(sources)
    capsys.readouterr()
    assert build(sources) == old and not capsys.readouterr().err

    match change:
        case "flags":
            monkeypatch.setenv("CXXFLAGS", "-D a=renamed")
        case "response file":
            (sources / "flags").write_text("-Da=renamed")
        case "wrapper":
            compiler("wrapper", 1, "-Da=renamed")
        case "upgrade":
            compiler("real", 2, "-Da=renamed")
        case "link":
            (sources / "link").unlink()
            (sources / "link").symlink_to(compiler("other", 1, "-Da=renamed"))
    assert small_library(sources) == old
    assert "renamed()" in names(build(sources))
    assert "renamed()" in names(small_library(sources))


def test_the_archiver_is_honoured(sources, monkeypatch):
    build(sources)
    script(sources / "bin/my-ar", f'echo "$1" >> "{sources}/calls"; exec ar "$@"')
    monkeypatch.chdir(sources)
    monkeypatch.setenv("AR", "bin/my-ar")
    build(sources)
    assert "rcsD" in (sources / "calls").read_text()


def test_a_run_uses_what_was_asked_for_last(sources, prebuilt, monkeypatch, capsys):
    installed = small_library(sources, prebuilt)
    assert small_library(sources) == build(sources) == installed
    with monkeypatch.context() as patch:
        patch.setenv("CXXFLAGS", "-Da=renamed")
        build(sources)
    assert "renamed()" in names(small_library(sources))

    capsys.readouterr()
    build(sources)
    assert small_library(sources).name == installed.name and not capsys.readouterr().err

    monkeypatch.setenv("CXXFLAGS", "-Da=reinstalled")
    small_library(sources, prebuilt)
    assert "reinstalled()" in names(small_library(sources))


def test_two_environments_keep_their_own(sources, monkeypatch):
    first = build(sources)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "prefix", "/another")
        patch.setenv("CXXFLAGS", "-Da=renamed")
        assert build(sources) == small_library(sources) != first
    assert small_library(sources) == first


def test_sanitizers_are_only_for_those_who_ask(sources, monkeypatch):
    plain = build(sources)
    monkeypatch.setenv("CXXFLAGS", "-fsanitize=address")
    assert build(sources) == small_library(sources) != plain
    monkeypatch.delenv("CXXFLAGS")
    assert small_library(sources) == plain


def test_a_run_never_uses_another_target(sources, monkeypatch):
    text = '[ "$1" = -dumpmachine ] && echo sparc-linux-gnu && exit\nexec c++ "$@"'
    monkeypatch.setenv("CXX", f"'{script(sources / 'cross', text)}'")
    foreign = build(sources)
    assert "CXX compiles for sparc" in complaint(small_library, sources)
    monkeypatch.delenv("CXX")
    assert small_library(sources).name != foreign.name


def test_a_build_replaces_a_binding_that_holds_older_archives(sources, monkeypatch):
    def binding(generated, archives, torch):
        link = recipes.link_shared("-Wl,--undefined=_Z1bv")
        return Artifact(
            "binding.so", [Object(sources / "a.cpp", recipes.compile(generated))], link, archives
        )

    monkeypatch.setattr(recipes, "binding", binding)
    monkeypatch.setattr(cache_module, "PREBUILT", sources)
    for archive in "frontend", "cpu", "engine":
        monkeypatch.setattr(Project, archive, lambda self: small_library(sources, self))
    build(sources)
    monkeypatch.setenv("CXXFLAGS", "-Db=renamed")
    assert "t b()" in names(Project.cached().binding())
    assert "t b()" not in names(Project.cached(exact=True).binding())


def test_a_build_follows_nvcc(sources, monkeypatch):
    def device(generated, toolchain):
        command = recipes.compile(generated)
        return Artifact("device.so", [Object(sources / "a.cpp", command)], recipes.link_shared())

    monkeypatch.setattr(recipes, "device", device)
    monkeypatch.setattr(cache_module, "PREBUILT", sources)
    monkeypatch.chdir(sources)
    monkeypatch.setenv("CUDA_HOME", ".")
    project = Project.cached(exact=True)
    backend = next(b for b in project.declarations.backends if b.device == "cuda")
    built = []
    for version, flags in (12, ""), (13, ""), (13, "-lineinfo"):
        script(sources / "bin/nvcc", f"echo {version}")
        monkeypatch.setenv("NVCCFLAGS", flags)
        built.append(project.device(backend, ["sm90"]))
    assert cuda.nvcc() == str(sources / "bin/nvcc")
    assert len(set(built)) == 3
    shutil.rmtree(sources / "bin")
    assert Project.cached().device(backend, ["sm90"]) == built[-1]


def test_a_library_serves_every_gpu_that_can_run_it(sources, monkeypatch):
    def device(generated, toolchain):
        command = recipes.compile(generated)
        return Artifact("device.so", [Object(sources / "a.cpp", command)], recipes.link_shared())

    monkeypatch.setattr(recipes, "device", device)
    monkeypatch.setattr(cache_module, "PREBUILT", sources)
    monkeypatch.setenv("CUDA_HOME", str(sources))
    monkeypatch.delenv("TORCH_CUDA_ARCH_LIST", raising=False)
    script(sources / "bin/nvcc", "echo 13")
    project = Project.cached()
    backend = next(b for b in project.declarations.backends if b.device == "cuda")
    wheel = project.device(backend, ["ptx120", "sm100", "sm120", "sm80", "sm90"])
    for gpus in ["sm86"], ["sm89", "sm90"], ["sm103"], ["sm121"], ["sm130"]:
        assert project.device(backend, gpus) == wheel
    for gpus in ["sm75"], ["sm87"], ["sm110"], ["sm75", "sm80"]:
        assert not cuda.runs_on(gpus, wheel.name)
    assert project.device(backend, ["sm75"]).name != wheel.name


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("CXX", "no-such-compiler", "install g++"),
        ("CXX", "false", "does not work: it exits with status 1"),
        ("CXX", "true", "neither g++ nor clang"),
        ("CXX", "./unlicensed", "does not work: no licence"),
        ("CXX", "./no-interpreter", "cannot run"),
        ("CXX", "./old", "is g++ 9, which is too old"),
        ("CXX", "./fast", "insists on fast math"),
        ("CXX", "'c++", "CXX is not quoted"),
        ("CXXFLAGS", '-DA="', "CXXFLAGS is not quoted"),
        ("CXXFLAGS", "-fno-such-flag", "error: un"),
        ("AR", "no-such-ar", "name another in AR"),
        ("AR", "false", "false` does not work"),
        ("MAX_JOBS", "many", "MAX_JOBS must be a number"),
        ("MAX_JOBS", "-1", "MAX_JOBS must be a number"),
        ("TORCH_EXTENSIONS_DIR", "a.cpp", "Not a directory"),
    ],
)
def test_a_bad_setting_is_named(sources, monkeypatch, variable, value, cause):
    script(sources / "unlicensed", "echo no licence; echo sorry; exit 3")
    script(sources / "no-interpreter", "").write_text("no program")
    script(sources / "old", "echo '#define __GNUC__ 9'")
    script(sources / "fast", 'exec c++ "$@" -ffast-math')
    monkeypatch.chdir(sources)
    monkeypatch.setenv(variable, value)
    assert cause in complaint(small_library, sources)


def test_rocm_is_not_told_to_install_cuda(monkeypatch, capsys):
    monkeypatch.setattr(torch.version, "hip", "7.0")
    assert _cli.main(["build", "--cuda"]) == 2
    assert "built for ROCm" in capsys.readouterr().err
    assert _cli.main(["info"]) == 0
    assert "CUDA (left to torch: this torch is built for ROCm" in capsys.readouterr().out
