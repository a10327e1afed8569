"""examples/cmake: the generated table in a program without Python."""

import shutil
import subprocess
import sys
from pathlib import Path

import cmake
import pytest
import torch
from processes import TESTS

CMAKE = Path(cmake.CMAKE_BIN_DIR, "cmake")


def output(*command, check=True, **options):
    result = subprocess.run(
        command, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options
    )
    assert (result.returncode == 0) == check, result.stdout[-6000:]
    return result.stdout


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cmake") / "a project"
    shutil.copytree(TESTS.parent / "examples/cmake", folder)
    output(CMAKE, "-S", folder, "-B", folder / "build", f"-DPython_EXECUTABLE={sys.executable}")
    build(folder)
    return folder


def build(project, **options):
    return output(CMAKE, "--build", project / "build", **options)


def test_the_program_runs_without_python(project):
    program = project / "build/images"
    assert "the results are equal" in output(program, env={})
    linked = output("ldd", program)
    libraries = [line.split()[0] for line in linked.splitlines()]
    assert "libtable.so" in libraries and not [name for name in libraries if "python" in name]


def test_the_table_does_the_work(project):
    """Only its own code reads that variable."""
    refusal = output(project / "build/images", env={"TYPEDCOPY_ISA": "mmx"}, check=False)
    assert "TYPEDCOPY_ISA" in refusal


def test_every_backend_of_libtorch_is_loaded(project):
    linked = output("ldd", project / "build/images")
    assert "libtorch.so" in linked and ("libtorch_cuda.so" in linked) == bool(torch.version.cuda)


@pytest.mark.skipif(bool(torch.version.cuda), reason="torch's package would need the CUDA toolkit")
def test_the_libtorch_that_a_project_finds_is_used(tmp_path):
    folder, libtorch = tmp_path / "project", tmp_path / "libtorch"
    shutil.copytree(TESTS.parent / "examples/cmake", folder)
    libtorch.mkdir()
    for part in "include", "lib", "share":
        (libtorch / part).symlink_to(Path(torch.__file__).parent / part)
    script, line = folder / "CMakeLists.txt", "find_package(typedcopy REQUIRED)"
    script.write_text(script.read_text().replace(line, f"find_package(Torch REQUIRED)\n{line}"))
    settings = f"-DPython_EXECUTABLE={sys.executable}", f"-DCMAKE_PREFIX_PATH={libtorch}"
    output(CMAKE, "-S", folder, "-B", folder / "build", "-GUnix Makefiles", *settings)
    for rules in "table_generate.dir/build.make", "images.dir/link.txt":
        text = (folder / "build/CMakeFiles" / rules).read_text()
        assert str(libtorch) in text and torch.__path__[0] not in text


def test_only_a_change_of_the_declarations_builds_again(project):
    library, declarations = project / "build/libtable.so", project / "types.yaml"
    stamp, text = library.stat().st_mtime_ns, declarations.read_text()
    assert "compiling" not in build(project) and library.stat().st_mtime_ns == stamp

    declarations.write_text(text.replace("Byte", "Bite"))
    assert "types.yaml:4: " in build(project, check=False)

    declarations.write_text(text.replace("[Dense]", "[Dense, Sparse]"))
    build(project)
    assert b"SparseCPUByte" in library.read_bytes()
    assert "the results are equal" in output(project / "build/images")
