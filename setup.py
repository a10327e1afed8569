"""Regenerates the table and compiles it. The rest of the package is in pyproject.toml."""

import shutil
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

ROOT = Path(__file__).resolve().parent
sys.path.insert(0, str(ROOT))

from typedcopy._build import libraries  # noqa: E402
from typedcopy._build.cache import PACKAGE, PREBUILT  # noqa: E402
from typedcopy._build.project import Project  # noqa: E402
from typedcopy._build.toolchain.ninja import BuildError  # noqa: E402
from typedcopy.codegen.read.document import DeclarationError  # noqa: E402
from typedcopy.codegen.read.load import SHIPPED  # noqa: E402
from typedcopy.codegen.write import stubs  # noqa: E402
from typedcopy.codegen.write.output import write_if_changed  # noqa: E402


class BuildTable(build_ext):
    def run(self) -> None:
        project = Project(SHIPPED, ROOT / "build" / "native", PREBUILT, exact=True)
        try:
            devices = libraries.listed_devices(project)
            every = *libraries.archives(project), *libraries.of(project, devices)
            built = [library.build() for library in every]
        except (BuildError, DeclarationError) as error:
            raise CompileError(str(error)) from None
        package = PACKAGE if self.inplace else Path(self.build_lib, "typedcopy")
        if not self.inplace:
            shutil.rmtree(package / PREBUILT.name, ignore_errors=True)
            libraries.place(built, package / PREBUILT.name)
        for name, text in stubs.shipped(project.declarations).items():
            write_if_changed(package / name, text.encode())

    def get_outputs(self) -> list[str]:
        package = Path(self.build_lib, "typedcopy")
        return list(map(str, [*package.glob("*.pyi"), *package.glob(f"{PREBUILT.name}/*/*")]))

    def get_output_mapping(self) -> dict[str, str]:
        return {}


# The extension only marks the wheel as specific to its platform.
setup(ext_modules=[Extension("typedcopy._prebuilt", [])], cmdclass={"build_ext": BuildTable})
