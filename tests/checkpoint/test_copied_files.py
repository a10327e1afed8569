"""Which files of SRC reach DST, and with which modes."""

import json
import os
import shutil
import stat

import pytest
import torch
from checkpoints import INDEX, assert_same_tensors, cast, contents, load, randn, run_cast, save
from safetensors.torch import load_file, save_file

from typedcopy._checkpoint.storage import tiles

OWN = {"config.json", "model.safetensors"}
FP8 = {"quant_method": "fp8", "weight_block_size": [128, 128]}


@pytest.fixture
def src(tmp_path):
    return save(tmp_path / "src", {"a": randn(3)})


def put(folder, texts):
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def not_copied(capsys):
    notes = [x for x in capsys.readouterr().out.splitlines() if x.startswith("not copied")]
    return {name for note in notes for name in note.partition("): ")[2].split(", ")}


# Files beside the weights


def test_what_belongs_to_a_model_is_copied(src, dst, capsys):
    names = """
        README.md LICENSE LICENSE.txt NOTICE USE_POLICY.md .gitattributes generation_config.json
        tokenizer.json tokenizer_config.json tokenizer.model tokenizer.model.v3 spiece.model
        sentencepiece.bpe.model vocab.txt merges.txt source.spm qwen.tiktoken tekken.json
        special_tokens_map.json added_tokens.json normalizer.json chat_template.jinja
        additional_chat_templates/tools.jinja preprocessor_config.json modeling_x.py
        qformer_tokenizer/vocab.txt speaker_embeddings/v2/en_0.npy language_model/5gram.bin
        speech_tokenizer/config.json speech_tokenizer/model.safetensors
    """.split()  # noqa: SIM905
    put(src, {name: name for name in names})
    got = contents(cast(src, dst, "float16"))
    assert {name: got[name].decode() for name in set(got) - OWN} == {x: x for x in names}
    assert not not_copied(capsys)


def test_the_rest_is_named_and_not_copied(src, dst, capsys):
    files = """
        .env .netrc id_rsa token.txt credentials.json wandb_config.json license_key.txt notes.md
        optimizer.pt optimizer.safetensors scheduler.pt rng_state_0.pth trainer_state.json
        training_args.bin train.py nohup.out data.jsonl tokenizer.json.bak ._tokenizer.json
        pytorch_model.bin quantize_config.json tokenizer/.env
    """.split()  # noqa: SIM905
    folders = ["checkpoint-500/", "wandb/", ".git/", ".ssh/", "backup/", "onnx/"]
    put(src, dict.fromkeys(files + [f"{folder}config.json" for folder in folders], "{}"))
    assert set(contents(cast(src, dst, "float16"))) == OWN
    assert not_copied(capsys) == {*files, *folders}


def test_what_a_models_own_files_refer_to_is_copied(src, dst):
    wanted = {
        "config.json": json.dumps({"auto_map": {"AutoModel": "a/b--net.Net"}, "data": "data.json"}),
        "net.py": "import secrets\nfrom .ops import f\nfrom .kernels.fast import g",
        "ops.py": "from . import tables\nload('mel.npz', '.env', 'optimizer.pt', 'vision')",
        "modules.json": json.dumps([{"path": ""}, {"path": "2_Dense", "type": "custom_st.Dense"}]),
        "README.md": "![](./assets/plot.png) Trained on [this](data.json).",
    }
    more = "tables.py kernels/fast.py mel.npz custom_st.py assets/plot.png vision/config.json"
    wanted |= dict.fromkeys([*more.split(), "2_Dense/config.json", "2_Dense/pytorch_model.bin"], "")
    unwanted = "secrets.py data.json .env optimizer.pt kernels/log.txt assets/me.png 2_Dense/x.log"
    put(src, wanted | dict.fromkeys(unwanted.split(), ""))
    assert set(contents(cast(src, dst, "float16"))) == OWN | set(wanted)


def test_links_bring_in_only_what_their_names_promise(src, dst, tmp_path, capsys):
    home = tmp_path / "home"
    put(home, {"id_rsa": "secret", "README.md": "mine", "tokenizer.json": "{}"})
    links = {"data": home, "loop": src, "tokenizer": src, "nowhere": "gone"}
    links |= {"LICENSE": home / "id_rsa", "tokenizer.json": home / "tokenizer.json"}
    for name, target in links.items():
        (src / name).symlink_to(target)
    assert set(contents(cast(src, dst, "float16"))) == OWN | {"tokenizer.json"}
    assert not (dst / "tokenizer.json").is_symlink()
    assert not_copied(capsys) == {"data/", "loop/", "tokenizer/", "nowhere", "LICENSE"}


def test_files_that_grow_or_vanish_during_the_cast_do_not_stop_it(src, dst, monkeypatch):
    put(src, {"nohup.out": "", "README.md": "", "LICENSE": ""})
    write = tiles.write

    def meddle():
        put(src, {"nohup.out": "50%", "README.md": "longer", "new.log": ""})
        (src / "LICENSE").unlink()

    monkeypatch.setattr(tiles, "write", lambda *x: (meddle(), write(*x)))
    monkeypatch.chdir(src)
    cast(".", "../dst", "float16")
    assert set(contents(dst)) == OWN | {"README.md", "LICENSE"}


# Modes


