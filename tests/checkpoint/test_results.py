"""What `typedcopy cast` writes and prints, for each kind of source and each option."""

import json
import re

import huggingface_hub
import pytest
import torch
from checkpoints import (
    INDEX,
    QUANTISED,
    TAKE_BLOCK,
    assert_same_tensors,
    cast,
    config_of,
    contents,
    cut_small,
    load,
    metadata_of,
    randn,
    save,
    scattered,
    small_model,
    unrecorded,
)
from oracle import assert_same
from safetensors import torch as safetensors

import typedcopy
from typedcopy import formats
from typedcopy._checkpoint import report
from typedcopy._checkpoint.storage import shards, tiles

bf16, e4m3 = torch.bfloat16, torch.float8_e4m3fn
UP = "layers.0.up_proj.weight"


@pytest.fixture
def src(tmp_path):
    return small_model(tmp_path / "src")


# The bytes


@pytest.mark.parametrize("metadata", [None, {"note": 'é "quoted"\n'}])
def test_a_header_is_the_one_that_safetensors_writes(metadata):
    tensors = {
        f"{name}{-index}": torch.zeros(shape, dtype=dtype)
        for index, dtype in enumerate(shards.DTYPES.values())
        for name, shape in [("z", (3, 2)), ("é\\\t", (0, 4)), ("A", (1,))]
        if dtype != torch.float4_e2m1fn_x2  # which is read, and never written
    }
    specs = (shards.Spec(name, x.dtype, tuple(x.shape)) for name, x in tensors.items())
    header, theirs = shards.Header.of(specs, metadata), safetensors.save(tensors, metadata)
    assert header.encoded + bytes(header.data_bytes) == theirs


@pytest.mark.parametrize("to", ["float32", "float16", "bfloat16"])
def test_a_plain_cast_is_the_file_that_torch_and_safetensors_make(to, tmp_path, monkeypatch):
    cut_small(monkeypatch)
    floats = {
        "matrix": randn(70, 130, dtype=torch.float32),
        "stack": randn(3, 4, 5, 6, dtype=torch.float64),
        "half": randn(9000, dtype=torch.float16),
        "scalar": randn(),
        "empty": randn(0, 3),
        "bytes": randn(7, dtype=e4m3),
        "mask": torch.tensor([0.0, -0.0, -torch.inf, torch.inf, 1e-40]),
    }
    others = {"ids": torch.arange(5000), "flags": torch.ones(3).bool(), "z": torch.tensor([1j])}
    safetensors.save_file(floats | others, tmp_path / "a.safetensors", {"format": "pt"})
    delegated = typedcopy.stats().delegated
    dst = cast(tmp_path / "a.safetensors", tmp_path / "b.safetensors", to)
    want = {name: x.to(getattr(torch, to)) for name, x in floats.items()} | others
    assert unrecorded(dst.read_bytes()) == unrecorded(safetensors.save(want, {"format": "pt"}))
    assert typedcopy.stats().delegated == delegated
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.safetensors", "b.safetensors"]


@pytest.mark.parametrize("to", QUANTISED)
def test_a_quantised_shard_is_safetensors_own_however_it_is_cut(to, src, tmp_path, monkeypatch):
    options = ["--block", 32] * (to in TAKE_BLOCK)
    whole = cast(src, tmp_path / "whole", to, *options)
    for path in whole.glob("*.safetensors"):
        theirs = safetensors.save(safetensors.load_file(path), {"format": "pt"})
        assert unrecorded(path.read_bytes()) == unrecorded(theirs)
    back = cast(whole, tmp_path / "back", "float32")
    monkeypatch.setattr(tiles, "USUAL", 4096)
    monkeypatch.setattr(tiles, "LARGEST", 2048)
    assert contents(cast(src, tmp_path / "cut", to, *options)) == contents(whole)
    assert contents(cast(whole, tmp_path / "cut-back", "float32")) == contents(back)


