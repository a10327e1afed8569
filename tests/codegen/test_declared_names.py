"""Names that differ only in letter case, or that C++ and the generated code use too."""

import re
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
import yaml

from typedcopy._build import recipes
from typedcopy.codegen.read import load
from typedcopy.codegen.read.document import DeclarationError
from typedcopy.codegen.write import emit, output

ROOT = Path(__file__).parents[2]


@pytest.fixture
def read(tmp_path):
    def read(document):
        path = tmp_path / "names.yaml"
        path.write_text(document if isinstance(document, str) else yaml.safe_dump(document))
        return load.load(path)

    return read


def test_an_element_kernels_names_are_case_sensitive(read):
    declared = read("""
        kernels:
          f: &f
            inputs: [x, y, Y]
            optional: {y: 1, Y: 2}
            scalars: {<<: {n: 1, m: 0}, N: 2, m: 3}
            types: Float
            forward: x
            backward: {X: n, <<: {y: m}, Y: N}
          F: {<<: *f, Forward: Y}
    """)
    f, F = declared.kernels
    assert [(s.name, s.default) for s in f.parameters] == [("n", 1), ("m", 3), ("N", 2)]
    assert [input.fallback for input in f.inputs] == [None, 1, 2]
    assert [code.text for code in f.backward] == ["n", "m", "N"]
    assert (F.name, F.forward.text) == ("F", "Y")
    files = emit.emit(declared)
    assert len({name.lower() for name in files if name.startswith("kernel_")}) == 2


def test_a_body_kernels_names_are_case_sensitive(read):
    (kernel,) = read("""
        kernels:
          f:
            inputs: {a: [n], A: [N]}
            outputs: {b: [n], B: [N]}
            types: Float
            forward: {each: {i: n, I: N}, body: ;}
    """).kernels
    assert [(input.name, *input.shape) for input in kernel.inputs] == [("a", "n"), ("A", "N")]
    assert [output.name for output in kernel.outputs] == ["b", "B"]
    assert [index for index, _ in kernel.forward.each] == ["i", "I"]


def check_syntax(folder, sources, *flags):
    command = recipes.compile(folder, "-DTYPEDCOPY_ISA=baseline", "-fsyntax-only", "-w", *flags)
    unity = "".join(f'#include "{source}"\n' for source in sources)
    result = subprocess.run([*command, "-xc++", "-"], input=unity, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[:4000]


def kernels_with(name):
    """The name in every role."""

    def body(inputs, outputs, each):
        code = {"each": each, "body": f"(void){name};"}
        return {"inputs": inputs, "outputs": outputs, "forward": code, "backward": code}

    x, y, i = {"x0": ["n0"]}, {"y0": 1}, {"i0": 1}
    roles = [
        {"inputs": [name], "forward": name, "backward": {name: f"grad * {name}"}},
        {"inputs": ["x"], "scalars": [name], "forward": name, "backward": {"x": name}},
        body({name: 1} | x, y, i),
        body(x, {name: 1}, i),
        body({"x0": [name]}, y, i),
        body(x, y, {name: 1}),
        body(x, y, i) | {"scalars": [name]},
    ]
    return [role | {"types": "Float"} for role in roles]


def check_kernels(folder, declared):
    output.write(emit.emit(declared), folder)
    header = load.SOURCES / "engine/cpu/simd/maps/declared.h"
    check_syntax(folder, sorted(folder.glob("kernel_*.cpp")), "-include", str(header))


def document(kernels):
    return {"kernels": {f"k{i}": kernel for i, kernel in enumerate(kernels)}}


def test_a_kernels_name_hides_any_other(read, tmp_path):
    # A macro for each role, since here one kernel's #undef would serve the next too.
    macros = "M_PI", "NAN", "INFINITY", "alloca", "NULL", "EXIT_FAILURE", "math_errhandling"
    kernels = [kernels_with(macro)[role] for role, macro in enumerate(macros)]
    for name in "defined", "BodyTensor", "BodyShape", "Forward", "kLoops", "Windows", "typedcopy":
        kernels += kernels_with(name)
    check_kernels(tmp_path / "out", read(document(kernels)))


def generated_words(declarations, files):
    generated = emit.emit(load.load(ROOT / declarations))
    text = "\n".join(generated[name] for name in generated if re.match(files, name))
    return sorted(set(re.findall(r"\b[A-Za-z]\w*", re.sub(r'//.*|".*"', "", text))))


@pytest.mark.slow
def test_each_generated_word_is_refused_or_serves_in_a_kernel(read, tmp_path):
    kernels = []
    for word in generated_words("examples/kernels.yaml", "kernel_"):
        for kernel in kernels_with(word):
            with suppress(DeclarationError):
                read(document([kernel]))
                kernels.append(kernel)
    assert len(kernels) > 256
    for at in range(0, len(kernels), 256):
        check_kernels(tmp_path / "out", read(document(kernels[at : at + 256])))


@pytest.mark.slow
def test_each_generated_word_is_refused_or_serves_as_a_scalar_type(read, tmp_path):
    others, added = {"Half": None, "Float": None, "Bits8": None}, {}
    for word in ["Format", *generated_words("tests/golden/tiny.yaml", "")]:
        entry = {word: {"dtype": f"t{len(added)}", "kind": "opaque", "bits": 8}}
        with suppress(DeclarationError):
            read({"scalar_types": others | entry})
            added |= entry
    assert len(added) > 20
    output.write(emit.emit(read({"scalar_types": others | added})), out := tmp_path / "out")
    check_syntax(out, [out / "types.cpp", *out.glob("copy_*.cpp")])
    check_syntax(out, [out / "cpu_casts.cpp"])


def test_a_macro_stays_where_no_name_hides_it(read, tmp_path):
    text = "kernels: {f: {inputs: x, scalars: NAN, types: Float, forward: NAN * M_PI * x}}"
    check_kernels(tmp_path / "out", read(text))


def test_the_names_of_types_hide_macros(read, tmp_path):
    names = "M_PI", "NAN", "NULL", "MAX", "TYPEDCOPY_ISA"
    scalars = {name: {"dtype": name, "kind": "opaque", "bits": 8} for name in names}
    declared = read(
        {
            "backends": {"INT8_": {"device": "cpu"}, "SIZE_MAX": {"device": "xpu"}},
            "densities": {"Dense": None, "U": {"layout": "sparse_coo"}},
            "scalar_types": scalars,
        }
    )
    output.write(emit.emit(declared), out := tmp_path / "out")
    check_syntax(out, [out / "types.cpp", *out.glob("copy_*.cpp")], "-include", "math.h")
    check_syntax(out, [out / "cpu_casts.cpp"])
