"""The names and configs of quantised checkpoints, a module for each family of tools.

To read another family, add its `Reader` below. To write another weight layout, add its `Writer`.
"""

from collections.abc import Callable, Mapping, Sequence

from ..model import stacks
from ..storage.config import Json
from ..values.weights import Weight
from . import comfyui, compressed_tensors, fbgemm, fp8, gpt_oss, mistral, modelopt
from .compressed_tensors import reading, writers
from .protocol import Reader, Writer

# The keys are the config's quant_method.
READERS: Mapping[str, Callable[[Json], Reader]] = {
    "fp8": fp8.reader,
    "mxfp8": fp8.reader,
    compressed_tensors.METHOD: reading.reader,
    "modelopt": modelopt.reader,
    "mxfp4": gpt_oss.reader,
    "fbgemm_fp8": fbgemm.reader,
    "mistral": mistral.reader,
    "comfyui": comfyui.reader,
}

# The keys are the values of --to. Each function takes the value of --block.
WRITERS: Mapping[str, Callable[[int | None], Writer]] = {
    "fp8_block": fp8.writer,
    "fp8_channel": writers.fp8_channel,
    "int8": writers.int8,
    "mxfp4": writers.mxfp4,
    "mxfp8": writers.mxfp8,
    "nvfp4": writers.nvfp4,
    "int4": writers.int4,
    "int4_affine": writers.int4_affine,
}
# A config has one quant_method, so a result of several types is all of one family.
MIXED_WRITERS = {**WRITERS, "fp8_block": writers.fp8_block}


def suited(writer: Writer, model: Json, section: Json, weights: Sequence[Weight]) -> Writer:
    """Returns `writer`, or a variant that suits this model and the weights that it can keep."""
    method = section.get("quant_method")
    same = [weight for weight in weights if weight.encoding == writer.layout.encoding]
    if same and method == writer.method == "fp8":
        return fp8.continuing(section, same[0])
    if writer.layout.encoding == gpt_oss.LAYOUT.encoding:
        is_so_already = bool(same) and method == "mxfp4"
        has_plain_stacks = any(weight.is_plain and stacks.is_stack(weight) for weight in weights)
        if is_so_already or model.get("model_type") == "gpt_oss":
            is_kept = is_so_already and not has_plain_stacks
            return gpt_oss.writer(writer.name, section if is_kept else None)
    return writer