@pytest.fixture
def umask():
    before = os.umask(0o027)
    yield
    os.umask(before)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_modes_are_those_that_cp_gives(src, dst, umask, monkeypatch):
    put(src, {"README.md": "", "handler.py": "", "1_Pooling/config.json": ""})
    modes = {"model.safetensors": 0o600, "config.json": 0o444, "README.md": 0o666}
    modes |= {"handler.py": 0o4755, "1_Pooling": 0o700, "1_Pooling/config.json": 0o400, ".": 0o710}
    for name, bits in modes.items():
        (src / name).chmod(bits)
    drafts, write = set(), tiles.write
    monkeypatch.setattr(tiles, "write", lambda *x: (drafts.add(mode(x[0].path)), write(*x)))
    cast(src, dst, "float16")
    assert {name: mode(dst / name) for name in modes} == {k: v & 0o750 for k, v in modes.items()}
    assert drafts == {0o600}


def test_a_lone_file_and_a_new_index_are_as_private_as_the_weights(tmp_path, dst, umask):
    src = save(tmp_path / "src", {"a": randn(1)}, {"b": randn(1)})
    (src / INDEX).unlink()
    for shard in src.glob("*.safetensors"):
        shard.chmod(0o600)
    assert mode(cast(shard, tmp_path / "a.safetensors", "float16")) == 0o600
    assert mode(cast(src, dst, "float16") / INDEX) == 0o600


# Weights that the index does not list


def sharded(folder, stem, index, tensors):
    names = [stem.format(f"0000{i}-of-0000{len(tensors)}") for i in range(1, len(tensors) + 1)]
    for name, (key, tensor) in zip(names, tensors.items()):
        save_file({key: tensor}, folder / name)
    (folder / index).write_text(json.dumps({"weight_map": dict(zip(tensors, names))}))
    return {*names, index}


VARIANTS = [
    ("model.fp16-{}.safetensors", "model.safetensors.index.fp16.json"),
    ("model-{}.fp16.safetensors", "model.safetensors.fp16.index.json"),
]


@pytest.mark.parametrize("naming", VARIANTS)
def test_other_copies_of_the_weights_are_left_out(naming, tmp_path, dst, capsys):
    src = save(tmp_path / "src", {"a": randn(1)}, {"b": randn(1)})
    want = contents(cast(src, tmp_path / "want", "float32"))
    others = {"model.fp16", "model.non_ema", "consolidated", "ema", "model-00003-of-00005"}
    others = {f"{name}.safetensors" for name in others}
    for name in others:
        save_file({name: randn(2)}, src / name)
    others |= sharded(src, *naming, {"a": randn(2), "b": randn(2)})
    assert contents(cast(src, dst, "float32")) == want
    assert not_copied(capsys) == others


@pytest.mark.parametrize("naming", VARIANTS)
def test_a_variant_that_is_alone_is_the_model(naming, src, dst, tmp_path, capsys):
    (src / "model.safetensors").unlink()
    (src / INDEX).write_text(json.dumps({"weight_map": {"a": "not-downloaded.safetensors"}}))
    tensors = {"a": randn(2), "b": randn(3)}
    names = sharded(src, *naming, tensors)
    assert set(contents(cast(src, dst, "float32"))) == names | {"config.json"}
    assert_same_tensors(load(dst), {name: x.float() for name, x in tensors.items()})
    save_file(tensors, src / "model.bf16.safetensors")
    assert run_cast(src, tmp_path / "next", "float32") == 1
    assert "has only the variants bf16 and fp16: keep one" in capsys.readouterr().err


@pytest.mark.parametrize("stem", ["model.part{}.safetensors", "model.safetensors-{}.safetensors"])
def test_shards_that_the_index_lists_are_no_variants(stem, src, dst):
    (src / "model.safetensors").unlink()
    sharded(src, stem, INDEX, {"a": randn(2), "b": randn(3)})
    assert set(load(cast(src, dst, "float32"))) == {"a", "b"}


def test_the_config_may_name_the_weights(src, dst):
    save_file({"b": randn(1)}, src / "best.safetensors")
    put(src, {"config.json": '{"transformers_weights": "best.safetensors"}'})
    assert set(contents(cast(src, dst, "float32"))) == {"config.json", "best.safetensors"}


@pytest.fixture
def omitting(tmp_path):
    """A model whose second shard, in float8, is not in its index."""
    codes = torch.full((2, 2), 448.0).to(torch.float8_e4m3fn)
    omitted = {"mtp.weight": codes, "mtp.weight_scale_inv": torch.tensor([[2.0**-10]])}
    src = save(tmp_path / "src", {"a": randn(1)}, omitted, quantization_config=FP8)
    put(src, {INDEX: json.dumps({"weight_map": {"a": "model-00001-of-00002.safetensors"}})})
    return src


@pytest.mark.parametrize("name", ["model-00002-of-00002.safetensors", "mtp.safetensors"])
def test_a_shard_that_the_index_omits_is_cast(name, omitting, dst, capsys):
    (omitting / "model-00002-of-00002.safetensors").rename(omitting / name)
    cast(omitting, dst, "float32")
    assert_same_tensors(load_file(dst / name), {"mtp.weight": torch.full((2, 2), 0.4375)})
    assert json.loads((dst / INDEX).read_text())["weight_map"]["mtp.weight"] == name
    assert f"cast too, and added to the index: {name}" in capsys.readouterr().out


def test_one_that_the_config_does_not_describe_is_left_out(omitting, dst, capsys):
    put(omitting, {"config.json": "{}"})  # as in what typedcopy 0.1 made of this model
    assert set(load(cast(omitting, dst, "float32"))) == {"a"}
    assert not_copied(capsys) == {"model-00002-of-00002.safetensors"}


def test_one_that_repeats_a_tensor_is_left_out(src, dst, capsys):
    shutil.copy(src / "model.safetensors", src / "model_mtp.safetensors")
    assert set(contents(cast(src, dst, "float32"))) == OWN
    assert not_copied(capsys) == {"model_mtp.safetensors"}
