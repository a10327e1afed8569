"""The releases of torch: which are tested, and what a build needs to know of one."""

import runpy
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from .store import digest

# Oldest first. tools/build_wheel makes a binding for each.
SUPPORTED = ("2.11.0", "2.12.0", "2.12.1", "2.13.0", "2.14.0", "2.14.1", "2.15.0", "2.16.0")
# The releases on which tools/check_releases runs the tests.
TESTED = ("2.11.0", "2.13.0", "2.16.0")


@dataclass(frozen=True)
class Torch:
    root: Path  # has include/ and lib/
    version: str
    commit: str

    @classmethod
    def installed(cls) -> "Torch":
        import torch

        return cls(Path(torch.__file__).parent, torch.__version__, torch.version.git_version)

    @classmethod
    def unpacked(cls, root: Path) -> "Torch":
        """Describes an unpacked wheel without importing it, so it needs no dependencies."""
        facts = runpy.run_path(str(root / "version.py"))
        return cls(root, facts["__version__"], facts["git_version"])

    @property
    def release(self) -> str:
        """The version without `+cpu` or `+cu130`, since all such builds share a tensor's ABI."""
        return self.version.partition("+")[0]

    @property
    def key(self) -> str:
        """A binding built for another torch may load without complaint, and misread tensors."""
        return digest([self.release, str(self.commit), sysconfig.get_config_var("SOABI")])
