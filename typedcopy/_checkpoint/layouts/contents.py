"""Groups the tensors of a source into weights, and makes sure that none is left unexplained."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from ..errors import CastError
from ..model.layers import layer_of
from ..storage.shards import Spec
from ..storage.source import Source
from ..values.encodings import FLOAT8
from ..values.weights import Weight
from . import READERS, comfyui
from .protocol import Reader, UnknownLayout

# The scales of a quantised model's activations, which mean nothing in another weight layout.
_OF_ACTIVATIONS = re.compile(
    r"(in|out)put_(global_scale|scale|zero_point)|\w*activation_scale|qscale_act|scale_input"
)
_OF_THE_CACHE = re.compile(r".*(attn|attention|[kv]_proj)\.(q|k|v|kv|prob)_(scale|zero_point)")

# Tensors that only a quantiser writes. Casting them or their weights as numbers gives nonsense.
_OF_A_QUANTISER = re.compile(
    r"\w*weight_(scale(_inv|_2)?|global_scale|zero_point|packed|codebook)|\w+_scale_inv"
    r"|q?scale_weight|pre_quant_scale|qweight|qzeros|absmax|SCB"
)
_LIKE_A_SCALE = re.compile(r"scal(e|ing)|zero|offset|shift|a(bs)?max|quant|codebook", re.IGNORECASE)
_OF_ANY_LAYER = re.compile(r"(?!weight)\w*bias|running_(mean|var)|num_batches_tracked")
_IMPLIED_METHODS = {"quant_algo": "modelopt", "qformat_weight": "mistral"}
_CODES = (*FLOAT8, torch.int8, torch.uint8, torch.int16, torch.uint16, torch.int32, torch.uint32)


@dataclass(frozen=True)
class Contents:
    weights: list[Weight]
    dropped: list[Spec]  # the scales of activations


def _reader(source: Source) -> Reader | None:
    if (section := source.quantization) is None:
        return None
    try:
        implied = (method for key, method in _IMPLIED_METHODS.items() if key in section)
        method = section.get("quant_method", next(implied, None))
        if method not in READERS:
            raise UnknownLayout(f"the unknown layout quant_method={method!r}")
        return READERS[method](section)
    except UnknownLayout as error:
        raise CastError(f"{source.quantization_origin} has {error}") from None
    except (AttributeError, KeyError, TypeError, ValueError, re.error) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise CastError(
            f"{source.quantization_origin} has a malformed quantization_config ({cause})"
        ) from None


def _is_of_activations(spec: Spec, source: Source, ranks: dict[str, int]) -> bool:
    """`ranks` has the rank of each quantised layer's weight. A learned scale is not a scalar."""
    layer, _, own = spec.name.rpartition(".")
    is_scalar = math.prod(spec.shape) == 1
    if layer in ranks and _OF_ACTIVATIONS.fullmatch(own):
        return is_scalar or ranks[layer] > 2  # a stack has one for each matrix
    if source.quantization is not None and _OF_THE_CACHE.fullmatch(spec.name):
        is_by_head = spec.shape[1:] == (1, 1) and source.quantization.get("kv_cache_scheme")
        return is_scalar or bool(is_by_head)
    return False


def _unexplained(name: str, source: Source) -> CastError:
    if source.quantization is None:
        cause = f"no quantization_config in {source.quantization_origin} gives its layout"
    else:
        cause = f"that weight is missing, or is not in a layout of {source.quantization_origin}"
    return CastError(f"{name} is part of a quantised weight, but {cause}")


def _check_alone(spec: Spec, source: Source) -> None:
    own = spec.name.rpartition(".")[2]
    if own in ("weight_g_idx", "g_idx"):
        raise CastError(f"{spec.name} reorders its weight's columns, which is not a known layout")
    is_never_plain = spec.dtype in (torch.float4_e2m1fn_x2, torch.float8_e8m0fnu)
    if is_never_plain or _OF_A_QUANTISER.fullmatch(own):
        raise _unexplained(spec.name, source)


def _home(name: str) -> tuple[str, str]:
    """Splits a name into its layer and the rest, which may be dotted, as `weight._data` is."""
    found = re.fullmatch(r"(?:(.*?)\.)?(weight(?:_quantizer)?\..*)", name)
    if found:
        return found[1] or "", found[2]
    layer, _, own = name.rpartition(".")
    return layer, own


def _may_decode(neighbour: Spec, weight: Weight) -> bool:
    """Whether a tensor that no weight layout claims may be needed to decode a narrow weight."""
    own, other = _home(weight.name)[1], _home(neighbour.name)[1]
    if other == own or _OF_ANY_LAYER.fullmatch(other):
        return False
    if not weight.is_plain:
        return own in other and bool(_LIKE_A_SCALE.search(other))
    if own.partition(".")[0] == "weight" and len(weight.shape) > 1:
        return True
    # A file that was cast to float8 as a whole has its learned scales in that dtype too.
    is_alike = neighbour.dtype == weight.first.dtype and neighbour.dtype in FLOAT8
    is_index = weight.first.dtype.itemsize > 1 and len(weight.shape) < 2
    return bool(_LIKE_A_SCALE.search(other)) and not is_alike and not is_index


def _check_neighbours(weights: Sequence[Weight], source: Source) -> None:
    plain = defaultdict(list)
    for weight in weights:
        if weight.is_plain:
            plain[_home(weight.name)[0]].append(weight.first)
    for weight in weights:
        if weight.is_plain and weight.first.dtype not in _CODES:
            continue
        near = *plain.get(_home(weight.name)[0], ()), *plain.get(weight.name, ())
        if neighbour := next((spec for spec in near if _may_decode(spec, weight)), None):
            raise CastError(
                f"{weight.name} is {weight}, and may need {neighbour.name} to be decoded, but no "
                f"quantization_config in {source.quantization_origin} explains that tensor"
            )


def of(source: Source) -> Contents:
    read = _reader(source)
    found = (read(spec, source) for spec in source.tensors.values()) if read else ()
    weights = [weight for weight in found if weight]
    claimed = {spec.name for weight in weights for spec in weight.specs.values()}
    ranks = {layer_of(weight.name): len(weight.shape) for weight in weights}
    dropped = []
    for name, spec in source.tensors.items():
        if name in claimed or (read and comfyui.is_mark(spec)):
            continue
        if _is_of_activations(spec, source, ranks):
            dropped.append(spec)
        else:
            _check_alone(spec, source)
            weights.append(Weight.plain(spec))
    _check_neighbours(weights, source)
    return Contents(weights, dropped)
