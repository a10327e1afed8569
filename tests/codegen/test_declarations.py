"""Declaration files as people write them, and as they get them wrong."""

import re
from pathlib import Path

import pytest

from typedcopy._cli import main
from typedcopy.codegen.read import load
from typedcopy.codegen.read.document import DeclarationError

CLEAN = """\
backends:
  CPU: {device: cpu}
scalar_types:
  Half:
    dtype: float16
    kind: float
    exponent_bits: 5
    mantissa_bits: 10
  Float8_e5m2:
    dtype: float8_e5m2
    kind: float
    exponent_bits: 5
    mantissa_bits: 2
  ComplexHalf: {dtype: complex32, kind: complex, component: Half}
"""

MERGED = """\
backends: [cpu]
scalar_types:
  Half: &half {dtype: float16, kind: float, exponent_bits: 5, mantissa_bits: 10}
  Float8_e5m2: {dtype: float8_e5m2, <<: *half, mantissa_bits: 2}
  ComplexHalf:
"""


@pytest.fixture
def read(tmp_path):
    def read(text):
        path = tmp_path / "types.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load.load(path)

    return read


SAME = {
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "comments": "# é\n---\n" + CLEAN.replace("\n", "  # why\n\n") + "...",
    "trailing tabs": CLEAN.replace("\n", "\t\n"),
    "UTF-16 and line ends": CLEAN.replace("\n", " # …\n\t\n").encode("utf-16"),
    "version": "version: 1\n" + CLEAN,
    "upper case": CLEAN.upper(),
    "lower case": CLEAN.lower(),
    "quotes": CLEAN.replace(": 5", ': "5"').replace("float\n", "'float'\n"),
    "numbers": CLEAN.replace(": 10", ": 1e1").replace(": 5", ": 5.0").replace(": 2\n", ": 02\n"),
    "other bases": CLEAN.replace(": 10", ": 0xA").replace(": 5", ": 0b1_01"),
    "torch's spelling": CLEAN.replace("t: Half", "t: torch.float16").replace(": c", ": torch.c", 1),
    "torch's aliases": CLEAN.replace("float16", "half").replace("complex32", "torch.chalf"),
    "anchors and merges": MERGED,
    "an override in another case": MERGED.replace("mantissa_bits: 2", "Mantissa_Bits: 2"),
    "the first merge wins": MERGED.replace(
        "*half, mantissa_bits: 2", "[{<<: {MANTISSA_BITS: 2}}, *half]"
    ),
    "names alone": "backends: [CPU]\nscalar_types: [float16, torch.float8_e5m2, complexhalf]",
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_the_same_declarations(read, text):
    assert read(text) == read(CLEAN)


def edit(old, new):
    assert old in CLEAN
    return CLEAN.replace(old, new, 1)


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(25))
MISTAKES = [
    (
        edit("mantissa", "mantisa"),
        8,
        "unknown key 'mantisa_bits' in Half; did you mean 'mantissa_bits'?",
    ),
    (edit("    exponent_bits: 5\n", ""), 4, "Half lacks the key 'exponent_bits'"),
    (edit("kind: float", "kind: flaot"), 6, "did you mean 'float'?"),
    (edit("    kind: float", "\tkind: float"), 6, "tab"),
    (edit("kind: float", "kind:\xa0float"), 7, "line 6 has a no-break space"),
    (
        edit("kind: float", "kind: float\n    Kind: bool"),
        7,
        "duplicate key 'Kind' in Half; it is on line 6",
    ),
    (edit("Float8_e5m2:", "Half:"), 9, "duplicate key 'Half'"),
    (edit("Float8_e5m2:", "HALF:"), 9, "duplicate key 'HALF'"),
    (edit("Float8_e5m2:", "Format:"), 9, "taken by the generated code"),
    (edit("Float8_e5m2:", "CPUHalfType:"), 9, "taken by the generated code"),
    (edit(": 10", ": " + "9" * 400), 8, "fits in 64 bits"),
    (edit(": 10", ": true"), 8, "must be a whole number"),
    (edit(": 10", r': "\UFFFFFFFF"'), 8, "the number in this escape or directive is too large"),
    (edit(": 10", ": 1\0").replace("\n", " # ééééééééé\n"), 8, r"does not allow '\x00'"),
    (edit("cpu}", "cpu}\n  X: {device: xpu, header: " + "h" * 5000 + "}"), 3, "there is no file"),
    (edit("float8_e5m2", "float16"), 9, "has the dtype float16, as Half does"),
    (edit(": 10", ": ten"), 8, "must be a whole number, not 'ten'"),
    (edit(": 10", ": 1e-3"), 8, "must be a whole number, not '1e-3'"),
    (edit(": 10", ":"), 8, "must be a whole number, not nothing"),
    (edit(": 10", ": 11"), 4, "has 17 bits (1 sign + 5 exponent + 11 mantissa)"),
    (edit(": 10", ": 26"), 4, "must be those of float64, float32"),
    (edit(": 10", ": 10\n    bias: 500"), 4, "has bias 500"),
    (edit("component: Half", "component: Float8_e5m2"), 14, "a float of at least 16 bits"),
    (edit("component: Half", "component: Hafl"), 14, "did you mean 'Half'?"),
    (edit("Float8_e5m2:", "'X; int y':"), 9, "must be a capital letter, then"),
    (edit("Float8_e5m2:", "Tensor:"), 9, "taken by the generated code"),
    (edit("float16", "'a\"b'"), 5, "the name of a torch dtype"),
    (edit("{device: cpu}", "{device: cuda}"), 1, "no backend has the device cpu"),
    (edit("{device: cpu}", "{device: cpu"), 3, "expected ',' or '}'"),
    (edit("cpu}", "cpu}\n  X: {device: xpu, header: nowhere.h}"), 3, "no file 'nowhere.h'"),
    (edit("backends", "backend"), 1, "did you mean 'backends'?"),
    ("scalar_types: [Float, float32]", 1, "float32 has the dtype float32, as Float does"),
    ("scalar_types: []", 1, "scalar_types is empty"),
    ("densities: [Sparse]", 1, "no density has the layout strided"),
    ("new_key: 0\nversion: 2", 2, "reads format version 1, not 2; upgrade typedcopy"),
    ("", 1, "the file is empty"),
    ("# only this\n", 1, "the file is empty"),
    ("version: 1", 1, "the file declares nothing"),
    ("- a\n", 1, "must be a mapping"),
    (CLEAN + "---\n" + CLEAN, 15, "expected a single document"),
    (b"\n# caf\xe9\n" + CLEAN.encode(), 2, "save the file as UTF-8"),
    ("a: " + "[" * 5000, 1, "nested more than 32 levels"),
    ("a: &a [*a]", 1, "form a cycle"),
    (BOMB, None, "more than 100,000 values"),
    (f"a: &a {'x' * 100_000}\nb: [{'{*a : 1},' * 10_000}]", 1, "more than 64 MiB"),
    ("#" * 300_000, 1, "larger than 256 KiB"),
]


