"""Whatever a file holds, the loader gives declarations or a DeclarationError, and promptly."""

import math
import random
import re
from pathlib import Path

import pytest

from typedcopy.codegen.read import load
from typedcopy.codegen.read.document import DeclarationError
from typedcopy.codegen.write import emit, output

ROOT = Path(__file__).parents[2]
KERNEL = "kernels:\n  f:\n    inputs: x\n    types: Float\n"


def read(folder, text):
    (folder / "k.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load.load(folder / "k.yaml")


def default(folder, text):
    (kernel,) = read(folder, f"{KERNEL}    forward: x\n    scalars:\n      a: {text}").kernels
    return kernel.parameters[0].default


NUMBERS = {
    "1 - 2j": 1 - 2j,
    "1 + -2J": 1 - 2j,
    "( 1 -2j )": 1 - 2j,
    "(-2j + 1)": 1 - 2j,
    "2j - 1e-3": -0.001 + 2j,
    "- 1": -1,
    "\N{MINUS SIGN}1e\N{MINUS SIGN}3": -0.001,
    "1_000": 1000,
    "010": 10,
    "-0x1e": -30,
    "0o17": 15,
    "-.Inf": -math.inf,
    "- .inf": -math.inf,
    ".NaN": math.nan,
    "18446744073709551615": 2**64 - 1,
    "9" * 5000: math.inf,
    "yes": True,
}


@pytest.mark.parametrize("text", NUMBERS, ids=lambda text: ascii(text[:20]))
def test_a_number_keeps_its_value_and_type(tmp_path, text):
    assert repr(default(tmp_path, text)) == repr(NUMBERS[text])


@pytest.mark.parametrize(
    "text",
    ["1 2", "1,5", "1 - 2", "1/3", "2j + 1j", "1:30", "10²", "0x1e - 3", "0x" + "f" * 5000],
    ids=lambda text: ascii(text[:20]),
)
def test_no_number_is_guessed(tmp_path, text):
    with pytest.raises(DeclarationError, match=r"k\.yaml:7: a must be a number"):
        default(tmp_path, text)


# Each of these takes minutes if the work grows with the square of its size.


@pytest.mark.parametrize("unit", ["/* ", '\\"', "\\'"])
def test_much_that_is_not_closed(tmp_path, unit):
    with pytest.raises(DeclarationError, match="that it does not close"):
        read(tmp_path, f"{KERNEL}    forward: |\n      {unit * (250_000 // len(unit))}")


def test_long_code_under_many_aliases(tmp_path):
    first = f"kernels:\n  f: &f {{inputs: x, types: Float, forward: {'x+' * 120_000}x}}\n"
    assert len(read(tmp_path, first + "".join(f"  f{i}: *f\n" for i in range(255))).kernels) == 256


def test_many_kernels_of_many_types(tmp_path):
    types = "".join(f"  T{i}: {{dtype: t{i}, kind: signed, bits: 8}}\n" for i in range(128))
    first = f"  f: &f {{inputs: x, forward: x, types: [{'all_integers,' * 250}]}}\n"
    others = "".join(f"  f{i}: *f\n" for i in range(255))
    declared = read(tmp_path, f"scalar_types:\n{types}kernels:\n{first}{others}")
    assert declared.kernels[-1].types == declared.scalars


SAMPLES = [
    *(
        (ROOT / path).read_text() + "scalar_types: [Float, Double, BFloat16]\n"  # quick to emit
        for path in (
            "examples/kernels.yaml",
            "declarations/kernels.yaml",
            "declarations/backends.yaml",
            "declarations/densities.yaml",
        )
    ),
    """scalar_types:
  Float:
  Half: &half {dtype: float16, kind: float, exponent_bits: 5, mantissa_bits: 10, bias: 15}
  Small: {<<: *half, dtype: float8_e5m2, mantissa_bits: 2, nan: ieee, optional: true}
  ComplexHalf: {dtype: complex32, kind: complex, component: Half}
  Char: {dtype: int8, kind: signed, bits: 8}
""",
]
SNIPPETS = r"""
~ null [] {} [[x]] {x:} {x:1} {<<:x} << &a *a *half *floats ! !x !!null !!binary !!set !<%ff>
? | >- --- %YAML # , : - ' " \ /* // ( ) ; $x ${x} 0 -1 9 1e999 .nan 1j 0x 0x10 ² ٣ é
"\ud800" "\udc80" "\0" "\r\r\n" "\UFFFFFFFF" "\u2028" "" . .. / x X grad Float outputs
"""
WORDS = [*SNIPPETS.split(), *"\n\t\0\x85\xa0\ufeff", "9" * 400, "9" * 5000, "a" * 5000]


def mutant(generator):
    parts = re.split(r"([\w./]+)", generator.choice(SAMPLES))
    for _ in range(generator.choice([1, 1, 2, 4])):
        at = generator.randrange(len(parts))
        word = generator.choice(generator.choice([WORDS, WORDS, parts]))
        parts[at] = generator.choice([word, word, word + parts[at], "", parts[at].upper()])
    raw = bytearray("".join(parts).encode(generator.choice(["utf-8"] * 7 + ["utf-16"])))
    if generator.random() < 0.1:
        raw[generator.randrange(len(raw))] = generator.randrange(256)
    return bytes(raw)


@pytest.mark.parametrize("count", [300, pytest.param(10_000, marks=pytest.mark.slow)])
def test_damaged_files(tmp_path, count):
    """The file that fails is left in tmp_path."""
    generator, loaded = random.Random(count), 0
    for _ in range(count):
        try:
            declared = read(tmp_path, mutant(generator))
        except DeclarationError as error:
            assert re.match(r".*k\.yaml:\d+: ", str(error))
        else:
            output.write(emit.emit(declared), tmp_path / "out")
            loaded += 1
    assert count / 10 < loaded < count * 9 / 10
