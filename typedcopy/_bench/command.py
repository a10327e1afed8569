"""Runs the suites that the command line names."""

import importlib.util
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from tqdm import tqdm

from .._shipped import interface
from .._terminal import UsageError
from . import arithmetic, block_formats, models, report, suites
from .race import Result, race
from .sweep import sweep

SUITES: dict[str, Callable[..., suites.Suite]] = {
    suite.__name__: suite
    for suite in (
        *(suites.summary, suites.pairs, suites.small, suites.layouts, suites.large, suites.alloc),
        *(sweep, suites.foreach, suites.scaling, suites.float8, suites.everyday),
        *(arithmetic.kernels, arithmetic.fused, block_formats.formats, models.models),
    )
}
DEFAULT_SUITES = "pairs", "small", "layouts", "large", "alloc"


def _processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next((line.split(":")[1].strip() for line in lines if "model name" in line), "unknown")


def _check(names: Sequence[str], threads: int, json: Path | None, heat_map: Path | None) -> None:
    """Minutes of timing should not end in an error that could be seen now."""
    for name in names:
        if name not in SUITES:
            raise UsageError(f"there is no suite {name!r}; choose from {', '.join(SUITES)}")
    if threads < 1:
        raise UsageError("--threads must be at least 1")
    for path in filter(None, (json, heat_map)):
        if path.is_dir() or not path.parent.is_dir():
            raise UsageError(f"cannot write {path}: it must be a file in a folder that exists")
    if heat_map and not importlib.util.find_spec("matplotlib"):
        raise UsageError("--heat-map needs matplotlib: pip install matplotlib")
    if heat_map and heat_map.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise UsageError("--heat-map takes a .png, .svg or .pdf file")


def bench(
    names: Sequence[str], threads: int, seed: int, json: Path | None, heat_map: Path | None
) -> None:
    _check(names, threads, json, heat_map)
    names = list(names or DEFAULT_SUITES)
    if heat_map:
        names.append("pairs")
    warnings.filterwarnings("ignore", "Casting complex values|.*support is experimental")
    torch.set_num_threads(threads)
    isa = interface.binding().isa
    setting = {
        "processor": _processor(),
        "isa": isa,
        "threads": threads,
        "seed": seed,
        "torch": torch.__version__,
    }
    heading = f"{setting['processor']}, {isa}, {threads} thread(s), torch {torch.__version__}"
    print(heading)

    results: list[Result] = []
    for name in dict.fromkeys(names):
        done, suite = [], sweep(seed) if name == "sweep" else SUITES[name]()
        for label, make in tqdm(list(suite), desc=name, leave=False, unit="case"):
            case = make()
            done.append(Result(name, label, case.elements, race(case)))
        print("\n" + report.table(done), flush=True)
        results += done

    if json:
        json.write_text(report.as_json(setting, results) + "\n")
    if heat_map:
        pairs = [result for result in results if result.suite == "pairs"]
        report.heat_map(pairs, f"64Ki contiguous elements; {heading}", heat_map)
