"""The names and configs of quantised checkpoints, a module for each family of tools.

To read another family, add its `Reader` below. To write another weight layout, add its `Writer`.
"""

from collections.abc import Callable, Mapping, Sequence

from ..storage.config import Json
from ..values.weights import Weight
from . import compressed_tensors, fp8, gpt_oss, modelopt
from .protocol import Reader, Writer

# The keys are the config's quant_method.
READERS: Mapping[str, Callable[[Json], Reader]] = {
    "fp8": fp8.reader,
    "mxfp8": fp8.reader,
    compressed_tensors.METHOD: compressed_tensors.reader,
    "modelopt": modelopt.reader,
    "mxfp4": gpt_oss.reader,
}

# The keys are the values of --to. Each function takes the value of --block.
WRITERS: Mapping[str, Callable[[int | None], Writer]] = {
    "fp8_block": fp8.writer,
    "mxfp4": compressed_tensors.mxfp4,
    "mxfp8": compressed_tensors.mxfp8,
    "nvfp4": compressed_tensors.nvfp4,
    "int4": compressed_tensors.int4,
    "int4_affine": compressed_tensors.int4_affine,
}


def continuing(writer: Writer, section: Json, weights: Sequence[Weight]) -> Writer:
    """Returns `writer`, or a variant that can keep the weights already in its encoding."""
    same = [weight for weight in weights if weight.encoding == writer.layout.encoding]
    if same and section.get("quant_method") == "mxfp4":
        return gpt_oss.writer(section)
    if same and section.get("quant_method") == writer.method == "fp8":
        return fp8.continuing(section, same[0])
    return writer
