"""All that copy_ promises besides the values: overlap, lazy bits, errors, and who does the work."""

import json
import sys
import threading
import time
import warnings

import numpy
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import DTYPES, assert_same, delegated, expected, name, natively, ordinary
from processes import TESTS, run, run_python

import typedcopy
from typedcopy.testing.layouts import View, broadcast_views, shapes, views

u8, f32, f64 = torch.uint8, torch.float32, torch.float64
SIGNED = [d for d in DTYPES if d.is_signed and (d.itemsize > 1 or not d.is_floating_point)]


def refuses(error, match, dst, src, copy=typedcopy.copy_):
    """By itself, not by way of torch, and leaves dst as it was."""
    raw = dst.untyped_storage()
    before = bytes(raw.tolist()), 0 if dst.is_inference() else dst._version
    with natively(0), pytest.raises(error, match=match) as caught:
        copy(dst, src)
    assert caught.type is error
    assert (bytes(raw.tolist()), 0 if dst.is_inference() else dst._version) == before


@settings(max_examples=600)
@given(
    st.data(),
    shapes(3000),
    st.sampled_from([(f32, f32), (u8, u8), (torch.int32, u8), (u8, torch.int64)]),
)
def test_overlap_is_as_if_src_were_read_first(data, shape, pair):
    dst, src = data.draw(views(shape)), data.draw(broadcast_views(shape))
    if data.draw(st.booleans()):  # the near misses that the cheap test must judge
        src = View(dst.shape, dst.strides, data.draw(st.integers(0, 70)))
    size = 8 * max(dst.span, src.span)
    memory = torch.randint(0, 60, (size,), dtype=u8, generator=torch.Generator().manual_seed(0))
    want = memory.clone()
    dst.of(want.view(pair[0])).copy_(src.of(memory.view(pair[1])))
    with natively():
        typedcopy.copy_(dst.of(memory.view(pair[0])), src.of(memory.view(pair[1])))
    assert torch.equal(memory, want)


def test_overlap_through_one_numpy_buffer(threads):
    array = numpy.arange(400_000, dtype=numpy.float32).reshape(400, 1000)
    want = array[:, :-1].copy()
    with natively():
        typedcopy.copy_(torch.from_numpy(array[:, 1:]), torch.from_numpy(array[:, :-1]))
    assert (array[:, 1:] == want).all()


def test_interleaved_views_need_no_temporary():
    a, z = torch.zeros(6, 40, 50), torch.zeros(30, dtype=torch.cfloat)
    apart = [
        (a[..., ::2], a[..., 1::2]),
        (a[..., :25], a[..., 25:]),
        (a[:, :20], a[:, 20:]),
        (a[::2], a[1::2]),
        (a[:, :20, :20], a[:, :20, 30:].mT),
        (a[..., 1:], a[..., :1]),
        (z.real, z.imag),
    ]
    assert not any("temporary" in typedcopy.explain(*pair).kernel for pair in apart)
    assert "temporary" in typedcopy.explain(a[..., 1:], a[..., :-1]).kernel


def test_only_overlap_allocates():
    a, b = torch.zeros(500, 600), torch.zeros(600, 500, dtype=torch.cfloat)

    def allocated(dst, src):
        activities = [torch.profiler.ProfilerActivity.CPU]
        with torch.profiler.profile(activities=activities, profile_memory=True) as seen, natively():
            typedcopy.copy_(dst, src)
        # An operator's own event nets what it allocates against what it frees.
        events = seen.profiler.kineto_results.events()
        return sum(max(event.nbytes(), 0) for event in events if event.name() == "[memory]")

    assert allocated(a, b.mH) == allocated(a[:, ::2], a[:, 1::2]) == 0
    assert allocated(a[1:], a[:-1]) == a[1:].nbytes


def test_the_last_write_wins_where_dst_repeats_memory(threads):
    memory, src = torch.zeros(100_002), torch.arange(300_000.0).view(-1, 3)
    with natively():
        typedcopy.copy_(memory.unfold(0, 3, 1), src)
    assert torch.equal(memory, torch.cat([src[:, 0], src[-1, 1:]]))


