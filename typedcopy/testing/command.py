"""`typedcopy test`: runs every check, even after a failure, and ends with a grid of the pairs."""

import importlib
import os
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from hypothesis import strategies as st
from hypothesis.configuration import set_hypothesis_home_dir
from torch import Tensor
from tqdm import tqdm

import typedcopy

from .._binding import Binding, load_binding
from .._build.project import Project
from .._terminal import CheckFailed, UsageError, show
from ..codegen.model import Opaque
from ..codegen.read import load
from . import format_checks, fused_checks
from .carried import format_of
from .cases import Case, CopyFunction
from .copy_checks import EXAMPLES, all_cases, report
from .places import CPU, Place, natively
from .properties import for_examples, plain_torch
from .strategies import Pair
from .values import DTYPES, name

Check = Callable[[st.DrawFn, int], None]  # of the draw, and the most elements of a tensor

_EXAMPLES_OF_A_CHECK = 150
_MOST_ELEMENTS = 30_000
_MOST_REPORTS = 3


def _import(module: str) -> None:
    sys.path.insert(0, os.getcwd())  # as `python -m` does
    try:
        importlib.import_module(module)
    except (ImportError, TypeError, ValueError) as error:
        raise UsageError(f"--import {module}: {error}") from None


def _device(name: str) -> torch.device:
    try:
        device = torch.empty(1, device=name).device
    except (AssertionError, ImportError, RuntimeError) as error:
        reason = str(error).partition("\n")[0]
        hint = "a backend outside torch needs --import MODULE"
        raise UsageError(f"--device {name}: {reason} ({hint})") from None
    if device.type == "meta":
        raise UsageError("--device meta: it has no values to test")
    return device


def _dtypes(binding: Binding, tests_torch: bool) -> list[torch.dtype]:
    """The declared types that the oracle knows."""
    dtypes = []
    for scalar in binding.declarations.scalars:
        if scalar.name not in binding.dtypes:
            continue
        dtype = binding.dtypes[scalar.name]
        is_torchs = dtype in DTYPES or isinstance(scalar.format, Opaque)
        if (is_torchs and not scalar.is_redefined) or (format_of(dtype) and not tests_torch):
            dtypes.append(dtype)
        else:
            show(f"{scalar.name} is not tested, since torch does not define its values")
    return dtypes


def _copy_of(library: Any, binding: Binding) -> CopyFunction:
    """A copy that goes to torch fails, unless a newer torch casts its pair otherwise."""
    names = {scalar.name: scalar.dtype for scalar in binding.declarations.scalars}
    left = {(names[dst], names[src]) for dst, src in binding.differing or ()}

    def copy(dst: Tensor, src: Tensor, non_blocking: bool) -> None:
        if (name(dst.dtype), name(src.dtype)) in left:
            library.copy_(dst, src, non_blocking)
            return
        with natively(1, library):
            library.copy_(dst, src, non_blocking)

    return copy


def _arithmetic(place: Place, declarations: Path) -> Iterator[tuple[str, Check, list[torch.dtype]]]:
    """Each check has a name, and the dtypes that it cannot do without."""
    yield "convert", partial(fused_checks.check_convert, place), []
    codes = fused_checks.codes_of(place) or [torch.int8]
    yield "quantize", partial(fused_checks.check_quantize, place), codes
    formats = {f.name: f for path in (load.SHIPPED, declarations) for f in load.load(path).formats}
    for declared in formats.values():
        format = format_checks.on_carriers(declared, place)
        needs = [format.element.dtype, *([format.scale.dtype] if format.scale else [])]
        needs += ["int8"] if format.has_zero_points else []
        for check in format_checks.LAYOUT_CHECKS:
            yield format.name, partial(check, place, format), [getattr(torch, n) for n in needs]


