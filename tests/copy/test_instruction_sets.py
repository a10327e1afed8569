"""The tests of values again, on each narrower instruction set."""

import platform
import re
import subprocess

import pytest
import torch
from processes import TESTS, run, run_pytest, run_python

import typedcopy
from typedcopy._build import instruction_sets
from typedcopy._shipped import interface

SETS = [isa.name for isa in reversed(instruction_sets.of(platform.machine()))]


@pytest.mark.parametrize("isa", SETS[:-1])
def test_a_narrower_set(isa):
    if SETS.index(isa) >= SETS.index(typedcopy.explain(torch.ones(1), torch.ones(1)).isa):
        pytest.skip("the other tests run on this set, or the processor lacks it")
    assert f"instruction set  {isa}\n" in run("-m", "typedcopy", "info", TYPEDCOPY_ISA=isa).stdout
    names = ["copy/test_values", "copy/test_layouts", "formats/test_block_formats"]
    names += ["ops/test_kernels", "ops/test_fused_casts", "ops/test_flushing"]
    files = [TESTS / f"{name}.py" for name in names]
    wanted = "not ((random or eager) and 1-threads or compile or no_temporary_grows or errors_name)"
    run_pytest(*files, "-k", wanted, TYPEDCOPY_ISA=isa)


def test_a_set_of_another_processor_is_only_a_limit():
    foreign, expected = ("avx2", "neon") if "neon" in SETS else ("neon", "baseline")
    info = run("-m", "typedcopy", "info", TYPEDCOPY_ISA=foreign).stdout
    assert f"instruction set  {expected}\n" in info


def test_an_unknown_set():
    script = "import torch, typedcopy; typedcopy.copy_(torch.ones(1), torch.ones(1))"
    error = run_python(script, check=False, TYPEDCOPY_ISA="sse9").stderr
    assert "TYPEDCOPY_ISA must be baseline, neon, avx2 or avx512, not 'sse9'" in error


def test_every_set_has_the_bits_of_the_scalar_reference(tmp_path):
    report = run(TESTS.parent / "tools/check_kernels.py", tmp_path).stdout
    complete = r"(\d+) of \1 fused functions, (\d+) of \2 kinds of stage, 0 failures"
    assert re.search(f"baseline: 535 pairs, .* {complete}", report)


def test_wide_code_shares_no_symbol_with_baseline_code():
    """The linker keeps one copy of an inline function, and might keep the AVX one."""
    archives = interface.project.moves(), interface.project.casts()
    listing = subprocess.check_output(["nm", "-AC", *archives], text=True)
    wide = re.findall(rf"\.({'|'.join(SETS[1:])})\.o:\w+ [TW] (.*)", listing)
    assert {isa for isa, _ in wide} == set(SETS[1:])
    assert [symbol for isa, symbol in wide if f"cpu::{isa}::" not in symbol] == []
