"""When a copy happens, what it keeps alive, and what it costs the bus."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from oracle import assert_same, natively, ordinary

u8, bf16, f32, f64 = torch.uint8, torch.bfloat16, torch.float32, torch.float64
N = 96
MIB = 1 << 20
MOST_PINNED = 64 * MIB
VALUES = ordinary(2 * N * N, f32)
ARRANGEMENTS = {
    "dense": lambda x: x[: N * N].view(N, N),
    "transposed": lambda x: x[: N * N].view(N, N).t(),
    "stepped": lambda x: x[::2].view(N, N),
}
varied = pytest.mark.parametrize("arrange", ARRANGEMENTS.values(), ids=ARRANGEMENTS)
cast = pytest.mark.parametrize("dtype", [bf16, f32, f64], ids=str)


def stream(rig, index=0):
    return torch.accelerator.current_stream(rig.devices[index])


def zeros(rig, where, dtype=f32, count=N * N):
    return rig.place(torch.zeros(count, dtype=dtype), where)


def copy_while_busy(rig, dst, src):
    """A copy that must return while the stream still has work."""
    rig.library.copy_(dst, src, True)  # a first launch and a first allocation may wait
    rig.synchronize()
    rig.library.copy_(dst, torch.zeros(()))
    rig.synchronize()
    rig.stall()
    with natively(library=rig.library):
        rig.library.copy_(dst, src, non_blocking=True)
    assert not stream(rig).query()


@varied
@cast
def test_an_async_upload_outlives_its_pinned_source(rig, arrange, dtype):
    dst, src = zeros(rig, 0, dtype), arrange(rig.place(VALUES, "pinned"))
    copy_while_busy(rig, dst.view(N, N), src)
    del src
    reused = [torch.full((len(VALUES),), -1.0, pin_memory=True) for _ in range(4)]
    assert_same(rig.fetch(dst).view(N, N), arrange(VALUES).to(dtype))
    assert all((block == -1).all() for block in reused)


@varied
@cast
def test_an_async_download_returns_before_it_is_done(rig, arrange, dtype):
    dst, src = arrange(zeros(rig, "pinned", dtype, len(VALUES))), rig.place(VALUES[: N * N], 0)
    copy_while_busy(rig, dst, src.view(N, N))
    assert not dst.any()
    rig.synchronize()
    assert_same(dst, VALUES[: N * N].view(N, N).to(dtype))


def test_a_freed_pinned_destination_is_not_reused_early(rig):
    dst, src = zeros(rig, "pinned"), rig.place(VALUES[: N * N], 0)
    copy_while_busy(rig, dst, src)
    del dst
    reused = [torch.full((N * N,), -1.0, pin_memory=True) for _ in range(4)]
    rig.synchronize()
    assert all((block == -1).all() for block in reused)


@varied
@cast
def test_a_pageable_source_may_change_once_the_call_returns(rig, arrange, dtype):
    dst, src = zeros(rig, 0, dtype), VALUES.clone()
    rig.stall()
    rig.library.copy_(dst.view(N, N), arrange(src), non_blocking=True)
    src.zero_()
    assert_same(rig.fetch(dst).view(N, N), arrange(VALUES).to(dtype))


@varied
@cast
@pytest.mark.parametrize("host", ["cpu", "pinned"])
def test_a_blocking_copy_has_finished(rig, arrange, dtype, host):
    there, back = zeros(rig, 0, dtype), arrange(zeros(rig, host, f32, len(VALUES)))
    src = arrange(rig.place(VALUES, host))
    rig.stall()
    rig.library.copy_(there.view(N, N), src)
    assert_same(rig.fetch(there, wait=False).view(N, N), src.to(dtype))
    rig.stall()
    rig.library.copy_(back, there.view(N, N), non_blocking=host == "cpu")
    assert_same(back, src.to(dtype).float())


@pytest.mark.parametrize("non_blocking", [False, True])
def test_copies_on_one_stream_keep_their_order(rig, non_blocking):
    """The upload narrows, and the host must not do that before the download has landed."""
    first, host, last = (
        rig.place(VALUES, 0),
        zeros(rig, "pinned", f32, len(VALUES)),
        zeros(rig, 0, bf16),
    )
    rig.stall()
    rig.library.copy_(host, first, non_blocking=True)
    rig.library.copy_(last, host[::2], non_blocking)
    assert_same(rig.fetch(last), VALUES[::2].to(bf16))


def test_the_current_stream_is_used(rig):
    src, dst = rig.place(VALUES, 0), zeros(rig, 0, bf16, len(VALUES))
    rig.library.copy_(zeros(rig, 0, bf16, len(VALUES)), src)  # loading a kernel may wait
    rig.synchronize()
    side = torch.Stream(rig.devices[0])
    with side:
        rig.stall()
        rig.library.copy_(dst, src)
    assert not side.query()
    assert stream(rig).query()
    side.synchronize()
    assert_same(rig.fetch(dst, wait=False), VALUES.to(bf16))


@cast
def test_two_devices_wait_for_each_other_and_the_host_for_neither(rig, dtype):
    if len(rig.devices) < 2:
        pytest.skip("needs two devices")
    src, dst = rig.place(VALUES, 0), rig.place(-VALUES.to(dtype), 1)
    before, after = (zeros(rig, 1, dtype, len(VALUES)) for _ in range(2))
    for source in src, dst:  # a first launch and a first allocation may wait
        rig.library.copy_(after, source)
    rig.synchronize()
    rig.stall()
    rig.library.copy_(before, dst)  # the copy must not overtake this read
    rig.library.copy_(dst, src)
    rig.library.copy_(after, dst)  # and this one must not overtake the copy
    assert not stream(rig, 0).query()
    stream(rig, 0).synchronize()
    assert_same(rig.fetch(before), -VALUES.to(dtype))
    assert_same(rig.fetch(after), VALUES.to(dtype))

    rig.library.copy_(dst, rig.place(VALUES + 1, 0))
    stream(rig, 1).synchronize()
    assert_same(rig.fetch(dst, wait=False), (VALUES + 1).to(dtype))


def test_what_a_graph_could_not_replay_is_refused(emulated):
    there, other, host, pinned = (zeros(emulated, where) for where in (0, 1, "cpu", "pinned"))
    copy_ = emulated.library.copy_
    with emulated.setting("is_capturing", 1):
        for dst, src in (there, pinned), (pinned[::2], there[::2]), (other, there):
            copy_(dst, src, True)
        for dst, src, non_blocking in [
            (there, host, True),
            (host, there, True),
            (there, pinned, False),
            (other[::2], there[::2], True),
        ]:
            with pytest.raises(RuntimeError, match="while a graph is captured"):
                copy_(dst, src, non_blocking)


def test_a_graph_never_replays_a_seed(emulated):
    library, x = emulated.library, emulated.put(torch.ones(64))
    calls = [
        lambda **how: library.convert(x, torch.half, **how),
        lambda **how: library.quantize(x, torch.int8, **how),
        lambda **how: library.fake_quantize(x, torch.int8, **how),
        lambda **how: library.formats.mxfp4.quantize(x, **how),
        lambda **how: library.formats.nvfp4.fake_quantize(x, **how),
    ]
    for call in calls:
        with emulated.setting("is_capturing", 1):
            call(rounding="nearest")
            with pytest.raises(RuntimeError, match="each replay would repeat the same noise"):
                call(rounding="stochastic")


def test_pinned_memory_that_torch_cannot_keep_alive_is_read_at_once(emulated):
    owner = emulated.place(VALUES, "pinned")
    src, dst = torch.from_numpy(owner.numpy()[2:])[::2], zeros(emulated, 0, f32, N * N - 1)
    emulated.library.copy_(dst, src, True)
    del owner, src
    assert_same(emulated.fetch(dst), VALUES[2::2])


def test_copies_among_devices_never_wait(emulated):
    a, b = zeros(emulated, 0).view(N, N), zeros(emulated, 1, bf16).view(N, N)
    with emulated.setting("waits", 0):
        for dst, src in (a, a.t()), (b, a.t()), (a[:, ::2], b[:, 1::2]):
            emulated.library.copy_(dst, src)
        assert emulated.state.waits == 0


@pytest.mark.parametrize(("to", "source"), [(0, "cpu"), (0, "pinned"), ("cpu", 0), (1, 0)])
@pytest.mark.parametrize(("dst_dtype", "src_dtype"), [(u8, f64), (f64, u8)], ids=str)
def test_the_bus_carries_the_narrower_type_once(emulated, to, source, dst_dtype, src_dtype):
    dst, src = zeros(emulated, to, dst_dtype, 3 * N * N), zeros(emulated, source, src_dtype)
    with emulated.setting("bus_bytes", 0):
        emulated.library.copy_(dst.view(3, N, N), src.view(N, N).t())
        assert emulated.state.bus_bytes == N * N


def test_the_device_does_the_transposing(emulated):
    host, there = torch.zeros(N, N, dtype=u8).t(), zeros(emulated, 0).view(N, N)
    explain = emulated.library.explain
    assert explain(there, host).kernel == f"upload {N * N} bytes of Byte; transpose kernel; wait"
    assert explain(host, there).kernel == f"transpose kernel; download {N * N} bytes of Byte; wait"


def test_a_mapped_file_is_staged_in_bounded_memory(emulated, tmp_path):
    count = 12 << 20
    src = torch.from_file(str(tmp_path / "weights"), shared=True, size=count, dtype=f32)
    src.copy_(ordinary(count, f32))
    dst, back = zeros(emulated, 0, f32, count), torch.empty(count)
    with emulated.setting("pinned_peak", 0):
        emulated.library.copy_(dst, src)
        emulated.library.copy_(back, dst)
        assert 0 < emulated.state.pinned_peak <= 9 << 20
    assert torch.equal(back, src)


def upload_each(rig, rows):
    """Fills each row with its number, from one pageable tensor."""
    src = torch.empty(len(rows[0]), dtype=u8)
    for number, row in enumerate(rows):
        rig.library.copy_(row, src.fill_(number % 256), non_blocking=True)


def rows_on(rig, device, count, size):
    return zeros(rig, device, u8, count * size).view(count, size)


def assert_numbered(rig, rows):
    assert (rig.get(rows) == torch.arange(len(rows)).to(u8)[:, None]).all()


@pytest.mark.parametrize(("count", "size"), [(400, 256 << 10), (30, 3 * MIB), (12, 9 * MIB)])
def test_uploads_behind_a_busy_stream_pin_bounded_memory(emulated, count, size):
    rows = rows_on(emulated, 0, count, size)
    with emulated.setting("pinned_peak", 0):
        upload_each(emulated, rows)
        assert emulated.state.pinned_peak <= MOST_PINNED
    assert_numbered(emulated, rows)


@pytest.mark.parametrize(
    ("count", "size"),
    [(16, 4 * MIB), (16, 2 * MIB + 1), (1, MOST_PINNED)],
    ids=["exact", "rounded up by torch", "of many pieces"],
)
def test_only_an_upload_beyond_the_bound_waits(emulated, count, size):
    rows, one_more = rows_on(emulated, 0, count, size), rows_on(emulated, 0, 1, 1)
    for _ in range(2):  # what has arrived counts no longer
        with emulated.setting("waits", 0):
            upload_each(emulated, rows)
            assert emulated.state.waits == 0
            upload_each(emulated, one_more)
            assert emulated.state.waits == 1
        assert_numbered(emulated, rows)


def test_a_finished_download_keeps_no_pinned_memory(emulated):
    there = zeros(emulated, 0, u8, 9 * MIB)
    emulated.library.copy_(torch.empty(len(there), dtype=u8), there)
    with emulated.setting("pinned_peak", 0):
        torch.empty(1, pin_memory=True)
        assert emulated.state.pinned_peak < MIB


def test_an_upload_larger_than_the_bound_takes_two_buffers(emulated):
    rows = rows_on(emulated, 0, 1, MOST_PINNED + 1)
    with emulated.setting("pinned_peak", 0):
        upload_each(emulated, rows)
        assert emulated.state.pinned_peak <= 8 * MIB


def test_streams_devices_and_threads_share_the_bound(emulated):
    def upload_on_a_new_stream(rows):
        with torch.Stream(rows.device):
            upload_each(emulated, rows)

    batches = [rows_on(emulated, device, 12, 4 * MIB) for device in (0, 0, 1, 1)]
    with emulated.setting("pinned_peak", 0):
        for rows in batches:
            with ThreadPoolExecutor() as thread:  # the emulated device takes one at a time
                thread.submit(upload_on_a_new_stream, rows).result()
        assert emulated.state.pinned_peak <= MOST_PINNED + len(batches) * 4 * MIB
    for rows in batches:
        assert_numbered(emulated, rows)


def test_an_upload_never_waits_for_another_stream(emulated):
    first, second = rows_on(emulated, 0, 1, MOST_PINNED), rows_on(emulated, 0, 5, 4 * MIB)
    with torch.Stream(emulated.devices[0]) as side:
        upload_each(emulated, first)
    upload_each(emulated, second)
    assert not side.query()
    assert_numbered(emulated, second)


def test_a_forked_child_does_not_wait_for_the_uploads_of_its_parent(emulated):
    first, second = rows_on(emulated, 0, 1, MOST_PINNED), rows_on(emulated, 0, 2, 1)
    upload_each(emulated, first)
    if not (child := os.fork()):
        waits = emulated.state.waits
        try:
            upload_each(emulated, second)
            os._exit(emulated.state.waits - waits)
        finally:
            os._exit(255)
    assert os.waitpid(child, 0)[1] == 0


@varied
def test_a_backend_that_cannot_map_pinned_memory(emulated, arrange):
    there, back = zeros(emulated, 0, f64).view(N, N), zeros(emulated, "pinned", f32, len(VALUES))
    with emulated.setting("maps_pinned_memory", 0):
        emulated.library.copy_(there, arrange(emulated.place(VALUES, "pinned")), non_blocking=True)
        emulated.library.copy_(arrange(back), there, non_blocking=True)
    assert_same(arrange(emulated.fetch(back)), arrange(VALUES))


@pytest.mark.parametrize(("to", "source"), [(0, "cpu"), ("cpu", 0), (1, 0)])
def test_a_failed_allocation_leaves_dst_untouched(emulated, to, source):
    rows, cols = 1100, 2048  # more than one piece
    src = emulated.place(ordinary(2 * rows * cols, f32), source)[::2].view(cols, rows).t()
    dst = emulated.place(torch.ones(2 * rows * cols, dtype=f64), to)
    failures = 0
    while True:
        try:
            with emulated.setting("allocations_left", failures):
                emulated.library.copy_(dst[::2].view(rows, cols), src)
            break
        except torch.OutOfMemoryError:
            failures += 1
            assert (emulated.fetch(dst) == 1).all()
            assert dst._version == 0
    assert failures >= 2
