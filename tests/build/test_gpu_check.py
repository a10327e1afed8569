"""tools/gpu_check: its whole flow on the emulated device, and how it bears failures."""

import os
import signal
import subprocess
import sys
import textwrap
import time
from dataclasses import replace
from pathlib import Path

import pytest
from processes import TESTS, run

TOOLS = TESTS.parent / "tools"
sys.path.append(str(TOOLS))

from gpucheck import cases, children, parts, places, rows, timings  # noqa: E402


@pytest.fixture
def runner(tmp_path):
    return children.Runner(rows.Report(tmp_path / "rows.txt"), tmp_path, time.monotonic() + 600)


def child(script):
    start = f"import os, sys, time; sys.path.append({str(TOOLS)!r}); from gpucheck.rows import Row"
    return [sys.executable, "-c", f"{start}\n{textwrap.dedent(script)}"]


def saved(folder):
    return [" ".join(line.split()) for line in (folder / "rows.txt").read_text().splitlines()]


def wait_until_dead(pid):
    """A zombie counts: whoever adopted it may be slow to reap it."""
    for _ in range(6000):
        try:
            if Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z":
                return
        except (FileNotFoundError, ProcessLookupError):
            return
        time.sleep(0.01)
    os.kill(pid, signal.SIGKILL)
    pytest.fail("it was left running")


def test_the_whole_flow(tmp_path):
    options = "--device=emulated", f"--out={tmp_path}", "--seconds=3600"
    tests = "--tests=overlap_within or any_nonzero_byte"
    result = run(TOOLS / "gpu_check", *options, tests, TORCH_CUDA_ARCH_LIST="not a list")
    assert result.stdout == (tmp_path / "rows.txt").read_text()

    every = [case for table in cases.TABLES.values() for case in table()]
    sets = parts.host_sets()
    labels = ["build binding", "build emulated copies", "sanitized tests", f"host {sets[0]} tests"]
    labels += [case.label for case in every]
    labels += [f"host {isa} {case.label}" for isa in sets for case in every if not case.crosses]
    labels += [f"compile {case.label}" for case in cases.fused()]
    passed = [line[5:65].rstrip() for line in result.stdout.splitlines() if line.startswith("ok")]
    assert [label for label in labels if passed.count(label) != 1] == []
    assert "1 passed" in next(row for row in saved(tmp_path) if row.startswith("ok tests 1 of"))
    assert result.stdout.count("x torch.compile") == len(list(cases.fused()))


def test_nothing_starts_after_the_deadline(tmp_path):
    result = run(TOOLS / "gpu_check", "fused", f"--out={tmp_path}", "--seconds=0", check=False)
    assert result.returncode == 1
    assert saved(tmp_path)[1:-1] == ["FAIL build out of time"]


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("timing", "there is no part 'timing'; choose from build, tests"),
        ("--cases=(", "--cases is not a regular expression"),
        (f"--out={__file__}", "--out must be a folder that can be written"),
    ],
    ids=["part", "cases", "out"],
)
def test_a_mistake_shows_at_once(argument, message):
    assert message in run(TOOLS / "gpu_check", argument, check=False).stderr


def test_a_row_is_saved_before_its_child_ends(runner, tmp_path):
    script = f"""
        print("an unfinished line", end="")
        Row("ok", "first").send()
        while not os.path.exists({str(runner.report.path)!r}):
            time.sleep(0.01)
        print("the end", end="")
    """
    outcome = runner.run("child", child(script))
    assert outcome.as_row("child") == ("ok", "child", "the end")
    assert saved(tmp_path) == ["ok first"]
    assert "an unfinished line" in (tmp_path / "child.log").read_text()


def test_the_cases_go_on_after_a_crash_or_a_fault(runner, tmp_path):
    script = """
        for label in ["a", "crashes", "b", "faults", "c"][int(sys.argv[1].partition("=")[2]) :]:
            Row("begun", label).send()
            if label == "crashes":
                os.kill(os.getpid(), 9)
            Row("FAIL" if label == "faults" else "ok", label).send()
            if label == "faults":
                sys.exit(1)
    """
    parts.run_cases(runner, "cases", child(script))
    crash = "FAIL crashes ended by a signal (Killed)"
    assert saved(tmp_path) == ["ok a", crash, "ok b", "FAIL faults", "ok c"]


def test_a_child_that_cannot_start_is_tried_once(runner, tmp_path):
    parts.run_cases(runner, "cases", child("sys.exit('no driver')"))
    assert saved(tmp_path) == ["FAIL cases, after 0 cases exit status 1; no driver"]


def test_a_silent_child_is_ended(runner):
    outcome = runner.run("child", child("time.sleep(600)"), patience=0.1)
    assert outcome.problem == "silent for 0.1 s"


def test_the_deadline_ends_every_process_group_of_a_child(runner):
    """The second is in a group of its own, as ninja's compilers are."""
    script = """
        import subprocess
        started = [subprocess.Popen(["sleep", "600"], preexec_fn=f) for f in (None, os.setpgrp)]
        Row("note", "pids", [os.getpid(), *(process.pid for process in started)]).send()
        time.sleep(600)
    """
    runner.report.add = lambda row: setattr(runner, "deadline", 0)
    outcome = runner.run("child", child(script))
    assert outcome.problem == "out of time"
    for pid in outcome.rows[0].detail:
        wait_until_dead(pid)


def test_a_signal_ends_the_run_with_its_total(tmp_path):
    command = [sys.executable, TOOLS / "gpu_check", "--device=emulated", f"--out={tmp_path}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        process.stdout.readline()
        process.terminate()
        rest = process.stdout.read()
    assert process.returncode == 1
    assert "out of time" in rest
    assert saved(tmp_path)[-1].startswith("note total")


def test_a_failing_test_is_a_row_of_its_own(runner, tmp_path):
    file = tmp_path / "test_three.py"
    file.write_text("def test_a(): assert 0\ndef test_b(): assert 1 == 2\ndef test_c(): assert 0\n")
    command = [sys.executable, "-m", "pytest", "-p", "gpucheck.plugin", str(file), "--label=share"]
    environment = {"PYTHONPATH": str(TOOLS), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    outcome = runner.run("tests", [*command, "--shards=2", "--shard=1"], environment)
    (row,) = outcome.rows
    assert row.label.endswith("test_three.py::test_b")
    assert (row.state, row.detail, outcome.problem) == ("FAIL", "assert 1 == 2", "exit status 1")


def test_a_wrong_result_fails_and_is_still_timed():
    case = replace(next(cases.copies()), ours=lambda library, dst, src: dst)
    row = timings.measure(case, places.Place(places.typedcopy, 128, "cpu"), timings.REHEARSED)
    assert row.state == "FAIL"
    assert row.detail.endswith("x a copy; wrong result")
