"""Holds every cast of some declarations to the oracle, on all hard values."""

import itertools
import sys

import torch

import typedcopy
from typedcopy.testing import assert_same, expected, hard_values

own = typedcopy.load(sys.argv[1])
for to, source in itertools.permutations(vars(own.dtypes).values(), 2):
    # Bits above a code must be ignored.
    src = hard_values(source) if source.itemsize > 1 else torch.arange(1024).byte().view(source)
    try:
        assert_same(own.to(src, to), expected(src, to))
    except AssertionError as error:
        sys.exit(f"{source} to {to} of {vars(own.dtypes)}: {error}")
