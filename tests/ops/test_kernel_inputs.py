"""Inputs that are numbers, or have a type of their own; and sizes as formulas."""

import numpy
import pytest
import torch
from kernel_checks import OWN, check_own_types_and_numbers, leaves
from torch.autograd import gradcheck

import typedcopy
from typedcopy import kernels
from typedcopy.codegen.read import load
from typedcopy.codegen.read.document import DeclarationError
from typedcopy.codegen.write.formulas import formula
from typedcopy.testing.places import Place

X, MASK = torch.ones(2, 3), torch.ones(2, 3, dtype=torch.bool)


@pytest.fixture(scope="module")
def own():
    return typedcopy.load(OWN)


def test_values(own):
    check_own_types_and_numbers(Place(), own)
    assert torch.equal(kernels.add(X, numpy.float32(2)), X + 2)
    with torch.device("cpu"):  # a mode, so through torch.ops
        assert torch.equal(kernels.add(X, numpy.float32(2), numpy.int8(3)), 3 * X + 2)


def test_gradients(own):
    assert gradcheck(lambda x: kernels.div(2, x, 3), leaves([(2, 3)], torch.float64))
    assert gradcheck(
        lambda x: own.take(x, torch.tensor([1, 1, 0])), leaves([(2, 3)], torch.float64)
    )
    (weight,), (state,) = leaves([(2, 3)], torch.bfloat16), leaves([(3,)], torch.float32)
    mask = torch.tensor([[True], [False]])
    own.masked_step(weight, state, mask).sum().backward()
    assert torch.equal(weight.grad, torch.where(mask, 1 - state / 2, 1).bfloat16())
    assert torch.equal(state.grad, -weight[0].float() / 2)


def test_a_kernel_keeps_a_name_that_a_later_function_has(own):
    assert torch.equal(own.fake_quantize(X), X + 1)
    assert (
        typedcopy.load(OWN.parents[2] / "examples/kernels.yaml")
        .fake_quantize(X, torch.int8)
        .allclose(X)
    )


def test_wrong_inputs(own):
    for call, error, message in [
        (lambda: own.masked_step(X, X, X), RuntimeError, "mask has .* declares torch.bool for it"),
        (lambda: own.take(X, torch.ones(1).int()), RuntimeError, "indices .* declares torch.int64"),
        (lambda: own.masked_step(X, X, 2), ValueError, "mask is 2, which torch.bool cannot hold"),
        (lambda: own.masked_step(1, X, MASK), TypeError, "takes its dtype from a Tensor"),
        (
            lambda: own.take(1.0, torch.ones(1).long()),
            TypeError,
            "table must be a Tensor, not float",
        ),
    ]:
        with pytest.raises(error, match=message):
            call()


def declare(tmp_path, kernel):
    (tmp_path / "k.yaml").write_text(f"kernels:\n  f: {{types: [Float], {kernel}}}\n")
    return load.load(tmp_path / "k.yaml").kernels[0]


@pytest.mark.parametrize(
    ("types", "cause"),
    [
        ("{z: Bool}", "'z' is not an input"),
        ("{y: Boool}", "did you mean 'Bool'"),
        ("{y: Bits8}", "bits without a value"),
        ("{x: Float, y: Bool}", "one input at least must have no type of its own"),
        ("{y: int64}, backward: {y: grad}", "y is declared as Long, which has no gradient"),
        ("[Bool]", "must be a mapping"),
    ],
)
def test_mistakes(tmp_path, types, cause):
    with pytest.raises(DeclarationError, match=f"k.yaml:2: .*{cause}"):
        declare(tmp_path, f"inputs: [x, y], forward: x, input_types: {types}")


@pytest.mark.parametrize(
    ("size", "steps"),
    [
        ("(n + 1) / 2", "Size Literal Add Literal Divide"),
        (
            "max(x.size[1] % 3, n * n - 4)",
            "Size Literal Remainder Size Size Multiply Literal Subtract Max",
        ),
        *(
            (size, "")
            for size in (
                "n >> 1",
                "010",
                "n // 2",
                "n ** 2",
                "2.0",
                "k",
                "x.size[2]",
                "-n",
                "2u",
                "1_0",
            )
        ),
    ],
)
def test_only_what_python_reads_as_cpp_does_is_a_formula(tmp_path, size, steps):
    kernel = declare(
        tmp_path, f"inputs: {{x: [n, m]}}, scalars: [k], outputs: {{y: ['{size}']}}, forward: ';'"
    )
    assert [step.action for step in formula(kernel.outputs[0].shape[0], kernel)] == steps.split()
