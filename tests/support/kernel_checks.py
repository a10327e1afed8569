"""Properties of the kernels, for any place that tensors can be. tests/devices runs them too."""

import inspect
import math

import torch
from hypothesis import strategies as st
from processes import TESTS

from typedcopy.testing.layouts import broadcast_views, shapes, views
from typedcopy.testing.oracle import assert_same, expected
from typedcopy.testing.places import check_out, natively, operand
from typedcopy.testing.values import numbers

EXAMPLES = TESTS.parent / "examples/kernels.yaml"
OWN = TESTS / "fixtures/operators.yaml"
REAL = [torch.float32, torch.float64, torch.bfloat16, torch.float16, torch.float8_e4m3fn]
COMPLEX = [torch.complex64, torch.complex128, torch.complex32]

EAGER = {
    "add": lambda x, y, alpha, beta: alpha * x + beta * y,
    "mul": lambda x, y, alpha: alpha * x * y,
    "div": lambda x, y, alpha: alpha * x / y,
    "fma": lambda x, y, z, alpha, beta: alpha * x * y + beta * z,
}
ARITY = {"add": (2, 2), "mul": (2, 1), "div": (2, 1), "fma": (3, 2)}


def wide(dtype):
    if dtype.is_complex:
        return torch.complex128 if dtype == torch.complex128 else torch.complex64
    return torch.float64 if dtype == torch.float64 else torch.float32


def assert_near(got, want):
    """Real results are exact. torch's complex product may fuse a multiplication and an addition."""
    if not want.is_complex():
        return assert_same(got, want)
    tolerance = 8 * torch.finfo(want.dtype).eps
    got, want = got.to(torch.complex128), want.to(torch.complex128)
    torch.testing.assert_close(got, want, rtol=tolerance, atol=4 * tolerance)


def check_element_kernel(place, draw, max_elements):
    name, dtype = draw(st.sampled_from(list(EAGER))), draw(st.sampled_from(REAL + COMPLEX))
    shape, (tensors, count) = draw(shapes(max_elements)), ARITY[name]
    layouts = [draw(views(shape)), *(draw(broadcast_views(shape)) for _ in range(tensors - 1))]
    pairs = [
        operand(place, view, numbers(view.span, dtype, seed))
        for seed, view in enumerate(draw(st.permutations(layouts)))
    ]
    if draw(st.integers(0, 4)) == 0 and dtype.itemsize > 1:
        pairs[0] = [x.conj() if x.is_complex() else torch._neg_view(x) for x in pairs[0]]
    choices = [1, -2, 0.3, *([0.5 - 1j] if dtype.is_complex else [])]
    scalars = [draw(st.sampled_from(choices)) for _ in range(count)]
    want = EAGER[name](*(expected(x, wide(dtype)) for x, _ in pairs), *scalars)

    others = [torch.complex64] if dtype.is_complex else [*REAL, torch.int16, torch.complex64]
    result = draw(st.sampled_from([dtype, dtype, *others]))
    kernel, arguments = getattr(place.library.kernels, name), [x for _, x in pairs] + scalars
    if draw(st.booleans()):
        with natively(1, place.library):
            got = kernel(*arguments, dtype=None if result == dtype else result)
    else:
        got = check_out(place, draw(views(shape)), result, kernel, *arguments)
    assert_near(place.get(got), expected(want, result))


def check_rearranging(place, draw, max_elements):
    kernels = place.library.kernels
    shape, dtype = draw(shapes(max_elements)), draw(st.sampled_from(REAL + COMPLEX[:2]))
    view = draw(views(shape))
    x, placed = operand(place, view, numbers(view.span, dtype))
    perm, conjugate = draw(st.permutations(range(len(shape)))), draw(st.booleans())
    steps = [draw(st.sampled_from([1, 2, 3] if len(shape) < 4 else [1, 1, 2])) for _ in shape]
    every = tuple(slice(None, None, step) for step in steps)
    spread = torch.zeros([(n - 1) * step + 1 for n, step in zip(shape, steps)], dtype=dtype)
    spread[every] = x

    with natively(3, place.library):
        results = [
            (
                kernels.transpose(placed, perm, conjugate),
                (x.conj() if conjugate else x).permute(perm),
            ),
            (kernels.stride(placed, steps), x[every]),
            (kernels.inflate(placed, steps), spread),
        ]
    for got, want in results:
        assert got.is_contiguous() and not got.is_conj() and got.data_ptr() != placed.data_ptr()
        assert_same(place.get(got), want)