@pytest.mark.parametrize(
    ("to", "options"),
    [
        ("mxfp4", {"scale_rounding": "even"}),
        ("mxfp8", {"scale_rounding": "rceil"}),
        ("nvfp4", {"search": True}),
        ("int4", {"block": 128}),
        ("int4_affine", {"block": 128}),
    ],
)
def test_a_round_trip_is_that_of_the_format(to, options, src, tmp_path):
    back = load(cast(cast(src, tmp_path / "small", to), tmp_path / "back", "bfloat16"))
    fake_quantize = getattr(formats, to).fake_quantize
    want = {k: fake_quantize(v, **options) if "_proj" in k else v for k, v in load(src).items()}
    assert_same_tensors(back, want)


def test_no_tile_is_larger_than_the_bound():
    for stack, grain in [((2, 300, 1 << 18), (128, 128)), ((1, 1, 1 << 27), (1, 32))]:
        sizes = [tile.size for tile in tiles.cut(range(stack[0]), range(stack[1]), stack[2], grain)]
        assert max(sizes) <= tiles.LARGEST and sum(sizes) == torch.Size(stack).numel()


def test_nvfp4_has_one_global_scale_for_what_engines_join(tmp_path, dst):
    peaks = {"q_proj": 1, "k_proj": 4, "v_proj": 2, "o_proj": 2, "gate_proj": 8, "up_proj": 1}
    tensors = [{f"a.{own}.weight": torch.full((2, 16), peak / 1)} for own, peak in peaks.items()]
    found = load(cast(save(tmp_path / "src", *tensors), dst, "nvfp4"))
    scales = [2688 / float(found[f"a.{own}.weight_global_scale"]) for own in peaks]
    assert scales == pytest.approx([4, 4, 4, 2, 8, 8])


@pytest.mark.parametrize("to", QUANTISED)
def test_a_weight_of_zeros_stays_zeros(to, tmp_path, dst):
    tensors = {UP: torch.zeros(128, 128, dtype=bf16)}
    small = cast(save(tmp_path / "src", tensors), tmp_path / "small", to)
    assert_same_tensors(load(cast(small, dst, "bfloat16")), tensors)


def test_one_layout_goes_to_another_as_through_bfloat16(src, tmp_path):
    first = cast(src, tmp_path / "first", "fp8_block")
    direct = cast(first, tmp_path / "direct", "int4")
    through = cast(cast(first, tmp_path / "plain", "bfloat16"), tmp_path / "through", "int4")
    assert contents(direct) == contents(through)
    assert contents(cast(direct, tmp_path / "again", "int4")) == contents(direct)


# The folder


def test_the_index_and_the_config_describe_the_result(src, dst, tmp_path):
    (src / "config.json").write_text('{"torch_dtype": "bfloat16", "name": "é", "eps": 1e-05}')
    index = json.loads((cast(src, dst, "int4") / INDEX).read_text())
    homes = {k: x.name for x in dst.glob("*.safetensors") for k in safetensors.load_file(x)}
    total = sum(tensor.nbytes for tensor in load(dst).values())
    assert index == {"metadata": {"total_size": total}, "weight_map": homes}
    back = cast(dst, tmp_path / "back", "float16")
    assert config_of(back) == {"torch_dtype": "float16", "name": "é", "eps": 1e-5}


def test_other_files_are_copied_unless_they_are_stale_weights(src, dst, capsys):
    for name in "1_Pooling/config.json", ".gitattributes", "pytorch_model.bin", ".git/HEAD":
        (src / name).parent.mkdir(exist_ok=True)
        (src / name).write_text(name)
    before = contents(src)
    after = contents(cast(src, dst, "float16"))
    assert set(before) - set(after) == {"pytorch_model.bin", ".git/HEAD"}
    for name in "1_Pooling/config.json", ".gitattributes", "tokenizer.json":
        assert after[name] == before[name]
    assert "not copied (weights in other formats): pytorch_model.bin" in capsys.readouterr().out
    assert contents(src) == before


def test_a_hub_name_is_read_from_the_links_in_its_cache(src, dst, tmp_path, monkeypatch):
    snapshot = tmp_path / "snapshots/0123"
    snapshot.mkdir(parents=True)
    (tmp_path / "blobs").mkdir()
    for index, (name, data) in enumerate(contents(src).items()):
        (tmp_path / f"blobs/{index}").write_bytes(data)
        (snapshot / name).symlink_to(f"../../blobs/{index}")
    hub = {("owner/model", "v2"): str(snapshot)}
    monkeypatch.setattr(
        huggingface_hub, "snapshot_download", lambda name, revision, **others: hub[name, revision]
    )
    cast("owner/model", dst, "mxfp4", "--revision", "v2")
    want = cast(src, tmp_path / "want", "mxfp4")
    assert contents(dst).keys() == contents(want).keys()
    assert_same_tensors(load(dst), load(want))
    command = metadata_of(min(dst.glob("*.safetensors")))["typedcopy_command"]
    assert command == "typedcopy cast owner/model DST --revision 0123 --to mxfp4"
    assert not any(path.is_symlink() for path in dst.iterdir())


