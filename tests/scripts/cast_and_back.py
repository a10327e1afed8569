"""Quantises a small checkpoint with the installed command, and restores it."""

import subprocess
import tempfile
from pathlib import Path

import torch
from safetensors import TensorSpec, serialize_file
from safetensors.torch import load_file

from typedcopy.formats import mxfp4

NAME = "model.layers.0.mlp.up_proj.weight"

with tempfile.TemporaryDirectory() as folder:
    plain, packed, restored = (Path(folder, name) for name in ("plain", "packed", "restored"))
    weight = torch.randn(64, 128, dtype=torch.bfloat16)
    plain.mkdir()
    # safetensors.torch would need NumPy, which a user may not have.
    spec = TensorSpec(
        dtype="bfloat16", shape=weight.shape, data_ptr=weight.data_ptr(), data_len=weight.nbytes
    )
    serialize_file({NAME: spec}, plain / "model.safetensors")
    subprocess.check_call(["typedcopy", "cast", plain, packed, "--to", "mxfp4"])
    subprocess.check_call(["typedcopy", "cast", packed, restored, "--to", "bfloat16"])
    result = load_file(restored / "model.safetensors")[NAME]
    assert result.dtype == torch.bfloat16 and 0.05 < (result - weight).norm() / weight.norm() < 0.2
    assert torch.equal(mxfp4.fake_quantize(result), result)

    # This install lacks the extra that a model with a class needs.
    (plain / "config.json").write_text('{"model_type": "llama"}')
    command = ["typedcopy", "cast", plain, Path(folder, "refused"), "--to", "mxfp4"]
    refusal = subprocess.run(command, capture_output=True, text=True)
    assert refusal.returncode == 1 and "pip install 'typedcopy[checkpoints]'" in refusal.stderr
