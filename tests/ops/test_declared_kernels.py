"""Kernels that users declare: what they compute, and what a mistake in one is told."""

import re

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from kernel_checks import EXAMPLES, check_examples, laplacian, leaves, parameters_of
from oracle import assert_same
from torch.autograd import gradcheck

import typedcopy
from typedcopy._build.toolchain.ninja import BuildError
from typedcopy.codegen.read import load
from typedcopy.codegen.read.document import DeclarationError
from typedcopy.testing.places import Place
from typedcopy.testing.values import numbers

OWN = r"""
kernels:
  silu:
    doc: 'Quotes " and ''; a \ and $name, ${name}, */ and \"\"\" stay text.'
    inputs: x
    types: all_floats
    forward: x / (1 + exp(-x))  # vectorised through the C library
  offset: {inputs: [x, by], optional: {by: 0.5}, types: [Float, Int], forward: x + by}
  clip:
    inputs: [x, weight]
    scalars: {low: , high: 1e2}
    types: [float32, int8, int64]
    forward: min(max(x / weight, low), high)  // a comment in C++
    backward:
      x: "x / weight < low || x / weight > high ? 0 : grad / weight"
  softmax_and_max:
    inputs: {x: [n, m], weight: [m]}
    outputs: {p: 2, top: [n]}
    types: [Double, Half]
    forward:
      each: {i: n}
      body: |
        int64_t best = 0;
        for (int64_t j = 0; j < m; ++j) best = x(i, j) > x(i, best) ? j : best;
        top(i) = x(i, best);
        scalar_t total = 0;
        for (int64_t j = 0; j < m; ++j) total += p(i, j) = exp(x(i, j) + weight(j));
        for (int64_t j = 0; j < m; ++j) p(i, j) /= total;
    backward: |
      for (int64_t i = 0; i < x.size[0]; ++i) {
        scalar_t dot = 0;
        for (int64_t j = 0; j < m; ++j) dot += grad_p(i, j) * p(i, j);
        for (int64_t j = 0; j < m; ++j) {
          const scalar_t g = p(i, j) * (grad_p(i, j) - dot);
          grad_x.data[i * grad_x.stride[0] + j * grad_x.stride[1]] = g;
          if (x(i, j) == top(i)) grad_x(i, j) += grad_top(i);
          grad_weight(j) += g;
        }
      }
  Offset:
    inputs: [x, X]
    scalars: {n: 1, N: - 2, M_PI: 0x10}
    types: [Float]
    forward: n * x + N * X + M_PI + floor(M_E)
  gather:
    inputs: {x: [n], at: [m]}
    input_types: {at: Long}
    outputs: {y: [m]}
    types: [Float]
    forward: {each: {i: m}, body: y(i) = x(at(i));}
    backward: for (int64_t i = 0; i <= m; ++i) grad_x(at(i)) += grad_y(i);  # one too far
  differences:
    inputs: {x: [n], like: [m]}
    outputs: {y: [m]}
    types: [Float]
    forward: {each: {i: m}, body: y(i) = x(i + 2) - x(i);}
  shadowed:
    inputs: {x: [n]}
    outputs: {y: [n]}
    types: [Float]
    forward:
      each: {i: n}
      body: |
        const auto at = [&](int64_t i) { return x(i); };
        y(i) = at(i + 1);
  modulo: {inputs: [x, y], types: [Int, Long], forward: "x % y + 0 * (x / y)"}
  shares:
    inputs: {x: [n]}
    scalars: {parts: 1}
    outputs: {y: [n / int(parts)]}
    types: [Int]
    forward: |
      y(0) = 2 * 30 / x(0) / 2;  // 1 / 0 is a comment here
      y(0) /= x(1) + 1;
      y(0) %= x(2);
  trace:
    inputs: {a: [3, 3]}
    outputs: {t: 0}
    types: [ComplexFloat]
    forward: for (int i = 0; i < 3; ++i) t() += a(i, i);
"""


@pytest.fixture(scope="module")
def examples():
    return typedcopy.load(EXAMPLES)


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    path = tmp_path_factory.mktemp("kernels") / 'my "own" $kernels.yaml'
    path.write_text(OWN)
    return typedcopy.load(path)


