#!/usr/bin/env python3
"""Times `typedcopy cast` against `cp` of its larger side, and against compressed-tensors.

Each contender has a fresh process, and is timed from the end of its imports to the end of `sync`.
"""

import argparse
import json
import multiprocessing
import os
import re
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median

import torch
from safetensors.torch import load_file, save_file

from typedcopy._checkpoint import report
from typedcopy.checkpoints import cast

GIB = 1 << 30
SHARDS = 4
MATRIX = 2048, 8192
PEER = "compressed-tensors"
JOBS = {"fp8_block": "bfloat16", "mxfp4": "bfloat16", "bfloat16": "nvfp4"}  # from and to

Call = Callable[[], object]
Contender = Callable[[str, Path, Path], Call]  # does its imports, and gives what is to be timed


def make_checkpoint(layout: str, size: float, folder: Path) -> Path:
    """The first shard is one weight, and the others have many. All repeat one random matrix."""
    save_file({"proj.weight": torch.randn(MATRIX).bfloat16() / 50}, folder / "model.safetensors")
    cast(folder / "model.safetensors", folder / "seed", layout)
    parts = load_file(folder / "seed/model.safetensors")
    count = max(1, round(size / SHARDS / max(part.nbytes for part in parts.values())))
    src = folder / "src"
    homes: dict[str, str] = {}
    src.mkdir()
    if (config := folder / "seed/config.json").exists():
        shutil.copy(config, src)
    for shard in range(SHARDS):
        weights, repeats = (count, 1) if shard else (1, count)
        tensors = {
            f"layers.{shard}.{index}.{name}": part.repeat(repeats, 1)
            for index in range(weights)
            for name, part in parts.items()
        }
        file = f"model-{shard + 1:05}-of-{SHARDS:05}.safetensors"
        save_file(tensors, src / file)
        homes |= dict.fromkeys(tensors, file)
    (src / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
    return src


def ours(layout: str, src: Path, dst: Path) -> Call:
    cast(
        src.parent / "model.safetensors", dst.with_suffix(".warm"), JOBS[layout]
    )  # for the imports
    shutil.rmtree(dst.with_suffix(".warm"))
    return partial(cast, src, dst, JOBS[layout])


def cp(layout: str, src: Path, dst: Path) -> Call:
    return partial(subprocess.run, ["cp", "-r", "--reflink=never", src, dst], check=True)


def peer(layout: str, src: Path, dst: Path) -> Call:
    from compressed_tensors.entrypoints import convert

    # So that it fails by itself, and the system does not have to choose a process to kill.
    most = _kib("/proc/meminfo", "MemAvailable") * 1024 * 3 // 4
    resource.setrlimit(resource.RLIMIT_DATA, (most, most))
    is_fp8 = layout == "fp8_block"
    make = (
        convert.FP8BlockDequantizer.from_pretrained
        if is_fp8
        else convert.CompressedTensorsDequantizer
    )
    return lambda: convert.convert_checkpoint(src, dst, make(src), max_workers=1)


def _kib(file: str, key: str) -> int:
    return int(re.findall(rf"{key}:\s*(\d+)", Path(file).read_text())[0])


def _timed(prepare: Callable[[], Call], results: Connection) -> None:
    call = prepare()
    idle, start = _kib("/proc/self/status", "VmRSS"), time.perf_counter()
    call()
    os.sync()
    results.send((time.perf_counter() - start, (_kib("/proc/self/status", "VmHWM") - idle) * 1024))


def _settle(folder: Path, is_cold: bool) -> None:
    """Takes the files out of the page cache, or puts them there."""
    os.sync()
    buffer = bytearray(1 << 20)
    for path in folder.iterdir():
        with path.open("rb", buffering=0) as file:
            if is_cold:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            while not is_cold and file.readinto(buffer):
                pass


def measure(
    contender: Contender, layout: str, src: Path, dst: Path, is_cold: bool
) -> tuple[float, int] | None:
    """Seconds, and bytes of memory above the idle process. None if it failed."""
    _settle(src, is_cold)
    context = multiprocessing.get_context("spawn")
    received, results = context.Pipe(duplex=False)
    process = context.Process(target=_timed, args=(partial(contender, layout, src, dst), results))
    process.start()
    process.join()
    return received.recv() if received.poll() else None


def compare(layout: str, folder: Path, args: argparse.Namespace) -> None:
    src = make_checkpoint(layout, args.gib * GIB, folder)
    result, other = folder / "result", folder / "other"
    pairs = []
    for _ in range(args.rounds):
        shutil.rmtree(result, ignore_errors=True)
        cast_run = measure(ours, layout, src, result, args.cold) or sys.exit("the cast failed")
        larger = src if layout == "bfloat16" else result
        cp_run = measure(cp, layout, larger, other, args.cold) or sys.exit("cp failed")
        shutil.rmtree(other)
        pairs.append((cast_run, cp_run))
    read, written = (sum(path.stat().st_size for path in x.iterdir()) for x in (src, result))
    shutil.rmtree(result)
    print(f"{layout} to {JOBS[layout]}: {report.size(read)} in, {report.size(written)} out")
    for (seconds, memory), (copying, _) in pairs:
        print(f"  typedcopy {seconds:.1f} s and {report.size(memory)}; cp and sync {copying:.1f} s")
    ratio = median(cast_run[0] / cp_run[0] for cast_run, cp_run in pairs)
    print(f"  typedcopy takes {ratio:.2f}x the time of cp and sync", flush=True)
    if args.no_peer or layout == "bfloat16":
        return
    if peer_run := measure(peer, layout, src, other, args.cold):
        ratio = peer_run[0] / median(cast_run[0] for cast_run, _ in pairs)
        print(f"  {PEER} {peer_run[0]:.1f} s and {report.size(peer_run[1])}: {ratio:.1f}x our time")
    else:
        print(f"  {PEER} failed, with the error above")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    option = parser.add_argument
    option("folder", type=Path, help="on the disk to be timed, with 9 times --gib free")
    option("--layout", choices=JOBS, help="of the source (default: each)")
    option(
        "--gib", type=float, default=4, help="of the source; a quarter is one tensor (default: 4)"
    )
    option("--rounds", type=int, default=3, help="of typedcopy and cp, in turns (default: 3)")
    option("--cold", action="store_true", help="read from the disk, and not from the page cache")
    option("--no-peer", action="store_true", help=f"leave out {PEER}, which takes minutes")
    args = parser.parse_args()
    if not args.folder.is_dir() or args.rounds < 1:
        parser.error("the folder must exist, and --rounds must be at least 1")
    for layout in [args.layout] if args.layout else JOBS:
        with tempfile.TemporaryDirectory(dir=args.folder) as folder:
            compare(layout, Path(folder), args)


if __name__ == "__main__":
    main()
