"""What `typedcopy cast` refuses: with one sentence, and with every file as it was."""

import errno
import gzip
import io
import json
import os
import re
import shutil
import struct
import sys
from types import SimpleNamespace

import huggingface_hub
import numpy
import pytest
import torch
from checkpoints import INDEX, QUANTISED, cast, contents, load, randn, run_cast, save, small_model

from typedcopy._checkpoint.folders.work import UNFINISHED
from typedcopy._checkpoint.storage import shards, tiles

e4m3 = torch.float8_e4m3fn
FP8 = {"quant_method": "fp8", "weight_block_size": [128, 128]}
FIRST, SECOND = (f"model-0000{i}-of-00002.safetensors" for i in (1, 2))


@pytest.fixture
def src(tmp_path):
    return small_model(tmp_path / "src")


# The files of SRC


@pytest.mark.parametrize("length", [0, 5, 40, -1])
def test_a_truncated_shard(length, src, refused):
    (src / SECOND).write_bytes((src / SECOND).read_bytes()[:length])
    assert refused(src).startswith(f"src/{SECOND} is truncated or damaged")


def test_a_header_past_the_limit(src, refused):
    (src / FIRST).write_bytes((shards.MOST_HEADER_BYTES + 1).to_bytes(8, "little") + b"{}")
    sentence = refused(src)
    assert sentence.startswith(f"src/{FIRST}") and "past the limit of 100,000,000" in sentence


def test_a_missing_shard(src, refused):
    (src / SECOND).unlink()
    assert refused(src) == f"src/{SECOND} is missing, or is not a regular file"
    (src / INDEX).unlink()
    assert refused(src) == "src has only 1 of the shards model-*-of-00002.safetensors"
    (src / FIRST).unlink()
    assert refused(src) == "src has no .safetensors file at its top level"


@pytest.mark.parametrize("name", ["../out.safetensors", "a/../../out.safetensors", "{}"])
def test_a_shard_name_that_leaves_the_folder(name, src, refused, tmp_path):
    name = name.format((src / SECOND).rename(tmp_path / "out.safetensors"))
    (src / INDEX).write_text((src / INDEX).read_text().replace(SECOND, name))
    sentence = refused(src)
    assert sentence.startswith(f"src/{INDEX} names the shard") and "leaves the folder" in sentence


@pytest.mark.parametrize(
    ("name", "text", "sentence"),
    [
        ("config.json", '{"a": 1,}', "src/config.json is not valid JSON"),
        ("config.json", "[]", "src/config.json must hold a JSON object"),
        (INDEX, "{}", f"src/{INDEX} has no weight_map"),
        (INDEX, json.dumps({"weight_map": {"x": FIRST}}), f"x is missing from src/{FIRST}"),
        ("model.safetensors", "", "src has both model.safetensors and an index"),
    ],
)
def test_a_bad_config_or_index(name, text, sentence, src, refused):
    (src / name).write_text(text)
    assert refused(src).startswith(sentence)


def test_a_tensor_in_two_shards(tmp_path, refused):
    src = save(tmp_path / "src", {"a": randn(1), "b": randn(1)}, {"a": randn(1), "c": randn(1)})
    assert refused(src) == f"a is in both src/{FIRST} and src/{SECOND}"


def test_a_file_of_the_model_that_cannot_be_read(src, refused):
    (src / "merges.txt").symlink_to("gone")
    assert refused(src) == "src/merges.txt is missing, or is not a regular file"
    os.mkfifo(src / "gone")
    assert refused(src) == "src/merges.txt is missing, or is not a regular file"


def test_a_source_that_does_not_exist(tmp_path, refused, monkeypatch):
    def download(name, **options):
        raise OSError("404 Client Error\nand many more lines")

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    assert refused(tmp_path / "nothing") == "nothing does not exist"
    assert refused("a/b").endswith("and the hub did not give it (404 Client Error)")
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert refused("a/b").endswith("for a name on the hub, pip install 'typedcopy[checkpoints]'")


def test_a_source_that_changes_meanwhile(src, refused, monkeypatch):
    write = tiles.write
    monkeypatch.setattr(tiles, "write", lambda *x: (os.utime(src / FIRST, (1, 1)), write(*x)))
    assert refused(src, is_found_late=True) == f"src/{FIRST} changed during the cast"


def test_a_shard_that_is_rewritten_meanwhile_and_keeps_its_time(src, tmp_path, monkeypatch, capsys):
    before, data, write = (src / FIRST).stat(), (src / FIRST).read_bytes(), tiles.write

    def rewrite():
        with (src / FIRST).open("r+b") as file:
            file.write(data[:-2] + b"\0\0")
        os.utime(src / FIRST, ns=(before.st_atime_ns, before.st_mtime_ns))

    monkeypatch.setattr(tiles, "write", lambda *x: (rewrite(), write(*x)))
    assert run_cast(src, tmp_path / "new/dst", "float32") == 1
    assert "changed during the cast" in capsys.readouterr().err
    assert os.listdir(tmp_path) == ["src"]