@given(st.data())
def test_the_examples_match_eager(examples, threads, data):
    check_examples(Place(), examples, data)


def test_gradcheck_of_the_examples(examples):
    assert gradcheck(
        lambda x, y: examples.scaled_add(x, y, 2), leaves([(2, 3), (3,)], torch.double)
    )
    assert gradcheck(lambda u: examples.laplacian(u.t(), 0.5), leaves([(5, 6)], torch.double))


def test_a_body_sees_the_values_of_a_lazy_view(examples, threads):
    u = numbers(300 * 301, torch.float32).view(300, 301)
    assert_same(examples.laplacian(torch._neg_view(u)), laplacian(-u, 1))


def test_a_library_function_gives_the_same_bits_anywhere_in_a_tensor(own):
    x = numbers(1001, torch.float32) * 5
    got = own.silu(x)
    torch.testing.assert_close(got, torch.nn.functional.silu(x))
    assert_same(own.silu(x.flip(0)).flip(0), got)
    assert_same(own.silu(x[3::7]), got[3::7])


def test_text_stays_text(own):
    assert own.silu.__doc__.startswith(
        r"""Quotes " and '; a \ and $name, ${name}, */ and \"\"\" """
    )
    assert parameters_of(own.clip).startswith("(x, weight, low, high=100.0, *, dtype=None, ")


@pytest.mark.parametrize("dtype", [torch.int8, torch.int64], ids=str)
def test_integers(own, dtype):
    x, two = torch.arange(-100, 101, dtype=dtype), torch.tensor(2, dtype=dtype)
    assert torch.equal(own.clip(x, two, -3, 40), x.div(2, rounding_mode="trunc").clamp(-3, 40))
    for low in 0.5, 2**63:
        with pytest.raises(ValueError, match=f"low is .* which {dtype} cannot hold"):
            own.clip(x, two, low)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
def test_an_integer_division_by_0_raises(own, dtype, threads):
    x, y = torch.full((200_000,), 7, dtype=dtype), torch.full((200_000,), 4, dtype=dtype)
    assert (own.modulo(x, y) == 3).all()
    y[-1] = 0
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        own.modulo(x, y, out=x)
    assert (x == 7).all()
    assert own.modulo(torch.tensor([torch.iinfo(dtype).min], dtype=dtype), -1) == 0


