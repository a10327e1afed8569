"""Importing this makes two emulated devices torch's accelerator. They have no copy of their own."""

import ctypes
import types
from pathlib import Path

import torch

from typedcopy._build import builder, cache, recipes
from typedcopy._build.toolchain import host, ninja


def _build_runtime():
    root, folder = Path(torch.__file__).parent, cache.cache_root() / f"emulated-{torch.__version__}"
    command = [*recipes.compile(folder), "-O1", "-isystem", str(root / "include")]
    source = ninja.Object(Path(__file__).absolute().with_name("runtime.cpp"), command)
    link = recipes.link_shared(f"-L{root / 'lib'}", "-lc10", "-ltorch_cpu")
    library = ninja.Artifact("emulated.so", [source], link)
    with cache.writing(folder):  # another process would link it again under this one
        return ctypes.CDLL(str(ninja.run(library, folder, builder.report, host.identity())))


runtime = _build_runtime()

_module = types.ModuleType("emulated")
_module.is_available = lambda: True
_module.device_count = lambda: 2
_module.current_device = torch.accelerator.current_device_index
_module.get_device_properties = lambda index: f"emulated device {index}"
torch.utils.rename_privateuse1_backend("emulated")
torch._register_device_module("emulated", _module)
torch.empty(1, device="emulated")  # until then, torch calls no memory pinned
