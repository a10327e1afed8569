"""config.json: what it says about the weights, and what it must say afterwards."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from ..errors import CastError, trying_to
from .shards import MOST_HEADER_BYTES, dtype_name

Json = dict[str, Any]

CONFIG = "config.json"
MODELOPT_CONFIG = "hf_quant_config.json"
MISTRAL_CONFIG = "params.json"
QUANTIZATION = "quantization_config"
LAYER_NOTES = "_quantization_metadata"  # in the header of a file for ComfyUI

_QUANTIZATION_KEYS = QUANTIZATION, "compression_config"  # the second is an older name
_DTYPE_KEYS = "dtype", "torch_dtype"  # the second is an older name
PLAIN_DTYPES = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16}


def parse_json(text: str | bytes, origin: object) -> Json:
    try:
        parsed = json.loads(text)
    except (RecursionError, ValueError) as error:
        raise CastError(f"{origin} is not valid JSON ({error})") from None
    if not isinstance(parsed, dict):
        raise CastError(f"{origin} must hold a JSON object")
    return parsed


def read_json(path: Path) -> Json:
    with trying_to("read", path):
        if not path.is_file():
            raise CastError(f"{path} is missing, or is not a regular file")
        if path.stat().st_size > MOST_HEADER_BYTES:
            raise CastError(f"{path} is past the limit of {MOST_HEADER_BYTES:,} bytes")
        return parse_json(path.read_bytes(), path)


def as_text(content: Json) -> bytes:
    return (json.dumps(content, indent=2) + "\n").encode()


def _is_submodel(key: str, value: object) -> bool:
    is_named_so = key.endswith("_config") or key in ("encoder", "decoder")
    return is_named_so and key not in _QUANTIZATION_KEYS and isinstance(value, dict)


def models(config: Json) -> Iterator[Json]:
    """The config itself, and then those inside it, such as `text_config`."""
    yield config
    for key, value in config.items():
        if _is_submodel(key, value):
            yield from models(value)


def from_mistral(params: Json) -> Json:
    """A params.json may have another name for its quantization_config."""
    return {QUANTIZATION if key == "quantization" else key: value for key, value in params.items()}


def quantization(config: Json) -> Any:
    found = (model.get(key) for model in models(config) for key in _QUANTIZATION_KEYS)
    return next(filter(None, found), None)


def model_dtype(config: Json) -> torch.dtype | None:
    named = (str(model.get(key)) for model in models(config) for key in _DTYPE_KEYS)
    return next((PLAIN_DTYPES[name] for name in named if name in PLAIN_DTYPES), None)


def rewritten(config: Json, dtype: torch.dtype | None, section: Json | None) -> Json:
    """Returns a config with `section` as its only quantization_config, and `dtype` throughout."""
    result: Json = {}
    for key, value in config.items():
        if _is_submodel(key, value):
            result[key] = rewritten(value, dtype, None)
        elif dtype and key in _DTYPE_KEYS and isinstance(value, str):
            result[key] = dtype_name(dtype)
        elif key not in (*_QUANTIZATION_KEYS, "expert_dtype"):  # DeepSeek's, for its 4-bit experts
            result[key] = value
    return result | {QUANTIZATION: section} if section else result
