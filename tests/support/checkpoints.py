"""Small checkpoints, and `typedcopy cast` in this process."""

import json
from itertools import product

import torch
from oracle import assert_same
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from typedcopy._checkpoint.storage import tiles
from typedcopy._cli import main

INDEX = "model.safetensors.index.json"
QUANTISED = ["fp8_block", "fp8_channel", "int8", "mxfp4", "mxfp8", "nvfp4", "int4", "int4_affine"]
BY_ROW = "fp8_channel", "int8"
TAKE_BLOCK = "fp8_block", "int4", "int4_affine"


def run_cast(src, dst, to, *options):
    return main(["cast", str(src), str(dst), "--to", to, *map(str, options)])


def cast(src, dst, to, *options):
    assert run_cast(src, dst, to, *options) == 0
    return dst


def randn(*shape, dtype=torch.bfloat16, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def save(folder, *shards, **config):
    folder.mkdir(parents=True, exist_ok=True)
    count = len(shards)
    names = [f"model-{i:05}-of-{count:05}.safetensors" for i in range(1, count + 1)]
    for name, shard in zip(names if count > 1 else ["model.safetensors"], shards):
        save_file(shard, folder / name, {"format": "pt"})
    if count > 1:
        homes = {tensor: name for name, shard in zip(names, shards) for tensor in shard}
        (folder / INDEX).write_text(json.dumps({"metadata": {}, "weight_map": homes}))
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def load(folder):
    return {k: v for path in folder.glob("*.safetensors") for k, v in load_file(path).items()}


def config_of(folder):
    return json.loads((folder / "config.json").read_text())


def scattered(src, dst):
    """The same checkpoint, with each weight's parts in different shards."""
    tensors = sorted(load(src).items())
    return save(dst, *(dict(tensors[start::3]) for start in range(3)), **config_of(src))


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def unrecorded(data):
    """A shard's tensors and other metadata, without the record of the command."""
    length = int.from_bytes(data[:8], "little")
    header = json.loads(data[8 : 8 + length])
    for key in "typedcopy_command", "typedcopy_version":
        header["__metadata__"].pop(key, None)
    return list(header.items()), data[8 + length :]


def metadata_of(path):
    with safe_open(path, "pt") as opened:
        return opened.metadata()


def assert_same_tensors(got, want):
    assert sorted(got) == sorted(want)
    for name in want:
        assert_same(got[name], want[name])


def small_model(folder, shards=2):
    """Two layers of two matrices, and a file that is not weights."""
    tensors = {"embed_tokens.weight": randn(40, 128), "norm.weight": randn(128)}
    for seed, (layer, own) in enumerate(product(range(2), ["up_proj", "down_proj"])):
        tensors[f"layers.{layer}.{own}.weight"] = randn(128, 128, seed=seed)
    items = list(tensors.items())
    save(folder, *(dict(items[start::shards]) for start in range(shards)), dtype="bfloat16")
    (folder / "tokenizer.json").write_text("{}")
    return folder


def cut_small(monkeypatch):
    """So that small weights are cut both ways, as the largest are."""
    monkeypatch.setattr(tiles, "USUAL", 4096)
    monkeypatch.setattr(tiles, "LARGEST", 8192)
