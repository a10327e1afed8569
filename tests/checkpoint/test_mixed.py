"""`--layer`, declared formats as types, and experts that are stored in stacks."""

import pytest
import torch
import transformers
from checkpoints import cast, config_of, cut_small, load, randn, save, small_model
from oracle import assert_same
from processes import TESTS
from tiny_models import SIZES, deepseek_config, llama, loaded, mixtral, model_of, saved

import typedcopy
from typedcopy import checkpoints

TOKENS = torch.arange(3, 15)[None]
FORMATS, TYPES = TESTS / "fixtures/formats.yaml", TESTS / "fixtures/types.yaml"


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    cut_small(monkeypatch)


@torch.no_grad()
def assert_runs_as_we_decode(folder, original):
    model, back = loaded(folder), loaded(cast(folder, folder.parent / "back", "bfloat16"))
    got, want = model(TOKENS).logits.float(), back(TOKENS).logits.float()
    assert (got - want).norm() < 0.1 * want.norm()
    assert torch.cosine_similarity(got, original(TOKENS).logits.float(), -1).mean() > 0.9
    state = model.state_dict()  # which the first call has decoded
    for name, tensor in back.state_dict().items():
        assert_same(state[name], tensor)


def changes(summary):
    (line,) = (x for x in summary.lines if x.startswith("tensors: "))
    return {x.split(" -> ")[1]: int(x.split()[0]) for x in line[9:].split(", ") if " -> " in x}


@pytest.mark.parametrize(
    ("to", "layer", "want"),
    [
        ("fp8_channel", {"mlp": "int4"}, {"float8_e4m3fn/1xall": 4, "int4/1x128": 3}),
        ("nvfp4", {"down_proj": "fp8_block"}, {"nvfp4": 6, "float8_e4m3fn/128x128": 1}),
        ("int8", {"mlp": "mxfp4", "up_proj": "bf16"}, {"int8/1xall": 4, "mxfp4": 1}),
        ("bf16", {"re:(?=.*mlp).*proj": "int4_affine"}, {"int4_affine/1x128": 3}),
        ("int4", {"layers": "mxfp8", "o_proj": "int8"}, {"mxfp8": 6, "int8/1xall": 1}),
    ],
)
def test_a_mixed_model_runs(to, layer, want, tmp_path, dst):
    src = saved(model := llama(), tmp_path / "src")
    assert changes(checkpoints.cast(src, dst, to, layer=layer)) == want
    assert_runs_as_we_decode(dst, model)
    transformers.AutoModel.from_pretrained(dst)(TOKENS)  # whose layers have other names


@pytest.mark.parametrize(
    ("to", "experts"), [("int8", "int4"), ("int4", "fp8_channel"), ("nvfp4", "int8")]
)
@pytest.mark.parametrize("make", [mixtral, lambda: model_of(deepseek_config())], ids=["a", "b"])
def test_experts_in_one_type_and_the_rest_in_another(make, to, experts, tmp_path, dst):
    src = saved(model := make(), tmp_path / "src")
    summary = checkpoints.cast(src, dst, to, layer=f"experts={experts}")
    assert not [name for name in summary.left if "experts" in name] and len(changes(summary)) == 2
    assert_runs_as_we_decode(dst, model)


def test_a_plain_type_for_a_layer(tmp_path, dst):
    src = small_model(tmp_path / "src")
    found = load(cast(src, dst, "fp16", "--layer", "norm=float32"))
    assert found.pop("norm.weight").dtype == torch.float32
    assert {tensor.dtype for tensor in found.values()} == {torch.half}


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ("v_proj=int8", "vLLM joins them"),
        ("w2=fp8_channel", "the experts of a layer need one type"),
        ("layers.0.*.experts=fp8_channel", "transformers gives all experts one type"),
        ("experts=nvfp4", "(transformers cannot load experts in this layout); use --for vllm"),
        ("lm_head=int8", "(a head); name it with --include too"),
        ("norm=int8", "nothing that --layer norm=int8 picks is a matrix"),
        ("nothing=int8", "--layer nothing matches no tensor"),
        ("o_proj=int5", "int5 is not a type"),
        ("o_proj", "it must be PATTERN=TYPE"),
    ],
)
def test_a_rule_that_cannot_be_followed(rule, words, tmp_path, refused):
    src = saved(mixtral(num_hidden_layers=2), tmp_path / "src")
    assert words in refused(src, "int4", "--layer", rule)


def test_a_model_that_is_decoded_as_it_loads_has_one_type(tmp_path, refused):
    config = transformers.T5Config(d_model=128, d_ff=128, num_layers=1, vocab_size=64)
    src = saved(model_of(config, transformers.AutoModelForSeq2SeqLM), tmp_path / "src")
    assert "all its linear layers for one type" in refused(src, "int4", "--layer", "wi=int8")


# Declared formats


