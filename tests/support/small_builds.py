"""Libraries that pass through the real flags, lock, ninja and store, but in no time."""

from pathlib import Path

import pytest

from typedcopy._build import recipes
from typedcopy._build.project import Project
from typedcopy._build.toolchain.ninja import Artifact, BuildError, Object


def _objects(folder, generated):
    return [Object(path, recipes.compile(generated)) for path in sorted(Path(folder).glob("*.cpp"))]


def small_library(folder, project=None):
    def recipe(generated):
        return Artifact("small.a", _objects(folder, generated), recipes.archive())

    return (project or Project.cached())._archive("small.a", "key", "small", recipe)


def shared_library(folder):
    def recipe(generated):
        return Artifact("small.so", _objects(folder, generated), recipes.link_shared())

    return Project.cached(exact=True)._library("small.so", "key", "shared", recipe)


def script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def complaint(build, *arguments):
    """The one sentence that a build fails with."""
    with pytest.raises(BuildError) as caught:
        build(*arguments)
    assert "\n" not in str(caught.value)
    return str(caught.value)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path / "a cache, $HOME's [0]"))
    return tmp_path


@pytest.fixture
def sources(cache, monkeypatch):
    for variable in "CXX", "CXXFLAGS", "AR":
        monkeypatch.delenv(variable, raising=False)
    folder = cache / "some sources"
    folder.mkdir()
    for name in "ab":
        (folder / f"{name}.cpp").write_text(f"int {name}() {{ return 1; }}")
    return folder