def test_shards_need_no_index(src, dst, tmp_path):
    want = contents(cast(src, tmp_path / "want", "mxfp4"))
    (src / INDEX).unlink()
    (src / "._model-00001-of-00002.safetensors").write_text("as macOS leaves in an archive")
    assert contents(cast(src, dst, "mxfp4")).items() >= want.items()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_as_windows_saves_it(encoding, src, dst, tmp_path):
    want = contents(cast(src, tmp_path / "want", "int4"))
    for path in src / INDEX, src / "config.json":
        text = json.dumps(json.loads(path.read_text()), indent="\t")
        path.write_text(text, encoding, newline="\r\n")
    assert contents(cast(src, dst, "int4")) == want


@pytest.mark.parametrize("to", QUANTISED)
def test_scales_may_lie_in_other_shards(to, src, tmp_path):
    small = cast(src, tmp_path / "small", to)
    want = load(cast(small, tmp_path / "want", "bfloat16"))
    apart = scattered(small, tmp_path / "apart")
    assert_same_tensors(load(cast(apart, tmp_path / "got", "bfloat16")), want)


def test_a_lone_file_carries_its_layout(tmp_path):
    src = small_model(tmp_path / "src", shards=1)
    small = cast(src / "model.safetensors", tmp_path / "small.safetensors", "int4", "--block", 32)
    back = cast(small, tmp_path / "back.safetensors", "bfloat16")
    folder = cast(cast(src, tmp_path / "small", "int4", "--block", 32), tmp_path / "b", "bfloat16")
    assert back.read_bytes() == (folder / "model.safetensors").read_bytes()


# What is quantised


def quantised(folder):
    return {name.removesuffix("_packed") for name in load(folder) if name.endswith("_packed")}


def test_with_no_class_only_what_is_known_to_be_linear_is_quantised(tmp_path, dst, capsys):
    linear = ["mlp.gate_proj", "mlp.experts.0.w1", "encoder.layer.0.output.dense", "attn.c_attn"]
    left = ["model.embed_tokens", "wpe", "lm_head", "mlp.gate", "mlp.router", "q_norm", "codebook"]
    tensors = {f"{layer}.weight": randn(4, 32) for layer in linear + left}
    tensors |= {"conv.weight": randn(4, 32, 32), "mlp.gate_proj.bias": randn(32)}
    tensors |= {"table.weight": torch.ones(4, 32).long(), "fc.weight": randn(4, 40)}
    src = save(tmp_path / "src", tensors, model_type="of_next_year")
    assert quantised(cast(src, dst, "mxfp4")) == {f"{layer}.weight" for layer in linear}
    kept = {name: x for name, x in load(dst).items() if name in tensors}
    assert_same_tensors(kept, {k: v for k, v in tensors.items() if k not in quantised(dst)})
    assert {*left, "conv", "fc"} <= set(config_of(dst)["quantization_config"]["ignore"])
    shown = capsys.readouterr().out.splitlines()
    assert re.fullmatch("not checked: .* has no class for the model_type of_next_year", shown[0])
    assert "left (40 columns are not a multiple of 32): fc.weight" in shown
    more = cast(src, tmp_path / "more", "mxfp4", "--include", "codebook")
    assert quantised(more) - quantised(dst) == {"codebook.weight"}


@pytest.mark.parametrize(
    ("patterns", "left"),
    [
        (["down_proj"], ["0.down", "1.down"]),
        (["layers.1"], ["1.up", "1.down"]),
        (["layers.*.up_proj", "re:0\\.down"], ["0.up", "1.up", "0.down"]),
        ([UP], ["0.up"]),
    ],
)
def test_skip(patterns, left, src, dst):
    cast(src, dst, "int4", *(f"--skip={pattern}" for pattern in patterns))
    linear = {name for name in load(src) if "_proj" in name}
    assert linear - quantised(dst) == {f"layers.{name}_proj.weight" for name in left}


