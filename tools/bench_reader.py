#!/usr/bin/env python3
"""Times `checkpoints.open` and a read of every tensor, against `from_pretrained`.

Both end with the model's weights in bfloat16, from files that are in the page cache.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
import transformers

from typedcopy import checkpoints

Weights = dict[str, torch.Tensor]


def ours(folder: Path) -> Weights:
    with checkpoints.open(folder) as model:
        return {name: model.read(name, torch.bfloat16) for name in model}


def theirs(folder: Path) -> Weights:
    config = transformers.AutoConfig.from_pretrained(folder)
    config.quantization_config["dequantize"] = True
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, config=config)
    return dict(model.state_dict())


def best(call: Callable[[], Weights], rounds: int) -> tuple[float, Weights]:
    seconds = []
    for _ in range(rounds):
        start = time.perf_counter()
        weights = call()
        seconds.append(time.perf_counter() - start)
    return min(seconds), weights


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--rounds", type=int, default=5, help="(default: 5)")
    args = parser.parse_args()
    transformers.logging.disable_progress_bar()
    for to in "nvfp4", "mxfp4", "int4", "fp8_block", "int8":
        with tempfile.TemporaryDirectory() as name:
            block = 64 if to in ("int4", "fp8_block") else None
            checkpoints.cast(args.model, folder := Path(name), to, block=block)
            own, got = best(partial(ours, folder), args.rounds)
            other, want = best(partial(theirs, folder), args.rounds)
        for key, tensor in got.items():
            torch.testing.assert_close(tensor, want[key], rtol=2**-7, atol=0)
        print(f"{to}: {own:.3f} s; from_pretrained {other:.3f} s, {other / own:.1f}x our time")


if __name__ == "__main__":
    main()
