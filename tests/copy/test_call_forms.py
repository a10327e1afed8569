"""The ways to call a public function. C++ binds the arguments of `to`, as torch does its own."""

import copy
import inspect
import pickle
import pydoc
import random
import sys
import warnings
from functools import partial

import pytest
import torch
from oracle import assert_same, natively

import typedcopy
from typedcopy import convert, kernels

bf16, f32, f64 = torch.bfloat16, torch.float32, torch.float64
X = torch.linspace(-9, 9, 24).view(1, 2, 3, 4)

# For each parameter of Tensor.to, values that it takes and values that it does not.
GOOD = {
    "device": ["cpu", "cpu:0", torch.device("cpu"), None, "meta"],
    "dtype": [f32, bf16, torch.int16, float, int, bool, complex, None],
    "tensor": [X, torch.ones(1).half(), torch.nn.Parameter(torch.ones(()).double()), 1.5, True, 2j],
    "non_blocking": [False, True],
    "copy": [False, True],
    "memory_format": [None, torch.preserve_format, torch.contiguous_format, torch.channels_last],
}
BAD = ["", "nowhere", "cpu:-1", 0, -1, 2**70, None, True, f64, str, [], torch.channels_last_3d]
OVERLOADS = [
    ("device", "dtype", "non_blocking", "copy"),
    ("dtype", "non_blocking", "copy"),
    ("tensor", "non_blocking", "copy"),
]


def random_call(rng):
    """One of the overloads, cut at random into positions and keywords; a third are spoilt."""
    names = rng.choice(OVERLOADS)
    cut = rng.randint(0, len(names))
    args = [rng.choice(GOOD[name]) for name in names[:cut]]
    keywords = [name for name in (*names[cut:], "memory_format") if rng.random() < 0.5]
    kwargs = {name: rng.choice(GOOD[name]) for name in rng.sample(keywords, len(keywords))}
    fault = rng.randrange(12)
    if fault == 0:
        args.insert(rng.randint(0, cut), rng.choice(BAD))
    elif fault == 1 and args:
        args[rng.randrange(cut)] = rng.choice(BAD)
    elif fault == 2:
        kwargs[rng.choice([*GOOD, "colour"])] = rng.choice(BAD)
    elif fault == 3:
        name = rng.choice(list(GOOD))
        kwargs[name] = rng.choice(GOOD[name])
    return args, kwargs


def outcome(function, *args, **kwargs):
    try:
        return function(*args, **kwargs)
    except Exception as error:
        return type(error), str(error).partition("\n")[0]


def assert_alike(got, want):
    assert (got.device, got.dtype, got.stride()) == (want.device, want.dtype, want.stride())
    assert got.is_meta or torch.equal(got, want)


def python_calls_in(call):
    seen = []
    sys.setprofile(lambda frame, event, _: event == "call" and seen.append(frame.f_code.co_name))
    try:
        call()
    finally:
        sys.setprofile(None)
    return seen


@pytest.mark.parametrize("seed", range(3))
def test_to_takes_and_refuses_what_tensor_to_does(seed):
    rng, refused = random.Random(seed), 0
    for _ in range(1500):
        args, kwargs = random_call(rng)
        want, before = outcome(X.to, *args, **kwargs), typedcopy.stats()
        got = outcome(typedcopy.to, X, *args, **kwargs)
        if isinstance(want, tuple):
            assert got == want, (args, kwargs)
            refused += 1
            continue
        assert_alike(got, want)
        assert (got is X) == (want is X), (args, kwargs)
        is_ours = want.is_cpu
        assert typedcopy.stats() == (before.native + is_ours, before.delegated + (not is_ours))
    assert 200 < refused < 750


def test_to_compiles_in_each_form():
    def is_traceable(args, kwargs):
        """torch.compile cannot follow Tensor.to itself with one of Python's types as the dtype."""
        has_type = any(isinstance(value, type) for value in (*args, *kwargs.values()))
        return not has_type and not isinstance(outcome(X.to, *args, **kwargs), tuple)

    rng = random.Random(0)
    calls = [call for call in (random_call(rng) for _ in range(100)) if is_traceable(*call)]

    def each(to, x):
        return [to(x, *args, **kwargs) for args, kwargs in calls]

    compiled = torch.compile(each, fullgraph=True, backend="aot_eager")
    for got, want in zip(compiled(typedcopy.to, X), each(torch.Tensor.to, X), strict=True):
        assert_alike(got, want)
    assert len(calls) > 40


