"""Runs hypothesis with a seed, apart from the user's settings and database."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import TypeVar

import hypothesis
import torch
from hypothesis import HealthCheck, Phase, Verbosity
from hypothesis import strategies as st

from .places import CPU

T = TypeVar("T")


def for_examples(
    strategy: st.SearchStrategy[T], count: int, seed: int, test: Callable[[T], object]
) -> None:
    """Raises what `test` raises for the plainest example that fails."""

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        database=None,
        deadline=None,
        phases=[Phase.generate, Phase.shrink],
        print_blob=False,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
        verbosity=Verbosity.quiet,
    )
    @hypothesis.given(strategy)
    def run(example: T) -> None:
        test(example)

    run()


@contextmanager
def plain_torch() -> Iterator[None]:
    """New tensors lie on the CPU, and torch does not warn of the casts that are asked for."""
    with warnings.catch_warnings(), nullcontext() if torch.get_default_device() == CPU else CPU:
        warnings.filterwarnings("ignore", "Casting complex values|.*support is experimental")
        yield
