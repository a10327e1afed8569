"""`quant_method: fbgemm_fp8`: Meta's float8, with a scale for each output."""

from ..model import layers
from ..storage.config import Json
from ..storage.shards import Spec
from ..storage.source import Source
from ..values.encodings import ALL, FLOAT8, ROW, Scaled
from ..values.weights import Weight, WeightLayout
from .protocol import Reader

_NAMES = {"codes": "{weight}", "scales": "{weight}_scale"}


def _read(spec: Spec, source: Source) -> Weight | None:
    if spec.dtype not in FLOAT8:
        return None
    # The stacked experts of Llama 4 are transposed, so their outputs are columns.
    is_stack = len(spec.shape) == 3 and layers.experts_of(spec.name)
    encoding = Scaled(spec.dtype, (ALL, 1) if is_stack else ROW)
    return WeightLayout(encoding, _NAMES).find(spec.name, spec.shape, source.tensors)


def reader(section: Json) -> Reader:
    return _read
