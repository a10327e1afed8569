"""`typedcopy cast` when it is killed, run twice at once, or shared between ranks."""

import fcntl
import multiprocessing
import os
import shutil
import signal
import socket
import sys
from functools import partial
from itertools import count

import huggingface_hub
import pytest
import torch
from checkpoints import cast, contents, cut_small, randn, run_cast, save, small_model
from processes import run

from typedcopy._checkpoint import phases, ranks, stream
from typedcopy._checkpoint.folders import work
from typedcopy._checkpoint.folders.work import UNFINISHED
from typedcopy._checkpoint.storage import stamps, tiles

# A fork saves the seconds that a new process would spend on importing torch.
FORK = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork")

CHANGES = "os.rename", "os.remove", "os.rmdir", "os.truncate"
TO = "nvfp4"


@pytest.fixture
def src(tmp_path, monkeypatch):
    cut_small(monkeypatch)
    monkeypatch.setattr(stream, "BYTES_BETWEEN_MARKS", 1)
    return small_model(tmp_path / "src")


@pytest.fixture
def want(src, tmp_path):
    return contents(cast(src, tmp_path / "want", TO))


def started(prepare, *arguments):
    process = FORK.Process(target=lambda: (prepare(), sys.exit(run_cast(*arguments))))
    process.start()
    return process


def status(process):
    process.join(120)
    process.kill()
    return process.exitcode


def killed_at(step, is_step, *arguments):
    """Whether the cast came to that step, counting the audit events that `is_step` picks."""
    steps = count()

    def hook(event, details):
        if is_step(event, details) and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    code = status(started(lambda: sys.addaudithook(hook), *arguments))
    assert code in (0, -signal.SIGKILL)
    return code != 0


def kill_midway(src, dst):
    """With the first shard whole, and three tiles of the second marked."""

    def is_mark(event, details):
        return event == "open" and "marks/model-00002" in str(details[0])

    assert killed_at(3, is_mark, src, dst, TO)


def test_a_run_that_is_killed_at_any_step_is_unfinished_and_resumes(src, want, tmp_path):
    dst = tmp_path / "dst"
    for step in count():
        if not killed_at(step, lambda event, _: event in CHANGES, src, dst, TO):
            break
        visible = {name: data for name, data in contents(dst).items() if UNFINISHED not in name}
        assert visible.items() <= want.items()
        assert "config.json" not in visible or visible == want
        assert contents(cast(src, dst, TO)) == want and sorted(os.listdir(dst)) == sorted(want)
        shutil.rmtree(dst)
    assert contents(dst) == want and step > 2 * len(want)


def test_so_does_a_run_that_writes_one_file(tmp_path):
    src = save(tmp_path / "src", {"a": randn(3)}) / "model.safetensors"
    want, dst = cast(src, tmp_path / "want.safetensors", "float16"), tmp_path / "dst/a.safetensors"
    for step in count():
        if not killed_at(step, lambda event, _: event in CHANGES, src, dst, "float16"):
            break
        assert cast(src, dst, "float16").read_bytes() == want.read_bytes()
        assert os.listdir(dst.parent) == [dst.name]
        dst.unlink()
    assert step > 5


def test_a_run_that_is_stopped_as_it_reads_its_result_back_can_be_repeated(
    src, want, tmp_path, monkeypatch, capsys
):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(phases, "_errors", interrupt)
        assert run_cast(src, tmp_path / "dst", TO, "--errors") == 130
    assert run_cast(src, tmp_path / "dst", "int4") == 1
    monkeypatch.delattr(tiles, "write")
    assert contents(cast(src, tmp_path / "dst", TO, "--errors")) == want
    assert "relative error" in capsys.readouterr().out


def test_resuming_repeats_no_marked_work(src, want, tmp_path, monkeypatch):
    kill_midway(src, tmp_path / "dst")
    written, write = [], tiles.write
    monkeypatch.setattr(tiles, "write", lambda *x: (written.append(x[0].path.name), write(*x)))
    assert contents(cast(src, tmp_path / "dst", TO)) == want
    resumed, written[:] = list(written), []
    cast(src, tmp_path / "again", TO)
    (second,) = set(resumed)
    assert len(resumed) == written.count(second) - 3 * 3  # a tile has three parts


