"""From a declaration file, or a folder of them, to the validated model."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TypeVar

from ... import csrc
from ... import declarations as shipped_declarations
from ..model import Backend, Declarations, Density, Scalar
from .block_formats import load_elements, load_formats
from .document import DeclarationError, Value, read
from .kernels import load_kernels
from .scalars import is_complex, load_scalar, spellings, with_carriers

SHIPPED = Path(shipped_declarations.__file__).parent
SOURCES = Path(csrc.__file__).parent
VERSION = 1
MAX_SCALARS = 128

T = TypeVar("T", Backend, Density, Scalar)

_SECTIONS = ("backends", "densities", "scalar_types", "kernels", "formats", "elements")
_DEVICES = ("cpu", "cuda", "xpu", "mps", "mtia", "hpu", "privateuse1")
_LAYOUTS = ("strided", "sparse_coo", "sparse_csr", "sparse_csc", "sparse_bsr", "sparse_bsc")
# Generated code uses these as well as the declared names.
_RESERVED = {"Backend", "BackendInfo", "Copy", "CopyFrom", "Declared", "List", "Scalar", "Scalars"}
_RESERVED |= {"Tensor", "Type", "TypeID"}
_RESERVED_SCALARS = {"Format", "TYPEDCOPY_INLINE"}


def files(path: Path) -> list[Path]:
    """The declaration files that a path stands for."""
    if not os.path.isdir(path):  # which, unlike Path.is_dir, leaves every error to `read`
        return [path]
    try:
        found = sorted(file for file in path.iterdir() if file.suffix.lower() in (".yaml", ".yml"))
    except OSError as error:
        raise DeclarationError(f"{path}: {error.strerror}") from None
    found = [file for file in found if not file.name.startswith(".")]  # hidden files
    if not found:
        raise DeclarationError(f"{path}: no .yaml file in this folder")
    return found


def load(path: Path = SHIPPED) -> Declarations:
    """A section that the files leave out is the shipped one, except for `kernels` and `formats`."""
    sections = _shipped_sections() if path == SHIPPED else _sections(path)
    base = Declarations((), (), ()) if path == SHIPPED else load(SHIPPED)
    result = replace(base, kernels=(), formats=())
    if section := sections.get("backends"):
        result = replace(result, backends=_backends(section, base.backends))
    if section := sections.get("densities"):
        result = replace(result, densities=_densities(section, base.densities))
    if section := sections.get("scalar_types"):
        result = replace(result, scalars=_scalars(section, base.scalars))
    if section := sections.get("kernels"):
        result = replace(result, kernels=load_kernels(section, result.scalars))
        for kernel, entry in zip(result.kernels, section.named()):
            if not kernel.types:
                raise entry.error(f"none of the declared scalar types is among {entry.name}'s")
            if kernel.name == "formats" and "formats" in sections:
                raise entry.error("a kernel named formats would hide the formats; rename it")
    elements = load_elements(sections.get("elements"))
    if section := sections.get("formats"):
        inherited = load_elements(_shipped_sections().get("elements"))
        elements |= {name: element for name, element in inherited.items() if name not in elements}
        result = replace(result, formats=load_formats(section, elements, result.scalars))

    if not result.types:
        raise DeclarationError(f"{path}: the shipped declarations need all of {_SECTIONS[:3]}")
    if parts := [sections[name] for name in _SECTIONS[:3] if name in sections]:
        _check_spellings(result, parts[-1])
    return result


def _check_spellings(declarations: Declarations, section: Value) -> None:
    """Raises if the generated code, which joins the declared names, would define one twice."""
    counts = Counter(type.name for type in declarations.types)
    for name, count in counts.items():
        if count > 1:
            raise section.error(f"two types are both spelled {name}; rename a part of one")
    taken = _RESERVED_SCALARS | {f"{name}Type" for name in counts}
    for scalar in declarations.scalars:
        if scalar.name in taken:
            raise _taken(section.entries().get(scalar.name, section), scalar.name)


def _taken(value: Value, name: str) -> DeclarationError:
    return value.error(f"the name {name!r} is taken by the generated code; choose another")


def with_shipped_kernels(declarations: Declarations) -> Declarations:
    """Replaces the kernels and block formats with the shipped ones, for the declared types."""
    section = _shipped_sections().get("kernels")
    kernels = load_kernels(section, declarations.scalars) if section else ()
    served = tuple(kernel for kernel in kernels if kernel.types)
    return replace(declarations, kernels=served, formats=load(SHIPPED).formats)


@cache
def _shipped_sections() -> dict[str, Value]:
    return _sections(SHIPPED)


def _sections(path: Path) -> dict[str, Value]:
    sections: dict[str, Value] = {}
    for file in files(path):
        document = read(file)
        # The version is checked before the keys, since a later version may have unknown keys.
        for value in document.entries().values():
            if value.name.lower() == "version" and value.integer() != VERSION:
                raise value.error(
                    f"this typedcopy reads format version {VERSION}, not {value.integer()}"
                    + ("; upgrade typedcopy" if value.integer() > VERSION else "")
                )
        fields = document.fields((), ("version", *_SECTIONS))
        fields.pop("version", None)
        if not fields:
            raise document.error(f"the file declares nothing; give one of {', '.join(_SECTIONS)}")
        for name, section in fields.items():
            if (first := sections.setdefault(name, section)) is not section:
                raise section.error(f"{name} is already declared at {first.where}")
    return sections


def _entries(section: Value) -> list[Value]:
    is_mapping = isinstance(section.data, Mapping)
    entries = list(section.entries_in_any_case().values()) if is_mapping else section.named()
    if not entries:
        raise section.error(f"{section.name} is empty")
    return entries


def _record(entry: Value, shipped: Mapping[str, T], define: Callable[[Value], T]) -> T:
    """A name without a value picks the shipped record of that name."""
    if entry.data is None:
        return Value("a name without traits", entry.where, entry.name).choice(shipped)
    for record in shipped.values():
        if record.name.lower() == entry.name.lower():
            entry = replace(entry, name=record.name)
    if not re.fullmatch(r"[A-Z][A-Za-z0-9_]{0,63}", entry.name):
        raise entry.error(
            f"the name {entry.name!r} must be a capital letter, then letters, digits or underscores"
        )
    if entry.name in _RESERVED:
        raise _taken(entry, entry.name)
    return define(entry)


def _distinct(entries: Iterable[Value], records: Iterable[T], key: str) -> tuple[T, ...]:
    seen: dict[str, T] = {}
    for entry, record in zip(entries, records, strict=True):
        fact = getattr(record, key)
        if fact in seen:
            raise entry.error(f"{entry.name} has the {key} {fact}, as {seen[fact].name} does")
        if any(record.name == other.name for other in seen.values()):
            raise entry.error(f"{record.name} is declared twice")
        seen[fact] = record
    return tuple(seen.values())


def _header(header: Value) -> Path:
    """Finds a backend's header beside the declaration file, or else in the shipped sources."""
    name = header.text().replace("\\", "/")
    for folder in header.where.path.parent, SOURCES / "engine", SOURCES:
        if os.path.isfile(folder / name):
            return (folder / name).resolve()
    raise header.error(f"there is no file {name!r} in {header.where.path.parent.absolute()}")


