"""The kit's checks of streams."""

import textwrap

import pytest
import torch

from typedcopy import testing

DTYPES = [torch.float32, torch.bfloat16]


def faults(right):
    def download_returns_early(dst, src, non_blocking):
        right(dst, src, non_blocking or dst.is_cpu)

    def upload_returns_early(dst, src, non_blocking):
        right(dst, src, non_blocking or src.is_cpu)

    def ignores_the_current_stream(dst, src, non_blocking):
        with default:
            right(dst, src, non_blocking)
        if not non_blocking:
            default.synchronize()

    default = torch.accelerator.current_stream()
    return download_returns_early, upload_returns_early, ignores_the_current_stream


def test_the_table_passes(rig):
    dtypes = [*DTYPES, torch.complex64, torch.int8]
    testing.check_copy(rig.library.copy_, ["cpu", rig.device], dtypes, strict=True, examples=400)


@pytest.mark.parametrize("which", range(3))
def test_a_fault_of_timing_is_found(emulated, which):
    """A GPU may win such a race. The emulated device always loses it."""
    right = emulated.library.copy_
    fault = faults(right)[which]
    with pytest.raises(AssertionError) as failure:
        testing.check_copy(fault, ["cpu", "emulated"], DTYPES)
    script = textwrap.dedent(str(failure.value).partition("\n\n")[2])
    with torch.accelerator.current_stream():  # restores it
        exec(script, {"copy": right})
        with pytest.raises(AssertionError):
            exec(script, {"copy": fault})
        emulated.synchronize()