def test_a_mark_that_a_crash_has_spoilt_counts_as_no_work(src, want, tmp_path):
    kill_midway(src, tmp_path / "dst")
    (mark,) = (tmp_path / "dst").rglob("marks/model-00002*")
    mark.write_bytes(bytes(2))
    assert contents(cast(src, tmp_path / "dst", TO)) == want


def test_only_the_same_cast_resumes(src, want, tmp_path, capsys):
    dst = tmp_path / "dst"
    kill_midway(src, dst)
    before = contents(dst)

    def refused(*arguments):
        assert run_cast(*arguments) == 1 and contents(dst) == before
        return capsys.readouterr().err

    assert f"is an unfinished cast with --to {TO}: repeat" in refused(src, dst, "int4")
    assert "a cast that has not finished" in refused(dst, tmp_path / "next", "bfloat16")
    with (dst / UNFINISHED / "lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "another cast is writing" in refused(src, dst, TO)
    (src / "config.json").write_text("{}")
    assert "is an unfinished cast of another source" in refused(src, dst, TO)


def edit_unseen(shard, start):
    """Changes the bfloat16 numbers from the byte `start` on, and keeps the size and the time."""
    before, data = shard.stat(), bytearray(shard.read_bytes())
    data[start::2] = bytes(byte ^ 0x80 for byte in data[start::2])
    shard.write_bytes(data)
    os.utime(shard, ns=(before.st_atime_ns, before.st_mtime_ns))


def twin(src, folder, start=-4096):
    """Another model whose names, sizes and times are equal."""
    shutil.copytree(src, folder)
    for shard in folder.glob("*.safetensors"):
        edit_unseen(shard, start)
    return folder


def test_another_model_with_the_same_names_sizes_and_times_is_refused(src, tmp_path, capsys):
    kill_midway(src, tmp_path / "dst")
    assert run_cast(twin(src, tmp_path / "twin"), tmp_path / "dst", TO) == 1
    assert "is an unfinished cast of another source" in capsys.readouterr().err


@pytest.mark.parametrize("is_in_place", [False, True])
def test_a_difference_that_the_samples_miss_is_not_mixed_in(
    is_in_place, src, want, tmp_path, monkeypatch
):
    monkeypatch.setattr(stamps, "SAMPLES", 1)
    kill_midway(src, tmp_path / "dst")
    if is_in_place:
        for shard in src.glob("*.safetensors"):
            edit_unseen(shard, -4096)
    else:
        src = twin(src, tmp_path / "twin")
    got = contents(cast(src, tmp_path / "dst", TO))
    assert got == contents(cast(src, tmp_path / "again", TO)) != want


def test_a_source_that_was_moved_or_whose_other_files_changed_resumes(src, tmp_path, monkeypatch):
    (src / "LICENSE").write_text("old")
    (src / "README.md").write_text("old")
    kill_midway(src, tmp_path / "dst")
    src = src.rename(tmp_path / "moved")
    (src / "LICENSE").unlink()
    for name in "README.md", "NOTICE", "nohup.out":
        (src / name).write_text("new")
    want = contents(cast(src, tmp_path / "want", TO))
    written, write = set(), tiles.write
    monkeypatch.setattr(tiles, "write", lambda *x: (written.add(x[0].path.name), write(*x)))
    assert contents(cast(src, tmp_path / "dst", TO)) == want
    assert written == {"model-00002-of-00002.safetensors"}


@pytest.mark.parametrize(
    ("name", "dst"), [("Qwen/X", "Qwen/X-fp8"), ("Qwen/X", "Qwen/X"), ("gpt2", "gpt2/int4")]
)
def test_a_hub_name_resumes_though_dst_made_its_folder(name, dst, src, tmp_path, monkeypatch):
    hub = {name: str(src)}
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda name, **options: hub[name])
    monkeypatch.chdir(tmp_path)
    want = contents(cast(name, tmp_path / "whole", TO))
    kill_midway(name, dst)
    assert contents(tmp_path / cast(name, dst, TO)) == want


# Ranks


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def two_ranks(*casts, prepare=lambda rank: None):
    """Starts a rank for each list of arguments."""
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": "2"}
    shared["GLOO_SOCKET_IFNAME"] = "lo"

    def enter(rank):
        os.environ.update(shared, RANK=str(rank))
        prepare(rank)

    return [started(partial(enter, rank), *arguments) for rank, arguments in enumerate(casts)]


