"""Which weights `typedcopy cast` quantises or keeps wide, and what it says if none would be."""

import importlib.metadata
import re
import sys

import pytest
import torch
import transformers
from checkpoints import assert_same_tensors, cast, config_of, load, randn, save
from tiny_models import (
    ATTENTION,
    MLP,
    deepseek_config,
    llama,
    loaded,
    mixtral,
    model_of,
    quantised_layers,
    saved,
)
from transformers.quantizers.quantizers_utils import should_convert_module

EXTRA = "pip install 'typedcopy[checkpoints]'"


def linear(*layers, shape=(128, 128)):
    return {f"{layer}.weight": randn(*shape, seed=seed) for seed, layer in enumerate(layers)}


def section_of(folder):
    return config_of(folder)["quantization_config"]


# The class


@pytest.mark.parametrize("package", ["transformers", "compressed_tensors", "accelerate"])
def test_only_a_model_type_needs_the_extra(package, tmp_path, dst, refused, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, package, None)
    sentence = refused(save(tmp_path / "src", linear("fc"), model_type="llama"))
    assert sentence.endswith(f"needs {package.replace('_', '-')}: {EXTRA}")
    cast(save(tmp_path / "bare", linear("fc")), dst, "int4")
    assert capsys.readouterr().out.startswith("not checked: no config.json gives a model_type\n")


def test_an_old_transformers(tmp_path, refused, monkeypatch):
    monkeypatch.setattr(importlib.metadata, "version", lambda package: "4.57.1")
    sentence = refused(save(tmp_path / "src", linear("fc"), model_type="llama"))
    assert sentence.endswith(f"needs a newer transformers than 4.57.1: {EXTRA}")


