"""Routing, fragments and output."""

import itertools
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from typedcopy.codegen.read import load
from typedcopy.codegen.routing import direction, route
from typedcopy.codegen.write import emit, output
from typedcopy.codegen.write.template import Fragment

GOLDEN = Path(__file__).parents[1] / "golden"
SHIPPED = load.load()


def generate(folder, declarations=GOLDEN / "tiny.yaml"):
    return output.write(emit.emit(load.load(declarations)), folder)


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def switches(declarations):
    """The generated C++, read back: for each function, what it calls under each label."""
    files = emit.emit(declarations)
    source = "".join(text for name, text in files.items() if name.startswith("copy_"))
    functions = {}
    for name, body in re.findall(r"^void (\S+)\(.*?\{$(.*?)^\}", source, re.M | re.S):
        arms, _, default = body.rpartition("default:")
        _, *parts = re.split(r"case TypeID::(\w+):", arms)
        functions[name] = {
            label: re.findall(r"(\w+)\(.*;", code)
            for label, code in [*zip(parts[::2], parts[1::2]), ("default", default)]
        }
    return functions


def follow(functions, dst, src):
    """The functions that a copy passes through in the C++, and what the last of them calls."""
    first, second = f"{dst}Type::s_copy_", f"{src}Type::_s_copy_from"
    calls = functions[first].get(src, functions[first]["default"])
    if calls != ["type_of"]:
        return [first], calls
    return [first, second], functions[second].get(dst, functions[second]["default"])


def copies(functions):
    """What each pair of types that does not raise calls."""
    types = [name.removesuffix("Type::s_copy_") for name in functions if name.endswith(":s_copy_")]
    calls = {(dst, src): follow(functions, dst, src)[1] for dst in types for src in types}
    return {pair: called for pair, called in calls.items() if called != ["throw_no_copy"]}


def test_the_pairs_that_copy_between_a_host_and_two_devices(tmp_path):
    path = tmp_path / "two.yaml"
    path.write_text(
        "backends: {CUDA: , CPU: , XPU: {device: xpu}}\nscalar_types: [Int, Half, Bits8]"
    )
    backends = {
        ("CPU", "CPU"): ["copy_cpu"],
        ("CPU", "CUDA"): ["download_async", "copy_blocking"],
        ("CPU", "XPU"): ["download_async", "copy_blocking"],
        ("CUDA", "CPU"): ["upload_async", "copy_blocking"],
        ("XPU", "CPU"): ["upload_async", "copy_blocking"],
        ("CUDA", "CUDA"): ["copy_blocking"],
        ("XPU", "XPU"): ["copy_blocking"],
    }
    scalars = ("Int", "Int"), ("Int", "Half"), ("Half", "Int"), ("Half", "Half"), ("Bits8", "Bits8")
    assert copies(switches(load.load(path))) == {
        (to + dst, source + src): calls
        for (to, source), calls in backends.items()
        for dst, src in scalars
    }


def test_the_shipped_table_is_whole_and_each_arm_is_reached():
    """23 numeric types and 6 of bits; within the CPU, up, down, and within CUDA."""
    functions = switches(SHIPPED)
    arms = sum(len(labels.keys() - {"default"}) for labels in functions.values())
    assert len(copies(functions)) == arms == 4 * (23 * 23 + 6)


def test_python_foretells_what_the_generated_code_does():
    """`explain` shows `route`, and `direction` gives the keys of `table`."""
    functions = switches(SHIPPED)
    for dst, src in itertools.product(SHIPPED.types, repeat=2):
        hops, calls = follow(functions, dst.name, src.name)
        assert [function.name for function in route(SHIPPED, dst, src)] == hops
        assert (direction(dst, src) is None) == (calls == ["throw_no_copy"])


def test_host_code_names_no_device():
    assert "CUDA" not in emit.emit(SHIPPED)["copy_CPU.cpp"]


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


def test_only_changes_are_written_and_only_our_stale_files_go(out, fewer):
    (out / "mine.cpp").write_text("// mine")
    stamps = {path.name: path.stat().st_mtime_ns for path in out.iterdir()}
    assert generate(out).written == ()

    changes = generate(out, fewer)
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


@pytest.fixture
def out(tmp_path):
    generate(tmp_path / "out")
    return tmp_path / "out"


@pytest.fixture
def fewer(tmp_path):
    """Changes types.h, and has no use for kernel_scale.cpp or copy_CUDA.cpp."""
    (tmp_path / "cpu.yaml").write_text("backends: [CPU]\nscalar_types: [Half, Float, Bits8]")
    return tmp_path / "cpu.yaml"


def test_copies_edits_and_links_outlive_the_files_they_came_from(out, fewer):
    kernel = (out / "kernel_scale.cpp").read_text()
    mine = {
        "kernel_copy.cpp": kernel,
        "kernel_edit.cpp": kernel + "// mine\n",
        "kernel_scale.cpp": kernel.replace("alpha * x", "x * alpha"),
    }
    for name, text in mine.items():
        (out / name).write_text(text)
    cuda = out / "copy_CUDA.cpp"
    cuda.symlink_to(cuda.rename(out.parent / cuda.name))
    generate(out, fewer)
    assert mine.items() <= contents(out).items()
    assert cuda.is_symlink()


@pytest.mark.parametrize("how", ["edit", "copy", "link", "dangling link", "folder"])
def test_a_refusal_comes_before_any_change(out, fewer, how):
    path = out / "types.cpp"
    original = path.rename(out.parent / path.name)
    {
        "edit": lambda: path.write_text(original.read_text() + "// mine\n"),
        "copy": lambda: path.write_text((out / "types.h").read_text()),
        "link": lambda: path.symlink_to(original),
        "dangling link": lambda: path.symlink_to("nowhere"),
        "folder": path.mkdir,
    }[how]()
    before = {file: file.lstat().st_ino for file in out.iterdir()}
    with pytest.raises(FileExistsError, match=r"types\.cpp was .* written by typedcopy; move it"):
        generate(out, fewer)
    assert {file: file.lstat().st_ino for file in out.iterdir()} == before


def test_other_line_ends_are_not_an_edit(out, fewer):
    for name, text in contents(out).items():
        (out / name).write_text(text, newline="\r\n")
    changes = generate(out, fewer)
    assert changes.written == ("types.h", "types.cpp") and "kernel_scale.cpp" in changes.removed


def test_fragments_indent_join_and_do_not_rescan():
    fragment = Fragment("f(${args}) {\n  ${body}\n  ${nothing}\n}")
    text = fragment(args=["a", "${b}"], body=["x;\ny;", "$z;"], nothing=[])
    assert text == "f(a, ${b}) {\n  x;\n  y;\n  $z;\n}"