def on_two_ranks(*casts):
    return list(map(status, two_ranks(*casts)))


def outliving_rank(src, dst):
    """Kills rank 0 while rank 1 is about to write. Gives a function that lets rank 1 go on."""
    has_arrived, may_go, write = FORK.Event(), FORK.Event(), tiles.write

    def hold_back(rank):
        if rank == 1:
            tiles.write = lambda *x: (has_arrived.set(), may_go.wait(120), write(*x))

    first, second = two_ranks(*2 * [(src, dst, TO)], prepare=hold_back)
    assert has_arrived.wait(120)
    first.kill()
    first.join()
    return lambda: (may_go.set(), status(second))


def test_ranks_get_even_shares_of_whole_files():
    sizes = {"a": 1, "b": 5, "c": 3, "d": 3}
    assert [ranks.Ranks(own, 2).share(sizes) for own in range(2)] == [["a", "b"], ["c", "d"]]


def test_torchrun_gives_the_bytes_and_the_report_of_one_process(src, tmp_path, capsys):
    want = contents(cast(src, tmp_path / "want", TO, "--errors"))
    launch = "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"
    command = "-m", "typedcopy", "cast", src, tmp_path / "dst", "--to", TO, "--errors"
    shown = run(*launch, f"--master-port={free_port()}", *command, GLOO_SOCKET_IFNAME="lo").stdout
    assert contents(tmp_path / "dst") == want
    assert shown.splitlines()[:-1] == capsys.readouterr().out.splitlines()[:-1]


def test_ranks_resume_what_one_process_began(src, want, tmp_path):
    kill_midway(src, tmp_path / "dst")
    assert on_two_ranks(*2 * [(src, tmp_path / "dst", TO)]) == [0, 0]
    assert contents(tmp_path / "dst") == want


def test_a_rank_that_fails_stops_the_other(tmp_path, capfd):
    src = save(tmp_path / "src", {"a": torch.ones(9000)}, {"b": torch.tensor(1e5)})
    assert on_two_ranks(*2 * [(src, tmp_path / "dst", "float16")]) == [1, 1]
    assert "b holds 100000, which overflows float16" in capfd.readouterr().err
    assert not list(tmp_path.glob("dst/[!.]*"))
    cast(src, tmp_path / "dst", "bfloat16")


@pytest.mark.parametrize(
    ("name", "to", "cause"),
    [("other", TO, "not on a file system that all ranks share"), ("dst", "int4", "differ in")],
)
def test_ranks_that_do_not_share_a_cast(name, to, cause, src, want, tmp_path, capfd):
    assert on_two_ranks((src, tmp_path / "dst", TO), (src, tmp_path / name, to)) == [1, 1]
    assert cause in capfd.readouterr().err


def test_ranks_that_see_twins_of_a_model_do_not_mix_them(src, tmp_path, capfd):
    casts = [(each, tmp_path / "dst", TO) for each in (src, twin(src, tmp_path / "twin"))]
    assert on_two_ranks(*casts) == [1, 1]
    assert "differ in their source" in capfd.readouterr().err


def test_a_rank_that_outlives_the_first_still_holds_the_lock(src, want, tmp_path, capsys):
    let_go = outliving_rank(src, tmp_path / "dst")
    code = run_cast(src, tmp_path / "dst", TO)
    let_go()
    assert code == 1 and "another cast is writing" in capsys.readouterr().err
    assert contents(cast(src, tmp_path / "dst", TO)) == want


def test_such_a_rank_cannot_write_into_the_next_cast_once_its_lock_is_deleted(
    src, tmp_path, monkeypatch
):
    other, dst = twin(src, tmp_path / "twin", start=-60000), tmp_path / "dst"
    want = contents(cast(other, tmp_path / "want", TO))
    let_go = outliving_rank(src, dst)
    shutil.rmtree(dst)
    finish = work.Draft.finish

    def finish_late(draft):
        if draft.path.name == "model-00002-of-00002.safetensors":  # the share of rank 1
            let_go()
        finish(draft)

    monkeypatch.setattr(work.Draft, "finish", finish_late)
    assert contents(cast(other, dst, TO)) == want
