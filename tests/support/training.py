"""A small regression whose steps are too short for bfloat16, unless they are rounded at random."""

import importlib
import sys

import torch
from processes import TESTS


def example_adamw():
    sys.path.append(str(TESTS.parent / "examples"))
    return importlib.import_module("adamw").AdamW


def network():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(16, 33), torch.nn.Tanh(), torch.nn.Linear(33, 4))


def final_loss(model, make_optimizer, steps=300, backend=None):
    """The rate is a tensor, which falls at every step."""
    data = torch.Generator().manual_seed(1)
    x = torch.randn(256, 16, generator=data)
    y = x @ torch.randn(16, 4, generator=data) / 16
    x, rate = x.to(next(model.parameters()).dtype), torch.tensor(0.0, dtype=torch.float64)
    optimizer = make_optimizer(model.parameters(), lr=rate)
    compiled = torch.compile(optimizer.step, backend=backend, fullgraph=True) if backend else None
    for step in range(steps):
        rate.fill_(4e-4 * (1 - step / steps))
        optimizer.zero_grad()
        loss = (model(x).float() - y).square().mean()
        loss.backward()
        # The first step makes the optimiser's state.
        (compiled if compiled and step > 0 else optimizer.step)()
    return loss.item()