def test_a_plain_cast_leaves_what_is_skipped_and_a_routers_bias(tmp_path, dst):
    tensors = {x: torch.ones(2) for x in ("a.weight", "b.weight", "gate.e_score_correction_bias")}
    cast(save(tmp_path / "src", tensors), dst, "float16", "--skip", "b")
    assert_same_tensors(load(dst), tensors | {"a.weight": torch.ones(2).half()})


def test_block(src, tmp_path):
    codes, scales = typedcopy.quantize(load(src)[UP], e4m3, block=(32, 32))
    fp8 = cast(src, tmp_path / "fp8", "fp8_block", "--block", 32)
    assert_same(load(fp8)[UP], codes)
    assert_same(load(fp8)[f"{UP}_scale_inv"], scales)
    assert config_of(fp8)["quantization_config"]["weight_block_size"] == [32, 32]
    int4 = cast(src, tmp_path / "int4", "int4", "--block", 16)
    assert_same(load(int4)[f"{UP}_scale"], formats.int4.quantize(load(src)[UP], block=16)[1])


# What is printed


def rows_of(text):
    return {row[0]: row[1:] for row in (re.split(r"  +", line) for line in text.splitlines())}


def test_a_dry_run_lists_what_the_cast_then_writes(src, dst, capsys):
    cast(src, dst, "mxfp4", "--dry-run")
    listed = capsys.readouterr().out
    assert not dst.exists()
    rows = rows_of(listed)
    assert rows["layers.*.up_proj.weight"] == ["2", "[128, 128]", "bfloat16", "mxfp4", "17.0 KiB"]
    assert rows["embed_tokens.weight"][3:] == ["bfloat16", "10.0 KiB", "an embedding"]
    names = list(rows)[1:5]
    assert (names[0], names[-1]) == ("embed_tokens.weight", "norm.weight")
    cast(src, dst, "mxfp4")
    read, written = (report.size(sum(map(len, contents(x).values()))) for x in (src, dst))
    totals = f"{read} in, {written} out"
    assert totals in listed and re.search(rf"{totals}, in \d+\.\d s\n$", capsys.readouterr().out)


def test_the_error_of_each_tensor(src, dst, tmp_path, monkeypatch):
    cut_small(monkeypatch)
    summary = typedcopy.checkpoints.cast(src, dst, "nvfp4", errors=True)
    back = load(cast(dst, tmp_path / "back", "float32"))
    assert summary.errors.keys() == summary.quantised == set(quantised(dst))
    for name, errors in summary.errors.items():
        weight = load(src)[name].float()
        change = back[name] - weight
        want = float(change.norm() / weight.norm()), float(change.abs().max())
        assert errors == pytest.approx(want, rel=1e-4)


def test_errors_are_grouped_with_the_worst_first(tmp_path, dst, capsys):
    names = (f"layers.{n}.{own}.weight" for n in range(40) for own in ("o_proj", "down_proj"))
    tensors = {name: randn(4, 128, seed=seed) for seed, name in enumerate(names)}
    tensors[worst := "layers.17.o_proj.weight"][:, 0] = 14
    cast(save(tmp_path / "src", tensors), dst, "int4", "--errors")
    (first, facts), (second, _), (end, _) = list(rows_of(capsys.readouterr().out).items())[1:4]
    assert (first, second, end) == ("layers.*.o_proj.weight", "layers.*.down_proj.weight", "")
    assert (facts[0], facts[-1]) == ("40", worst)


@pytest.mark.parametrize("to", ["bfloat16", "fp8_block", "nvfp4"])
def test_the_error_of_a_float64_weight(to, tmp_path, dst, capsys):
    weight = randn(128, 128, dtype=torch.float64)
    cast(save(tmp_path / "src", {UP: weight}), dst, to, "--errors")
    shown = float(rows_of(capsys.readouterr().out)[UP][1])
    change = load(cast(dst, tmp_path / "back", "float32"))[UP] - weight
    assert shown == pytest.approx(float(change.norm() / weight.norm()), rel=0.01)
