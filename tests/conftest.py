import pytest
import torch
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite(
    *("cast_checks", "checkpoints", "format_checks", "copy_cases", "kernel_checks", "oracle"),
    *("processes", "tiny_models", "update_checks"),
)

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("thorough", settings.get_profile("quick"), derandomize=False)
settings.load_profile("quick")


def pytest_addoption(parser):
    help = "run tests/devices on this device, in place of the other tests"
    parser.addoption("--device", choices=["emulated", "cuda"], help=help)


def pytest_collection_modifyitems(config, items):
    wants_devices = bool(config.getoption("--device"))
    others = {item for item in items if (item.path.parent.name == "devices") != wants_devices}
    config.hook.pytest_deselected(items=list(others))
    items[:] = [item for item in items if item not in others]


def pytest_configure(config):
    config.addinivalue_line("filterwarnings", "ignore:Casting complex values")
    config.addinivalue_line("filterwarnings", "ignore:.*support is experimental")


@pytest.fixture(params=[1, 3], ids=lambda count: f"{count}-threads")
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield request.param
    torch.set_num_threads(before)