@pytest.mark.parametrize("args", [(bf16, "cpu"), ("nowhere",), (bf16, True, True, True)], ids=str)
def test_to_refuses_when_compiled_too(args):
    compiled = torch.compile(lambda x: typedcopy.to(x, *args), backend="eager")
    with pytest.raises((TypeError, RuntimeError), match=r"invalid combination|nowhere|takes"):
        compiled(X)


def test_the_keywords_that_torch_lacks():
    built = "".join(["d", "type"])  # which is not interned
    with natively(4):
        assert typedcopy.to(src=X, dtype=bf16).dtype == bf16
        assert typedcopy.to(X, **{built: bf16}).dtype == bf16
        assert typedcopy.to(X, other=X.double(), pin_memory=None).dtype == f64
        assert typedcopy.to(X, bf16, layout=torch.strided, pin_memory=0).dtype == bf16
    with pytest.raises(TypeError, match="pin_memory must be a bool"):
        typedcopy.to(X, pin_memory=1)
    with pytest.raises(TypeError, match="src must be a Tensor, not list"):
        typedcopy.to([1.0], bf16)
    with pytest.raises(TypeError, match="missing 1 required positional argument: 'src'"):
        typedcopy.to(dtype=bf16)


@pytest.mark.parametrize(
    "call",
    [
        partial(typedcopy.to, X, "cpu", dtype=bf16),
        partial(convert, X, bf16, scale=2.0),
        partial(typedcopy.quantize, X, torch.int8),
        partial(kernels.add, X, y=X),
        partial(kernels.reduce, X),
    ],
    ids=lambda call: call.func.__name__,
)
def test_a_plain_call_enters_no_other_python_function(call):
    call()
    own = {call.func.__name__, "is_dynamo_compiling"}
    assert set(python_calls_in(call)) <= own
    with torch.device("cpu"):
        assert set(python_calls_in(call)) <= own
    with torch.overrides.BaseTorchFunctionMode():
        assert set(python_calls_in(call)) > own


@pytest.mark.parametrize("function", [typedcopy.to, convert, kernels.mul], ids=lambda f: f.__name__)
def test_each_passes_for_a_plain_function(function):
    class Holder:
        held = function

    assert next(iter(inspect.signature(function).parameters)) in ("src", "x")
    assert "    Returns " in pydoc.render_doc(function, renderer=pydoc.plaintext)
    for same in Holder().held, pickle.loads(pickle.dumps(function)), copy.deepcopy(function):
        assert_same(same(X), X)

    layer = torch.nn.Module()
    layer.held = function

    def through_holder(x):
        return Holder.held(x) + layer.held(x)

    assert_same(torch.compile(function, fullgraph=True, backend="eager")(X), X)
    assert_same(torch.compile(through_holder, fullgraph=True, backend="eager")(X), X * 2)


def test_a_warning_names_the_line_of_the_call():
    z, always = torch.ones(2, dtype=torch.cfloat), torch.is_warn_always_enabled()
    torch.set_warn_always(True)
    try:
        with warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            typedcopy.to(z, f32), typedcopy.to(z, f32, layout=torch.strided)
            typedcopy.copy_(torch.ones(2), z), convert(z, f32, scale=2)
    finally:
        torch.set_warn_always(always)
    assert [warning.filename for warning in seen] == [__file__] * 4


@pytest.mark.parametrize("dtype", [f32, f64, bf16, torch.half], ids=str)
@pytest.mark.parametrize("shape", [(), (1, 1), (7,), (16, 5), (17, 5), (1024,), (1025,)], ids=str)
def test_tiny_kernels_agree_with_large_ones(dtype, shape):
    """The same elements, as a small call of their own and as a strided part of a large one."""
    generator = torch.Generator().manual_seed(0)
    x, y = torch.randn(2, *shape, generator=generator).to(dtype)

    def large(value):
        is_tensor = isinstance(value, torch.Tensor)
        return value.expand(shape)[..., None].expand(*shape, 1100) if is_tensor else value

    row = y[0] if shape else y
    assert_same(kernels.add(x.t(), y.t()), kernels.add(x, y).t())
    assert kernels.add(x.t(), y.t()).stride() == x.t().stride()
    for other in y, row, row.flatten()[0], 0.3, 2:
        for function in partial(kernels.add, alpha=1.7), kernels.mul:
            assert_same(function(x, other), function(large(x), large(other))[..., 0])
        assert_same(convert(x, scale=other), convert(large(x), scale=large(other))[..., 0])
