"""`typedcopy.checkpoints`, and the options that shape the files of a result."""

import os
import shlex
from itertools import pairwise

import pytest
import torch
from checkpoints import (
    INDEX,
    QUANTISED,
    assert_same_tensors,
    cast,
    config_of,
    contents,
    cut_small,
    load,
    metadata_of,
    randn,
    save,
    small_model,
)
from oracle import assert_same
from tiny_models import llama, loaded, saved

import typedcopy
from typedcopy import checkpoints
from typedcopy._checkpoint.storage import tiles
from typedcopy._cli import main

UP = "layers.0.up_proj.weight"
ROWS = None, slice(0, 1), slice(5, 131), slice(-3, None), slice(128, 999), slice(7, 7), slice(1, 2)


@pytest.fixture
def src(tmp_path):
    return small_model(tmp_path / "src")


# Reading


def assert_reads_as_cast_writes(folder, tmp_path):
    model = checkpoints.open(folder)
    for dtype in torch.bfloat16, torch.float32:
        want = load(cast(folder, tmp_path / str(dtype), str(dtype)))
        assert {name: info.shape for name, info in model.items()} == {
            name: tensor.shape for name, tensor in want.items()
        }
        for name, whole in want.items():
            for rows in ROWS if whole.ndim else [None]:
                part = whole[rows] if rows else whole
                assert_same(model.read(name, part.dtype, rows=rows), part)
                turned = torch.empty(*part.shape[::-1], 2, dtype=part.dtype)[..., 1]
                out = turned.permute(list(reversed(range(part.ndim))))
                assert model.read(name, rows=rows, out=out) is out
                assert_same(out, part)


@pytest.mark.parametrize("to", QUANTISED)
def test_any_rows_into_any_strides(to, tmp_path, monkeypatch):
    cut_small(monkeypatch)
    tensors = {UP: randn(200, 256), "conv.weight": randn(140, 4, 3, 3), "one": randn()}
    tensors |= {"ids": torch.arange(9000), "flags": torch.ones(3).bool(), "none": randn(0, 3)}
    small = cast(save(tmp_path / "src", tensors), tmp_path / "small", to, "--for", "vllm")
    assert_reads_as_cast_writes(small, tmp_path)


def test_rows_of_a_stack_are_experts(tmp_path):
    codes, scales = typedcopy.formats.mxfp4.quantize(randn(6, 10, 64))
    tensors = {"experts.down_proj_blocks": codes.view(torch.uint8).view(6, 10, 2, 16)}
    tensors["experts.down_proj_scales"] = scales.view(torch.uint8)
    src = save(tmp_path / "src", tensors, quantization_config={"quant_method": "mxfp4"})
    assert_reads_as_cast_writes(src, tmp_path)


def test_only_the_rows_are_read(src, dst, monkeypatch):
    model, sizes, read = checkpoints.open(cast(src, dst, "int4")), [], tiles.read
    monkeypatch.setattr(tiles, "read", lambda *x: (sizes.append(x[2].size), read(*x))[1])
    model.read(UP, rows=slice(9, 11))
    assert sum(sizes) == 2 * 16 + 2 + 2  # words, scales and the shape


def test_the_dtype_is_the_models_or_any_other(src, dst):
    with checkpoints.open(str(cast(src, dst, "nvfp4"))) as model:
        assert model[UP] == ((128, 128), torch.bfloat16) and len(model) == 6 and "x" not in model
        assert model.read(UP).dtype == torch.bfloat16
        for name in UP, "norm.weight":
            for dtype in torch.float64, torch.float8_e4m3fn, torch.int8:
                assert_same(model.read(name, dtype), model.read(name, torch.float32).to(dtype))


def test_into_a_parameter_and_under_other_defaults(src, dst):
    model = checkpoints.open(cast(src, dst, "int4_affine"))
    want, parameter = model.read(UP), torch.nn.Parameter(torch.empty(128, 128).bfloat16())
    with torch.device("meta"):
        model.read(UP, out=parameter)
        assert model.read(UP).is_meta
    assert parameter.equal(want) and parameter._version > 0
    with torch.inference_mode():
        assert model.read(UP).equal(want)


@pytest.mark.parametrize(
    ("error", "words", "options"),
    [
        (ValueError, "a step of 1", {"rows": slice(0, 9, 2)}),
        (TypeError, "must be a slice", {"rows": 3}),
        (ValueError, "out has the shape", {"out": torch.empty(2, 128, 128)}),
        (ValueError, "but dtype is", {"out": torch.empty(128, 128), "dtype": torch.half}),
        (ValueError, "share memory", {"out": torch.empty(1, 128).expand(128, 128)}),
    ],
)
def test_a_wrong_argument(error, words, options, src):
    with pytest.raises(error, match=words):
        checkpoints.open(src).read(UP, **options)