@pytest.mark.parametrize("model_type", ["llama", "mine"])
def test_a_checkpoints_own_code_is_never_run(model_type, tmp_path, dst):
    src = saved(llama(), tmp_path / "src")
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    save(src, load(src), **config_of(src) | {"model_type": model_type, "auto_map": classes})
    (src / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert quantised_layers(load(cast(src, dst, "int4"))) == ATTENTION | MLP
    assert (dst / "own.py").exists() and not (tmp_path / "ran").exists()


def test_a_model_type_that_borrows_the_class_of_another(tmp_path, dst, capsys):
    src = saved(llama(), tmp_path / "src")
    own = {"model_type": "internlm3", "architectures": ["InternLM3ForCausalLM"]}
    cast(save(src, load(src), **config_of(src) | own), dst, "int4")
    assert capsys.readouterr().out.startswith("checked: transformers loads it as LlamaForCausalLM")


def test_scales_that_the_class_would_widen_are_decoded_as_it_loads(tmp_path, dst, monkeypatch):
    monkeypatch.setattr(transformers.LlamaForCausalLM, "_keep_in_fp32_modules_strict", ["scale"])
    model = loaded(cast(saved(llama(), tmp_path / "src"), dst, "int4"))
    assert model(torch.tensor([[1, 2]])).logits.isfinite().all()
    assert section_of(dst)["dequantize"]


def test_a_class_that_does_not_fit_checks_nothing(tmp_path, dst, capsys):
    src = saved(llama(), tmp_path / "src")
    save(src, load(src), **config_of(src) | {"hidden_size": 64})
    cast(src, dst, "int4")
    assert capsys.readouterr().out.startswith("not checked: LlamaForCausalLM does not fit")


# Refusals, and the share


def test_quantising_nothing_names_a_block_that_fits(tmp_path, dst, refused, capsys):
    model = llama(hidden_size=192, intermediate_size=192, tie_word_embeddings=True)
    src = saved(model, tmp_path / "src")
    sentence = refused(src, "fp8_block")
    assert "nothing would be quantised" in sentence and "; use --block 64" in sentence
    cast(src, dst, "fp8_block", "--block", 64)
    sizes = {name: tensor.numel() for name, tensor in load(src).items()}
    share = sum(size for name, size in sizes.items() if "_proj" in name) / sum(sizes.values())
    assert f"quantised: {100 * share:.3g}% of the weights\n" in capsys.readouterr().out
    loaded(dst)


def test_or_another_layout(tmp_path, dst, refused):
    src = save(tmp_path / "src", linear("fc", shape=(48, 48)))
    assert refused(src, "mxfp4").endswith("(48 columns are not a multiple of 32); use --to nvfp4")
    assert quantised_layers(load(cast(src, dst, "nvfp4"))) == {"fc"}


def test_or_the_option_that_names_linear_layers(tmp_path, refused):
    src = save(tmp_path / "src", linear("mystery"))
    assert refused(src, "int4").endswith("name the linear layers with --include")


def test_gpt2_has_only_transposed_layers(tmp_path, refused):
    config = transformers.GPT2Config(vocab_size=64, n_embd=128, n_layer=1, n_head=2, n_positions=32)
    sentence = refused(saved(model_of(config), tmp_path / "src"), "int4")
    assert sentence.endswith("(not the weight of a linear layer); use --to bfloat16")


def test_a_class_that_runs_only_in_float32(tmp_path, refused):
    config = transformers.XLNetConfig(vocab_size=64, d_model=128, d_inner=128, n_layer=1, n_head=2)
    sentence = refused(saved(model_of(config, dtype=torch.float32), tmp_path / "src"), "nvfp4")
    assert sentence.endswith("runs only in float32; use --to int4 or --for vllm")


def test_quantised_experts_are_not_decoded_to_suit_transformers(tmp_path, dst, refused):
    src = cast(saved(mixtral(), tmp_path / "plain"), tmp_path / "src", "fp8_block")
    assert refused(src, "nvfp4").endswith("or --for vllm")
    assert "w1" in quantised_layers(load(cast(src, dst, "nvfp4", "--for", "vllm")))


@pytest.mark.parametrize(
    ("layers", "config", "cause"),
    [
        (["q_proj.lora_A", "q_proj.lora_B"], {}, "is a LoRA adapter"),
        (["to_q.lora.down", "to_q.lora.up"], {}, "is a LoRA adapter"),
        (["to_q"], {"_class_name": "UNet2DModel"}, "is a model of diffusers"),
    ],
)
def test_what_nothing_loads_quantised(layers, config, cause, tmp_path, dst, refused):
    src = save(tmp_path / "src", linear(*layers), **config)
    assert cause in refused(src, "fp8_block") and "--to bfloat16" in refused(src, "int4")
    assert {tensor.dtype for tensor in load(cast(src, dst, "float16")).values()} == {torch.half}


# vLLM's rules


def test_deepseeks_joined_layers_are_quantised_both_or_neither(tmp_path, dst):
    src = saved(model_of(deepseek_config(kv_lora_rank=512)), tmp_path / "src")
    assert len(load(src)["model.layers.0.self_attn.kv_a_proj_with_mqa.weight"]) == 576
    pair = {"q_a_proj", "kv_a_proj_with_mqa"}
    assert not pair & quantised_layers(load(cast(src, dst, "fp8_block")))
    for_vllm = cast(src, tmp_path / "vllm", "fp8_block", "--for", "vllm")
    assert pair <= quantised_layers(load(for_vllm))


@pytest.mark.parametrize(
    "group", ["to_q to_k to_v", "in_proj_qkv in_proj_z", "in_proj_b in_proj_a", "wq_a wkv", "w1 w3"]
)
def test_layers_that_vllm_joins_go_together(group, tmp_path, dst):
    layers = [f"attn.{own}" for own in group.split()]
    tensors = linear(*layers, "fc", shape=(16, 16))
    tensors[f"{layers[0]}.weight"] *= 8
    src = save(tmp_path / "src", tensors)
    found = load(cast(src, dst, "nvfp4"))
    assert len({float(found[f"{layer}.weight_global_scale"]) for layer in layers}) == 1
    part = cast(src, tmp_path / "part", "nvfp4", "--skip", layers[-1])
    assert quantised_layers(load(part)) == {"fc"}


def test_layers_that_vllm_keeps_unquantised(tmp_path, dst):
    src = save(tmp_path / "src", linear("attn.indexer.weights_proj", "eh_proj", "fc"))
    assert quantised_layers(load(cast(src, dst, "fp8_block", "--for", "vllm"))) == {"fc"}


def test_stacked_experts_are_ignored_by_the_name_that_vllm_asks_about(tmp_path, dst):
    src = save(tmp_path / "src", linear("fc") | {"mlp.experts.gate_up_proj": randn(2, 128, 128)})
    assert "mlp.experts.0.gate_proj" in section_of(cast(src, dst, "int4"))["ignore"]


def test_the_config_tells_vllm_that_experts_are_no_longer_4_bit(tmp_path, dst):
    src = save(tmp_path / "src", linear("ffn.experts.0.w2"), expert_dtype="fp4")
    assert config_of(cast(src, dst, "fp8_block"))["expert_dtype"] == "fp8"


# Precision


@pytest.mark.parametrize("to", ["bfloat16", "float16", "fp8_block", "mxfp4"])
def test_float32_in_a_narrow_model_stays(to, tmp_path, dst):
    wide = {"ffn.gate.bias": torch.tensor([8.01, 8.02]), "o_proj.weight": randn(128, 128).float()}
    got = load(cast(save(tmp_path / "src", linear("fc1", "fc2") | wide), dst, to))
    assert_same_tensors({name: got[name] for name in wide}, wide)


def test_so_it_does_in_a_model_of_float8(tmp_path, dst):
    bias = {"ffn.gate.bias": torch.tensor([8.01, 8.02])}
    small = cast(save(tmp_path / "src", linear("fc") | bias), tmp_path / "small", "fp8_block")
    got = load(cast(small, dst, "bfloat16"))
    assert got.pop("fc.weight").dtype == torch.bfloat16
    assert_same_tensors(got, bias)


# Names in the config


@pytest.mark.parametrize("name", ["proj", "attn", "attn.q.proj", "a(b", ".*", "attn.[q]_proj"])
def test_a_layer_that_is_left_exempts_no_other(name, tmp_path, dst):
    src = save(tmp_path / "src", linear("attn.q_proj") | linear(name, shape=(2, 200)))
    exempt = section_of(cast(src, dst, "fp8_block"))["modules_to_not_convert"]
    assert should_convert_module("attn.q_proj", exempt)
    assert not should_convert_module(name, exempt)
    ignored = section_of(cast(src, tmp_path / "int4", "int4"))["ignore"]
    patterns = [entry.removeprefix("re:") for entry in ignored if entry.startswith("re:")]
    assert name in ignored and not any(re.match(pattern, "attn.q_proj") for pattern in patterns)
