"""Times contenders against each other. Only ratios within one race mean anything."""

import ctypes
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import torch

from .._shipped import stats

Call = Callable[[], object]

OURS = "typedcopy"
ROUNDS = 7
ROUND_SECONDS = 1e-3
DEVICE_ROUND_SECONDS = 5e-3  # long enough that the wait at its end hardly counts


@dataclass(frozen=True)
class Case:
    elements: int
    contenders: Mapping[str, Call]  # OURS and "torch", and any peers


@dataclass(frozen=True)
class Result:
    suite: str
    label: str
    elements: int
    seconds: Mapping[str, float]  # per call

    def speedup(self, peer: str) -> float:
        return self.seconds[peer] / self.seconds[OURS]


def memcpy(moved_bytes: int) -> Call:
    """A plain copy that reads and writes this many bytes in all, on as many threads as we use."""
    src, dst = torch.ones(-(-moved_bytes // 8)), torch.ones(-(-moved_bytes // 8))
    if torch.get_num_threads() > 1 or not src.is_cpu:
        return lambda: dst.copy_(src)
    return lambda: ctypes.memmove(dst.data_ptr(), src.data_ptr(), src.nbytes)


def _seconds(call: Call, repeats: int, wait: Call) -> float:
    """By the host's clock, so that on a device the cost of launching counts too."""
    call()  # warms the cache, which the previous contender may have filled with its own buffers
    wait()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    wait()
    return (time.perf_counter() - start) / repeats


def race(case: Case, device: torch.device) -> dict[str, float]:
    """Contenders take turns, so that a busy spell slows them all, and each keeps its best round."""
    is_host = device.type == "cpu"
    seconds = partial(_seconds, wait=(lambda: None) if is_host else torch.accelerator.synchronize)
    length = ROUND_SECONDS if is_host else DEVICE_ROUND_SECONDS
    delegated = stats().delegated
    calls = case.contenders
    repeats = {
        name: max(1, int(length / min(seconds(call, 1), seconds(call, 1))))
        for name, call in calls.items()
    }
    rounds = [{name: seconds(calls[name], repeats[name]) for name in calls} for _ in range(ROUNDS)]
    if stats().delegated != delegated:
        raise RuntimeError("a copy was handed to torch, so the timing would not be typedcopy's")
    return {name: min(times[name] for times in rounds) for name in calls}
