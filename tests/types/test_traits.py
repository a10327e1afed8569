"""Random traits against the exact oracle, and that oracle and the examples against peers."""

import platform
import random

import pytest
import torch
from processes import TESTS, run, run_python
from type_peers import EXAMPLES, check_against_peers

from typedcopy._build import instruction_sets
from typedcopy.codegen.read.document import DeclarationError
from typedcopy.codegen.read.load import load
from typedcopy.testing import carried

HEAD = "backends: [CPU]\ndensities: [Dense]\nscalar_types:\n"


def random_traits(rng):
    bits, signed = rng.randint(2, 8), rng.random() < 0.75
    if rng.random() < 0.15:
        return {"kind": "signed" if signed else "unsigned", "bits": rng.randint(1, 8)}
    exponent_bits = rng.randint(1, bits - signed)
    traits = {"kind": "float", "signed": signed, "exponent_bits": exponent_bits}
    traits["mantissa_bits"] = bits - signed - exponent_bits
    traits["nan"] = rng.choice(["ieee", "all_ones", "negative_zero", "p3109", "none"])
    rare = {"bias": rng.randint(-20, 126), "overflow": "saturate", "from_double": "twice"}
    return traits | {key: value for key, value in rare.items() if rng.random() < 0.25}


def valid_traits(rng, path):
    while True:
        path.write_text(f"{HEAD}  T: {random_traits(rng)}")
        try:
            load(path)
        except DeclarationError:
            continue
        return path.read_text().partition("T: ")[2]


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 9))]
)
def test_random_traits_on_every_instruction_set(tmp_path, seed):
    rng, path = random.Random(seed), tmp_path / "traits.yaml"
    own = [f"  T{i}: {valid_traits(rng, path)}" for i in range(12 if seed else 6)]
    torchs = ["Double", "Long", "Half", "BFloat16", "Float", "Bool"] if seed else ["Double", "Half"]
    path.write_text(HEAD + "\n".join([*own, *(f"  {name}:" for name in torchs)]))
    sets = instruction_sets.of(platform.machine())
    for isa in sets if seed else sets[:1]:  # the widest, since each is compiled anew
        run(TESTS / "scripts/check_traits.py", path, TYPEDCOPY_ISA=isa.name)


@pytest.mark.parametrize("file", ["ml_dtypes.yaml", "p3109.yaml"])
def test_the_oracle_agrees_with_the_peers(file):
    for scalar in load(EXAMPLES / file).scalars:
        if scalar.carrier:
            check_against_peers(
                scalar,
                lambda x, format=scalar.format: carried.encoded(x, torch.uint8, format),
                lambda codes, format=scalar.format: carried.decoded(codes, format).float(),
            )


@pytest.mark.slow
@pytest.mark.parametrize("file", ["ml_dtypes.yaml", "p3109.yaml", "ocp.yaml"])
def test_the_examples_agree_with_the_peers(file):
    """Together they have more types than one process can carry."""
    script = f"import type_peers; type_peers.check_example({file!r})"
    run_python(script, PYTHONPATH=str(TESTS / "support"))
    run("-m", "typedcopy", "test", EXAMPLES / file)
