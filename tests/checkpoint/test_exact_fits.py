"""A source whose values the new layout can hold gains no error."""

import pytest
import torch
from checkpoints import BY_ROW, cast, cut_small, load, randn, save

from typedcopy import checkpoints, formats

NAMES = "a.q_proj.weight", "a.k_proj.weight"  # which share a global scale
E4M3 = torch.float8_e4m3fn


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    cut_small(monkeypatch)


def values(folder):
    model = checkpoints.open(folder)
    return torch.cat([model.read(name, torch.float32) for name in model])


def mxfp4_source(folder, exponents):
    """Half blocks have every largest code, and blocks have `exponents` different scales."""
    random, tensors = torch.Generator().manual_seed(0), {}
    for name in NAMES:
        tops = torch.randint(1, 9, (128, 16, 1), generator=random)
        magnitudes = torch.randint(840, (128, 16, 16), generator=random) % tops
        codes = (magnitudes + 8 * torch.randint(2, magnitudes.shape, generator=random)).flatten(1)
        scales = (100 + torch.randint(exponents, (128, 8), generator=random)).byte()
        packed = (codes[:, ::2] | codes[:, 1::2] << 4).byte()
        tensors[name] = formats.mxfp4.dequantize(packed, scales)
    small = cast(save(folder / "plain", tensors), folder / "mxfp4", "mxfp4")
    assert values(small).equal(values(folder / "plain"))
    return small


@pytest.mark.parametrize(
    ("to", "exponents"),
    [("nvfp4", 18), ("fp8_block", 15), ("fp8_channel", 15), ("mxfp8", 50), ("int8", 4)],
)
def test_mxfp4_stays_exact(to, exponents, tmp_path, dst):
    src = mxfp4_source(tmp_path, exponents)
    assert values(cast(src, dst, to)).equal(values(src))


@pytest.mark.parametrize("to", ["nvfp4", "fp8_block", "fp8_channel"])
def test_exponents_too_far_apart_lose_only_the_smallest_values(to, tmp_path, dst):
    src = mxfp4_source(tmp_path, 40)
    change = values(cast(src, dst, to)) - values(src)
    assert 0 < change.norm() < 1e-4 * values(src).norm()


@pytest.mark.parametrize(
    ("first", "then"),
    [
        (["mxfp8"], ["fp8_block"]),
        (["mxfp8"], ["fp8_channel"]),
        (["fp8_block"], ["fp8_block", "--block", 32]),
        (["int4"], ["int4", "--block", 32]),
    ],
    ids=str,
)
def test_other_sources_that_fit(first, then, tmp_path, dst):
    plain = save(tmp_path / "plain", {"fc.weight": randn(200, 256).abs() + 0.01})
    src = cast(plain, tmp_path / "src", *first, "--for", "vllm")  # which takes ragged blocks
    assert values(cast(src, dst, *then, "--for", "vllm")).equal(values(src))


@pytest.mark.parametrize("to", ["fp8_channel", "fp8_block"])
def test_one_scale_for_a_tensor_is_repeated(to, tmp_path, dst):
    tensors = {"fc.weight": randn(256, 256, dtype=E4M3), "fc.weight_scale": torch.tensor(0.0123)}
    src = save(tmp_path / "src", tensors, quantization_config={"quant_method": "fp8"})
    assert values(cast(src, dst, to)).equal(values(src))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.half, torch.float32], ids=str)
@pytest.mark.parametrize("to", BY_ROW)
def test_a_row_has_the_least_scale_under_which_nothing_saturates(to, dtype, tmp_path, dst):
    weight = (randn(30, 9000, dtype=torch.float32) * torch.logspace(-4, 2, 30)[:, None]).to(dtype)
    stored = load(cast(save(tmp_path / "src", {"fc.weight": weight}), dst, to))
    codes, scales = stored["fc.weight"], stored["fc.weight_scale"]
    assert scales.dtype == dtype and scales.shape == (30, 1)
    low, high = (-128, 127) if to == "int8" else (-448, 448)
    least = torch.maximum(weight.float() / low, weight.float() / high).amax(1, keepdim=True)
    assert (scales >= least).all() and (scales.nextafter(0 * scales) < least).all()
    ratios = weight.float() / scales
    want = ratios.round() if to == "int8" else ratios.clamp(low, high).to(E4M3).float()
    assert codes.float().equal(want)