def test_values_that_cannot_be_trusted_raise(tmp_path):
    tensors = {"big": torch.tensor([1e5]), "a.weight": randn(2, 2, dtype=torch.float8_e4m3fn)}
    tensors["a.weight_scale"] = torch.tensor(torch.nan)
    src = save(tmp_path / "src", tensors, quantization_config={"quant_method": "fp8"})
    model = checkpoints.open(src)
    with pytest.raises(checkpoints.CastError, match="overflows float16"):
        model.read("big", torch.half)
    with pytest.raises(checkpoints.CastError, match="holds the scale nan"):
        model.read("a.weight")
    os.utime(src / "model.safetensors", (0, 0))
    with pytest.raises(checkpoints.CastError, match="has changed since it was opened"):
        model.read("big")


# Casting


def test_the_function_is_the_command(src, dst, tmp_path, capsys, monkeypatch):
    want = contents(cast(src, tmp_path / "want", "int4", "--block", 32, "--skip", "down_proj"))
    printed = capsys.readouterr().out.splitlines()
    monkeypatch.setenv("WORLD_SIZE", "2")  # as when only one rank of a training run calls it
    monkeypatch.setenv("RANK", "0")
    summary = checkpoints.cast(src, dst, to="int4", block=32, skip="down_proj")
    assert contents(dst) == want and not capsys.readouterr().out
    assert str(summary).splitlines()[:-1] == printed[:-1]
    assert summary.left["layers.1.down_proj.weight"] == "--skip" and UP in summary.quantised
    assert summary.bytes_written == sum(map(len, want.values()))


@pytest.mark.parametrize(("short", "dtype"), [("bf16", torch.bfloat16), ("fp16", torch.half)])
def test_names_of_dtypes(short, dtype, src, dst, tmp_path):
    checkpoints.cast(src, dst, dtype)
    assert contents(cast(src, tmp_path / "short", short)) == contents(dst)
    assert load(dst)[UP].dtype == dtype


def test_the_recorded_command_makes_the_result_again(src, dst, tmp_path, monkeypatch):
    cast(src, dst, "int8", "--layer", "re:(up|x y)_proj=int4", "--max-shard-size", "40kB")
    (command,) = {metadata_of(path)["typedcopy_command"] for path in dst.glob("*.safetensors")}
    assert str(tmp_path) not in command
    monkeypatch.chdir(tmp_path)
    src.rename("SRC")
    assert main(shlex.split(command)[1:]) == 0 and contents(tmp_path / "DST") == contents(dst)


@pytest.mark.parametrize(("size", "limit"), [("40KB", 40_000), ("0.1 MiB", 104_857), ("1G", 10**9)])
def test_new_shards(size, limit, tmp_path, dst):
    llama().save_pretrained(src := tmp_path / "src", max_shard_size="100KB")
    want = load(cast(src, tmp_path / "want", "int4"))
    assert_same_tensors(load(cast(src, dst, "int4", "--max-shard-size", size)), want)
    sizes = [path.stat().st_size for path in sorted(dst.glob("*.safetensors"))]
    assert max(sizes) <= limit and all(a + b > 0.9 * limit for a, b in pairwise(sizes))
    assert (dst / INDEX).exists() == (len(sizes) > 1) == (limit < 10**9)
    loaded(dst)


def test_new_shards_keep_the_names_that_loaders_ask_for(tmp_path, dst):
    llama().save_pretrained(src := tmp_path / "src", variant="fp16")
    loaded(cast(src, dst, "fp16", "--max-shard-size", "100KB"), variant="fp16")

    src = saved(llama(), tmp_path / "named")
    (src / "model.safetensors").rename(src / "own.safetensors")
    save(src, **config_of(src), transformers_weights="own.safetensors")
    loaded(cast(src, tmp_path / "b", "fp16", "--max-shard-size", "100KB"))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--max-shard-size", "5 apples"], "must be a size"),
        (["--max-shard-size", "0"], "must be a size"),
        (["--revision", "main"], "src is a path"),
        (["--block", 64], "int8 has no blocks"),
    ],
)
def test_a_wrong_option(options, words, src, refused):
    assert words in refused(src, "int8", *options)
