"""What typedcopy 0.1 wrote decodes to the bits that it decoded to then.

That release made the fixtures from tiny random models, and gave the digests in decoded.json.
"""

import hashlib
import json

import pytest
import torch
from checkpoints import cast, load
from oracle import assert_same
from processes import TESTS
from safetensors.torch import load_file

FIXTURES = TESTS / "fixtures/cast_by_0_1"
DECODED = json.loads((FIXTURES / "decoded.json").read_text())


def digest(tensors):
    whole = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        whole.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        whole.update(tensor.view(torch.uint8).numpy().tobytes())
    return whole.hexdigest()[:16]


@pytest.mark.parametrize("name", DECODED)
def test_the_same_bits(name, tmp_path):
    for to, want in DECODED[name].items():
        assert digest(load(cast(FIXTURES / name, tmp_path / to, to))) == want


def test_an_int4_value_that_was_rounded_past_the_range_of_its_dtype(tmp_path):
    """It was -63000 in the source, and its code and scale give -67200."""
    dst = cast(FIXTURES / "large-half-int4.safetensors", tmp_path / "dst", "float16")
    assert load(dst)["a.weight"][0].tolist() == [-65504] + 31 * [0]


def test_a_plain_float8_tensor_beside_fp8_blocks(tmp_path):
    src, name = FIXTURES / "plain-float8-fp8_block.safetensors", "embed_tokens.weight"
    assert_same(load(cast(src, tmp_path / "dst", "float32"))[name], load_file(src)[name].float())
