"""Turns SRC into a path, which may take a download."""

import importlib.util
import os
import re
import shlex
from pathlib import Path

from ..errors import INSTALL_THE_EXTRA, CastError
from ..storage.files import OTHER_WEIGHTS
from .work import UNFINISHED

_UNWANTED = [*OTHER_WEIGHTS, "checkpoint-*/*", "optimizer.*"]
_FILE_SUFFIXES = ".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".gguf", ".onnx", ".json"


def _download(name: str, revision: str | None) -> Path:
    if not importlib.util.find_spec("huggingface_hub"):
        raise CastError(f"{name} does not exist; for a name on the hub, {INSTALL_THE_EXTRA}")
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, revision=revision, ignore_patterns=_UNWANTED))
    except Exception as error:  # whose classes change with the client's HTTP library
        cause = str(error).strip().partition("\n")[0]
        raise CastError(
            f"{name} does not exist here, and the hub did not give it ({cause})"
        ) from None


def _is_on_the_hub(src: str, dst: Path | None) -> bool:
    """As in transformers, a path that exists comes before a name on the hub."""
    if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", src) or src.endswith(_FILE_SUFFIXES):
        return False
    if not os.path.lexists(src):
        return True
    # A cast never writes in its source. So if `cast gpt2 gpt2/int4` has begun, it made `gpt2/`.
    is_made_for_dst = dst and dst.is_relative_to(src) and (dst / UNFINISHED).exists()
    return bool(is_made_for_dst) and not any(Path(src).glob("*.safetensors"))


def locate(src: str, revision: str | None, dst: Path | None = None) -> tuple[Path, str]:
    """Also returns the words for SRC and DST that a result records. Local paths are private."""
    if _is_on_the_hub(src, dst):
        path = _download(src, revision)
        return path, shlex.join([src, "DST", "--revision", path.name])  # which is the commit
    if not os.path.lexists(src):
        raise CastError(f"{src} does not exist")
    if revision:
        raise CastError(f"--revision {revision} is for a name on the hub, but {src} is a path")
    return Path(src), "SRC DST"
