#!/usr/bin/env python3
"""Prints the size of a model in each layout, and the KL divergence of its predictions.

Each result is cast back to float32 and run in that, so only the rounding of the weights counts.
The figure depends on the text, so that is of four kinds: prose, a manual, a licence and code. An
encoder-decoder is given the first half of each piece, and predicts the second.
"""

import argparse
import inspect
import shlex
import sysconfig
import tempfile
from pathlib import Path
from pydoc_data.topics import topics
from statistics import fmean
from typing import Any

import torch
import transformers
from torch import Tensor

from typedcopy import checkpoints

LAYOUTS = "int8", "fp8_channel", "fp8_block", "mxfp8", "nvfp4", "mxfp4", "int4_affine", "int4"
TAKE_BLOCK = "fp8_block", "int4", "int4_affine"
PROSE = Path(__file__).parent.parent / "tests/fixtures/text.txt"
LENGTH = 512  # of a piece, in tokens


def load(folder: str | Path) -> Any:
    is_pair = transformers.AutoConfig.from_pretrained(folder).is_encoder_decoder
    kind = transformers.AutoModelForSeq2SeqLM if is_pair else transformers.AutoModelForCausalLM
    return kind.from_pretrained(folder, dtype=torch.float32)


def pieces_of_text(model: str) -> list[Tensor]:
    """Two pieces of each text, where it is long enough. All but the prose come with Python."""
    licence = Path(sysconfig.get_path("stdlib"), "LICENSE.txt").read_text()
    texts = PROSE.read_text(), topics["objects"], licence, inspect.getsource(shlex)
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    tokens = (tokenizer(x, verbose=False, return_tensors="pt").input_ids for x in texts)
    return [x for each in tokens for x in each.split(LENGTH, 1)[:2] if x.numel() == LENGTH]


@torch.no_grad()
def predictions(model: Any, pieces: list[Tensor]) -> list[Tensor]:
    found = []
    for piece in pieces:
        if model.config.is_encoder_decoder:
            given, following = (half.contiguous() for half in piece.chunk(2, 1))
            logits = model(given, labels=following).logits
        else:
            logits = model(piece).logits
        found.append(logits[0].log_softmax(-1))
    return found


def divergence(want: list[Tensor], got: list[Tensor]) -> float:
    return fmean(float((p.exp() * (p - q)).sum(-1).mean()) for p, q in zip(want, got))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    option = parser.add_argument
    option("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    option("--to", nargs="*", default=LAYOUTS, metavar="TYPE", help="(default: all)")
    option("--block", type=int, default=64, help="for the types that take one (default: 64)")
    option("--others", nargs="*", default=[], type=Path, metavar="DIR", help="made by other tools")
    args = parser.parse_args()
    transformers.logging.disable_progress_bar()
    pieces = pieces_of_text(args.model)
    print(f"{len(pieces) * LENGTH} tokens")
    want = predictions(load(args.model), pieces)
    for name in *args.to, *args.others:
        with tempfile.TemporaryDirectory() as temporary:
            small, back = Path(temporary, "small"), Path(temporary, "back")
            if isinstance(name, Path):
                small = name
            else:
                block = args.block if name in TAKE_BLOCK else None
                checkpoints.cast(args.model, small, name, block=block)
            size = sum(path.stat().st_size for path in small.glob("*.safetensors"))
            checkpoints.cast(small, back, "float32")
            found = divergence(want, predictions(load(back), pieces))
        print(f"{name}: {size / 2**20:.0f} MiB, KL {found:.4g}", flush=True)


if __name__ == "__main__":
    main()
