"""`typedcopy cast` on a pipeline of diffusers, which is a folder of models."""

import json
import os
import shutil

import pytest
import torch
from checkpoints import assert_same_tensors, cast, config_of, contents, load, randn, run_cast, save

WEIGHTS = "diffusion_pytorch_model.safetensors"
MODELS = "text_encoder", "unet", "vae"


@pytest.fixture
def src(tmp_path):
    src = tmp_path / "src"
    tensors = {"in.weight": randn(4, 4, dtype=torch.float32)}
    save(src / "text_encoder", tensors, {"norm.weight": torch.ones(4)}, dtype="float32")
    for name in "unet", "vae":
        folder = save(src / name, tensors | {f"{name}_bias": torch.ones(4)}, _class_name="Model")
        (folder / "model.safetensors").rename(folder / WEIGHTS)
    for name in "scheduler/scheduler_config.json", "tokenizer/vocab.json", "tokenizer/config.json":
        (src / name).parent.mkdir(exist_ok=True)
        (src / name).write_text("{}")
    index = {"_class_name": "Pipeline", "safety_checker": [None, None], "steps": [1, 2]}
    index |= {name: ["diffusers", name.title()] for name in (*MODELS, "scheduler", "tokenizer")}
    (src / "model_index.json").write_text(json.dumps(index))
    return src


def test_each_component_is_cast(src, dst, tmp_path, capsys):
    names = set(contents(src))
    shutil.copy(src / "unet" / WEIGHTS, src / "unet/diffusion_pytorch_model.fp16.safetensors")
    shutil.copy(src / "unet" / WEIGHTS, src / "all-in-one.safetensors")
    shutil.copytree(src / "vae", src / "safety_checker")
    assert set(contents(cast(src, dst, "bfloat16", "--errors"))) == names
    for name in MODELS:
        assert_same_tensors(
            load(dst / name), {k: v.bfloat16() for k, v in load(src / name).items()}
        )
    assert config_of(dst / "text_encoder") == {"dtype": "bfloat16"}
    shown = capsys.readouterr().out
    for name in "all-in-one.safetensors", "unet/diffusion_pytorch_model.fp16", "safety_checker/":
        assert name in shown
    assert shown.count("relative error") == 3 and "vae: tensors: 2 float32 -> bfloat16" in shown


def test_the_list_of_components_appears_last(src, dst, monkeypatch):
    moved, rename = [], os.rename
    monkeypatch.setattr(type(src), "rename", lambda old, new: (moved.append(new), rename(old, new)))
    cast(src, dst, "bfloat16")
    assert [path.name for path in moved if path.parent == dst][-1] == "model_index.json"


def test_a_component_may_be_a_link_or_have_only_a_variant(src, dst, tmp_path):
    (src / "vae").symlink_to((src / "vae").rename(tmp_path / "shared"))
    (src / "vae/.env").write_text("secret")
    (src / "vae" / WEIGHTS).rename(src / "vae/diffusion_pytorch_model.fp16.safetensors")
    got = contents(cast(src, dst, "float16") / "vae")
    assert set(got) == {"config.json", "diffusion_pytorch_model.fp16.safetensors"}
    assert load(dst / "vae")["in.weight"].dtype == torch.float16
    assert run_cast(src, tmp_path / "shared/new", "float16") == 1


def test_skip_takes_a_component_or_tensors_of_any(src, dst, tmp_path, capsys):
    cast(src, dst, "float16", "--skip", "vae", "--skip", "unet_bias")
    assert contents(dst / "vae") == contents(src / "vae")
    dtypes = {name: tensor.dtype for name, tensor in load(dst / "unet").items()}
    assert dtypes == {"in.weight": torch.float16, "unet_bias": torch.float32}
    assert run_cast(src, tmp_path / "next", "float16", "--skip", "nothing") == 1
    assert "--skip nothing matches no tensor" in capsys.readouterr().err


def test_a_component_that_cannot_be_cast_stops_the_whole(src, dst, capsys):
    def refused():
        assert run_cast(src, dst, "float16") == 1 and not dst.exists()
        return capsys.readouterr().err

    (src / "vae" / WEIGHTS).unlink()
    assert "vae has no .safetensors file" in refused()
    torch.save({}, src / "vae/diffusion_pytorch_model.bin")
    assert "diffusion_pytorch_model.bin is a pickled PyTorch checkpoint" in refused()
    save(src / "vae", {"big": torch.tensor(1e5)})
    assert refused().startswith("vae: big holds 100000, which overflows float16 (--skip vae")


def test_a_model_at_the_top_is_cast_too_if_it_has_a_config(src, dst):
    save(src, {"a": torch.ones(1)})
    assert load(cast(src, dst, "float16"))["a"].dtype == torch.float16
    assert load(dst / "unet")["in.weight"].dtype == torch.float16
