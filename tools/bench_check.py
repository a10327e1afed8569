#!/usr/bin/env python3
"""Measures the time and memory that `typedcopy cast` takes to plan and check DeepSeek-V3.

The checkpoint has the real names and shapes, but its shards are headers and holes.
"""

import contextlib
import io
import json
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import torch

from typedcopy._checkpoint.storage.files import INDEX
from typedcopy._checkpoint.storage.shards import Header, Spec
from typedcopy._cli import main as typedcopy

TENSORS_IN_A_SHARD = 560


def stored(name: str, shape: tuple[int, ...]) -> Iterator[Spec]:
    """The tensors in which DeepSeek's own checkpoint holds this entry of the class's state."""
    layer, _, own = name.rpartition(".")
    if layer.endswith(".experts"):
        parts = ["gate_proj", "up_proj"] if own == "gate_up_proj" else [own]
        for expert in range(shape[0]):
            for part in parts:
                matrix = shape[1] // len(parts), shape[2]
                yield from stored(f"{layer}.{expert}.{part}.weight", matrix)
    elif "_proj" in layer:
        yield Spec(name, torch.float8_e4m3fn, shape)
        yield Spec(f"{name}_scale_inv", torch.float32, tuple(-(-size // 128) for size in shape))
    else:
        yield Spec(name, torch.float32 if own.endswith("bias") else torch.bfloat16, shape)


def make_checkpoint(folder: Path) -> None:
    import transformers

    config = transformers.DeepseekV3Config()
    with torch.device("meta"):
        state = transformers.DeepseekV3ForCausalLM(config).state_dict()
    specs = [spec for name, tensor in state.items() for spec in stored(name, tuple(tensor.shape))]
    homes: dict[str, str] = {}
    for start in range(0, len(specs), TENSORS_IN_A_SHARD):
        header = Header.of(specs[start : start + TENSORS_IN_A_SHARD], None)
        name = f"model-{start}.safetensors"
        with (folder / name).open("wb") as file:
            file.truncate(file.write(header.encoded) + header.data_bytes)
        homes |= {spec.name: name for spec in header.specs}
    (folder / INDEX).write_text(json.dumps({"weight_map": homes}))
    config.update({"architectures": ["DeepseekV3ForCausalLM"], "dtype": "bfloat16"})
    config.quantization_config = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    config.save_pretrained(folder)
    print(f"{len(specs):,} tensors")


def dry_run(src: Path, dst: Path, to: str) -> None:
    with patch("shutil.disk_usage") as usage, contextlib.redirect_stdout(io.StringIO()) as shown:
        usage.return_value.free = 1 << 50
        status = typedcopy(["cast", str(src), str(dst), "--to", to, "--dry-run"])
    verdict = next((line for line in shown.getvalue().splitlines() if "checked: " in line), status)
    gib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"--to {to}: {time.process_time():.0f} s of CPU and {gib:.1f} GiB; {verdict}")


def main() -> None:
    context = multiprocessing.get_context("spawn")  # so that each run's imports and memory count
    with tempfile.TemporaryDirectory() as folder:
        src, dst = Path(folder, "src"), Path(folder, "dst")
        src.mkdir()
        make_checkpoint(src)
        for to in "bfloat16", "fp8_block", "int4":
            process = context.Process(target=dry_run, args=(src, dst, to))
            process.start()
            process.join()


if __name__ == "__main__":
    main()
