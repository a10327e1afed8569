"""Names reach the terminal as text, whatever they hold and whatever it can show."""

import io
import json
import os
import sys

import pytest
import torch
from checkpoints import cast, randn, run_cast, save

from typedcopy._cli import main

HOSTILE = "a\x1b]0;title\x07\x9b2J\r\n\N{RIGHT-TO-LEFT OVERRIDE}b"
SHOWN = r"a\x1b]0;title\x07\x9b2J\r\n\u202eb"


def is_text(output):
    return all(line.isprintable() for line in output.split("\n"))


@pytest.mark.parametrize("options", [["--dry-run"], ["--errors"], ["--skip", "a*b"]])
def test_names_of_tensors_and_files(options, tmp_path, capsys):
    src = save(tmp_path / "src", {HOSTILE: randn(2), "other": randn(2)})
    (src / f"{HOSTILE}.log").write_text("")
    cast(src, tmp_path / HOSTILE, "float32", *options)
    output = capsys.readouterr().out
    assert is_text(output) and f"{SHOWN}.log" in output and output.count(SHOWN) > 1


def test_a_name_in_an_error(tmp_path, capsys):
    src = save(tmp_path / "src", {HOSTILE: torch.tensor(1e5)})
    assert run_cast(src, tmp_path / "dst", "float16") == 1
    assert capsys.readouterr().err == f"{SHOWN} holds 100000, which overflows float16\n"


@pytest.mark.parametrize("command", [["check"], ["build"], ["generate", "--out", "unused"]])
def test_a_key_of_a_declaration(command, tmp_path, capsys):
    key = json.dumps(HOSTILE)
    (tmp_path / "a.yaml").write_text(f"scalar_types:\n  {key}: {{a: 1, a: 2}}\n")
    assert main([*command, str(tmp_path / "a.yaml")]) == 1
    output = capsys.readouterr().err
    assert is_text(output) and f"duplicate key 'a' in {SHOWN}" in output


def test_an_argument_too_many(capsys):
    with pytest.raises(SystemExit):
        main(["check", "a.yaml", HOSTILE])
    assert capsys.readouterr().err.endswith(f"unrecognized arguments: {SHOWN}\n")


@pytest.mark.parametrize(
    ("encoding", "shown"), [("latin-1", r"é\u5c42"), ("ascii", r"\xe9\u5c42"), ("utf-8", "é层")]
)
def test_a_terminal_that_lacks_a_character(encoding, shown, tmp_path, monkeypatch):
    src = save(tmp_path / "src", {"é层": randn(2)}).rename(tmp_path / os.fsdecode(b"caf\xe9"))
    terminal = io.TextIOWrapper(raw := io.BytesIO(), encoding, write_through=True)
    monkeypatch.setattr(sys, "stdout", terminal)
    cast(src, tmp_path / os.fsdecode(b"th\xe9"), "float32", "--errors")
    output = raw.getvalue().decode(encoding)
    assert shown in output and r"th\udce9: " in output
