"""A device under test, with ways in and out that do not go through typedcopy."""

import ctypes
import re
import shutil
import sys
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path

import torch

import typedcopy
from typedcopy.testing.places import Place

EMULATED = Path(__file__).parent.parent / "emulated"
sys.path.append(str(EMULATED))


class Rig(Place):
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
        return self.place(flat, 0)

    def warm_up(self):
        """Has the shipped kernels checked now, so that no test counts those launches and waits."""
        library = self.library
        for device in range(len(self.devices)):
            x = self.place(torch.ones(128), device)
            for name in "add", "mul", "div":
                getattr(library.kernels, name)(x, x)
            library.kernels.fma(x, x, x)
            for name in typedcopy.formats.__all__:
                getattr(library.formats, name).quantize(x)
        self.synchronize()

    def load(self, path, folder):
        """A file of kernels, for this device."""
        return typedcopy.load(path)

    @contextmanager
    def launching(self, *patterns):
        """Holds the kernels' names to these shell patterns, on a device that tells them."""
        yield


class Cuda(Rig):
    backend = "CUDA"

    def __init__(self):
        assert torch.cuda.is_available(), "there is no GPU"
        self.devices = [torch.device("cuda", i) for i in range(min(2, torch.cuda.device_count()))]
        super().__init__(self.devices[0])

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
        self.runtime.emulated_synchronize.restype = ctypes.c_char_p
        self.state = self.runtime.emulated_state().contents

        self.devices = [torch.device("emulated", index) for index in range(2)]
        super().__init__(self.devices[0], typedcopy.load(EMULATED / "declarations.yaml"))

    @staticmethod
    def load_runtime():
        import torch_emulated

        return torch_emulated.runtime

    def load(self, path, folder):
        for file in path, *EMULATED.glob("*.h"), EMULATED / "declarations.yaml":
            shutil.copy(file, folder)
        return typedcopy.load(folder)

    def synchronize(self):
        if problem := self.runtime.emulated_synchronize():
            raise RuntimeError(problem.decode())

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
