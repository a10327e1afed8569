"""Kernels that update tensors or have several results, and what their scalars can be."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracle import assert_same
from torch.utils._python_dispatch import TorchDispatchMode
from update_checks import (
    E4M3,
    UPDATES,
    check_gather_and_scatter,
    check_momentum,
    check_tracked,
    seeded,
)

import typedcopy
from typedcopy.testing.places import Place

bf16 = torch.bfloat16


@pytest.fixture(scope="module")
def own():
    return typedcopy.load(UPDATES)


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.namespace.startswith("typedcopy"):
            self.seen.append((func, args))
        return func(*args, **(kwargs or {}))


@pytest.fixture(params=["direct", "dispatched"])
def way(request):
    with Calls() if request.param == "dispatched" else torch.enable_grad():
        yield


@given(st.data())
def test_updates_of_any_layout(own, data):
    check_momentum(Place(library=own), own, data.draw, 100_000)


@given(st.data())
def test_updates_of_other_types_beside_a_result(own, data):
    check_tracked(Place(library=own), own, data.draw, 100_000)


@pytest.mark.parametrize("dtype", [E4M3, bf16])
def test_a_body_converts_the_elements_that_it_uses(own, dtype):
    check_gather_and_scatter(Place(library=own), own, dtype)


def test_a_gather_does_not_widen_its_source(own):
    vast = torch.ones(1, 8).to(E4M3).expand(2**50, 8)
    assert own.gather(vast, torch.tensor([2**49])).float().tolist() == [[1] * 8]


def test_what_cannot_be_updated_is_refused_before_any_write(own, way):
    memory, g = torch.arange(24.0), torch.ones(2, 4)
    p, m = memory[:8].view(2, 4), memory[8:16].view(2, 4)
    for arguments, message in [
        ((p, g, p), "p and m are both updated, but may overlap"),
        ((p, g, memory[4:12].view(2, 4)), "p and m are both updated, but may overlap"),
        ((p, g, m[0]), r"m is updated, but has the shape \[4\]"),
        ((p, g, m[0].expand(2, 4)), "more than one element of m"),
        ((p, g, memory[8:14].unfold(0, 4, 2)), "m is updated, but its elements may overlap"),
        ((p, g, m.clone().requires_grad_()), "m requires grad, but an update is not recorded"),
        ((p, g.clone().requires_grad_(), m), "g requires grad, but momentum declares no backward"),
        ((p, g, 1.0), "must be a Tensor|Expected a value of type 'Tensor'"),
    ]:
        with pytest.raises((RuntimeError, TypeError), match=message):
            own.momentum(*arguments)
        assert torch.equal(memory, torch.arange(24.0)) and memory._version == 0


def test_tensors_that_interleave_or_are_only_read_may_share_memory(own, way):
    both = torch.arange(4000.0).view(2, 2000)
    p, m, g = both[:, :1000], both[:, 1000:], both[0, 500:1500]
    new_m = 0.5 * m + g
    want = torch.cat([p - 0.125 * new_m, new_m], 1)
    own.momentum(p, g, m)
    assert torch.equal(both, want)

    cache = torch.arange(8.0).view(4, 2)
    own.scatter(cache, torch.tensor([1, 2, 3]), cache[:3])
    assert cache.flatten().tolist() == [0, 1, 0, 1, 2, 3, 4, 5]


def test_versions_are_bumped(own, way):
    p, g, m = (torch.ones(3) for _ in range(3))
    loss = (torch.ones(3, requires_grad=True) * m).sum()
    own.momentum(p, g, m)
    with torch.inference_mode():
        own.momentum(p, g, m)
        frozen = torch.ones(3)
        own.momentum(frozen, g, frozen.clone())
    assert (p._version, g._version, m._version) == (2, 0, 2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    before = p.clone()
    with pytest.raises(RuntimeError, match="inference tensor"):
        own.momentum(p, g, frozen)
    assert torch.equal(p, before)


@pytest.mark.parametrize("rows", [3, 3000])
def test_a_call_that_fails_midway_changes_nothing(own, rows):
    total, parts = torch.full((rows, 50), 12), torch.full((rows, 1), 4)
    parts[-1] = 0
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        own.share(total, parts)
    assert total.eq(12).all()

    for cache in torch.randn(rows, 50).to(bf16), torch.randn(50, rows).t():
        before, table = cache.clone(), torch.arange(rows).flip(0)
        table[-1] = rows
        for kernel in own.scatter, own.swap_rows:
            with pytest.raises(IndexError, match=f"index {rows} is out of bounds"):
                kernel(cache, table, ones := torch.ones(rows, 50))
            assert torch.equal(cache, before) and ones.eq(1).all()
        own.swap_rows(cache, torch.arange(rows), ones)
        assert torch.equal(ones, before.float()) and cache.eq(1).all()


def test_results_have_gradients(own):
    inputs = [torch.randn(n, dtype=torch.double, requires_grad=True) for n in ((2, 3), (3,))]
    assert torch.autograd.gradcheck(own.sum_and_product, inputs)
    assert torch.autograd.gradcheck(lambda *xy: own.sum_and_product(*xy)[1], inputs)


@pytest.mark.parametrize("backend", [None, "aot_eager", "inductor"])
def test_a_gradient_sees_an_updated_tensor_as_it_was(own, backend):
    x, mean, count = torch.ones(3, requires_grad=True), torch.arange(3.0), torch.zeros(3).int()
    function = (
        torch.compile(own.tracked, backend=backend, fullgraph=True) if backend else own.tracked
    )
    function(x, mean, count).sum().backward()
    assert (x.grad.tolist(), mean.tolist(), count.tolist()) == ([0, 1, 2], [1, 2, 3], [1, 1, 1])
    with pytest.raises(RuntimeError, match="has no gradient"):
        own.tracked(x, mean, count, dtype=torch.int8)
    assert count.tolist() == [1, 1, 1]


def test_each_output_has_its_own_noise(own):
    x, y = torch.ones(40_000, dtype=bf16), torch.tensor(2.0**-9, dtype=bf16)
    p, m = x.clone(), x.clone()
    own.momentum(p, y, m, lr=-(2.0**-9), beta=1, **seeded())
    ups = [(each > 1).float() for each in (p, m)]
    assert [round(each.mean().item(), 2) for each in ups] == [0.25, 0.25]
    assert abs(torch.corrcoef(torch.stack(ups))[0, 1]) < 0.02


@pytest.mark.parametrize("dtype", [bf16, torch.half, E4M3, torch.float8_e8m0fnu])
def test_any_element_kernel_rounds_as_convert_does(dtype):
    bits = torch.randint(-(2**31), 2**31, (3001,), generator=torch.Generator().manual_seed(0))
    for x in (
        bits.int().view(torch.float32),
        bits.short().view(bf16),
        torch.randn(9, 70).double().t(),
    ):
        wide = typedcopy.kernels.mul(
            x, alpha=0.3, dtype=torch.promote_types(x.dtype, torch.float32)
        )
        got = typedcopy.kernels.mul(x, alpha=0.3, dtype=dtype, **seeded())
        assert_same(got, typedcopy.convert(wide, dtype, **seeded()))


def test_what_cannot_be_rounded_at_random(own):
    x = torch.ones(3)
    assert torch.equal(typedcopy.kernels.mul(x, **seeded()), x)
    with pytest.raises(ValueError, match="is for real floats, but the result goes from"):
        typedcopy.kernels.mul(x, dtype=torch.int8, **seeded())
    with pytest.raises(ValueError, match="rounding must be one of"):
        typedcopy.kernels.mul(x, rounding="up")


def test_scalars_may_be_tensors(own, way):
    x = torch.ones(3, requires_grad=True)
    typedcopy.kernels.mul(x, alpha=torch.tensor(3)).sum().backward()
    assert x.grad.tolist() == [3, 3, 3]
    state = torch.ones(3), torch.ones(3), torch.zeros(3).int()
    for scalar, message in [
        (torch.ones(1), "step must be a number or have rank 0"),
        (torch.tensor(0.5), "step is 0.5, which torch.int64 cannot hold"),
        (torch.tensor(1.0, requires_grad=True), "step requires grad, but a scalar has no gradient"),
        (None, "step must be a number or a Tensor"),
    ]:
        with pytest.raises((RuntimeError, TypeError, ValueError), match=message):
            own.tracked(*state, scalar)
    with pytest.raises(ValueError, match=r"keep is 16777217, which .* would round"):
        own.scatter(torch.ones(1, 1), torch.tensor([0]), torch.ones(1, 1), keep=2**24 + 1)


def test_vmap_needs_updated_tensors_to_be_batched(own):
    p, g, m = torch.zeros(3, 2), torch.arange(3.0), torch.ones(2, 3)

    def step(*arguments):
        own.momentum(*arguments)
        return arguments[0]

    torch.vmap(step, (1, None, 0))(p, g, m)
    assert torch.equal(m, (g + 0.5).expand(2, 3)) and torch.equal(p, -0.125 * m.t())
    with pytest.raises(RuntimeError, match="vmap: m is updated"):
        torch.vmap(step, (1, None, None))(p, g, m[0])


def test_opcheck(own):
    x, leaf, table = torch.randn(4, 6), torch.randn(4, 6, requires_grad=True), torch.tensor([2, 0])
    with Calls() as calls:
        own.momentum(x.t().clone(), x[:, 0], x.t().clone(), torch.tensor(0.1))
        own.momentum(x.to(bf16), 1, x.to(bf16), **seeded())
        own.tracked(leaf, x.clone(), x.int()).sum().backward()
        own.sum_and_product(leaf, x[0])[1].sum().backward()
        own.gather(x.to(bf16), table)
        own.scatter(x.to(bf16), table, x[:2], keep=torch.tensor(2.0))
    assert len(calls.seen) == 9
    for operator, arguments in calls.seen:
        assert set(torch.library.opcheck(operator, arguments).values()) == {"SUCCESS"}


def test_a_stored_kernel_keeps_names_that_later_releases_use(tmp_path):
    (path := tmp_path / "old.yaml").write_text(
        """
        version: 1
        kernels:
          checkpoints:
            inputs: [seed, rounding]
            scalars: {generator: 2, updates: 1}
            types: [Float]
            forward: seed * generator + rounding - updates
        """
    )
    kernel, x = typedcopy.load(path).checkpoints, torch.ones(3)
    assert kernel(x, rounding=4 * x, generator=3).tolist() == [6, 6, 6]
    assert kernel(x, x, dtype=torch.bfloat16, rounding_="stochastic").tolist() == [2, 2, 2]