def _backends(section: Value, shipped: Iterable[Backend]) -> tuple[Backend, ...]:
    def define(entry: Value) -> Backend:
        fields = entry.fields(("device",), ("header", "registers_copy"))
        backend = Backend(entry.name, fields["device"].choice({name: name for name in _DEVICES}))
        if header := fields.get("header"):
            if backend.is_host:
                raise header.error("the CPU's kernels are built in; remove its header")
            backend = replace(backend, header=_header(header))
        if (registers := fields.get("registers_copy")) and registers.boolean():
            if backend.device != "privateuse1" or not backend.header:
                raise registers.error("registers_copy is for a privateuse1 backend with a header")
            backend = replace(backend, registers_copy=True)
        return backend

    entries, by_name = _entries(section), {backend.name: backend for backend in shipped}
    backends = _distinct(entries, [_record(e, by_name, define) for e in entries], "device")
    if not any(backend.is_host for backend in backends):
        raise section.error("no backend has the device cpu; add CPU")
    return backends


def _densities(section: Value, shipped: Iterable[Density]) -> tuple[Density, ...]:
    def define(entry: Value) -> Density:
        layout = entry.fields(("layout",))["layout"].choice({name: name for name in _LAYOUTS})
        return Density(entry.name, layout)

    entries, by_name = _entries(section), {density.name: density for density in shipped}
    densities = _distinct(entries, [_record(e, by_name, define) for e in entries], "layout")
    if not any(density.is_dense for density in densities):
        raise section.error("no density has the layout strided; add Dense")
    return densities


def _scalars(section: Value, shipped: Sequence[Scalar]) -> tuple[Scalar, ...]:
    entries, by_name = _entries(section), spellings(shipped)
    if len(entries) > MAX_SCALARS:
        raise section.error(f"more than {MAX_SCALARS} scalar types")
    known, torchs = dict(by_name), {scalar.dtype: scalar.format for scalar in shipped}
    scalars: dict[str, Scalar] = {}
    for entry in sorted(entries, key=is_complex):  # a component may stand below its complex type
        scalar = scalars[entry.name] = _record(
            entry, by_name, partial(load_scalar, known=known, torchs=torchs)
        )
        known |= spellings([scalar])
    distinct = _distinct(entries, [scalars[entry.name] for entry in entries], "dtype")
    return with_carriers(section, distinct)