@pytest.mark.parametrize(("text", "line", "cause"), MISTAKES, ids=[m[2][:40] for m in MISTAKES])
def test_a_mistake_is_named_with_its_file_and_line(read, text, line, cause):
    with pytest.raises(
        DeclarationError, match=rf"types\.yaml:{line or '[0-9]+'}: .*{re.escape(cause)}"
    ):
        read(text)


@pytest.mark.parametrize("name", ["a\0b", "a" * 5000], ids=["NUL", "long"])
def test_a_path_that_no_file_can_have(name):
    with pytest.raises(DeclarationError, match="name"):
        load.load(Path(name))


def test_a_section_may_not_stand_in_two_files(tmp_path):
    for name in "a.yaml", "b.yml":
        (tmp_path / name).write_text("backends: [CPU]")
    with pytest.raises(
        DeclarationError, match=r"b\.yml:1: backends is already declared at .*a\.yaml:1"
    ):
        load.load(tmp_path)


def test_the_command_gives_one_line_and_keeps_its_earlier_output(tmp_path, capsys):
    path, out = tmp_path / "types.yaml", tmp_path / "out"
    path.write_text(CLEAN)
    assert main(["generate", str(path), "--out", str(out)]) == 0
    before = {file: file.read_bytes() for file in out.iterdir()}
    path.write_text(edit("mantissa", "mantisa"))
    for command in (
        ["generate", str(path), "--out", str(out)],
        ["check", str(path)],
        ["check", "nowhere"],
    ):
        assert main(command) == 1
        assert len(capsys.readouterr().err.splitlines()) == 1
    assert {file: file.read_bytes() for file in out.iterdir()} == before


def test_version_1_files_load_whole():
    """Never edit the fixture: users' files do not change when the format does."""
    declared = load.load(Path(__file__).parents[1] / "fixtures" / "version_1")
    assert [backend.name for backend in declared.backends] == ["CPU", "CUDA"]
    assert declared.backends[1].header.name == "backend.cuh"
    assert [density.layout for density in declared.densities] == ["strided", "sparse_coo"]
    assert len(declared.scalars) == 28
    assert set(declared.scalars) <= set(load.load().scalars)