def check_declared(path, name, tmp_path, **options):
    src = saved(model := llama(), tmp_path / "src")
    dst = cast(src, tmp_path / "dst", "int8", "--layer", f"mlp={name}", "--declarations", path)
    weight = "model.layers.0.mlp.up_proj.weight"
    want = getattr(typedcopy.load(path).formats, name).fake_quantize(load(src)[weight], **options)
    assert checkpoints.open(dst).read(weight).equal(want)
    return dst, model


@pytest.mark.parametrize(
    ("name", "options"), [("bytes", {"search": True}), ("twos_complement", {})]
)
def test_a_declared_format_keeps_its_values(name, options, tmp_path):
    assert_runs_as_we_decode(*check_declared(FORMATS, name, tmp_path, **options))


def test_a_declared_format_of_a_declared_type(tmp_path):
    check_declared(TYPES, "int2", tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        "element: Char, block: 32, scale: source, zero_point: true",
        "element: Int4, block: 16, scale: BFloat16, zero_point: true",
        "element: Float8_e4m3fn, block: 64, scale: source",
        "element: Char, fraction_bits: 6, block: 32, scale: Float8_e8m0fnu",
    ],
)
def test_each_other_kind_of_declared_format(text, tmp_path):
    (path := tmp_path / "own.yaml").write_text(f"formats:\n  own: {{{text}}}\n")
    assert_runs_as_we_decode(*check_declared(path, "own", tmp_path))


def test_a_declared_format_like_a_shipped_one_gets_its_layout(tmp_path, dst):
    text = "formats:\n  own: {element: Float4_e2m1fn, block: 32, scale: Float8_e8m0fnu}\n"
    (path := tmp_path / "own.yaml").write_text(text)
    cast(small_model(tmp_path / "src"), dst, "own", "--declarations", path)
    assert config_of(dst)["quantization_config"]["format"] == "mxfp4-pack-quantized"


@pytest.mark.parametrize(
    ("name", "cause"), [("listed", "neither integers nor"), ("two_sided_global", "a global scale")]
)
def test_a_declared_format_that_no_layout_holds(name, cause, tmp_path, refused):
    assert cause in refused(small_model(tmp_path / "src"), name, "--declarations", FORMATS)


# Stacks


@pytest.mark.parametrize("skip", [[], ["layers.1"]])
def test_gpt_oss_gets_its_own_layout(skip, tmp_path, dst):
    sizes = SIZES | {"num_hidden_layers": 2, "intermediate_size": 96}
    model = model_of(transformers.GptOssConfig(**sizes, num_local_experts=2, num_experts_per_tok=2))
    summary = checkpoints.cast(src := saved(model, tmp_path / "src"), dst, "mxfp4", skip=skip)
    assert len(summary.quantised) == (2 if skip else 4)
    assert config_of(dst)["quantization_config"]["quant_method"] == "mxfp4"
    name = "model.layers.0.mlp.experts.down_proj"
    assert load(dst)[f"{name}_blocks"].shape == (2, 128, 3, 16)
    want = typedcopy.formats.mxfp4.fake_quantize(load(src)[name].mT, scale_rounding="even").mT
    assert checkpoints.open(dst).read(name).equal(want)
    assert_runs_as_we_decode(dst, model)

    again = config_of(cast(dst, tmp_path / "again", "mxfp4"))["quantization_config"]
    assert not [name for name in again["modules_to_not_convert"] if "experts" in name]


@pytest.mark.parametrize("to", ["int4", "fp8_block", "nvfp4"])
def test_stacks_are_cut_if_the_loader_stacks_them_again(to, tmp_path, dst):
    config = transformers.Qwen3MoeConfig(
        **SIZES, num_experts=3, num_experts_per_tok=2, moe_intermediate_size=256
    )
    (model := model_of(config)).save_pretrained(tmp_path / "src", save_original_format=False)
    stack = "model.layers.0.mlp.experts.gate_up_proj"
    assert load(tmp_path / "src")[stack].shape == (3, 512, 128)
    summary = checkpoints.cast(tmp_path / "src", dst, to)
    if to == "nvfp4":  # in which transformers cannot load experts
        assert stack in summary.left and stack in load(dst)
    else:
        assert len([name for name in summary.quantised if "experts" in name]) == 9
    assert_runs_as_we_decode(dst, model)
    got, want = loaded(dst).state_dict()[stack], model.state_dict()[stack]
    assert (got - want).norm() < 0.15 * want.norm()


def test_a_quantised_stack_of_llama4_is_cut(tmp_path, dst):
    codes, scales = randn(2, 128, 256, dtype=torch.float8_e4m3fn), randn(2, 1, 256).float().abs()
    tensors = {"a.experts.gate_up_proj": codes, "a.experts.gate_up_proj_scale": scales}
    config = {"text_config": {"model_type": "llama4_text"}}
    src = save(
        tmp_path / "src", tensors, quantization_config={"quant_method": "fbgemm_fp8"}, **config
    )
    got = checkpoints.open(cast(src, dst, "int8")).read("a.experts.1.up_proj.weight", torch.float32)
    want = (codes.float() * scales)[1, :, 128:].T
    assert (got - want).norm() < 0.01 * want.norm()
