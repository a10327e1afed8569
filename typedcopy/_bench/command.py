"""Runs the suites that the command line names."""

import importlib.util
import warnings
from collections.abc import Callable, Iterator, Sequence
from inspect import signature
from pathlib import Path

import torch
from tqdm import tqdm

from .._shipped import interface
from .._terminal import CheckFailed, UsageError
from . import arithmetic, block_formats, declared, devices, models, report, suites
from .race import Result, race
from .sweep import fused_views, gaps, sweep

SUITES: dict[str, Callable[..., suites.Suite]] = {
    suite.__name__: suite
    for suite in (
        *(suites.summary, suites.pairs, suites.small, suites.layouts, suites.large, suites.alloc),
        *(sweep, suites.foreach, suites.scaling, suites.float8, suites.everyday),
        *(arithmetic.kernels, arithmetic.fused, block_formats.formats, models.models),
        *(gaps, fused_views, block_formats.random, devices.copies, devices.transfers),
        *(declared.updates, declared.own_types),
    )
}
DEFAULT_SUITES = "pairs", "small", "layouts", "large", "alloc"
DEVICE_SUITES = "copies", "transfers", "fused", "formats", "kernels"


def _processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next((line.split(":")[1].strip() for line in lines if "model name" in line), "unknown")


def _check(
    names: Sequence[str], threads: int, skip: int, json: Path | None, heat_map: Path | None
) -> None:
    """Minutes of timing should not end in an error that could be seen now."""
    for name in names:
        if name not in SUITES:
            raise UsageError(f"there is no suite {name!r}; choose from {', '.join(SUITES)}")
    if threads < 1:
        raise UsageError("--threads must be at least 1")
    if skip < 0 or (skip and heat_map):
        raise UsageError("--skip must be at least 0, and leaves no whole --heat-map")
    for path in filter(None, (json, heat_map)):
        if path.is_dir() or not path.parent.is_dir():
            raise UsageError(f"cannot write {path}: it must be a file in a folder that exists")
    if heat_map and not importlib.util.find_spec("matplotlib"):
        raise UsageError("--heat-map needs matplotlib: pip install matplotlib")
    if heat_map and heat_map.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise UsageError("--heat-map takes a .png, .svg or .pdf file")


def _device(name: str, suites: Sequence[str]) -> torch.device:
    if name == "cpu":
        if "transfers" in suites:
            raise UsageError("the suite transfers needs --device cuda")
        return torch.device(name)
    if name not in ("cuda", *(f"cuda:{i}" for i in range(torch.cuda.device_count()))):
        raise UsageError(f"--device takes cpu, cuda, or one GPU such as cuda:0, not {name!r}")
    if not torch.cuda.is_available():
        raise UsageError(f"--device {name}: there is no GPU that torch {torch.__version__} can use")
    device = torch.empty(0, device=name).device
    torch.cuda.set_device(device)
    return device


def _time(name: str, suite: suites.Suite, device: torch.device, skip: int) -> Iterator[Result]:
    cases = list(enumerate(suite, 1))[skip:]
    for number, (label, make) in tqdm(cases, desc=name, leave=False, unit="case"):
        try:
            with device:
                case = make()
            seconds = race(case, device)
        except RuntimeError as error:  # after a CUDA fault, no later case could run
            reason = str(error).partition("\n")[0]
            raise CheckFailed(f"{label}: {reason}; go on with `{name} --skip {number}`") from None
        yield Result(name, label, case.elements, seconds)


def bench(
    names: Sequence[str],
    device: str,
    threads: int,
    seed: int,
    skip: int,
    json: Path | None,
    heat_map: Path | None,
) -> None:
    _check(names, threads, skip, json, heat_map)
    place = _device(device, names)
    names = list(names or (DEFAULT_SUITES if device == "cpu" else DEVICE_SUITES))
    if heat_map:
        names.append("pairs")
    warnings.filterwarnings("ignore", "Casting complex values|.*support is experimental")
    torch.set_num_threads(threads)
    isa = interface.binding().isa
    setting = {
        "processor": _processor() if device == "cpu" else torch.cuda.get_device_name(place),
        "isa": isa,
        "threads": threads,
        "seed": seed,
        "torch": torch.__version__,
    }
    heading = f"{setting['processor']}, {isa}, {threads} thread(s), torch {torch.__version__}"
    print(heading)

    results: list[Result] = []
    for name in dict.fromkeys(names):
        done: list[Result] = []
        suite = SUITES[name](seed) if signature(SUITES[name]).parameters else SUITES[name]()
        try:
            for result in _time(name, suite, place, skip):
                done.append(result)
                if json:  # after each case, so that a run that is cut off keeps its results
                    json.write_text(report.as_json(setting, results + done) + "\n")
        finally:  # a failed case does not lose those before it
            results += done
            if done:
                print("\n" + report.table(done), flush=True)

    if heat_map:
        pairs = [result for result in results if result.suite == "pairs"]
        report.heat_map(pairs, f"64Ki contiguous elements; {heading}", heat_map)