def _check_arithmetic(place: Place, declarations: Path, seed: int) -> dict[str, str]:
    """Returns "ok", "FAILED" or why it was left out, for each fused cast and block format."""
    if not place.declared([torch.float64]):  # in which types of 8 bytes are computed
        place = replace(place, dtypes=[d for d in place.dtypes or DTYPES if d.itemsize < 8])
    outcomes: dict[str, str] = {}
    checks = list(_arithmetic(place, declarations))
    for label, check, needs in tqdm(checks, desc="fused casts and formats", leave=False):
        if missing := [d for d in (torch.float32, *needs) if not place.declared([d])]:
            outcomes[label] = f"needs {name(missing[0])}"
        elif outcomes.setdefault(label, "ok") == "ok":
            try:
                for_examples(st.data(), _EXAMPLES_OF_A_CHECK, seed, partial(_run, check))
            except Exception as error:
                outcomes[label] = "FAILED"
                _show_text(f"{label} on {place.device} fails: {error}\n\n    {place.last_call}\n")
    return outcomes


def _run(check: Check, data: Any) -> None:
    check(data.draw, _MOST_ELEMENTS)


def _show_text(text: str) -> None:
    with tqdm.external_write_mode():
        show(*text.split("\n"))


def _check_copies(copy: CopyFunction, function: str, cases: Sequence[Case]) -> Collection[Pair]:
    """Returns the pairs that fail."""
    failed: set[Pair] = set()
    for case in tqdm(cases, desc="copies", leave=False, unit="case"):
        pair = case.dst.dtype, case.src.dtype
        if pair not in failed and (fault := case.fault(copy)):
            failed.add(pair)
            if len(failed) <= _MOST_REPORTS:
                _show_text(report(copy, case, fault, function))
    return failed


def _grid(cases: Sequence[Case], failed: Collection[Pair]) -> Iterator[str]:
    tried = dict.fromkeys((case.dst.dtype, case.src.dtype) for case in cases)
    dtypes = list(dict.fromkeys(src for _, src in tried))
    width = max(len(name(dtype)) for dtype in dtypes)
    numbers = "".join(f"{number:3}" for number in range(1, len(dtypes) + 1))
    yield f"{'from  to':>{width + 3}}{numbers}"
    for number, src in enumerate(dtypes, 1):
        marks = (
            "X" if (dst, src) in failed else "." if (dst, src) in tried else "" for dst in dtypes
        )
        row = "".join(f"{mark:>3}" for mark in marks)
        yield f"{name(src):{width}}{number:3}{row}".rstrip()


def test(
    declarations: Path, device: str, modules: Sequence[str], tests_torch: bool, seed: int
) -> None:
    for module in modules:
        _import(module)
    # A backend's declarations may be what gives it `Tensor.copy_`, so --torch loads them too.
    is_shipped = declarations == load.SHIPPED
    library: Any = typedcopy if is_shipped else typedcopy.load(declarations)
    place = Place(_device(device), library)
    copy: CopyFunction = torch.Tensor.copy_
    if not (tests_torch and is_shipped):
        binding = load_binding(Project.cached(declarations.expanduser().absolute()))
        place.dtypes = _dtypes(binding, tests_torch)
        if not place.dtypes:
            raise UsageError(f"{declarations} declares no type that can be tested")
        if not tests_torch:
            copy = _copy_of(library, binding)
    function = "typedcopy" if is_shipped else f"typedcopy.load({str(declarations)!r})"

    with tempfile.TemporaryDirectory() as home, plain_torch():
        set_hypothesis_home_dir(home)  # or it leaves a folder in the current one
        try:
            cases = all_cases([CPU, place.device], place.dtypes, not tests_torch, seed, EXAMPLES)
        except Exception as error:
            raise CheckFailed(f"cannot move bytes to and from {place.device}: {error}") from None
        if place.device != CPU:
            cases = [case for case in cases if case.accelerator != CPU]
        failed = _check_copies(copy, f"{function}.copy_", cases)
        outcomes = {} if tests_torch else _check_arithmetic(place, declarations, seed)

    show(*(f"{label}: {outcome}" for label, outcome in outcomes.items()))
    show(*_grid(cases, failed))
    wrong = [label for label, outcome in outcomes.items() if outcome == "FAILED"]
    if failed:
        wrong.insert(0, f"{len(failed)} of the pairs")
    if wrong:
        raise CheckFailed(f"failed on {place.device} with seed {seed}: {', '.join(wrong)}")
    show(f"ok: {len(cases):,} copies on {place.device}, with seed {seed}")
