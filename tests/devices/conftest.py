"""These tests run on one device at a time: `pytest tests/devices --device=emulated`, or `cuda`."""

import os

import pytest
from rigs import Cuda, Emulated

RIGS = {"emulated": Emulated, "cuda": Cuda}


@pytest.fixture(scope="session")
def rig(request):
    rig = RIGS[request.config.getoption("--device")]()
    rig.warm_up()
    return rig


@pytest.fixture(autouse=True)
def nothing_is_delegated(rig):
    """On a GPU, torch would give the right values too."""
    before = rig.library.stats().delegated
    yield
    assert rig.library.stats().delegated == before


@pytest.fixture(autouse=True)
def a_fault_ends_the_worker(rig):
    """After a CUDA fault every later test of the process would fail. xdist starts a new one."""
    yield
    try:
        rig.synchronize()
    except RuntimeError:
        if isinstance(rig, Cuda) and "PYTEST_XDIST_WORKER" in os.environ:
            os._exit(1)
        raise


@pytest.fixture
def emulated(rig):
    if not isinstance(rig, Emulated):
        pytest.skip("needs the emulated device's counters")
    return rig
