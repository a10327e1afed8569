"""Judges a copy function by all the cases."""

from collections.abc import Iterable

import torch

from .cases import Case, CopyFunction, Fault
from .places import CPU, moved
from .properties import for_examples, plain_torch
from .script import script
from .shrinking import shrink
from .strategies import Devices, Dtypes, all_pairs, all_routes, copies
from .sweep import sweep
from .values import name, random_bits

EXAMPLES = 1000


def _check_transport(devices: Iterable[torch.device]) -> None:
    sent = random_bits(4099, torch.uint8)
    for device in devices:
        if not torch.equal(moved(moved(sent, device), CPU), sent):
            raise AssertionError(f"plain bytes do not survive .to({str(device)!r}) and .cpu()")


def all_cases(
    devices: Devices, dtypes: Dtypes, strict: bool, seed: int, examples: int
) -> list[Case]:
    routes, pairs = all_routes(devices), all_pairs(dtypes)
    places, types = dict.fromkeys(to for to, _ in routes), dict.fromkeys(dst for dst, _ in pairs)
    _check_transport(places)
    cases = list(sweep(routes, pairs, strict, seed))
    for_examples(copies(places, types, strict=strict), examples, seed, cases.append)
    return cases


def report(copy: CopyFunction, case: Case, fault: Fault, function: str = "copy") -> str:
    """Shrinks a failed case, and tells how to reproduce it with the copy named `function`."""
    if copy is torch.Tensor.copy_:
        function = "torch.Tensor.copy_"
    case, fault = shrink(copy, case, fault)
    dst, src = (f"{name(x.dtype)} on {x.device}" for x in (case.dst, case.src))
    imports = "import torch, typedcopy" if function.startswith("typedcopy") else "import torch"
    lines = "\n    ".join([imports, *script(case, fault, function)])
    return f"A copy from {src} to {dst} fails: {fault.problem}\n\n    {lines}\n"


def check_case(copy: CopyFunction, case: Case) -> None:
    """Tests `copy` with one case, as `check_copy` does with each of its own."""
    with plain_torch():
        if fault := case.fault(copy):
            raise AssertionError(report(copy, case, fault)) from fault.error


def check_copy(
    copy: CopyFunction,
    devices: Devices = ("cpu",),
    dtypes: Dtypes = None,
    *,
    strict: bool = False,
    seed: int = 0,
    examples: int = EXAMPLES,
) -> None:
    """Tests `copy(dst, src, non_blocking)` between any two of `devices` and of `dtypes`.

    By default that is every dtype with numbers. It tries each pair in each kind of view, and then
    so many random `examples`. It checks the values, that src and the memory around dst are as they
    were, and that the copy is done when a caller may expect it to be.

    It demands only what torch defines. `strict` adds typedcopy's rules: for views that overlap,
    for floats that do not fit an integer, and for a negated view in any cast.

    Raises an AssertionError with a few lines of plain torch that reproduce the failure.
    """
    with plain_torch():
        cases = all_cases(devices, dtypes, strict, seed, examples)
    for case in cases:
        check_case(copy, case)
