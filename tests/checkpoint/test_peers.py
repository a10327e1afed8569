"""`typedcopy cast` against the libraries that write and load quantised checkpoints."""

import copy
import json

import pytest
import torch
import transformers
from checkpoints import (
    BY_ROW,
    QUANTISED,
    assert_same_tensors,
    cast,
    config_of,
    cut_small,
    load,
    randn,
    save,
    scattered,
)
from compressed_tensors import ModelCompressor, quantization
from compressed_tensors.entrypoints.convert import FP8BlockDequantizer
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from oracle import assert_same
from tiny_models import ATTENTION, MLP, llama, loaded, quantised_layers
from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor
from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

bf16, e4m3 = torch.bfloat16, torch.float8_e4m3fn
TOKENS = torch.arange(3, 15)[None]


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    cut_small(monkeypatch)


# What they wrote, we decode


def compress(model, groups, **config):
    """As llm-compressor does without calibration data."""
    config = quantization.QuantizationConfig(config_groups=groups, **config)
    quantization.apply_quantization_config(model, config)
    for layer in model.modules():
        scheme = getattr(layer, "quantization_scheme", None)
        if not (scheme and (how := scheme.weights)):
            continue
        weight = layer.weight.detach()
        rows, columns = how.block_structure or (
            len(weight) if how.strategy == "tensor" else 1,
            how.group_size if (how.group_size or 0) > 0 else weight.shape[1],
        )
        low, high = (
            sign * torch.max_pool2d(sign * weight[None], (rows, columns), ceil_mode=True)[0]
            for sign in (-1, 1)
        )
        found = {}
        if how.strategy == "tensor_group":
            found["global_scale"] = generate_gparam(weight.min(), weight.max())
        found["scale"], found["zero_point"] = calculate_qparams(low, high, how, **found)
        for name, value in found.items():
            stored = getattr(layer, f"weight_{name}")
            stored.data = value.reshape(stored.shape).to(stored.dtype)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    return compressor


def group(*targets, **weights):
    return quantization.QuantizationScheme(targets=list(targets or ["Linear"]), weights=weights)


def presets(*names):
    return {name: {name: ["Linear"]} for name in names}


GROUPS = presets("FP8", "FP8_DYNAMIC", "FP8_BLOCK", "W8A8", "W8A16", "W4A16", "W4A16_ASYM")
GROUPS |= presets("MXFP4A16", "MXFP8A16", "NVFP4", "W4AFP8")
GROUPS |= {
    "int4-rows": {"a": group(num_bits=4, strategy="channel", symmetric=False)},
    "int4-tensor": {"a": group(num_bits=4, strategy="tensor")},
    "int8-rows": {"a": group(num_bits=8, strategy="channel")},
    "int8-affine": {"a": group(num_bits=8, group_size=32, symmetric=False)},
    "mixed": {
        "MXFP4A16": ["Linear"],
        "a": group("re:.*[qk]_proj$", num_bits=4, group_size=32),
        "b": group("model.layers.0.self_attn.k_proj", num_bits=4, group_size=64),
        "c": group("re:.*down_proj", type="float", strategy="block", block_structure=[48, 96]),
        "d": group("Embedding", num_bits=8, strategy="channel"),
    },
}
CASES = [(name, bf16) for name in GROUPS]
CASES += [(name, dtype) for name in ("FP8", "W4A16_ASYM") for dtype in (torch.half, torch.float)]