@pytest.mark.parametrize("src_dtype", SIGNED, ids=name)
def test_lazy_bits_mean_the_logical_value(src_dtype):
    lazy = [lambda x: x, torch.conj, torch._neg_view, lambda x: torch._neg_view(x.conj())]
    # No zeros: torch's own negation of a complex zero differs from body to tail.
    values = (ordinary(80 * 80, torch.cdouble) + (1 + 1j)).to(src_dtype).view(80, 80)
    for dtype in SIGNED:
        for read in lazy:
            for write, arrange in zip(lazy * 2, [lazy[0]] * 4 + [torch.t] * 4):
                src, dst = read(arrange(values)), write(torch.empty(80, 80, dtype=dtype))
                with natively():
                    typedcopy.copy_(dst, src)
                wide = read(arrange(values).to(torch.cdouble)).resolve_conj().resolve_neg()
                got = write(write(dst).to(torch.cdouble))
                assert torch.equal(got, expected(wide, dtype).to(torch.cdouble))


@pytest.mark.parametrize(
    ("dst", "src"),
    [((3,), (4,)), ((3,), (1, 3)), ((1,), (3,)), ((0,), (3,)), ((3,), (0,)), ((), (1,))],
)
def test_bad_shapes(dst, src):
    refuses(RuntimeError, "does not broadcast", torch.ones(dst), torch.zeros(src))


def test_an_expanded_dst():
    dst = torch.ones(1, 4).expand(3, 4)
    refuses(RuntimeError, "more than one element", dst, torch.zeros(3, 4))
    with natively():
        assert typedcopy.copy_(dst, dst) is dst


@pytest.mark.parametrize("side", ["dst", "src"])
@pytest.mark.parametrize("kept", [0, 4, 399])
@pytest.mark.parametrize("arrange", [lambda x: x, torch.t, lambda x: x[5:], lambda x: x[::3, ::3]])
def test_storage_that_was_freed_or_shrunk(side, kept, arrange):
    tensors = {"dst": arrange(torch.ones(10, 10)), "src": arrange(torch.zeros(10, 10))}
    tensors[side].untyped_storage().resize_(kept)
    refuses(
        RuntimeError, f"{side} with sizes .* needs 400 bytes, but its storage has {kept}", **tensors
    )


@pytest.mark.parametrize("arrange", [lambda x: x, torch.t])
def test_an_inference_tensor_as_dst(arrange):
    with torch.inference_mode():
        dst = arrange(torch.ones(3, 3))
    refuses(RuntimeError, "inference tensor outside InferenceMode", dst, torch.zeros(3, 3))
    with torch.inference_mode(), natively():
        assert not typedcopy.copy_(dst, torch.zeros(3, 3)).any()


def test_the_version_counter_is_shared_with_views_and_guards_saved_tensors():
    x, saved = torch.ones(3, requires_grad=True), torch.ones(3)
    y = (x * saved).sum()
    with natively():
        typedcopy.copy_(saved[1:], torch.zeros(2))
    assert saved._version == 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()


def test_a_leaf_that_requires_grad_refuses():
    leaf = torch.ones(3, requires_grad=True)
    refuses(RuntimeError, "a leaf Variable", leaf, torch.zeros(3))
    refuses(RuntimeError, "a view of a leaf Variable", leaf[1:], torch.zeros(2))
    refuses(RuntimeError, "returns multiple views", (leaf * 2).unbind()[0], torch.zeros(()))
    with torch.no_grad(), natively():
        assert not typedcopy.copy_(leaf, torch.zeros(3)).any()


def test_copy_on_write_storage():
    for arrange in (lambda x: x), torch.t:
        original = torch.ones(9, 9)
        lazy, dst = original._lazy_clone(), torch.zeros(9, 9)
        typedcopy.explain(arrange(lazy), dst)
        with natively():
            typedcopy.copy_(dst, arrange(lazy))
        assert torch._C._is_cow_tensor(lazy)
        with natively():
            typedcopy.copy_(arrange(lazy), original * 2)
        assert (original == 1).all()
        assert (lazy == 2).all()


