"""Trains a small network on float8 weights, with no float32 copy of them, in one compiled graph.

The forward pass sees each weight through `fake_quantize`. The weights are kept in bfloat16, where a
small update rounds to nothing, unless it is rounded stochastically.
"""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor

import typedcopy

WIDTHS = 32, 128, 128, 8
RATE = 0.01

Weights = Sequence[Tensor]


def predict(weights: Weights, x: Tensor) -> Tensor:
    for weight in weights[:-1]:
        x = torch.relu(x @ weight.t())
    return x @ weights[-1].t()


def loss(weights: Weights, x: Tensor, y: Tensor) -> Tensor:
    return (predict(weights, x) - y).square().mean()


def float8_loss(weights: Weights, x: Tensor, y: Tensor) -> Tensor:
    seen = [typedcopy.fake_quantize(w, torch.float8_e4m3fn, block=(1, -1)).float() for w in weights]
    return loss(seen, x, y)


def float32_step(weights: Weights, x: Tensor, y: Tensor) -> Tensor:
    gradients, value = torch.func.grad_and_value(loss)(weights, x, y)
    for weight, gradient in zip(weights, gradients):
        weight -= RATE * gradient
    return torch.as_tensor(value)


def bfloat16_step(
    weights: Weights, x: Tensor, y: Tensor, rounding: Literal["nearest", "stochastic"]
) -> Tensor:
    gradients, value = torch.func.grad_and_value(float8_loss)(weights, x, y)
    for weight, gradient in zip(weights, gradients):
        typedcopy.convert(gradient, scale=-RATE, bias=weight, rounding=rounding, out=weight)
    return torch.as_tensor(value)


def train(step: Callable[..., Tensor], dtype: torch.dtype, steps: int) -> tuple[float, float]:
    """The first loss, and the mean of the last hundred. Every run sees the same data."""
    data = torch.Generator().manual_seed(0)
    teacher = torch.randn(WIDTHS[-1], WIDTHS[0], generator=data) / WIDTHS[0] ** 0.5
    weights = [
        (torch.randn(outputs, inputs, generator=data) * (2 / inputs) ** 0.5).to(dtype)
        for inputs, outputs in pairwise(WIDTHS)
    ]
    batches = (torch.randn(64, WIDTHS[0], generator=data) for _ in range(steps))
    losses = torch.stack([step(weights, x, x @ teacher.t()) for x in batches])
    return losses[0].item(), losses[-100:].mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--backend", default="inductor", help="of torch.compile")
    args = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(1)  # the model is too small for more
    runs: dict[str, tuple[Callable[..., Tensor], torch.dtype]] = {
        "float32": (float32_step, torch.float32),
        "float8, stochastic bfloat16 update": (
            partial(bfloat16_step, rounding="stochastic"),
            torch.bfloat16,
        ),
        "float8, nearest bfloat16 update": (
            partial(bfloat16_step, rounding="nearest"),
            torch.bfloat16,
        ),
    }
    for label, (step, dtype) in runs.items():
        first, last = train(
            torch.compile(step, fullgraph=True, backend=args.backend), dtype, args.steps
        )
        print(f"{label:36} {first:.4f} -> {last:.4f}")


if __name__ == "__main__":
    main()
