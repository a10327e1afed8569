"""Loads a project's compiled module, building it if need be."""

import ctypes
import importlib.util
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

import torch
from torch.utils._dtype_abbrs import dtype_abbrs

from . import _carriers, _forks
from ._build import cuda
from ._build.project import Project
from ._build.sections import FORMATS, KERNELS, Section
from ._build.toolchain.ninja import BuildError
from ._build.torches import SUPPORTED
from ._passes import pass_file
from .codegen.model import Backend, BodyKernel, Declarations
from .codegen.read.load import SHIPPED
from .codegen.signature import block_formats, builtin, declared_kernels

NEWEST_TESTED_TORCH = tuple(map(int, SUPPORTED[-1].split(".")))

# An operator's direct call, and its name in torch.ops.
Exposed = tuple[Callable[..., Any], str]


@dataclass(frozen=True)
class Binding:
    module: ModuleType
    path: Path
    declarations: Declarations
    isa: str
    dtypes: Mapping[str, torch.dtype]  # of the declared scalar types that this torch can hold
    # The (dst, src) scalar types whose casts go to torch. None unless torch is newer than tested.
    differing: Sequence[tuple[str, str]] | None


def _is_newer_than_tested() -> bool:
    release = re.findall(r"\d+", torch.__version__)[:3]
    return tuple(map(int, release)) > NEWEST_TESTED_TORCH


def describe_pairs(pairs: Sequence[tuple[str, str]], most: int | None = None) -> str:
    names = [f"{src} to {dst}" for dst, src in pairs]
    rest = len(names[most:]) if most else 0
    return ", ".join(names[:most]) + (f" and {rest} more" if rest else "")


def _warn_caller(message: str) -> None:
    """Blames the line that called typedcopy, whether or not the call passed through Python."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and str(frame.f_globals.get("__package__")).partition(".")[0] == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def _device_library(backend: Backend, build: Callable[[Backend, Sequence[str]], Path]) -> Path:
    if backend.device != "cuda":
        return build(backend, ())
    if cuda.is_rocm():
        raise BuildError(cuda.NO_ROCM)
    # Without a compiler, a library that serves only some of the GPUs is better than none.
    return build(backend, cuda.visible_architectures() if cuda.nvcc() else ())


def _backend(project: Project, name: str) -> Backend:
    return next(backend for backend in project.declarations.backends if backend.name == name)


def _locate_section(
    project: Project, section: Section, isa: str, name: str, problem: str | None
) -> bytes:
    """Called by the binding at a backend's first kernel or format: see Locator in libraries.h."""
    if problem:
        raise BuildError(f"the {section.name} of {project.path} do not load: {problem}")
    backend = _backend(project, name)
    if backend.is_host:
        return os.fsencode(project.section_for_cpu(section, isa))
    return os.fsencode(_device_library(backend, partial(project.section_for_device, section)))


def _locate(project: Project, name: str, problem: str | None) -> bytes:
    """Called by the binding at a backend's first copy: see Locator in libraries.h."""
    backend = _backend(project, name)
    if backend.header and not problem:
        try:
            return os.fsencode(_device_library(backend, project.device))
        except BuildError as error:
            problem = str(error)
    if problem:
        is_wrong = problem.startswith("its check")
        can_build = backend.device == "cuda" and not cuda.is_rocm() and not is_wrong
        mend = " Then run `typedcopy build --cuda`." if can_build else ""
        _warn_caller(f"typedcopy leaves {name} copies to torch, as {problem}.{mend}")
    return b""


_bindings: dict[str, Binding] = {}
_kernels: dict[str, dict[str, Exposed]] = {}  # by namespace, and then by name
_formats: dict[str, dict[str, dict[str, Exposed]]] = {}  # by namespace, format and function
_loading = _forks.Lock()


def declared_dtypes(project: Project) -> dict[str, torch.dtype]:
    """By the name of each scalar type. An optional one that this torch lacks is left out."""
    scalars = project.declarations.scalars
    names = {scalar.name: scalar.dtype for scalar in scalars} | _carriers.claim(scalars)
    found = {name: getattr(torch, dtype, None) for name, dtype in names.items()}
    return {name: dtype for name, dtype in found.items() if isinstance(dtype, torch.dtype)}


def _name_carriers(carriers: Iterable[str]) -> None:
    """torch.compile prints each graph, and raises for a dtype that it has no short name for."""
    for carrier in carriers:
        dtype_abbrs.setdefault(getattr(torch, carrier), carrier)


def is_loaded(project: Project) -> bool:
    return project.namespace in _bindings


