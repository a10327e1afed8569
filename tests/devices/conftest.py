"""Each test runs on the emulated device, and on CUDA if there is a GPU.

The emulated device becomes the accelerator of its process, and a CUDA fault spoils its own, so each
device's tests are relayed to one child. `--device` runs them here, as a debugger needs:

pytest tests/devices --device=emulated
"""

from functools import cache
from pathlib import Path

import pytest
import torch
from relay import Relay
from rigs import Cuda, Emulated

HERE = Path(__file__).parent
RIGS = {"emulated": Emulated, "cuda": Cuda}


def pytest_generate_tests(metafunc):
    present = ["emulated", "cuda"] if torch.cuda.is_available() else ["emulated"]
    chosen = metafunc.config.getoption("--device")
    metafunc.parametrize("rig", [chosen] if chosen else present, indirect=True, scope="session")


@cache
def relay(config, device):
    options = [f"--device={device}", f"--tb={config.getoption('--tb')}"]
    if profile := config.getoption("--hypothesis-profile"):
        options.append(f"--hypothesis-profile={profile}")
    started = Relay(HERE, *options)
    config.add_cleanup(started.close)
    return started


def pytest_runtest_protocol(item):
    if HERE not in item.path.parents or item.config.getoption("--device"):
        return None
    relay(item.config, item.callspec.params["rig"]).run(item)
    return True


@pytest.fixture(scope="session")
def rig(request):
    return RIGS[request.param]()


@pytest.fixture(autouse=True)
def nothing_is_delegated(rig):
    """On a GPU, torch would give the right values too."""
    before = rig.library.stats().delegated
    yield
    assert rig.library.stats().delegated == before


@pytest.fixture
def emulated(rig):
    if not isinstance(rig, Emulated):
        pytest.skip("needs the emulated device's counters")
    return rig
