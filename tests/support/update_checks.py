"""Properties of the kernels of fixtures/updates.yaml, for any place that tensors can be."""

import torch
from hypothesis import strategies as st
from processes import TESTS

from typedcopy.testing.layouts import broadcast_views, shapes, views
from typedcopy.testing.oracle import assert_same, expected
from typedcopy.testing.places import natively, operand
from typedcopy.testing.values import numbers

UPDATES = TESTS / "fixtures/updates.yaml"
bf16, f32, E4M3 = torch.bfloat16, torch.float32, torch.float8_e4m3fn
FLOATS = [f32, torch.float64, bf16, bf16, torch.half, E4M3]


def seeded(seed=1):
    return {"rounding": "stochastic", "generator": torch.Generator().manual_seed(seed)}


def check_momentum(place, kernels, draw, max_elements):
    """The memory around the updated tensors must stay as it was, too."""
    shape, dtype = draw(shapes(max_elements)), draw(st.sampled_from(FLOATS))
    wide = torch.float64 if dtype == torch.float64 else f32
    layouts = draw(views(shape)), draw(broadcast_views(shape)), draw(views(shape))
    memory = [numbers(view.span, dtype, seed) for seed, view in enumerate(layouts)]
    placed = [place.put(each.clone()) for each in memory]
    p, g, m = (view.of(each) for view, each in zip(layouts, memory))
    arguments = [view.of(each) for view, each in zip(layouts, placed)]
    is_random = dtype.itemsize < 4 and draw(st.booleans())
    with natively(1, kernels):
        assert kernels.momentum(*arguments, lr=0.3, **seeded() if is_random else {}) is None

    new_m = 0.5 * expected(m, wide) + expected(g, wide)
    new_p = expected(p, wide) - 0.3 * new_m
    if is_random:
        p.copy_(kernels.convert(new_p, dtype, **seeded()))
        on_host = [each.clone(memory_format=torch.contiguous_format) for each in (p, g, m)]
        kernels.momentum(*on_host, **seeded())
        m.copy_(on_host[2])
    else:
        p.copy_(expected(new_p, dtype))
        m.copy_(expected(new_m, dtype))
    for got, want in zip(placed, memory):
        assert_same(place.get(got), want)


def check_tracked(place, kernels, draw, max_elements):
    shape, dtype = draw(shapes(max_elements)), draw(st.sampled_from([bf16, f32]))
    layouts = [draw(broadcast_views(shape)), draw(views(shape)), draw(views(shape))]
    values = [numbers(view.span, own) for view, own in zip(layouts, (dtype, f32, f32))]
    values[2] = values[2].to(torch.int32)
    (x, mean, count), placed = zip(*(operand(place, *each) for each in zip(layouts, values)))
    x, mean, count, step = x.float(), mean.clone(), count.clone(), 2**24 + 1
    result = draw(st.sampled_from([dtype, torch.half]))
    y = kernels.tracked(*placed, step=torch.tensor(step), dtype=result)
    assert_same(place.get(y), expected(x * mean, result))
    assert_same(place.get(placed[1]), torch.where(x < 0, mean, mean + x))
    assert_same(place.get(placed[2]), torch.where(x < 0, count, count + step))


def check_gather_and_scatter(place, kernels, dtype):
    cache, table = numbers(40 * 70, dtype).view(70, 40).t(), torch.tensor([39, 3, 17])
    rows = numbers(3 * 70, f32, 1).view(3, 70)
    placed = place.put(cache.t().flatten().clone()).view(70, 40).t()
    assert_same(place.get(kernels.gather(placed, place.put(table))), cache[table])

    first = 2**24 + 1
    kernels.scatter(
        placed, place.put(table + first), place.put(rows.flatten()).view(3, 70), first, 2
    )
    want = cache.float()
    want[table] = expected(2 * want[table], dtype).float() + rows
    assert_same(place.get(placed), expected(want, dtype))
