"""The emulated device forgives no more than a GPU does."""

import subprocess

from processes import TESTS, run_python

from typedcopy._build.recipes import SOURCES

MISALIGNED = """
#include <cstdio>
#include "access.h"
#include "engine/device/core/packet.h"

int main() {
  using namespace typedcopy;
  alignas(16) static char memory[64];
  const Allocations all{{memory, sizeof memory}};
  accessible = {&all};
  for (int offset : {16, 4}) try {
      device::read<device::Packet<format::Float32, 4>>(memory + offset);
      puts("ok");
    } catch (const std::exception& error) {
      puts(error.what());
    }
}
"""


def test_a_misaligned_packet_fails(emulated, tmp_path):
    folders = [f"-I{folder}" for folder in (TESTS / "emulated", SOURCES)]
    command = ["g++", "-std=c++20", *folders, "-xc++", "-", "-o", tmp_path / "program"]
    subprocess.run(command, input=MISALIGNED, text=True, check=True)
    shown = subprocess.check_output([tmp_path / "program"], text=True)
    assert shown.splitlines() == ["ok", "a misaligned access, of 16 bytes"]


def test_a_read_past_an_allocation_fails(emulated):
    run_python("""
        import pytest, rigs, torch
        rig = rigs.Emulated()
        x = rig.put(torch.ones(100))
        too_long = torch._C._construct_storage_from_data_pointer(x.data_ptr(), x.device, 404)
        forged = torch.empty(0, device=x.device).set_(too_long, 0, (101,), (1,))
        rig.library.to(forged[:100], torch.half)
        rig.synchronize()
        rig.library.to(forged, torch.half)
        with pytest.raises(RuntimeError, match="past the end of an allocation"):
            rig.synchronize()
    """)
