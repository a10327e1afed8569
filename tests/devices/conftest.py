"""These tests run on one device at a time: `pytest tests/devices --device=emulated`, or `cuda`."""

import pytest
from rigs import Cuda, Emulated

RIGS = {"emulated": Emulated, "cuda": Cuda}


@pytest.fixture(scope="session")
def rig(request):
    return RIGS[request.config.getoption("--device")]()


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