def saved(save, *arguments, **options):
    save(*arguments, file := io.BytesIO(), **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "data", "kind"),
    [
        ("a.bin", saved(torch.save, {}), "a pickled PyTorch checkpoint"),
        ("a.safetensors", saved(torch.save, {}), "a pickled PyTorch checkpoint"),
        ("a.pt", saved(torch.save, {}, _use_new_zipfile_serialization=False), "a pickle"),
        ("a.gguf", struct.pack("<4sIQQ", b"GGUF", 3, ord("{"), 0), "a GGUF file"),
        ("a.h5", b"\x89HDF\r\n\x1a\n" + bytes(8), "an HDF5 file"),
        ("a.npz", saved(lambda file: numpy.savez(file, a=[1])), "a NumPy file"),
        ("a.onnx", b"\x08\x07\x12\x07pytorch", "an ONNX model"),
        ("a.gz", gzip.compress(b"weights"), "a compressed file"),
        ("a.safetensors", b"version https://git-lfs.github.com/spec/v1\n", "a Git LFS pointer"),
        ("a.safetensors", b"\n<!DOCTYPE html><html>", "a web page"),
        (INDEX, b'{\n  "weight_map": {}}', "a JSON file"),
        ("a.safetensors", bytes(100), "of an unknown format"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_of_another_format(name, data, kind, tmp_path, refused):
    (tmp_path / name).write_bytes(data)
    assert refused(tmp_path / name).startswith(f"{name} is not a safetensors file, but {kind}")


def test_a_folder_whose_weights_are_in_another_format(tmp_path, refused):
    (src := tmp_path / "src").mkdir()
    torch.save({}, src / "pytorch_model.bin")
    assert "and pytorch_model.bin is a pickled PyTorch checkpoint" in refused(src)


def test_a_header_whose_length_begins_as_a_pickle_does(tmp_path):
    (tmp_path / "a").write_bytes(b"\x80\x02" + bytes(6) + b"{}".ljust(0x280))
    assert shards.Header.read(tmp_path / "a").specs == ()


# Layouts and scales


def packed(**weights):
    group = {"targets": ["Linear"], "weights": {"num_bits": 4, "group_size": 32} | weights}
    return {"quant_method": "compressed-tensors", "config_groups": {"a": group}}


CODES, SCALES = {"a.weight": randn(200, 128, dtype=e4m3)}, "a.weight_scale_inv"
WORDS = {"a.weight_packed": torch.ones(2, 4).int(), "a.weight_scale": torch.ones(2, 1)}
SHAPE = {"a.weight_shape": torch.tensor([2, 32])}


@pytest.mark.parametrize(
    ("tensors", "section", "sentence"),
    [
        (CODES, FP8, f"{SCALES} is missing, and a.weight cannot be decoded without it"),
        (CODES | {SCALES: torch.ones(1, 1)}, FP8, f"{SCALES} is float32 [1, 1], but a weight"),
        (CODES | {SCALES: torch.ones(2, 1) / 0}, FP8, f"{SCALES} holds the scale inf"),
        (CODES | {SCALES: torch.full((2, 1), 255).byte()}, FP8, f"{SCALES} holds the scale nan"),
        ({SCALES: torch.ones(2, 1)}, FP8, f"{SCALES} is part of a quantised weight, but that"),
        (CODES | {SCALES: torch.ones(2, 1)}, None, "no quantization_config in src/config.json"),
        (WORDS, packed(), "a.weight_shape is missing"),
        (WORDS | SHAPE, packed(symmetric=False), "a.weight_zero_point is missing"),
        (WORDS | SHAPE, packed(num_bits=3), "a.weight_packed has an unknown layout of int3"),
        (WORDS | SHAPE | {"a.weight_g_idx": torch.arange(32)}, packed(), "a.weight_g_idx reorders"),
        ({}, {"quant_method": "awq"}, "src/config.json has the unknown layout quant_method='awq'"),
        ({}, packed() | {"format": "marlin-24"}, "has the unknown layout format='marlin-24'"),
        ({}, packed() | {"transform_config": {"a": 1}}, "src/config.json has a transform_config"),
        ({}, {"quant_algo": "NVFP4_AWQ"}, "has the unknown layout quant_algo='NVFP4_AWQ'"),
        ({}, FP8 | {"weight_block_size": [0, 128]}, "src/config.json has the block [0, 128]"),
        ({}, "fp8", "src/config.json has a malformed quantization_config"),
    ],
)
def test_a_layout_that_cannot_be_decoded(tensors, section, sentence, tmp_path, refused):
    src = save(tmp_path / "src", {"b": randn(3)}, tensors, quantization_config=section)
    assert sentence in refused(src)


def test_blocks_that_no_tile_can_hold_whole(tmp_path, refused):
    tensors = {"a.weight": randn(4, 4, dtype=e4m3), SCALES: torch.ones(1, 1)}
    src = save(tmp_path / "src", tensors, quantization_config=FP8)
    assert "to bfloat16 first" in refused(src, "fp8_block", "--block", 127)


# Values


def test_values_that_overflow(tmp_path, refused):
    large = torch.tensor([1, -torch.inf, -98304, torch.nan]).bfloat16()
    src = save(tmp_path / "src", {"a": randn(3)}, {"b": large})
    assert refused(src, "float16", is_found_late=True) == "b holds -98304, which overflows float16"
    cast(src, tmp_path / "dst", "float16", "--skip", "b")


@pytest.mark.parametrize("to", QUANTISED)
def test_decoded_values_that_overflow(to, tmp_path, refused):
    src = save(tmp_path / "src", {"fc.weight": torch.full((128, 128), 90000.0)})
    sentence = refused(cast(src, tmp_path / "small", to), "float16", is_found_late=True)
    assert re.fullmatch(r"fc.weight holds [\d.]+, which overflows float16", sentence)


def test_large_scales_alone_do_not_overflow(tmp_path):
    tensors = {"a.weight": torch.ones(2, 2).to(e4m3), SCALES: torch.tensor([[65504.0]])}
    src = save(tmp_path / "src", tensors, quantization_config=FP8)
    assert load(cast(src, tmp_path / "dst", "float16"))["a.weight"].eq(65504).all()


@pytest.mark.parametrize("value", [torch.nan, -torch.inf])
@pytest.mark.parametrize("to", QUANTISED)
def test_values_that_no_block_can_hold(to, value, tmp_path, refused):
    weight = randn(128, 128)
    weight[100, 77] = value
    src = save(tmp_path / "src", {"fc.weight": weight})
    assert refused(src, to, is_found_late=True).startswith("fc.weight holds a NaN or an infinity")


# Options


@pytest.mark.parametrize(
    ("arguments", "sentence"),
    [
        (["int4", "--block", 12], "--block 12: a block of int4 must be a multiple of 8"),
        (["int4", "--block", 0], "--block 0: it must be from 1 to 4096"),
        (["mxfp4", "--block", 64], "--block 64: the blocks of mxfp4 always have 32 elements"),
        (["float16", "--block", 64], "--block 64: float16 has no blocks"),
        (["int4", "--skip", "donw_proj"], "--skip donw_proj matches no tensor"),
        (["int4", "--include", "nothing"], "--include nothing matches no tensor"),
        (["float16", "--include", "up_proj"], "--include up_proj: float16 quantises nothing"),
        (["int4", "--skip", "re:("], "--skip re:( is not a regular expression"),
    ],
)
def test_a_wrong_option(arguments, sentence, src, refused):
    assert refused(src, *arguments).startswith(sentence)


# DST


def test_a_destination_that_holds_other_files(src, refused, tmp_path):
    (tmp_path / "dst").mkdir()
    (tmp_path / "dst/.notes").write_text("mine")
    assert refused(src) == "dst already holds .notes: name a new or empty folder"
    assert refused(src, dst=tmp_path / "dst/.notes") == "dst/.notes is a file, and not a folder"
    assert refused(src / FIRST, dst=src / SECOND) == f"src/{SECOND} already exists"
    assert "names a file, but src is a folder" in refused(src, dst=tmp_path / "a.safetensors")
    (tmp_path / "dst/.notes").unlink()
    cast(src, tmp_path / "dst", "float16")


def test_a_destination_in_the_source(src, refused, tmp_path):
    (tmp_path / "link").symlink_to(src)
    for dst in src, src / "new", tmp_path / "link/new":
        assert refused(src, dst=dst).endswith("lies in the source src, which is never written")
    assert refused(src / FIRST, dst=src / FIRST).endswith("which is never written")


@pytest.mark.parametrize("inner", ["", "lock", "recipe.draft", "run-1", "run-1/drafts/config.json"])
def test_a_link_in_place_of_the_work(inner, src, refused, tmp_path):
    precious = save(tmp_path / "precious/model", {"a": randn(1)})
    link = tmp_path / "dst" / UNFINISHED / inner
    link.parent.mkdir(parents=True)
    link.symlink_to(precious / "config.json" if "." in inner else precious.parent)
    assert refused(src).startswith(f"{link.relative_to(tmp_path)} is a link")


def test_a_work_folder_that_holds_other_files(src, refused, tmp_path):
    save(tmp_path / "dst" / UNFINISHED / "mine", {"a": randn(1)})
    assert refused(src) == f"dst/{UNFINISHED}/mine is not part of a cast: remove it"


def test_a_disk_that_is_too_small(src, refused, tmp_path, monkeypatch):
    needed = sum(map(len, contents(cast(src, tmp_path / "want", "float32")).values()))
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    assert refused(src, "float32") == f"dst needs {needed:,} bytes, but its disk has 1,000 free"


def test_a_disk_that_fills_meanwhile(src, tmp_path, monkeypatch, capsys):
    def pwrite(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "pwrite", pwrite)
        assert run_cast(src, tmp_path / "dst", "float32") == 1
    assert re.fullmatch(rf"cannot write \S+/{FIRST}: No space left.*\n", capsys.readouterr().err)
    assert not list((tmp_path / "dst").glob("[!.]*"))
    got, want = (cast(src, tmp_path / name, "float32") for name in ("dst", "want"))
    assert contents(got) == contents(want)
