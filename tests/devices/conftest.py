"""An emulated device becomes the accelerator of its process, so this suite needs one to itself:

pytest tests/devices --device=emulated
"""

import pytest
from rigs import Cuda, Emulated


@pytest.fixture(scope="session")
def rig(request):
    return {"emulated": Emulated, "cuda": Cuda}[request.config.getoption("--device")]()


@pytest.fixture
def emulated(rig):
    if not isinstance(rig, Emulated):
        pytest.skip("needs the emulated device's counters")
    return rig
