"""What transformers gets wrong silently, so that a trial load cannot find it."""

from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Limits:
    loads_experts: bool = True  # those that it merges into one tensor as it loads them
    loads_ragged_blocks: bool = True
    dtype: torch.dtype | None = None  # what it decodes to, whatever the model's dtype


_BY_LAYOUT = {
    # Without a GPU, the block is inferred from the shape of the scales.
    "fp8_block": Limits(loads_ragged_blocks=False),
    "mxfp4": Limits(dtype=torch.bfloat16),
    # An expert's exponents are taken for factors.
    "mxfp8": Limits(dtype=torch.bfloat16, loads_experts=False),
    # An expert's global scale is dropped.
    "nvfp4": Limits(dtype=torch.bfloat16, loads_experts=False),
    # An expert's zero points are dropped.
    "int4_affine": Limits(loads_experts=False),
}


def of(layout: str) -> Limits:
    return _BY_LAYOUT.get(layout, Limits())
