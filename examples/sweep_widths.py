"""Draws the error of a model's weights in floats of each exponent and mantissa width.

Each row of a matrix has a scale. None of these floats has a NaN or an infinity, so every code is a
number. Their table is compiled at the first run, in a minute or two.
"""

import argparse
import math
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from matplotlib.figure import Figure
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

import typedcopy

WIDTHS = [(exponent, mantissa) for exponent in range(1, 5) for mantissa in range(1, 8 - exponent)]
WIDTHS = [(exponent, mantissa) for exponent, mantissa in WIDTHS if exponent + mantissa >= 3]


def declare() -> Any:
    lines = ["backends: [CPU]", "densities: [Dense]", "scalar_types:", "  Float:"]
    for e, m in WIDTHS:
        lines.append(
            f"  E{e}M{m}: {{kind: float, exponent_bits: {e}, mantissa_bits: {m}, nan: none}}"
        )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "widths.yaml")
        path.write_text("\n".join(lines))
        return typedcopy.load(path)


def error_in(own: Any, dtype: torch.dtype, matrices: Sequence[Tensor]) -> float:
    """The norm of the error over that of the weights."""
    error = sum((own.fake_quantize(x, dtype, block=(1, -1)) - x).square().sum() for x in matrices)
    return math.sqrt(error / sum(x.square().sum() for x in matrices))


def draw(errors: dict[tuple[int, int], float], title: str, path: Path) -> None:
    figure = Figure(layout="constrained")
    axes = figure.subplots()
    for exponent in sorted({e for e, _ in errors}):
        points = [(1 + e + m, 100 * error) for (e, m), error in errors.items() if e == exponent]
        axes.semilogy(*zip(*points), "o-", label=f"exponent bits: {exponent}")
    axes.set(title=title, xlabel="bits", ylabel="error of the weights, %", xticks=range(4, 9))
    axes.legend()
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "model",
        nargs="?",
        default="HuggingFaceTB/SmolLM2-135M-Instruct",
        help="a .safetensors file, or a model's name on the Hugging Face hub",
    )
    parser.add_argument("--out", type=Path, default=Path("widths.png"), help="the picture")
    options = parser.parse_args()
    model = options.model
    try:
        is_file = Path(model).exists() or model.endswith(".safetensors")
        tensors = load_file(model if is_file else hf_hub_download(model, "model.safetensors"))
    except (OSError, SafetensorError, ValueError) as cause:
        sys.exit(f"cannot read {model}: {cause}")
    matrices = [x.float() for x in tensors.values() if x.dim() == 2 and x.is_floating_point()]
    if not any(x.any() for x in matrices):
        sys.exit(f"{model} has no matrix of floats")

    own, errors = declare(), {}
    for e, m in WIDTHS:
        errors[e, m] = error_in(own, getattr(own.dtypes, f"E{e}M{m}"), matrices)
        print(f"E{e}M{m}  {1 + e + m} bits  error {errors[e, m]:6.2%}")
    draw(errors, model, options.out)


if __name__ == "__main__":
    main()
