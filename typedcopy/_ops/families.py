"""The fused casts, the kernels and the block formats of one set of declarations."""

from collections.abc import Sequence
from functools import partial

from .._binding import Exposed, load_builtin, load_formats, load_kernels
from .._build.project import Project
from ..codegen.signature import block_formats, builtin, declared_kernels
from ..codegen.signature.record import Signature
from .functions import Family, Function, functions_of, make_family
from .operator import Operator


def _builtins(project: Project, signatures: Sequence[Signature]) -> list[Operator]:
    return [Operator(each, partial(load_builtin, project, each.name)) for each in signatures]


def _fused_casts(project: Project) -> Family:
    operators = _builtins(project, builtin.FUSED_CASTS)
    return make_family("fused_casts", operators, _fused_casts, project)


def _builtin_kernels(project: Project) -> Family:
    return make_family("kernels", _builtins(project, builtin.KERNELS), _builtin_kernels, project)


def _declared_kernels(project: Project) -> Family:
    def load(name: str) -> Exposed:
        return load_kernels(project)[name]

    signatures = map(declared_kernels.signature, project.declarations.kernels)
    operators = [Operator(each, partial(load, each.name)) for each in signatures]
    return make_family("kernels", operators, _declared_kernels, project)


def _block_format(project: Project, name: str) -> Family:
    def load(function: str) -> Exposed:
        return load_formats(project)[name][function]

    format = next(each for each in project.declarations.formats if each.name == name)
    operators = [Operator(x, partial(load, x.name)) for x in block_formats.signatures(format)]
    doc = block_formats.docstring(format)
    return make_family(name, operators, _block_format, project, name, doc=doc)


def fused_casts(project: Project) -> dict[str, Function]:
    return functions_of(_fused_casts(project))


def own_kernels(project: Project) -> dict[str, Function]:
    """The kernels that the project's own files declare."""
    return functions_of(_declared_kernels(project))


def shipped_kernels(project: Project) -> dict[str, Function]:
    """Those of declarations/kernels.yaml and the hand-written ones, for the project's types."""
    return own_kernels(project.with_shipped_kernels()) | functions_of(_builtin_kernels(project))


def formats(project: Project) -> dict[str, Family]:
    return {each.name: _block_format(project, each.name) for each in project.declarations.formats}
