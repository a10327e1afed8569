"""tools/gpu_check, with stand-ins for the commands that need a GPU."""

import json
import os
import runpy
import sys
from unittest import mock

import pytest
from processes import TESTS

# The real command on the CPU, with a suite in which the second case fails as after a CUDA fault.
BENCH = """
import sys
from typedcopy._bench import command, suites
from typedcopy._cli import main

def fault():
    raise RuntimeError("CUDA error: an illegal memory access")

def copies():
    yield suites.copy("first", (16,), suites.f32, suites.bf16)
    yield "second", fault
    yield suites.copy("third", (16,), suites.f32, suites.bf16)

command.SUITES["copies"] = copies
sys.exit(main(["bench", *sys.argv[1:]]))
"""


@pytest.fixture
def check(tmp_path, capsys):
    main = runpy.run_path(str(TESTS.parent / "tools/gpu_check"))["main"]

    def run(*arguments, **commands):
        main.__globals__.update({"GPU_NAME": ["echo", "some GPU"], "BUILD": ["true"]} | commands)
        with mock.patch.dict(os.environ):
            status = main([*arguments, "--out", str(tmp_path)])
        return status, capsys.readouterr().out

    return run


def test_a_new_process_goes_on_after_a_fault(check, tmp_path):
    status, summary = check("copies", BENCH=[sys.executable, "-c", BENCH])
    timed = [
        case["label"].split()[0] for case in json.loads((tmp_path / "timings.json").read_text())
    ]
    assert (status, timed) == (1, ["first", "third"])
    assert "second: CUDA error" in summary and "x torch in the mean of 2" in summary
    assert {path.name for path in tmp_path.iterdir()} == {"log.txt", "summary.txt", "timings.json"}


def test_the_summary_is_short_and_names_every_outcome(check, tmp_path):
    noisy = ["sh", "-c", "seq -f %0200g 1000; exit 3"]
    commands = {f"noisy{i}": noisy for i in range(20)}
    commands |= {"slow": ["sleep", "60"], "quiet": ["printenv", "OMP_WAIT_POLICY"]}
    status, summary = check("tests", "--seconds=2", CHECKS={"tests": commands})
    assert status == 1 and len(summary) <= 8000 < (tmp_path / "log.txt").stat().st_size
    assert summary.count("exit status 3") == 20
    assert "out of time" in summary and "s: passive" in summary and "some GPU" in summary


def test_nothing_follows_a_failed_build(check):
    assert check("tests", CHECKS={"tests": {"tests": ["true"]}})[0] == 0
    status, summary = check("tests", BUILD=["false"])
    assert status == 1 and "FAIL build" in summary and "tests" not in summary
