"""Prints each block format's bits per weight, and its error on the matrices of a checkpoint."""

import argparse
import math
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

import typedcopy
from typedcopy import formats

LONGEST_BLOCK = 64


def settings() -> Iterator[tuple[str, Any, dict[str, object]]]:
    for name in "mxfp8", "mxfp4":
        for rule in "floor", "ceil", "even", "rceil":
            yield name, getattr(formats, name), {"scale_rounding": rule}
    for search in False, True:
        yield "nvfp4", formats.nvfp4, {"search": search}
    for name in "int4", "int4_affine":
        for block in 32, LONGEST_BLOCK:
            yield name, getattr(formats, name), {"block": block}
    yield "nf4", typedcopy.load(Path(__file__).with_name("nf4.yaml")).formats.nf4, {}


def measure(
    format: Any, options: dict[str, object], matrices: Sequence[Tensor]
) -> tuple[float, float]:
    """The bits for each weight, and the norm of the error over that of the weights."""
    stored, error, total = 0, 0.0, 0.0
    for matrix in matrices:
        parts = format.quantize(matrix, **options)
        stored += sum(part.nbytes for part in parts)
        error += format.dequantize(*parts, torch.float32).sub_(matrix).square_().sum().item()
        total += matrix.float().square().sum().item()
    return 8 * stored / sum(map(Tensor.numel, matrices)), math.sqrt(error / total) if total else 0.0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "model",
        nargs="?",
        default="HuggingFaceTB/SmolLM2-135M-Instruct",
        help="a .safetensors file, or a model's name on the Hugging Face hub",
    )
    model = parser.parse_args().model
    try:
        is_file = Path(model).exists() or model.endswith(".safetensors")
        tensors = load_file(model if is_file else hf_hub_download(model, "model.safetensors"))
    except (OSError, SafetensorError, ValueError) as cause:
        sys.exit(f"cannot read {model}: {cause}")
    wide = [x for x in tensors.values() if x.dtype in (torch.half, torch.bfloat16, torch.float32)]
    matrices = [x for x in wide if x.dim() == 2 and x.numel() and x.shape[1] % LONGEST_BLOCK == 0]
    if not matrices:
        sys.exit(f"{model} has no float matrix whose rows are a multiple of {LONGEST_BLOCK} long")

    print(f"{len(matrices)} matrices, {sum(map(Tensor.numel, matrices)):,} weights")
    for name, format, options in settings():
        bits, error = measure(format, options, matrices)
        spelled = " ".join(f"{key}={value}" for key, value in options.items())
        print(f"{name:12} {spelled:21} {bits:5.3f} bits   error {error:6.2%}")


if __name__ == "__main__":
    main()