@pytest.mark.parametrize(("name", "dtype"), CASES, ids=lambda x: str(x).removeprefix("torch."))
def test_compressed_tensors_checkpoints_decode_as_it_decodes_them(name, dtype, tmp_path):
    is_ragged = name in ("FP8_BLOCK", "int4-rows", "int4-tensor", "int8-rows")
    model = llama(dtype, intermediate_size=203 if is_ragged else 256)
    names = list(model.state_dict())
    cache = {"num_bits": 8, "type": "float"} if name == "FP8" else None
    groups = copy.deepcopy(GROUPS[name])
    compressor = compress(model, groups, ignore=["lm_head", "re:.*o_proj"], kv_cache_scheme=cache)
    model.save_pretrained(tmp_path / "src")
    compressor.update_config(tmp_path / "src")
    assert sum(tensor.endswith("weight_scale") for tensor in load(tmp_path / "src")) >= 6
    compressor.decompress_model(model)

    src = scattered(tmp_path / "src", tmp_path / "scattered")
    dst = cast(src, tmp_path / "dst", str(dtype).removeprefix("torch."))
    assert_same_tensors(load(dst), {name: model.state_dict()[name] for name in names})
    assert "quantization_config" not in config_of(dst)


@pytest.mark.parametrize("scales", ["float", "ue8m0", "bytes"])
def test_transformers_fp8_checkpoints_decode_as_it_loads_them(scales, tmp_path):
    model = llama()
    scale_fmt = "float" if scales == "float" else "ue8m0"
    how = transformers.FineGrainedFP8Config(weight_block_size=(32, 64), scale_fmt=scale_fmt)
    encoder = Fp8Quantize(transformers.quantizers.AutoHfQuantizer.from_config(how))
    tensors = model.state_dict()
    tensors |= encoder.convert({k: v for k, v in tensors.items() if "_proj" in k})
    if scales == "bytes":
        tensors |= {k: v.view(torch.uint8) for k, v in tensors.items() if "scale" in k}
    assert sum(tensor.dtype == e4m3 for tensor in tensors.values()) == 7
    config = json.loads(model.config.to_json_string())
    src = save(tmp_path / "src", tensors, **config, quantization_config=how.to_dict())
    dst = cast(scattered(src, tmp_path / "scattered"), tmp_path / "dst", "bfloat16")
    assert_same_tensors(load(dst), loaded(src).state_dict())


def test_ragged_blocks_decode_as_compressed_tensors_converts_them(tmp_path):
    tensors = {"a.weight": randn(576, 200, dtype=e4m3)}
    tensors["a.weight_scale_inv"] = randn(5, 2, dtype=torch.float32)
    section = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    src = save(tmp_path / "src", tensors, text_config={"quantization_config": section})
    dst = cast(src, tmp_path / "dst", "bfloat16")
    assert_same_tensors(load(dst), FP8BlockDequantizer().process(tensors))
    assert config_of(dst) == {"text_config": {}}


def test_fp8_with_stacked_and_4_bit_experts_decodes_as_in_transformers(tmp_path):
    exponents = (120 + torch.arange(12, dtype=torch.uint8)).view(torch.float8_e8m0fnu)
    stack, stack_scales = randn(3, 256, 256, dtype=e4m3), exponents.float().view(3, 2, 2)
    nibbles = torch.arange(-96, 96, dtype=torch.int8).view(4, 48)
    tensors = {"experts.down_proj": stack, "experts.down_proj_scale_inv": stack_scales}
    tensors |= {"experts.0.w1.weight": nibbles, "experts.0.w1.scale": exponents.view(4, 3)}
    section = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    src = save(tmp_path / "src", tensors, quantization_config=section, expert_dtype="fp4")
    decode = Fp8Dequantize(None)._dequantize_one
    want = {"experts.down_proj": decode(stack, stack_scales, bf16)}
    want["experts.0.w1.weight"] = decode(nibbles, exponents.view(4, 3), bf16)
    assert_same_tensors(load(cast(src, tmp_path / "dst", "bfloat16")), want)
    assert config_of(tmp_path / "dst") == {}


@pytest.mark.parametrize("blocks", [3, 130])
def test_gpt_oss_decodes_as_in_transformers(blocks, tmp_path):
    generator = torch.Generator().manual_seed(0)
    codes = torch.randint(256, (2, 10, blocks, 16), generator=generator).byte()
    scales = torch.randint(100, 140, (2, 10, blocks), generator=generator).byte()
    shards = {"experts.down_proj_blocks": codes}, {"experts.down_proj_scales": scales}
    src = save(tmp_path / "src", *shards, quantization_config={"quant_method": "mxfp4"})
    want = {"experts.down_proj": convert_moe_packed_tensors(codes, scales)}
    assert_same_tensors(load(cast(src, tmp_path / "dst", "bfloat16")), want)


