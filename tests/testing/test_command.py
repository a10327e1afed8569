"""`typedcopy test`. tools/check_installs runs it whole, from a wheel."""

import pytest
import torch
from processes import run_python

import typedcopy
from typedcopy._cli import main
from typedcopy.testing import command


@pytest.fixture(autouse=True)
def briefly(monkeypatch):
    monkeypatch.setattr(command, "EXAMPLES", 20)
    monkeypatch.setattr(command, "_EXAMPLES_OF_A_CHECK", 10)
    monkeypatch.setattr(command, "_dtypes", lambda *_: [torch.half, torch.float32, torch.int8])


def grid(text):
    return [line.split()[2:] for line in text.partition("from  to")[2].splitlines()[1:4]]


def test_a_small_table_passes_with_what_it_can_do(capsys):
    assert main(["test", "--seed", "3"]) == 0
    shown = capsys.readouterr().out
    assert grid(shown) == [["."] * 3] * 3
    assert "quantize: ok" in shown and "mxfp4: needs float4" in shown and "seed 3" in shown


def test_each_failure_is_shown_and_the_rest_goes_on(monkeypatch, capsys):
    copy_, convert = typedcopy.copy_, typedcopy.convert

    def wrong(dst, src, non_blocking):
        is_hit = (dst.dtype, src.dtype) == (torch.int8, torch.half)
        copy_(dst, src.round() if is_hit else src, non_blocking)

    monkeypatch.setattr(typedcopy, "copy_", wrong)
    monkeypatch.setattr(typedcopy, "convert", lambda *a, bias, **k: convert(*a, **k))
    assert main(["test"]) == 1
    shown, error = capsys.readouterr()
    assert grid(shown) == [[".", ".", "X"], ["."] * 3, ["."] * 3]
    assert "typedcopy.copy_(dst, src, False)" in shown and "bias=" in shown
    assert "convert: FAILED" in shown and "quantize: ok" in shown
    assert "1 of the pairs, convert" in error


def test_a_copy_that_goes_to_torch_is_no_pass(monkeypatch, capsys):
    monkeypatch.setattr(typedcopy, "copy_", torch.Tensor.copy_)
    assert main(["test"]) == 1
    assert grid(capsys.readouterr().out) == [["X"] * 3] * 3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--device", "mine"], "needs --import"),
        (["--device", "meta"], "no values"),
        (["--import", "nonesuch"], "No module named 'nonesuch'"),
    ],
)
def test_what_cannot_start_is_named(arguments, cause, capsys):
    assert main(["test", *arguments]) == 2
    assert cause in capsys.readouterr().err


def test_without_hypothesis_the_extra_is_named():
    script = """
        sys.modules["hypothesis"] = None
        from typedcopy._cli import main
        sys.exit(main(["test"]))
    """
    result = run_python(script, check=False)
    assert result.returncode == 2 and result.stderr.endswith("pip install 'typedcopy[testing]'\n")