def check_reduce(place, draw, max_elements):
    shape = draw(
        shapes(max_elements).filter(len) | st.sampled_from([(70001,), (2, 1 << 15), (300, 1024)])
    )
    dtype, view = draw(st.sampled_from(REAL + COMPLEX)), draw(views(shape))
    # Small whole numbers, so that every order gives the exact sum.
    x, placed = operand(place, view, (numbers(view.span, wide(dtype)) * 2).to(torch.int8).to(dtype))
    if dtype.is_complex:
        parts = (numbers(2 * view.span, torch.float32) * 2).round().to(dtype.to_real())
        x, placed = (t.conj() for t in operand(place, view, parts.view(dtype)))
    options = {
        "block_size": draw(st.sampled_from([None, 32, 64, 256, 1024])),
        "coarsening": draw(st.sampled_from([None, 1, 3, 8, 100])),
    }
    with natively(1, place.library):
        got = place.library.kernels.reduce(placed, **options)
    want = expected(expected(x, wide(dtype)).sum(-1), dtype)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    assert torch.equal(place.get(got).to(torch.complex128), want.to(torch.complex128))


def laplacian(u, h):
    around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
    return (around - 4 * u[1:-1, 1:-1]) / (h * h)


def check_examples(place, examples, data):
    draw = data.draw
    shape = tuple(draw(st.sampled_from([2, 3, 4, 17, 64, 130])) for _ in range(2))
    dtype, view = draw(st.sampled_from([torch.float32, torch.float64])), draw(views(shape))
    u, placed = operand(place, view, numbers(view.span, dtype))
    with natively(2, examples):
        assert_same(place.get(examples.laplacian(placed, h=0.5)), laplacian(u, 0.5))
        got = examples.scaled_add(placed, placed[0], alpha=2, dtype=torch.half)
    assert_same(place.get(got), (2 * u + u[0]).half())


def gradient_cases(kernels, dtype):
    """A function and the shapes of its inputs."""
    alpha = 0.5 - 2j if dtype.is_complex else -1.5
    return {
        "add": (lambda x, y: kernels.add(x, y, alpha, 3), [(3, 4), (4,)]),
        "mul": (lambda x, y: kernels.mul(x, y, alpha), [(3, 1), (2, 1, 4)]),
        "scale": (lambda x: kernels.mul(x, alpha=alpha), [(5,)]),
        "div": (lambda x, y: kernels.div(x, y, alpha), [(), (2, 3)]),
        "fma": (lambda x, y, z: kernels.fma(x, y, z, alpha, alpha), [(2, 3), (2, 3), (2, 1)]),
        "transpose": (lambda x: kernels.transpose(x, (2, 0, 1), True), [(2, 3, 4)]),
        "stride": (lambda x: kernels.stride(x, (2, 3)), [(4, 6)]),
        "inflate": (lambda x: kernels.inflate(x, (2, 3)), [(2, 3)]),
        "reduce": (kernels.reduce, [(2, 3, 5)]),
    }


def leaves(sizes, dtype):
    return [
        numbers(math.prod(shape), dtype, seed).view(shape).requires_grad_()
        for seed, shape in enumerate(sizes)
    ]


def check_own_types_and_numbers(place, own):
    """With the kernels of fixtures/operators.yaml."""
    weight, state = numbers(6 * 70, torch.bfloat16), numbers(70, torch.float32, 1)
    mask, indices = torch.arange(6 * 70) % 3 == 0, torch.tensor([5, 0, 0])
    placed = place.put(weight).view(6, 70), place.put(state), place.put(mask).view(6, 70)
    weight, mask = weight.view(6, 70).float(), mask.view(6, 70)
    with natively(5, own):
        results = [
            (own.masked_step(*placed), torch.where(mask, weight - 0.5 * state * weight, weight)),
            (own.masked_step(placed[0], 0.3, True, 1), weight - 0.3 * weight),
            (own.kernels.div(0.3, placed[0]), torch.tensor(0.3) / weight),
            (own.kernels.fma(placed[0], 3, -1), weight * 3 - 1),
            *zip(
                own.take(placed[0], place.put(indices)),
                (2 * weight[indices], weight[indices[::2], 0]),
            ),
        ]
    for got, want in results:
        assert_same(place.get(got), want.bfloat16())


def parameters_of(function):
    """Its signature, without the annotations."""
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))
