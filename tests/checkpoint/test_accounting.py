"""Every tensor of a source is decoded, copied or refused, and what is written can be read."""

import json
import time
from collections import Counter

import pytest
import torch
import transformers
from checkpoints import QUANTISED, assert_same_tensors, cast, config_of, load, randn, save
from safetensors.torch import save_file
from tiny_models import SIZES, llama, model_of, saved

from typedcopy import formats
from typedcopy._checkpoint.layouts import contents
from typedcopy._checkpoint.storage import files, source

e4m3, e8m0 = torch.float8_e4m3fn, torch.float8_e8m0fnu
FP8 = {"quant_method": "fp8", "weight_block_size": [128, 128]}
CODES, SCALE = torch.full((2, 2), 448.0).to(e4m3), torch.tensor(2.0**-10)


# Neighbours


@pytest.mark.parametrize(
    ("weight", "neighbour"),
    [
        ("wq.weight", "wq.qscale_weight"),  # Mistral
        ("wq.weight._data", "wq.weight._scale"),  # quanto
        ("wq.weight", "wq.weight_scale"),
        ("wq.weight", "wq.scale"),
        ("wq.weight", "wq.alpha"),
        ("experts.w1", "experts.w1_scale"),
    ],
)
@pytest.mark.parametrize("codes", [CODES, torch.ones(2, 2, dtype=torch.int8)], ids=["e4m3", "int8"])
def test_codes_beside_a_tensor_that_nothing_explains(codes, weight, neighbour, tmp_path, refused):
    assert neighbour in refused(save(tmp_path / "src", {weight: codes, neighbour: SCALE}))


def test_mistrals_scale_under_an_fp8_config(tmp_path, dst):
    tensors = {"wq.weight": CODES, "wq.qscale_weight": SCALE, "wq.qscale_act": 3 * SCALE}
    src = save(tmp_path / "src", tensors, quantization_config={"quant_method": "fp8"})
    want = {"wq.weight": torch.full((2, 2), 0.4375)}
    assert_same_tensors(load(cast(src, dst, "float32")), want)


def test_float8_with_no_scale_is_plain(tmp_path, dst):
    tensors = {"fc.weight": CODES, "fc.bias": randn(2), "norm.scale": randn(2, dtype=e4m3)}
    got = load(cast(save(tmp_path / "src", tensors), dst, "bfloat16"))
    assert_same_tensors(got, {name: tensor.bfloat16() for name, tensor in tensors.items()})


def test_a_single_file_of_modelopt_may_be_swizzled(tmp_path, refused):
    codes, scales, factor = formats.nvfp4.quantize(randn(128, 64))
    tensors = {"fc.weight": codes.view(torch.uint8), "fc.weight_scale": scales}
    tensors["fc.weight_scale_2"] = factor
    section = json.dumps({"quant_method": "modelopt", "quant_algo": "NVFP4"})
    save_file(tensors, tmp_path / "a.safetensors", {"quantization_config": section})
    assert "whether their NVFP4 scales are swizzled" in refused(tmp_path / "a.safetensors")


def test_a_learned_vector_is_no_scale_of_activations(tmp_path, dst):
    learned = {
        "attn.q_scale": randn(64),
        "attn.k_scale": randn(2, 64),
        "fc.input_scale": randn(128),
    }
    src = save(tmp_path / "src", learned | {"fc.weight": randn(128, 128)})
    got = load(cast(cast(src, tmp_path / "small", "fp8_block"), dst, "bfloat16"))
    assert_same_tensors({name: got[name] for name in learned}, learned)


# Weights that have the layout already


def test_int4_whose_shape_is_int32_is_copied(tmp_path, dst):
    first = cast(saved(llama(), tmp_path / "plain"), tmp_path / "first", "int4")
    tensors = {k: v.int() if k.endswith("_shape") else v for k, v in load(first).items()}
    for name in (name for name in tensors if name.endswith("_packed")):
        tensors[name] = tensors[name] & 0x11111111 | 0x66666666  # no quantiser of ours picks these
    src = save(tmp_path / "src", tensors, **config_of(first))
    assert_same_tensors(load(cast(src, dst, "int4")), tensors)


@pytest.mark.parametrize("dtype", [e8m0, torch.uint8, torch.float32], ids=str)
def test_fp8_whose_scales_are_powers_of_two_is_copied(dtype, tmp_path, dst):
    scales = torch.tensor([[0.25]])
    if dtype != torch.float32:
        scales = scales.to(e8m0).view(dtype)
    kept = {"fc1.weight": randn(128, 128, dtype=e4m3), "fc1.weight_scale_inv": scales}
    new = randn(128, 128, dtype=torch.half)
    new[0, 0] = 65504
    section = FP8 | {"scale_fmt": "ue8m0"}
    src = save(tmp_path / "src", kept | {"fc2.weight": new}, quantization_config=section)
    got = load(cast(src, dst, "fp8_block"))
    assert_same_tensors({name: got[name] for name in kept}, kept)
    assert config_of(dst)["quantization_config"]["scale_fmt"] == "ue8m0"
    assert got["fc2.weight_scale_inv"].dtype == dtype
    back = load(cast(dst, tmp_path / "back", "float16"))["fc2.weight"]
    assert back[0, 0] == 65504 and (back - new).abs().max() <= 0.25


