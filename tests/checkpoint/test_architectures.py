"""Models that differ most, cast and then loaded by transformers: each must still be the model."""

from collections.abc import Callable
from dataclasses import dataclass, field

import pytest
import torch
import transformers
from checkpoints import assert_same_tensors, cast, config_of, load, randn
from tiny_models import (
    ATTENTION,
    CAUSAL,
    MLP,
    SIZES,
    as_with_a_gpu,
    decoded_state,
    deepseek_config,
    loaded,
    mixtral,
    model_of,
    quantised_layers,
    saved,
)

bf16 = torch.bfloat16
TEXT = {"input_ids": torch.arange(3, 15)[None]}
REPLY = {"decoder_input_ids": torch.arange(3, 7)[None]}
VISION = {"hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 1}
VISION |= {"num_attention_heads": 2, "image_size": 8, "patch_size": 4}
SEEING = transformers.AutoModelForImageTextToText


@dataclass(frozen=True)
class Case:
    config: Callable[[], transformers.PreTrainedConfig]
    layers: set[str]  # some of those that every layout must quantise
    kind: type = CAUSAL
    inputs: dict = field(default_factory=TEXT.copy)


def llama4():
    sizes = SIZES | {"intermediate_size": 128, "intermediate_size_mlp": 128}
    return transformers.Llama4TextConfig(**sizes, num_local_experts=2, num_experts_per_tok=2)


def gpt_oss():
    return transformers.GptOssConfig(**SIZES, num_local_experts=2, num_experts_per_tok=2)


def nemotron():
    sizes = SIZES | {"mamba_num_heads": 4, "mamba_head_dim": 64, "n_groups": 1, "chunk_size": 8}
    sizes |= {"ssm_state_size": 62, "n_routed_experts": 2, "moe_intermediate_size": 128}
    sizes |= {"moe_shared_expert_intermediate_size": 128}
    del sizes["num_hidden_layers"]
    return transformers.NemotronHConfig(**sizes, layers_block_type=["mamba", "moe", "attention"])


def mamba():
    sizes = {"vocab_size": 64, "hidden_size": 128, "state_size": 64, "time_step_rank": 128}
    return transformers.MambaConfig(**sizes, num_hidden_layers=1)


def t5():
    return transformers.T5Config(vocab_size=64, d_model=128, d_ff=128, num_layers=1, num_heads=2)


def whisper():
    sizes = {"vocab_size": 64, "d_model": 128, "max_source_positions": 4, "pad_token_id": 0}
    for side in "encoder", "decoder":
        sizes |= {f"{side}_layers": 1, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 128}
    return transformers.WhisperConfig(**sizes, begin_suppress_tokens=None)


def gemma3():
    return transformers.Gemma3Config(
        text_config=SIZES, vision_config=VISION, mm_tokens_per_image=1, image_token_index=5
    )


def llava():
    """transformers renames its layers as it loads them."""
    return transformers.LlavaConfig(
        text_config=transformers.LlamaConfig(**SIZES),
        vision_config=transformers.CLIPVisionConfig(**VISION | {"patch_size": 8}),
        image_token_index=5,
    )


def pix2struct():
    sizes = {"hidden_size": 128, "d_ff": 128}
    text = sizes | {"vocab_size": 64, "num_layers": 1, "num_heads": 2}
    vision = sizes | {"num_hidden_layers": 1, "num_attention_heads": 2, "seq_len": 128}
    vision |= {"patch_embed_hidden_size": 128}
    return transformers.Pix2StructConfig(text_config=text, vision_config=vision)


def ctrl():
    """It changes the dtype of a buffer as it runs."""
    sizes = {"vocab_size": 64, "n_positions": 16, "n_embd": 128, "dff": 128}
    return transformers.CTRLConfig(**sizes, n_layer=1, n_head=2)


def bert():
    return transformers.BertConfig(**SIZES, max_position_embeddings=16)


def clip():
    """Its users call one tower, and not the whole."""
    return transformers.CLIPConfig(text_config=SIZES, vision_config=VISION, projection_dim=128)


PICTURE = {"pixel_values": randn(1, 3, 8, 8)}
CASES = {
    "deepseek": Case(deepseek_config, {"q_b_proj", "o_proj"} | MLP),
    "llama4": Case(llama4, ATTENTION | MLP),
    "gpt_oss": Case(gpt_oss, ATTENTION),
    "nemotron": Case(nemotron, ATTENTION | {"in_proj"}),
    "mamba": Case(mamba, {"in_proj"}),
    "t5": Case(t5, {"q", "k", "v", "o", "wi"}, transformers.AutoModelForSeq2SeqLM, TEXT | REPLY),
    "whisper": Case(
        whisper,
        {"q_proj", "fc1", "fc2"},
        transformers.AutoModelForSpeechSeq2Seq,
        REPLY | {"input_features": randn(1, 80, 8)},
    ),
    "gemma3": Case(gemma3, ATTENTION | MLP, SEEING, TEXT | PICTURE),
    "llava": Case(llava, ATTENTION | MLP, SEEING, TEXT | PICTURE),
    "pix2struct": Case(
        pix2struct,
        {"query", "wi_0"},
        SEEING,
        REPLY | {"flattened_patches": torch.ones(1, 4, 130, dtype=bf16)},
    ),
    "ctrl": Case(ctrl, {"Wq", "dense"}),
    "bert": Case(bert, {"query", "dense"}, transformers.AutoModelForMaskedLM),
    "clip": Case(clip, {"q_proj", "fc1"}, transformers.AutoModel, TEXT | PICTURE),
}


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """Gives a case's folder in float32 or in bfloat16, and makes it only once."""
    root = tmp_path_factory.mktemp("sources")

    def source(name, dtype=bf16):
        folder, case = root / f"{name}-{dtype}", CASES[name]
        if not folder.exists():
            saved(model_of(case.config(), case.kind, dtype), folder)
        return folder

    return source


def distance(got, want):
    return float((got.float() - want.float()).norm() / want.float().norm().clamp(min=1e-9))


@torch.no_grad()
def output(model, inputs):
    """A part is called first where users do that, since packed weights may be decoded lazily."""
    if model.config.is_encoder_decoder:
        options = {"max_new_tokens": 1, "decoder_start_token_id": 1}
        transformers.GenerationMixin.generate(model, **inputs, **options)
    if hasattr(model, "get_text_features"):
        model.get_text_features(**TEXT)
        return model(**inputs).image_embeds
    return model(**inputs).logits


def assert_is_the_model(src, dst, kind=CAUSAL, inputs=TEXT):
    """What transformers makes of `dst` is what we decode, and that is close to the source."""
    source = loaded(src, kind, dtype=bf16)
    decoded = loaded(cast(dst, dst.with_name("decoded"), "float32"), kind, dtype=bf16)
    want = decoded.state_dict()
    for name, tensor in source.state_dict().items():
        module = source.get_submodule(name.rpartition(".")[0])
        is_linear = isinstance(module, torch.nn.Linear) or ".experts." in name
        assert distance(want[name], tensor) <= (0.2 if is_linear else 0), name

    model = loaded(dst, kind)
    assert distance(output(model, inputs), output(decoded, inputs)) < 0.03
    states = [model.state_dict()]
    if config_of(dst)["quantization_config"]["quant_method"] == "fp8":
        with as_with_a_gpu():
            states.append(decoded_state(loaded(dst, kind)))
    for state in states:
        for name in want.keys() & state.keys():
            assert distance(state[name], want[name]) < 0.01, name


@pytest.mark.parametrize(
    ("to", "dtype"), [("fp8_block", bf16), ("int4", bf16), ("nvfp4", torch.float32)], ids=str
)
@pytest.mark.parametrize("name", CASES)
def test_a_quantised_model_is_the_model(name, to, dtype, sources, dst, capsys):
    case, src = CASES[name], sources(name, dtype)
    assert quantised_layers(load(cast(src, dst, to))) >= case.layers
    assert capsys.readouterr().out.startswith("checked: transformers loads it as ")
    assert_is_the_model(src, dst, case.kind, case.inputs)


@pytest.mark.parametrize("name", ["t5", "deepseek", "nemotron"])
def test_a_plain_cast_keeps_in_float32_what_the_class_keeps(name, sources, dst):
    src, kind = sources(name, torch.float32), CASES[name].kind
    want = loaded(src, kind, dtype=torch.float16).state_dict()
    assert_same_tensors(loaded(cast(src, dst, "float16"), kind).state_dict(), want)
    assert {tensor.dtype for tensor in load(dst).values()} == {torch.float16, torch.float32}


def test_a_class_with_another_head_finds_the_layers_that_were_left(tmp_path, dst):
    src = saved(model_of(bert(), transformers.AutoModelForPreTraining), tmp_path / "src")
    cast(src, dst, "fp8_block")
    with as_with_a_gpu():
        model, report = transformers.AutoModel.from_pretrained(dst, output_loading_info=True)
    assert not report["missing_keys"]
    assert torch.equal(model.pooler.dense.weight, load(src)["bert.pooler.dense.weight"])


def test_only_a_model_that_needs_it_is_decoded_as_it_loads(sources, tmp_path):
    for name, is_needed in ("mamba", True), ("bert", False):
        section = config_of(cast(sources(name), tmp_path / name, "int4"))["quantization_config"]
        assert section.get("dequantize", False) == is_needed


def test_a_source_that_has_the_layout_but_does_not_load_is_mended(sources, tmp_path, dst):
    src = cast(sources("mamba"), tmp_path / "src", "int4", "--for", "vllm")
    with pytest.raises(AttributeError):
        loaded(src)
    assert_same_tensors(load(cast(src, dst, "int4")), load(src))
    assert_is_the_model(sources("mamba"), dst)


def test_a_tower_is_quantised_only_on_request(sources, tmp_path, dst):
    src = sources("llava")
    assert "fc1" not in quantised_layers(load(cast(src, tmp_path / "usual", "mxfp4")))
    assert "fc1" in quantised_layers(load(cast(src, dst, "mxfp4", "--include", "vision_tower")))
    assert_is_the_model(src, dst, SEEING, TEXT | PICTURE)


# Experts


@pytest.mark.parametrize(
    ("to", "has_experts"),
    [
        *(("fp8_block", True), ("mxfp4", True), ("int4", True)),
        *(("mxfp8", False), ("nvfp4", False), ("int4_affine", False)),
    ],
)
def test_experts_are_quantised_if_transformers_can_load_them(to, has_experts, tmp_path, dst):
    src, experts = saved(mixtral(), tmp_path / "src"), {"w1", "w2", "w3"}
    want = ATTENTION | experts if has_experts else ATTENTION
    assert quantised_layers(load(cast(src, dst, to))) == want
    assert_is_the_model(src, dst)
    for_vllm = cast(src, tmp_path / "vllm", to, "--for", "vllm")
    assert quantised_layers(load(for_vllm)) == ATTENTION | experts


@pytest.mark.parametrize("pattern", ["w2", "layers.1.*.experts.0"])
@pytest.mark.parametrize("to", ["fp8_block", "int4"])
def test_experts_that_are_skipped_in_part(to, pattern, tmp_path, dst):
    src = saved(mixtral(num_hidden_layers=2), tmp_path / "src")
    tensors = load(cast(src, dst, to, "--skip", pattern))
    assert not quantised_layers(x for x in tensors if "layers.1.block_sparse_moe" in x)
    assert_is_the_model(src, dst)


def test_llama4_gets_its_stacks_back_from_separate_float8_experts(sources, tmp_path, dst):
    src = sources("llama4")
    separate = load(cast(src, tmp_path / "separate", "mxfp8"))
    expert = "model.layers.0.feed_forward.experts.1.up_proj.weight"
    assert separate[expert].dtype == torch.float8_e4m3fn
    got = loaded(cast(tmp_path / "separate", dst, "bfloat16")).state_dict()
    for name, want in loaded(src).state_dict().items():
        assert distance(got[name], want) < 0.04, name


def test_float8_activations_are_not_imitated_before_attention_that_is_not_scaled(tmp_path):
    sizes = {"vocab_size_per_layer_input": 64, "hidden_size_per_layer_input": 16}
    gemma = transformers.Gemma4TextConfig(**SIZES, **sizes, global_head_dim=64)
    for name, config in ("gemma", gemma), ("llama", transformers.LlamaConfig(**SIZES)):
        src = saved(model_of(config), tmp_path / name)
        section = config_of(cast(src, tmp_path / f"{name}-8", "fp8_channel"))["quantization_config"]
        assert section["config_groups"]["group_0"]["input_activations"]["dynamic"]
        assert ("dequantize" in section) == (name == "gemma")