def load_binding(project: Project) -> Binding:
    """Loads a binding only once for each namespace, since an operator cannot be undefined."""
    if project.namespace not in _bindings:
        path = project.binding()
        ctypes.CDLL(str(project.cpu()))  # never unloaded; the binding finds it by its soname
        with _loading:
            if project.namespace not in _bindings:
                _bindings[project.namespace] = _import(project, path)
                _warn_of_differences(_bindings[project.namespace])
    return _bindings[project.namespace]


def _check_reading(module: ModuleType, path: Path) -> None:
    """Raises if the binding misreads tensors, as it may with a patched build of a release."""
    known = [2, 3, 4], [1, 11, 2], 5, "Short", -7
    if (read := module.read_known_tensor()) != known:
        raise BuildError(
            f"{path} does not fit this build of torch {torch.__version__}: it reads a tensor "
            f"of {known} as {read}. Delete that file, and it is compiled for this build"
        )


def _import(project: Project, path: Path) -> Binding:
    spec = importlib.util.spec_from_file_location("_binding", path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    _check_reading(module, path)
    try:
        carriers = _carriers.claim(project.declarations.scalars)
        isa = module.initialize(partial(_locate, project), _warn_caller, pass_file, carriers)
    except RuntimeError as error:  # the declarations or TYPEDCOPY_ISA do not fit this machine
        raise BuildError(str(error)) from None
    _name_carriers(carriers.values())
    differing = module.audit() if _is_newer_than_tested() else None
    declarations = project.declarations
    binding = Binding(module, path, declarations, isa, declared_dtypes(project), differing)
    _define_builtins(project.namespace, module)
    if project.namespace == "typedcopy":  # the C++ headers call the operators in this namespace
        module.register_operators()
        shipped = project if project.path == SHIPPED else Project.cached()
        _define_kernels(shipped, binding)
        _define_formats(shipped, binding)
    return binding


def _warn_of_differences(binding: Binding) -> None:
    if binding.differing:
        warnings.warn(
            f"torch {torch.__version__} is newer than typedcopy knows, and gives other values in "
            "some casts, which are therefore left to it: "
            + describe_pairs(binding.differing, most=4),
            stacklevel=2,
        )


def _define_builtins(namespace: str, module: ModuleType) -> None:
    raising = {f"{each.name}_or_raise": each for each in builtin.ALL if each.raises_if}
    signatures = {each.name: each for each in builtin.ALL} | raising
    module.define_builtins(namespace, [(x.schema(n), x.has_out) for n, x in signatures.items()])
    for name in raising:
        torch.fx.node.has_side_effect(getattr(getattr(torch.ops, namespace), name).default)


def load_builtin(project: Project, name: str) -> Exposed:
    """The operator of that name in csrc/torch/ops."""
    exposed: Exposed = load_binding(project).module.builtin(name)
    return exposed


def _define_kernels(project: Project, binding: Binding) -> None:
    namespace, kernels = project.section_namespace(KERNELS), project.declarations.kernels
    described = []
    for kernel in kernels:
        # The suffix keeps a user's name from clashing with one of torch's or a gradient operator's.
        operator = kernel.name if namespace == "typedcopy" else f"{kernel.name}_kernel"
        signature = declared_kernels.signature(kernel)
        gradient = declared_kernels.gradient_schema(kernel, operator)
        described.append(
            (
                isinstance(kernel, BodyKernel),
                signature.schema(operator),
                gradient,
                signature.has_out,
            )
        )
    locate = partial(_locate_section, project, KERNELS, binding.isa)
    exposed = binding.module.define_kernels(namespace, locate, described)
    _kernels[namespace] = {kernel.name: each for kernel, each in zip(kernels, exposed)}


def load_kernels(project: Project) -> dict[str, Exposed]:
    """The operators of the declared kernels. A backend's library is built at its first call."""
    binding, namespace = load_binding(project), project.section_namespace(KERNELS)
    with _loading:
        if namespace not in _kernels:
            _define_kernels(project, binding)
    return _kernels[namespace]


def _define_formats(project: Project, binding: Binding) -> None:
    namespace, formats = project.section_namespace(FORMATS), project.declarations.formats
    schemas = [
        {x.name: x.schema(f"{x.name}_{format.name}") for x in block_formats.signatures(format)}
        for format in formats
    ]
    locate = partial(_locate_section, project, FORMATS, binding.isa)
    exposed = binding.module.define_formats(namespace, locate, schemas)
    _formats[namespace] = {format.name: each for format, each in zip(formats, exposed)}


def load_formats(project: Project) -> dict[str, dict[str, Exposed]]:
    """The three operators of each block format. A backend's library is built at first call."""
    binding, namespace = load_binding(project), project.section_namespace(FORMATS)
    with _loading:
        if namespace not in _formats:
            _define_formats(project, binding)
    return _formats[namespace]
