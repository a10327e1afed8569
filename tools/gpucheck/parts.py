"""What each part runs: first the build, then all tests side by side, then timings one at a time."""

import os
import platform
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from typedcopy._build import instruction_sets

from .children import OUT_OF_TIME, Runner
from .rows import Row

TABLES = ("copies", "fused", "formats", "kernels")  # of cases.py
NAMES = ("build", "tests", "sanitize", *TABLES, "host", "compile")
SANITIZERS = {
    # The padding keeps one tensor from starting where another ends. Every call of the runtime has
    # its status checked, and some are expected to fail.
    "memcheck": ("--padding", "64", "--report-api-errors", "no"),
    "racecheck": (),
    "synccheck": (),
}
HOST_TESTS = (
    *("copy/test_values", "copy/test_layouts", "formats/test_block_formats"),
    *("ops/test_kernels", "ops/test_fused_casts", "ops/test_flushing"),
)
TIMINGS_SHARE = 0.45  # of the time that is left after the build, which the tests may not use
PATIENCE = 90  # seconds for one timing, torch.compile included

Job = Callable[[], None]


def host_sets() -> list[str]:
    """The widest instruction set of this processor, and for AVX-512 the next to compare it with."""
    flags = set(Path("/proc/cpuinfo").read_text().split())
    sets = [s.name for s in instruction_sets.of(platform.machine()) if flags >= set(s.features)]
    return sets[: 2 if sets[0] == "avx512" else 1]


def run_cases(
    runner: Runner,
    name: str,
    command: Sequence[str],
    environment: Mapping[str, str] = {},
    patience: float = PATIENCE,
) -> None:
    """A case that crashes or hangs its process fails, and a new process goes on with the next."""
    begun = 0
    while True:
        outcome = runner.run(name, [*command, f"--skip={begun}"], environment, patience=patience)
        if not outcome.problem:
            return
        count = sum(row.state == "begun" for row in outcome.rows)
        if outcome.problem == OUT_OF_TIME or not count:
            return runner.report.add(outcome.as_row(f"{name}, after {begun + count} cases"))
        if outcome.rows[-1].state == "begun":
            runner.report.add(outcome.as_row(outcome.rows[-1].label))
        begun += count


@dataclass(frozen=True)
class Parts:
    runner: Runner
    chosen: Sequence[str]
    device: str
    tests: str  # pytest's -k
    cases: str  # a regular expression

    def run(self) -> None:
        if not self._build():
            return
        timings = list(self._timings())
        spare = self.runner.seconds_left() * TIMINGS_SHARE if timings else 0
        tests = list(self._tests(spare))
        with ThreadPoolExecutor(max(1, len(tests))) as pool:
            for running in [pool.submit(job) for job in tests]:
                running.result()
        for job in timings:
            job()

    def _build(self) -> bool:
        """A library that fails is one row, since the others may still be of use."""
        command = [sys.executable, "-m", "gpucheck.libraries", "--isa", *host_sets()]
        if set(self.chosen) != {"host"}:
            command.append(f"--device={self.device}")
        outcome = self.runner.run("build", command)
        if outcome.problem:
            self.runner.report.add(outcome.as_row("build"))
        return not outcome.problem

    def _tests(self, spare: float) -> Iterator[Job]:
        pytest = partial(self._pytest, spare)
        on_device = ["tests/devices", f"--device={self.device}"]
        if "tests" in self.chosen:
            shards = min(4, max(1, len(os.sched_getaffinity(0)) // 4))
            for shard in range(shards):
                options = [*on_device, f"--shard={shard}", f"--shards={shards}"]
                yield partial(pytest, f"tests {shard + 1} of {shards}", options)
        if "sanitize" in self.chosen:
            # torch's cache would hide an access past the end of a tensor.
            uncached = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
            for name, launcher in self._sanitizers():
                yield partial(pytest, name, [*on_device, "-m", "sanitized"], uncached, launcher)
        if "host" in self.chosen:
            isa = host_sets()[0]
            if isa != "avx512":
                self.runner.report.add(Row("note", "host", "this processor has no AVX-512"))
            files = [f"tests/{name}.py" for name in HOST_TESTS]
            yield partial(pytest, f"host {isa} tests", files, {"TYPEDCOPY_ISA": isa})

    def _sanitizers(self) -> Iterator[tuple[str, Sequence[str]]]:
        if self.device == "emulated":  # it guards its own memory
            yield "sanitized tests", ()
            return
        folders = f"{os.getenv('CUDA_HOME', '/usr/local/cuda')}/bin", *os.get_exec_path()
        if not (path := shutil.which("compute-sanitizer", path=os.pathsep.join(folders))):
            self.runner.report.add(Row("FAIL", "compute-sanitizer", "not installed"))
            return
        for tool, options in SANITIZERS.items():
            yield tool, [path, "--tool", tool, "--error-exitcode", "1", *options]

    def _pytest(
        self,
        spare: float,
        name: str,
        options: Sequence[str],
        environment: Mapping[str, str] = {},
        launcher: Sequence[str] = (),
    ) -> None:
        command = [*launcher, sys.executable, "-m", "pytest", "-p", "gpucheck.plugin", "-v"]
        command += ["-p", "no:cacheprovider", "--tb=short", "--maxfail=20", "-k", self.tests]
        command += [f"--label={name}", *options]
        outcome = self.runner.run(name.replace(" ", "-"), command, environment, spare)
        self.runner.report.add(outcome.as_row(name))

    def _timings(self) -> Iterator[Job]:
        """torch.compile comes last, as it takes the longest for the fewest rows."""
        command = [sys.executable, "-m", "gpucheck.timings", f"--cases={self.cases}"]
        command.append(f"--device={self.device}")
        if tables := [name for name in TABLES if name in self.chosen]:
            yield partial(run_cases, self.runner, "timings", [*command, *tables])
        if "host" in self.chosen:
            for isa in host_sets():
                on_host = [*command, "--host", *TABLES]
                yield partial(
                    run_cases, self.runner, f"host-{isa}", on_host, {"TYPEDCOPY_ISA": isa}
                )
        if "compile" in self.chosen:
            yield partial(run_cases, self.runner, "compile", [*command, "--compile", "fused"])
