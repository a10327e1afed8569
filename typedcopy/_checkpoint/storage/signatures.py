"""Names the files that people mistake for safetensors, by their first bytes."""

import re
from pathlib import Path

from ..errors import trying_to

_SAVE_AGAIN = "load it, and save it as safetensors"
_DOWNLOAD_AGAIN = "download the file itself"

_SIGNATURES = {
    rb"PK\x03\x04.*/data\.pkl": f"a pickled PyTorch checkpoint, from torch.save: {_SAVE_AGAIN}",
    rb"\x80[\x02-\x05]": f"a pickle, as from an old torch.save: {_SAVE_AGAIN}",
    rb"GGUF": "a GGUF file: cast the safetensors model that it was made from",
    rb"lmgg|fmgg|tjgg": "a GGML file: cast the safetensors model that it was made from",
    rb"\x89HDF": f"an HDF5 file, as from Keras: {_SAVE_AGAIN}",
    rb"\x93NUMPY|PK\x03\x04.*\.npy": f"a NumPy file: {_SAVE_AGAIN}",
    rb"....TFL3": "a TensorFlow Lite model: cast the safetensors model that it was made from",
    rb"PK\x03\x04": "a zip archive: unpack it",
    rb"\x1f\x8b|\x28\xb5\x2f\xfd|\xfd7zXZ|BZh\d": "a compressed file: unpack it",
    rb".{257}ustar": "a tar archive: unpack it",
    rb"version https://git-lfs": "a Git LFS pointer: fetch the file itself with `git lfs pull`",
    rb"(?i)\s*<(!doctype|html)": f"a web page: {_DOWNLOAD_AGAIN}",
    rb'\s*\{\s*"': "a JSON file: name the model's folder, or one of its shards",
}
# These formats have no signature.
_SUFFIXES = {
    ".onnx": "an ONNX model: cast the safetensors model that it was made from",
    ".msgpack": f"a Flax checkpoint: {_SAVE_AGAIN}",
}


def other_format(path: Path) -> str | None:
    """What the file is and what to do with it, unless it starts as a safetensors file does."""
    with trying_to("read", path), path.open("rb") as file:
        start = file.read(512)
    # A header's length may look like any signature, so the `{` after it is checked first.
    if len(start) <= 8 or re.match(rb"....\0{4}\s*\{", start, re.DOTALL):
        return None
    for signature, kind in _SIGNATURES.items():
        if re.match(signature, start, re.DOTALL):
            return kind
    return _SUFFIXES.get(path.suffix, "of an unknown format, or damaged")
