"""Runs tests/devices, each device in a process of its own."""

import pytest
import torch
from processes import TESTS, run_pytest


def test_on_the_emulated_device():
    run_pytest(TESTS / "devices", "--device=emulated")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_on_cuda():
    run_pytest(TESTS / "devices", "--device=cuda")
