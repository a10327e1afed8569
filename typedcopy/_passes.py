"""Records which libraries have passed their self-check on which devices: see core/devices.h."""

import os
from pathlib import Path

import torch

from ._build import cache
from ._build.store import digest

# CUDA's own version number does not tell one build of a driver from another.
_NVIDIA_DRIVER = Path("/proc/driver/nvidia/version")


def _identity(device: torch.device) -> str | None:
    """Tells devices and their drivers apart. It is None if torch knows nothing of the device."""
    describe = getattr(getattr(torch, device.type, None), "get_device_properties", None)
    if not describe:
        return None
    if device.type != "cuda":
        return repr(describe(device.index))
    if not _NVIDIA_DRIVER.exists():
        return None
    return f"{describe(device.index)!r} {_NVIDIA_DRIVER.read_text()}"


def pass_file(library: bytes, part: str, device: str) -> bytes:
    """The name of a library's file has the checksum of its contents."""
    identity = _identity(torch.device(device))
    if identity is None:
        return b""
    name = digest([os.path.basename(library), part, identity])
    return os.fsencode(cache.cache_root() / "passed" / name)
