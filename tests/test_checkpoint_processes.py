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

import pytest
import torch
from checkpoints import cast, contents, cut_small, run_cast, save, small_model
from processes import run

from typedcopy._checkpoint import ranks, stream, tiles
from typedcopy._checkpoint.work import UNFINISHED

# A fork saves the seconds that a new process would spend on importing torch.
Process = multiprocessing.get_context("fork").Process
pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork")

CHANGES = "os.rename", "os.remove", "os.truncate"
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
    process = Process(target=lambda: (prepare(), sys.exit(run_cast(*arguments))))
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
    dst, resumed = tmp_path / "dst", 0
    for step in count():
        if not killed_at(step, lambda event, _: event in CHANGES, src, dst, TO):
            break
        visible = {name: data for name, data in contents(dst).items() if UNFINISHED not in name}
        assert visible.items() <= want.items()
        assert "config.json" not in visible or visible == want
        if visible != want or (dst / UNFINISHED / "recipe.json").exists():
            assert contents(cast(src, dst, TO)) == want and not (dst / UNFINISHED).exists()
            resumed += 1
        shutil.rmtree(dst)
    assert contents(dst) == want and resumed > 2 * len(want)


def test_resuming_repeats_no_marked_work(src, want, tmp_path, monkeypatch):
    kill_midway(src, tmp_path / "dst")
    written, write = [], tiles.write
    monkeypatch.setattr(tiles, "write", lambda *x: (written.append(x[0].path.name), write(*x)))
    assert contents(cast(src, tmp_path / "dst", TO)) == want
    resumed, written[:] = list(written), []
    cast(src, tmp_path / "again", TO)
    (second,) = set(resumed)
    assert len(resumed) == written.count(second) - 3 * 3  # a tile has three parts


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


# Ranks


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def on_two_ranks(*casts):
    """Starts a rank for each list of arguments, and gives their exit codes."""
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": "2"}
    shared["GLOO_SOCKET_IFNAME"] = "lo"
    processes = [
        started(partial(os.environ.update, shared, RANK=str(rank)), *arguments)
        for rank, arguments in enumerate(casts)
    ]
    return list(map(status, processes))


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