def test_dense_and_sparse_do_not_mix():
    dense, sparse = torch.ones(3), torch.ones(3).to_sparse()
    refuses(RuntimeError, "from SparseCPUFloat to CPUFloat", dense, sparse)
    with pytest.raises(RuntimeError, match="from CPUFloat to SparseCPUFloat"):
        typedcopy.copy_(sparse, dense)
    plan = typedcopy.explain(dense, sparse)
    assert not plan.native
    assert plan.route == "CPUFloatType::s_copy_ -> SparseCPUFloatType::_s_copy_from"


def test_bits_copy_only_to_themselves():
    bits = torch.ones(3, dtype=u8).view(torch.bits8)
    refuses(NotImplementedError, "from CPUFloat to CPUBits8", bits, torch.zeros(3))
    refuses(
        NotImplementedError, "from CPUBits8 to CPUBits1x8", bits.clone().view(torch.bits1x8), bits
    )


def test_arguments_of_the_wrong_kind():
    x = torch.ones(3)
    for args, cause in (
        ((x, "a"), "must be Tensor, not str"),
        (([1], x), "dst must be"),
        ((x, x.numpy()), "src must be .* torch.from_numpy"),
        ((x.numpy(), x), "dst must be .* torch.from_numpy"),
        ((x, x, 1), "non_blocking"),
    ):
        with pytest.raises(TypeError, match=cause):
            typedcopy.copy_(*args)


def test_complex_to_real_warns_once_and_ahead_of_the_write():
    run_python("""
        import warnings, pytest, torch, typedcopy
        dst, src = torch.zeros(2), torch.ones(2, dtype=torch.cfloat)
        with warnings.catch_warnings(), pytest.raises(UserWarning, match="discards the imaginary"):
            warnings.simplefilter("error")
            typedcopy.copy_(dst, src)
        assert not dst.any()
        with warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            typedcopy.copy_(dst, src), typedcopy.copy_(dst, src)
        assert len(seen) == 1 and dst.all() and typedcopy.stats() == (2, 0)
    """)


def test_that_warning_from_several_threads_at_once():
    run_python("""
        import faulthandler, threading, time, warnings, torch, typedcopy
        faulthandler.dump_traceback_later(60, exit=True)
        warnings.showwarning = lambda *_: time.sleep(0.1)
        pair = torch.empty(8), torch.ones(8, dtype=torch.cfloat)
        workers = [threading.Thread(target=typedcopy.copy_, args=pair) for _ in range(4)]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
        assert typedcopy.stats() == (4, 0)
    """)


def test_a_table_function_checks_both_types():
    copy, half, single = (
        typedcopy.table["CPUHalf", "CPUFloat"],
        torch.ones(3).half(),
        torch.zeros(3),
    )
    refuses(
        RuntimeError, "type CPUHalf but got CPUFloat for argument #0 'dst'", single, single, copy
    )
    refuses(RuntimeError, "type CPUFloat but got CPUHalf for argument #1 'src'", half, half, copy)
    refuses(
        RuntimeError, "got SparseCPUFloat .* the density differs", half, single.to_sparse(), copy
    )
    refuses(RuntimeError, "meta tensor", half, single.to("meta"), copy)
    with natively():
        assert copy(half, single) is half
    assert not half.any()


def test_the_table_is_a_mapping_of_the_pairs_that_copy():
    table = typedcopy.table
    assert (
        sum(d.startswith("CPU") and s.startswith("CPU") for d, s in table) == len(DTYPES) ** 2 + 6
    )
    assert len(table) == 4 * (len(DTYPES) ** 2 + 6)
    assert ("CPUHalf", "CUDAFloat") in table
    assert ("SparseCPUFloat", "SparseCPUFloat") not in table
    sparse = torch.ones(3).to_sparse()
    with delegated(0), pytest.raises(RuntimeError, match="dense tensors only"):
        table["SparseCPUFloat", "SparseCPUFloat"](sparse, sparse.clone())
    with pytest.raises(KeyError, match="did you mean 'CPUHalf'"):
        table["CPUHlaf", "CPUFloat"]


