"""An emulated device becomes the accelerator of its process, so this suite needs one to itself:

pytest tests/devices --device=emulated
"""

import pytest
from rigs import Cuda, Emulated


@pytest.fixture(scope="session")
def rig(request):
    return {"emulated": Emulated, "cuda": Cuda}[request.config.getoption("--device")]()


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
