"""What nearly every test needs: the kit's values and oracle, and the helpers that go with them."""

from contextlib import contextmanager

import torch

import typedcopy
from typedcopy.testing.oracle import assert_same, expected
from typedcopy.testing.places import natively
from typedcopy.testing.values import DTYPES, hard_values, name, ordinary

__all__ = [
    "DTYPES",
    "OPAQUE",
    "assert_same",
    "delegated",
    "expected",
    "flushing",
    "hard_values",
    "name",
    "natively",
    "ordinary",
]

OPAQUE = [
    *(torch.bits1x8, torch.bits2x4, torch.bits4x2, torch.bits8, torch.bits16),
    torch.float4_e2m1fn_x2,
]


@contextmanager
def delegated(calls=1, library=typedcopy):
    before = library.stats()
    yield
    after = library.stats()
    assert (after.native - before.native, after.delegated - before.delegated) == (0, calls)


@contextmanager
def flushing(on=True):
    """Subnormals count as 0, on one thread: torch's other threads would keep them."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    assert torch.set_flush_denormal(on)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)