def test_divisions_in_statements_and_sizes(own):
    def shares(*values, parts=3):
        return own.shares(torch.tensor(values, dtype=torch.int32), parts)

    assert shares(2, 1, 4).tolist() == [2 * 30 // 2 // 2 // 2 % 4]
    for values, parts in ((0, 1, 4), 3), ((2, -1, 4), 3), ((2, 1, 0), 3), ((2, 1, 4), 0):
        with pytest.raises(RuntimeError, match="ZeroDivisionError"):
            shares(*values, parts=parts)


@pytest.mark.parametrize("index", [-1, 5, 10**9, -(2**63)])
def test_an_index_out_of_bounds_raises(own, index, threads):
    x, at = torch.arange(5.0), torch.arange(200_000) % 5
    assert torch.equal(own.gather(x, at), x[at])
    at[-1] = index
    with pytest.raises(
        IndexError, match=f"index {index} .* dimension 0 of x, which has the size 5"
    ):
        own.gather(x, at)


def test_an_index_that_follows_a_loop_is_checked_too(own):
    x = torch.arange(100.0).square()
    assert torch.equal(own.differences(x, x[:98]), x[2:] - x[:98])
    with pytest.raises(IndexError, match="index 100 is out of bounds"):
        own.differences(x, x[:99])
    with pytest.raises(IndexError, match="index 100 is out of bounds"):
        own.shadowed(x)


def test_a_backward_is_checked_too(own):
    y = own.gather(torch.ones(5, requires_grad=True), torch.arange(3))
    with pytest.raises(IndexError, match="index 3 is out of bounds"):
        y.sum().backward()


def test_an_optional_input(own):
    assert own.offset(torch.ones(1)) == 1.5
    with pytest.raises(ValueError, match=r"by is 0\.5, which torch\.int32 cannot hold"):
        own.offset(torch.ones(1, dtype=torch.int32))


def test_names_differ_by_case_and_hide_macros(own):
    assert own.Offset(torch.ones(1), X=torch.full((1,), 100.0), n=3) == 3 - 200 + 16 + 2


def test_a_time_step_in_place(examples):
    """The adjoint does not read u, so u is not saved."""
    gradients = []
    for stencil in examples.laplacian, lambda u: laplacian(u, 1):
        (start,) = leaves([(5, 6)], torch.float64)
        u = start.clone()
        u[1:-1, 1:-1] += 0.1 * stencil(u)
        gradients += torch.autograd.grad(u.square().sum(), start)
    torch.testing.assert_close(*gradients)


def test_a_gradient_that_is_not_declared_raises(own):
    x, weight = leaves([(4,), (4,)], torch.float32)
    with pytest.raises(RuntimeError, match="x requires grad, but silu declares no backward"):
        own.silu(x)
    with pytest.raises(RuntimeError, match="weight requires grad, but clip declares no backward"):
        own.clip(x, weight, 0)
    with pytest.raises(RuntimeError, match="a requires grad, but trace declares no backward"):
        own.trace(*leaves([(3, 3)], torch.cfloat))
    with torch.no_grad():
        assert not own.silu(x).requires_grad
    own.clip(x, torch.ones(()), 0).sum().backward()
    assert torch.equal(x.grad, (x > 0).float())


def test_several_outputs(own):
    x, weight = leaves([(3, 5), (5,)], torch.float64)
    p, top = own.softmax_and_max(x.half(), weight.half())
    assert torch.equal(top, x.half().amax(1))
    torch.testing.assert_close(p, (x.half().float() + weight.half()).softmax(1).half())
    assert gradcheck(own.softmax_and_max, (x, weight))
    assert own.trace(torch.eye(3) * 1j) == 3j


def test_a_wrong_rank_or_shape_names_the_argument(own, examples):
    x = torch.ones(3, 5, dtype=torch.float64)
    for call, message in [
        (
            lambda: own.softmax_and_max(x, x),
            "weight has rank 2, but softmax_and_max declares rank 1",
        ),
        (
            lambda: own.softmax_and_max(x, x[:, 0]),
            r"weight has the shape \[3\].* m, which is 5 in x",
        ),
        (lambda: own.softmax_and_max(x, x[0].half()), "weight has the dtype torch.float16"),
        (lambda: own.trace(x.cfloat()), r"a has the shape \[3, 5\].* declared with size 3"),
        (lambda: examples.laplacian(x[:1]), r"u of the shape \[1, 5\], the output v .* \[-1, 3\]"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            call()


def test_an_edit_takes_effect_and_a_compile_error_has_its_line(tmp_path):
    path, x = tmp_path / "a kernel.yaml", torch.ones(2)
    start = "kernels:\n  f:\n    inputs: [x]\n    types: [Float]\n    forward: "
    path.write_text(start + "2 * x")
    first = typedcopy.load(path)
    path.write_text(start + "3 * x")
    assert (typedcopy.load(path).f(x)[0], first.f(x)[0]) == (3, 2)

    body = start.replace("[x]", "{x: 1}\n    outputs: {y: 1}") + "|\n"
    for text, line in [
        (start + "2 * z", 5),
        (start + "x +", 5),
        (start + "x\n    backward:\n      x: grad.value", 7),
        (body + "      y(0) = 1;\n\n      y(0, 1) = 2;", 9),
        (body + "      x(0) = 1;", 7),
        (body.replace("{y: 1}", "{y: [x(0)]}") + "      ;", 4),
        (body.replace("{y: 1}", "{y: ['x.size[0] / 2.0']}") + "      ;", 4),
    ]:
        path.write_text(text)
        with pytest.raises(BuildError, match=re.escape(f"{path}:{line}:") + r"\d+: error"):
            typedcopy.load(path)


ELEMENT = "inputs: [x], types: [Float], forward: x"
BODY = "inputs: {x: 1}, outputs: {y: 1}, types: [Float], forward: ';'"


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        (f"my-kernel: {{{ELEMENT}}}", "must be an identifier"),
        (f"lambda: {{{ELEMENT}}}", "a keyword of Python"),
        (f"copy_: {{{ELEMENT}}}", "already taken"),
        (f"f: {{{ELEMENT}, scalars: {{new: 1}}}}", "a keyword of C\\+\\+"),
        (f"f: {{{ELEMENT}, scalars: {{x: 1}}}}", "'x' is already taken"),
        (f"f: {{{ELEMENT}, scalars: {{out: 1}}}}", "'out' is already taken"),
        (f"f: {{{ELEMENT}, scalars: {{TYPEDCOPY_INLINE: 1}}}}", "already taken"),
        (f"f: {{{ELEMENT}, scalars: {{n: 1, N: 2, n: 3}}}}", "duplicate key 'n'"),
        (f"f: {{{ELEMENT}, backward: {{x: grad, X: grad}}}}", "duplicate key 'X'"),
        (f"f: {{{ELEMENT}, Types: [Int]}}", "duplicate key 'Types'"),
        (f"f: {{{ELEMENT}, scalars: [NULL]}}", "what NULL means unless it is in quotes"),
        (f"f: {{{ELEMENT}, scalars: {{a: one}}}}", "a must be a number"),
        (f"f: {{{ELEMENT}, scalars: {{a: 1, b: }}}}", "b needs a default"),
        (f"f: {{{ELEMENT}, optional: {{x: 1}}}}", "optional inputs must come last"),
        (f"f: {{{ELEMENT}, backward: {{y: grad}}}}", "'y' is not an input"),
        (f"f: {{{ELEMENT}, backward: {{x: pow(x, 2)}}}}", "lacks a \\); .* put it in quotes"),
        (f"f: {{{ELEMENT}, backwards: {{x: grad}}}}", "did you mean 'backward'"),
        (f"f: {{{ELEMENT}); (x}}", "a \\) that closes nothing"),
        (f"f: {{{ELEMENT} /* }}", "opens a /\\*"),
        (f"f: {{{ELEMENT};}}", "without a ;"),
        ("f: {inputs: [x], types: [Float], forward: !x + 1}", "as a tag"),
        ('f: {inputs: [x], types: [Float], forward: "x // \\ud83d"}', "half a character"),
        (
            f"f: {{inputs: [x, y], optional: {{y: {'9' * 400}}}, types: Float, forward: x}}",
            "a finite, real number",
        ),
        ("f: {inputs: [x], types: [Float]}", "lacks the key 'forward'"),
        ("f: {inputs: [], types: [Float], forward: 1}", "1 to 8 entries"),
        ("f: {inputs: [x], types: [Flaot], forward: x}", "did you mean 'Float'"),
        ("f: {inputs: [x], types: [Bits8], forward: x}", "bits without a value"),
        ("f: {inputs: {x: 2}, types: [Float], forward: x}", "add its outputs"),
        (f"f: {{{BODY.replace('x: 1', 'x: 9')}}}", "a rank of 0 to 8"),
        (f"f: {{{BODY.replace('y: 1', 'y: 2')}}}", "no input has rank 2"),
        (f"f: {{{BODY.replace('y: 1', 'grad_x: 1')}}}", "'grad_x' is already taken"),
        (f"f: {{{BODY.replace('x: 1', 'x: [n + 1]')}}}", "must be an identifier"),
    ],
    ids=lambda text: text[-40:],
)
def test_mistakes(tmp_path, kernel, cause):
    path = tmp_path / "k.yaml"
    path.write_text(f"kernels:\n  {kernel}\n")
    with pytest.raises(DeclarationError, match=f"k.yaml:2: .*{cause}"):
        load.load(path)


def test_a_file_as_an_editor_or_a_browser_leaves_it(tmp_path):
    text = EXAMPLES.read_text().replace("alpha * x", "alpha\xa0*\xa0x").replace("1.0", "1e0")
    text = text.replace("types: [Float, Double", "Types: [torch.float64, float")
    (tmp_path / "k.yaml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    clean, saved = load.load(EXAMPLES).kernels, load.load(tmp_path / "k.yaml").kernels
    assert repr(saved) == repr(clean) and saved[0].parameters == clean[0].parameters


def test_a_narrow_float_needs_the_type_that_it_computes_in(tmp_path):
    path = tmp_path / "k.yaml"
    path.write_text("scalar_types: [Half]\nkernels: {f: {inputs: x, types: Half, forward: x}}")
    with pytest.raises(DeclarationError, match="Half computes in Float; add that"):
        load.load(path)