def test_the_experts_of_gpt_oss_are_copied(tmp_path, dst):
    config = transformers.GptOssConfig(**SIZES, num_local_experts=2, num_experts_per_tok=2)
    plain = saved(model_of(config), tmp_path / "plain")
    tensors = load(plain)
    for name in [name for name in tensors if name.endswith("_proj")]:
        codes, scales = formats.mxfp4.quantize(tensors.pop(name).mT.contiguous())
        tensors[f"{name}_blocks"] = codes.view(torch.uint8).unflatten(-1, (-1, 16))
        tensors[f"{name}_scales"] = scales.view(torch.uint8)
    section = {"quant_method": "mxfp4", "modules_to_not_convert": ["lm_head"]}
    src = save(tmp_path / "src", tensors, **config_of(plain), quantization_config=section)
    assert_same_tensors(load(cast(src, dst, "mxfp4")), tensors)
    assert config_of(dst) == config_of(src)


def test_nvfp4_from_modelopt_keeps_its_codes(tmp_path, dst):
    codes, scales, factor = formats.nvfp4.quantize(randn(16, 64), global_scale=0.25)
    tensors = {"fc.weight": codes.view(torch.uint8), "fc.weight_scale": scales}
    tensors["fc.weight_scale_2"] = factor
    src = save(tmp_path / "src", tensors, quantization_config={"quant_algo": "NVFP4"})
    want = {"fc.weight_packed": tensors["fc.weight"], "fc.weight_scale": scales}
    want["fc.weight_global_scale"] = torch.tensor([4.0])
    assert_same_tensors(load(cast(src, dst, "nvfp4")), want)


# Whatever it writes, it reads


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("to", QUANTISED)
def test_the_largest_values_of_a_dtype(to, dtype, tmp_path):
    weight = torch.zeros(128, 128, dtype=getattr(torch, dtype))
    largest = torch.finfo(weight.dtype).max
    for row, parts in enumerate([(1, 0), (-1, 0), (-63000 / 65504, 0), (1, -1), (0.9, -0.3)]):
        weight[row, :2] = largest * torch.tensor(parts, dtype=torch.float64)
    save_file({"fc.weight": weight}, tmp_path / "a.safetensors")
    small = cast(tmp_path / "a.safetensors", tmp_path / "b.safetensors", to)
    back = load(cast(small, tmp_path / "back", dtype))["fc.weight"]
    assert (back.double() - weight.double()).abs().max() <= 0.26 * largest


@pytest.mark.parametrize("to", QUANTISED)
def test_plain_bytes_that_were_left(to, tmp_path, dst):
    left = {"embed_tokens.weight": CODES, "mlp.experts.w1": randn(2, 4, 4, dtype=e4m3)}
    left |= {"norm.weight": randn(4, dtype=e4m3), "table.weight": torch.ones(2, 2).to(torch.int8)}
    left |= {"o_proj.weight": randn(128, 128, dtype=e4m3)}
    src = save(tmp_path / "src", left | {"fc.weight": randn(128, 128)})
    got = load(cast(cast(src, tmp_path / "small", to, "--skip", "o_proj"), dst, "float32"))
    del got["fc.weight"]
    assert_same_tensors(got, {k: v.float() if v.dtype == e4m3 else v for k, v in left.items()})


# Large configs


@pytest.mark.parametrize(("count", "target"), [(600, "re:{}$"), (16000, "{}")])
def test_a_config_with_many_targets(count, target, tmp_path):
    """To compile each pattern again for each layer, or to search the names, would take minutes."""
    layers = [f"layers_{index}_fc" for index in range(count)]
    tensors = {f"{layer}.weight": CODES.clone() for layer in layers}
    tensors |= {f"{layer}.weight_scale": torch.ones(1) for layer in layers[1:]}
    tensors[f"{layers[0]}.weight_scale"] = torch.ones(2, 1)
    targets = [target.format(layer) for layer in layers]
    groups = {
        "a": {"targets": targets[:1], "weights": {"type": "float", "strategy": "channel"}},
        "b": {"targets": targets[1:], "weights": {"type": "float", "strategy": "tensor"}},
    }
    section = {"quant_method": "compressed-tensors", "config_groups": groups}
    src = save(tmp_path / "src", tensors, quantization_config=section)
    start = time.process_time()
    weights = contents.of(source.read(files.in_folder(src))).weights
    assert time.process_time() - start < 5
    assert Counter(str(weight).partition("/")[2] for weight in weights) == {
        "1xall": 1,
        "allxall": count - 1,
    }
