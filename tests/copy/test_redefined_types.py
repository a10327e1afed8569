"""Declared types against the dtypes that they name."""

import pytest
import torch
from oracle import assert_same, hard_values
from torch.overrides import BaseTorchFunctionMode
from torch.utils.flop_counter import FlopCounterMode

import typedcopy
from typedcopy.codegen.model import Floating
from typedcopy.codegen.read.load import load

E4M3, E5M2, f32 = torch.float8_e4m3fn, torch.float8_e5m2, torch.float32
OWN = """\
backends: [CPU]
densities: [Dense]
scalar_types:
  Float:
  Double:
  Short: {dtype: float8_e4m3fn, kind: float, exponent_bits: 4, mantissa_bits: 3}
  Saturating:
    {dtype: float8_e5m2, kind: float, exponent_bits: 5, mantissa_bits: 2, overflow: saturate}
  E3M4: {dtype: bits8, kind: float, exponent_bits: 3, mantissa_bits: 4}
"""
X = torch.tensor([1.0, -2.5, 1e6])
VALUES = {E5M2: [1, -2.5, 57344], torch.bits8: [1, -2.5, torch.inf]}


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    path = tmp_path_factory.mktemp("redefined") / "own.yaml"
    path.write_text(OWN)
    return typedcopy.load(path)


@pytest.mark.parametrize(
    "shipped", [s for s in load().scalars if isinstance(s.format, Floating)], ids=lambda s: s.name
)
def test_a_trait_that_is_left_out_is_that_of_the_dtype(tmp_path, shipped):
    format = shipped.format
    widths = f"exponent_bits: {format.exponent_bits}, mantissa_bits: {format.mantissa_bits}"
    text = f"scalar_types:\n  Own: {{dtype: {shipped.dtype}, kind: float, {widths}}}"
    (tmp_path / "own.yaml").write_text(text)
    (scalar,) = load(tmp_path / "own.yaml").scalars
    assert scalar.format == shipped.format and not scalar.is_redefined


def test_the_short_declaration_has_torchs_values(own):
    assert own.to(torch.tensor([256.0, 448]).to(E4M3), f32).tolist() == [256, 448]
    assert_same(own.to(hard_values(f32), E4M3), hard_values(f32).to(E4M3))


class Subclass(torch.Tensor):
    pass


def in_a_mode(mode):
    def run(function, x):
        with mode():
            return function(x)

    return run


PATHS = {
    "plain": lambda function, x: function(x),
    "subclass": lambda function, x: function(x.as_subclass(Subclass)),
    "function mode": in_a_mode(BaseTorchFunctionMode),
    "dispatch mode": in_a_mode(lambda: FlopCounterMode(display=False)),
    "vmap": lambda function, x: torch.vmap(function)(x[None])[0],
    "aot_eager": lambda function, x: torch.compile(function, backend="aot_eager", fullgraph=True)(
        x
    ),
    "inductor": lambda function, x: torch.compile(function, fullgraph=True)(x),
}


@pytest.mark.parametrize("dtype", VALUES, ids=str)
@pytest.mark.parametrize("path", PATHS)
def test_torch_never_casts_a_redefined_type(own, path, dtype):
    def there_and_back(x):
        narrow = own.copy_(torch.empty_like(x, dtype=dtype), x)
        return own.to(own.to(x, dtype), f32), own.copy_(torch.empty_like(x), narrow)

    torch.compiler.reset()
    got = PATHS[path](lambda x: torch.stack(there_and_back(x)), X)
    assert got.tolist() == [VALUES[dtype]] * 2


def test_a_number_is_cast_by_the_declaration(own):
    dst = torch.empty(2, dtype=E5M2)
    with BaseTorchFunctionMode():
        own.copy_(dst, 1e6)
    assert dst.float().tolist() == [57344] * 2


def test_a_cast_that_only_torch_could_do_raises(own):
    with pytest.raises((NotImplementedError, TypeError), match="float16"):
        own.to(X.half(), E5M2)