def test_explain_copies_nothing():
    dst, src = torch.zeros(200, 300, dtype=torch.half), torch.ones(300, 200).t()
    with natively(0):
        plan = typedcopy.explain(dst, src)
    assert (plan.native, plan.reason, plan.route) == (True, "", "CPUHalfType::s_copy_")
    assert plan.kernel.startswith("transpose")
    assert all(part in str(plan) for part in (plan.route, plan.isa, plan.kernel))
    assert dst._version == 0
    assert not dst.any()


class Subclass(torch.Tensor):
    pass


def _quantized(value):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return torch.quantize_per_tensor(torch.full((3,), value), 1.0, 0, torch.quint8)


@pytest.mark.filterwarnings("ignore:.*(beta state|prototype stage)")
@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda v: torch.full((3,), v).as_subclass(Subclass), "subclass"),
        (lambda v: torch.full((3,), v).to_sparse(), "between sparse tensors"),
        (lambda v: torch.full((3, 1), v).to_sparse_csr(), "not declared"),
        (lambda v: torch.nested.nested_tensor([torch.full((3,), v)]), "nested"),
        (_quantized, "quantized"),
    ],
)
def test_what_is_not_ours_goes_to_torch_visibly(make, reason):
    dst, src = make(1.0), make(2.0)
    plan = typedcopy.explain(dst, src)
    assert not plan.native
    assert reason in plan.reason
    with delegated():
        assert typedcopy.copy_(dst, src) is dst
    assert "2." in repr(dst)


def test_a_long_copy_releases_the_gil():
    dst, src = torch.empty(1 << 22, dtype=f64), torch.ones(1 << 22)
    inside, seen = [False], threading.Event()

    def watch():
        while not seen.is_set():
            time.sleep(0.0005)
            if inside[0]:
                seen.set()

    before = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # so the watcher runs only if the copy lets it
    try:
        threading.Thread(target=watch, daemon=True).start()
        inside[0] = True
        for _ in range(2000):
            if seen.is_set():
                break
            with natively():
                typedcopy.copy_(dst, src)
        assert seen.is_set()
    finally:
        sys.setswitchinterval(before)
        seen.set()


def test_many_python_threads_at_once(threads):
    results = {}

    def work(seed):
        src = ordinary(700 * 300, f32, seed).view(700, 300).t()
        dst = torch.empty(300, 700, dtype=DTYPES[seed])
        for _ in range(20):
            typedcopy.copy_(dst, src)
        results[seed] = dst, src

    workers = [threading.Thread(target=work, args=(seed,)) for seed in range(12)]
    with natively(12 * 20):
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
    for dst, src in results.values():
        assert_same(dst, expected(src, dst.dtype))


def test_in_forked_data_loader_workers():
    src = ordinary(600 * 700, f32).view(600, 700)
    typedcopy.to(src, f64)  # the parent's threads are running by now, and a child has none of them

    def collate(_):
        with natively():
            return typedcopy.to(src.t(), f64, memory_format=torch.contiguous_format)

    loader = torch.utils.data.DataLoader(
        range(4), num_workers=2, collate_fn=collate, multiprocessing_context="fork", timeout=60
    )
    assert [torch.equal(batch, src.t().double()) for batch in loader] == [True] * 4


def test_a_million_calls_leak_nothing():
    """The rarest call is made 4,000 times, so even a leak in that alone would show."""
    growth = json.loads(run(TESTS / "scripts/million_calls.py").stdout)
    assert growth["references"] == 0
    assert growth["Python blocks"] < 1000 and growth["heap bytes"] < 32 << 10, growth