@pytest.mark.parametrize("where", ["hf_quant_config.json", "config.json"])
def test_modelopt_decodes_as_torchao_does(where, tmp_path, capsys):
    factor = torch.tensor(0.00123)
    theirs = NVFP4Tensor.to_nvfp4(randn(96, 128), per_tensor_scale=factor)
    tensors = {"a.weight": theirs.qdata, "a.weight_scale": theirs.scale, "a.weight_scale_2": factor}
    tensors |= {"k_proj.weight": randn(8, 16, dtype=e4m3), "k_proj.weight_scale": 2 * factor}
    tensors |= {"a.input_scale": torch.tensor(3.0), "attn.k_proj.k_scale": torch.tensor(2.0)}
    algorithms = {"a": {"quant_algo": "NVFP4"}, "k_proj": {"quant_algo": "FP8"}}
    section = {"quant_algo": "MIXED_PRECISION", "quantized_layers": algorithms}
    src = save(tmp_path / "src", tensors)
    key = "quantization_config" if where == "config.json" else "quantization"
    (src / where).write_text(json.dumps({key: section}))
    want = {"a.weight": theirs.dequantize(bf16)}
    want["k_proj.weight"] = (tensors["k_proj.weight"].float() * 2 * factor).to(bf16)
    dst = cast(src, tmp_path / "dst", "bfloat16")
    assert_same_tensors(load(dst), want)
    assert sorted(path.name for path in dst.iterdir()) == ["config.json", "model.safetensors"]
    assert "dropped (scales of activations): a.input_scale, attn" in capsys.readouterr().out


# What we wrote, transformers loads


def assert_loads_as_we_decode(model, to, folder, *options):
    """Returns the quantised tensors."""
    model.save_pretrained(folder / "src", max_shard_size="100KB")
    small = cast(folder / "src", folder / "small", to, *options)
    back = cast(small, folder / "back", "bfloat16")
    with torch.no_grad():
        models = loaded(small), loaded(back), model
        theirs, ours, original = (each(TOKENS).logits for each in models)
    if to in BY_ROW:  # whose activations are quantised too
        assert 0 < (theirs - ours).norm() < 0.08 * ours.norm()
    else:
        assert_same(theirs, ours)
    assert torch.cosine_similarity(ours.float(), original.float(), -1).mean() > 0.9
    return load(small)


@pytest.mark.parametrize("is_tied", [False, True], ids=["own-head", "tied-head"])
@pytest.mark.parametrize("to", QUANTISED)
def test_transformers_loads_every_kind(to, is_tied, tmp_path):
    tensors = assert_loads_as_we_decode(llama(tie_word_embeddings=is_tied), to, tmp_path)
    assert quantised_layers(tensors) == ATTENTION | MLP


@pytest.mark.parametrize(
    ("to", "options", "left"),
    [
        ("fp8_block", [], MLP),
        ("int4_affine", [], {"down_proj"}),
        ("int4", ["--block", 16, "--skip", "self_attn.[qk]_proj"], ATTENTION - {"o_proj"}),
        ("mxfp4", ["--skip", "re:up_proj$"], MLP),
    ],
)
def test_what_is_left_is_named_and_loads(to, options, left, tmp_path, capsys):
    tensors = assert_loads_as_we_decode(llama(intermediate_size=208), to, tmp_path, *options)
    assert quantised_layers(tensors) == (ATTENTION | MLP) - left
    section = config_of(tmp_path / "small")["quantization_config"]
    ignored = section.get("ignore") or section["modules_to_not_convert"]
    shown = capsys.readouterr().out
    for name in left:
        assert f"{name}.weight" in shown and any(layer.endswith(name) for layer in ignored)
