"""Layouts whose writers are no test dependency. Each source is built as that tool builds it."""

import json

import pytest
import torch
from checkpoints import assert_same_tensors, cast, config_of, load, metadata_of, randn, save
from safetensors.torch import save_file

from typedcopy import formats

E4M3 = torch.float8_e4m3fn
CODES, SCALE = randn(6, 64, dtype=E4M3), torch.tensor(0.0123)
NOTE = {"format": "float8_e4m3fn"}


def as_tensor(note):
    return torch.tensor(list(json.dumps(note).encode()), dtype=torch.uint8)


def in_header(note):
    return {"_quantization_metadata": json.dumps({"format_version": "1.0", "layers": {"a": note}})}


@pytest.mark.parametrize(
    ("others", "metadata"),
    [
        (
            {"a.scale_weight": SCALE, "a.scale_input": SCALE + 1, "m.scaled_fp8": torch.zeros(2)},
            None,
        ),
        ({"a.scale_weight": SCALE[None]}, None),
        ({"a.weight_scale": SCALE, "a.input_scale": SCALE + 1}, in_header(NOTE)),
        ({"a.weight_scale": SCALE, "a.comfy_quant": as_tensor(NOTE)}, None),
    ],
    ids=["marked", "unmarked", "header", "tensor"],
)
def test_comfyui(others, metadata, tmp_path):
    plain = {"a.bias": randn(6), "b.weight": randn(2, 2, dtype=E4M3)}
    save_file({"a.weight": CODES} | plain | others, src := tmp_path / "a.safetensors", metadata)
    dst = cast(src, tmp_path / "dst", "float32")
    want = {"a.weight": CODES.float() * SCALE} | {k: v.float() for k, v in plain.items()}
    assert_same_tensors(load(dst), want)
    assert "_quantization_metadata" not in metadata_of(dst / "a.safetensors")


@pytest.mark.parametrize("is_in_header", [False, True])
@pytest.mark.parametrize(
    ("note", "scales", "words"),
    [
        ({"format": "nvfp4"}, {"a.weight_scale": SCALE}, "format='nvfp4' for a"),
        (NOTE | {"convrot": True}, {"a.weight_scale": SCALE}, "the unknown option convrot"),
        (NOTE, {}, "a.weight_scale is missing"),
        (NOTE, {"a.weight_scale": torch.ones(6)}, "a.weight_scale is float32 [6]"),
    ],
)
def test_what_is_unknown_of_comfyui(note, scales, words, is_in_header, tmp_path, refused):
    tensors = (
        {"a.weight": CODES} | scales | ({} if is_in_header else {"a.comfy_quant": as_tensor(note)})
    )
    save_file(tensors, src := tmp_path / "a.safetensors", in_header(note) if is_in_header else None)
    assert words in refused(src)


def mistral(folder, scales, **section):
    folder.mkdir()
    tensors = {"wq.weight": CODES, "wq.qscale_weight": scales, "wq.qscale_act": torch.tensor(2.0)}
    save_file(tensors, folder / "consolidated.safetensors")
    params = {"dim": 64, "quantization": {"qformat_weight": "fp8_e4m3"} | section}
    (folder / "params.json").write_text(json.dumps(params))
    return folder


@pytest.mark.parametrize("grid", [(1, 1), (3, 2)])
def test_mistral(grid, tmp_path, dst):
    scales, (rows, columns) = randn(*grid).abs(), (6 // grid[0], 64 // grid[1])
    block = {"qscheme_weight": "BLOCK", "block_size_out": rows, "block_size_in": columns}
    src = mistral(tmp_path / "src", scales, **(block if grid != (1, 1) else {}))
    want = {"wq.weight": CODES.float() * scales.float().kron(torch.ones(rows, columns))}
    assert_same_tensors(load(cast(src, dst, "float32")), want)
    assert json.loads((dst / "params.json").read_text()) == {"dim": 64}
    assert_same_tensors(load(cast(src / "consolidated.safetensors", tmp_path / "b", "fp32")), want)

    small = cast(src, tmp_path / "small", "int8")
    assert json.loads((small / "params.json").read_text()).keys() == {"dim", "quantization_config"}
    back = load(cast(small, tmp_path / "back", "float32"))["wq.weight"]
    torch.testing.assert_close(back, want["wq.weight"], atol=0.05, rtol=0)


def test_what_is_unknown_of_mistral(tmp_path, refused):
    src = mistral(tmp_path / "src", SCALE, qformat_weight="int4")
    assert refused(src) == "src/params.json has the unknown layout qformat_weight='int4'"


def test_fbgemm(tmp_path, dst):
    rows, stack, outputs = randn(6, 1).float(), randn(2, 5, 5, dtype=E4M3), randn(2, 5).float()
    tensors = {"a.weight": CODES, "a.weight_scale": rows}
    tensors |= {"experts.gate_up_proj": stack, "experts.gate_up_proj_scale": outputs[:, None]}
    tensors |= {
        "experts.down_proj": stack.clone(),
        "experts.down_proj_scale": 2 * outputs[..., None],
    }
    section = {"quant_method": "fbgemm_fp8", "activation_scale_ub": 1200.0}
    src = save(tmp_path / "src", tensors, quantization_config=section)
    want = {
        "a.weight": CODES.float() * rows,
        "experts.gate_up_proj": stack.float() * outputs[:, None],
    }
    want["experts.down_proj"] = 2 * want["experts.gate_up_proj"]
    assert_same_tensors(load(cast(src, dst, "float32")), want)
    assert config_of(dst) == {}


def test_modelopts_mxfp8(tmp_path, dst):
    codes, scales = formats.mxfp8.quantize(randn(6, 64))
    tensors = {"a.weight": codes, "a.weight_scale": scales.view(torch.uint8)}
    src = save(tmp_path / "src", tensors, quantization_config={"quant_algo": "MXFP8"})
    want = codes.float() * scales.float().repeat_interleave(32, 1)
    assert_same_tensors(load(cast(src, dst, "float32")), {"a.weight": want})


@pytest.mark.parametrize("shape", [(3, 32), (3, 1, 32, 1)])
@pytest.mark.parametrize(
    "block",
    [{"group_size": 2}, {"config_groups": {"group_0": {"weights": {"block_structure": [2, 2]}}}}],
)
def test_modelopts_blocks(block, shape, tmp_path, dst):
    scales = randn(3, 32).float()
    tensors = {"a.weight": CODES, "a.weight_scale": scales.view(shape)}
    src = save(tmp_path / "src", tensors, quantization_config={"quant_algo": "FP8_PB_WO"} | block)
    want = CODES.float() * scales.kron(torch.ones(2, 2))
    assert_same_tensors(load(cast(src, dst, "float32")), {"a.weight": want})
