"""Routing, fragments and output."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from typedcopy.codegen import emit, load, output
from typedcopy.codegen.routing import copy_from_function, copy_function, direction, route
from typedcopy.codegen.template import Fragment

GOLDEN = Path(__file__).parent / "golden"
SHIPPED = load.load()


def generate(folder, declarations=GOLDEN / "tiny.yaml"):
    return output.write(emit.emit(load.load(declarations)), folder)


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


@pytest.fixture(scope="module", params=["shipped", "two device backends"])
def declared(request, tmp_path_factory):
    if request.param == "shipped":
        return SHIPPED
    path = tmp_path_factory.mktemp("declarations") / "two.yaml"
    path.write_text("backends: {CUDA: , CPU: , XPU: {device: xpu}}\nscalar_types: [Int, Bits8]")
    return load.load(path)


def test_each_pair_has_one_owner_and_each_arm_is_reached(declared):
    types = declared.types
    functions = [make(declared, t) for t in types for make in (copy_function, copy_from_function)]
    arms = [(arm.dst, arm.src, function.name) for function in functions for arm in function.arms]
    owners = {(dst, src): name for dst, src, name in arms}
    assert len(owners) == len(arms)

    for dst in types:
        for src in types:
            dense = dst.density.is_dense and src.density.is_dense
            reachable = dst.backend.is_host or src.backend.is_host or dst.backend == src.backend
            convertible = dst.scalar == src.scalar or not any(
                t.scalar.name.startswith(("Bits", "Float4")) for t in (dst, src)
            )
            assert ((dst, src) in owners) == (dense and reachable and convertible)
            hops = route(declared, dst, src)
            assert len(hops) <= 2
            assert hops[-1].name == owners.get((dst, src), hops[-1].name)
            assert not (hops[-1].redispatches and (dst, src) not in owners)


def test_host_code_names_no_device():
    assert "CUDA" not in emit.emit(SHIPPED)["copy_CPU.cpp"]


def test_the_shipped_table_is_whole():
    host = [t for t in SHIPPED.types if t.backend.is_host and not t.scalar.optional]
    assert sum(direction(dst, src) is not None for dst in host for src in host) == 21 * 21 + 6


def test_golden_output(tmp_path, monkeypatch):
    """To accept a change: typedcopy generate tests/golden/tiny.yaml --out tests/golden/expected"""
    monkeypatch.chdir(GOLDEN.parent.parent)  # the output names the file as it was given
    generate(tmp_path, Path("tests/golden/tiny.yaml"))
    assert contents(tmp_path) == contents(GOLDEN / "expected")


def test_output_is_deterministic_and_needs_no_torch(tmp_path):
    script = (
        "import sys, typedcopy._cli as c; c.main(sys.argv[1:]); assert 'torch' not in sys.modules"
    )
    for seed in "12":
        command = [sys.executable, "-c", script, "generate", "--out", tmp_path / seed]
        subprocess.run(command, env=os.environ | {"PYTHONHASHSEED": seed}, check=True)
    assert contents(tmp_path / "1") == contents(tmp_path / "2") != {}


def test_only_changes_are_written_and_only_our_stale_files_go(tmp_path):
    out = tmp_path / "out"
    generate(out)
    (out / "mine.cpp").write_text("// mine")
    stamps = {path.name: path.stat().st_mtime_ns for path in out.iterdir()}
    assert generate(out).written == ()

    (tmp_path / "cpu.yaml").write_text("backends: [CPU]\nscalar_types: [Half, Float, Bits8]")
    changes = generate(out, tmp_path / "cpu.yaml")
    assert changes.written == ("types.h", "types.cpp")
    stale = "copy_CUDA", "device_casts_0", "device_casts_1", "kernel_scale", "kernels"
    assert changes.removed == tuple(f"{name}.cpp" for name in stale)
    assert all((out / name).stat().st_mtime_ns == stamps[name] for name in changes.unchanged)
    assert {path.name for path in out.iterdir()} == {
        "mine.cpp",
        *changes.written,
        *changes.unchanged,
    }


def test_a_file_of_the_users_is_not_overwritten(tmp_path):
    (tmp_path / "types.h").write_text("mine")
    with pytest.raises(FileExistsError, match=r"types\.h was not written by typedcopy"):
        generate(tmp_path)
    assert contents(tmp_path) == {"types.h": "mine"}


def test_fragments_indent_join_and_do_not_rescan():
    fragment = Fragment("f(${args}) {\n  ${body}\n  ${nothing}\n}")
    text = fragment(args=["a", "${b}"], body=["x;\ny;", "$z;"], nothing=[])
    assert text == "f(a, ${b}) {\n  x;\n  y;\n  $z;\n}"
