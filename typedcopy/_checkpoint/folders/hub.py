"""Turns SRC into a path, which may take a download."""

import importlib.util
import os
import re
from pathlib import Path

from ..errors import INSTALL_THE_EXTRA, CastError
from ..storage.files import OTHER_WEIGHTS
from .work import UNFINISHED

_UNWANTED = [*OTHER_WEIGHTS, "checkpoint-*/*", "optimizer.*"]
_FILE_SUFFIXES = ".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".gguf", ".onnx", ".json"


def _download(name: str) -> Path:
    if not importlib.util.find_spec("huggingface_hub"):
        raise CastError(f"{name} does not exist; for a name on the hub, {INSTALL_THE_EXTRA}")
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, ignore_patterns=_UNWANTED))
    except Exception as error:  # whose classes change with the client's HTTP library
        cause = str(error).strip().partition("\n")[0]
        raise CastError(
            f"{name} does not exist here, and the hub did not give it ({cause})"
        ) from None


def locate(src: str, dst: Path) -> Path:
    """As in transformers, a path that exists comes before a name on the hub."""
    is_name = re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", src) and not src.endswith(_FILE_SUFFIXES)
    if not os.path.lexists(src):
        if not is_name:
            raise CastError(f"{src} does not exist")
        return _download(src)
    # A cast never writes in its source. So if `cast gpt2 gpt2/int4` has begun, it made `gpt2/`.
    is_made_for_dst = dst.is_relative_to(src) and (dst / UNFINISHED).exists()
    if is_name and is_made_for_dst and not any(Path(src).glob("*.safetensors")):
        return _download(src)
    return Path(src)
