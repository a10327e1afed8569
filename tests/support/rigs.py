"""A device under test, with ways in and out that do not go through typedcopy."""

import ctypes
import re
import shutil
import types
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path

import torch

import typedcopy
from typedcopy._build import builder, cache, recipes
from typedcopy._build.toolchain import host, ninja

EMULATED = Path(__file__).parent.parent / "emulated"


class Rig:
    def place(self, tensor, where):
        """A copy of a flat CPU tensor in "cpu", "pinned", or the device of that index."""
        raw = tensor.view(torch.uint8)
        if where == "cpu":
            return raw.clone().view(tensor.dtype)
        if where == "pinned":
            pinned = torch.empty(len(raw), dtype=torch.uint8, pin_memory=True)
            return pinned.copy_(raw).view(tensor.dtype)
        placed = torch.empty(len(raw), dtype=torch.uint8, device=self.devices[where])
        self.synchronize()
        self.move(placed, raw)
        return placed.view(tensor.dtype)

    def fetch(self, tensor, wait=True):
        """A flat tensor, on the CPU."""
        if wait:
            self.synchronize()
        if tensor.is_cpu:
            return tensor
        raw = torch.empty(tensor.nbytes, dtype=torch.uint8)
        self.move(raw, tensor.view(torch.uint8))
        return raw.view(tensor.dtype)

    def put(self, flat):
        """With `get`, this makes the first device a place for kernel_checks.py."""
        return self.place(flat, 0)

    def get(self, tensor):
        tensor = tensor.detach()
        count = tensor.untyped_storage().nbytes() // tensor.itemsize
        if tensor.numel() == 0:
            return torch.empty(tensor.shape, dtype=tensor.dtype)
        whole = self.fetch(tensor.as_strided((count,), (1,), 0))
        return whole.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    def load(self, path, folder):
        """A file of kernels, for this device."""
        return typedcopy.load(path)

    @contextmanager
    def launching(self, *patterns):
        """Holds the kernels' names to these shell patterns, on a device that tells them."""
        yield


class Cuda(Rig):
    backend = "CUDA"
    library = typedcopy

    def __init__(self):
        assert torch.cuda.is_available(), "there is no GPU"
        self.devices = [torch.device("cuda", i) for i in range(min(2, torch.cuda.device_count()))]

    def synchronize(self):
        for device in self.devices:
            torch.cuda.synchronize(device)

    def move(self, dst, src):
        dst.copy_(src)

    def stall(self):
        """Keeps the current stream busy for a good fraction of a second."""
        torch.cuda._sleep(500_000_000)


class State(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_int64)
        for name in (
            "bus_bytes",
            "waits",
            "pinned_peak",
            "allocations_left",
            "maps_pinned_memory",
            "is_capturing",
        )
    )


class Emulated(Rig):
    backend = "Emulated"

    def __init__(self):
        self.runtime = self.load_runtime()
        self.runtime.emulated_state.restype = ctypes.POINTER(State)
        self.runtime.emulated_launches.restype = ctypes.c_char_p
        self.state = self.runtime.emulated_state().contents

        module = types.ModuleType("emulated")
        module.is_available, module.device_count = (lambda: True), (lambda: 2)
        module.current_device = lambda: torch.accelerator.current_device_index()
        torch.utils.rename_privateuse1_backend("emulated")
        torch._register_device_module("emulated", module)
        self.devices = [torch.device("emulated", index) for index in range(2)]
        self.library = typedcopy.load(EMULATED / "declarations.yaml")
        torch.empty(1, device=self.devices[0])  # until then, torch calls no memory pinned

    @staticmethod
    def load_runtime():
        root, folder = (
            Path(torch.__file__).parent,
            cache.cache_root() / f"emulated-{torch.__version__}",
        )
        command = [*recipes.compile(folder), "-O1", "-isystem", str(root / "include")]
        link = recipes.link_shared(f"-L{root / 'lib'}", "-lc10", "-ltorch_cpu")
        library = ninja.Artifact(
            "emulated.so", [ninja.Object(EMULATED / "runtime.cpp", command)], link
        )
        with cache.writing(folder):  # another process would link it again under this one
            return ctypes.CDLL(str(ninja.run(library, folder, builder.report, host.identity())))

    def load(self, path, folder):
        for file in path, *EMULATED.glob("*.h"), EMULATED / "declarations.yaml":
            shutil.copy(file, folder)
        return typedcopy.load(folder)

    def synchronize(self):
        self.runtime.emulated_synchronize()

    def move(self, dst, src):
        pointers = (ctypes.c_void_p(tensor.data_ptr()) for tensor in (dst, src))
        self.runtime.emulated_memcpy(*pointers, ctypes.c_size_t(src.nbytes))

    def stall(self):
        """Its streams stand still anyway until they are waited for."""

    @contextmanager
    def launching(self, *patterns):
        self.runtime.emulated_launches()
        yield
        names = re.sub(r"\w+::| ", "", self.runtime.emulated_launches().decode()).split()
        assert len(names) == len(patterns), names
        assert all(map(fnmatchcase, names, patterns)), names

    @contextmanager
    def setting(self, name, value):
        before = getattr(self.state, name)
        setattr(self.state, name, value)
        try:
            yield
        finally:
            setattr(self.state, name, before)
