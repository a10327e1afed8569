"""The options of a cast."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import torch

from ...codegen.model import BlockFormat
from ...codegen.read.load import load as read_declarations
from ..errors import CastError
from ..layouts import MIXED_WRITERS, WRITERS
from ..layouts.compressed_tensors import writers
from ..layouts.protocol import Writer
from ..storage.config import PLAIN_DTYPES
from ..storage.tiles import LARGEST_BLOCK

TARGETS = *PLAIN_DTYPES, *WRITERS
_SHORT_NAMES = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32"}
_SIZE = re.compile(r"(\d+\.?\d*) *(?:([KMGT])(i?)B?|B?)", re.IGNORECASE)

Type = Writer | torch.dtype  # what a weight is to become


def type_name(given: str | torch.dtype) -> str:
    name = str(given).strip().removeprefix("torch.")
    return _SHORT_NAMES.get(name, name)


def layer_rule(text: str) -> tuple[str, str]:
    pattern, _, name = text.rpartition("=")  # a regular expression may have the sign too
    if not (pattern.strip() and name.strip()):
        raise CastError(f"--layer {text}: it must be PATTERN=TYPE, such as experts=int4")
    return pattern.strip(), type_name(name)


def byte_count(size: str | int) -> int:
    """As on the hub, 1GB is 1000**3 bytes, and 1GiB is 1024**3."""
    found, count = _SIZE.fullmatch(str(size).strip()), 0
    if found:
        power = " KMGT".index((found[2] or " ").upper())
        count = int(Decimal(found[1]) * (1024 if found[3] else 1000) ** power)
    if not count:
        raise CastError(f"--max-shard-size {size}: it must be a size such as 5GB or 500MiB")
    return count


@dataclass(frozen=True)
class Request:
    to: str
    block: int | None = None
    skip: tuple[str, ...] = ()
    include: tuple[str, ...] = ()
    layers: tuple[tuple[str, str], ...] = ()  # patterns and types. The last that matches counts
    declarations: Path | None = None
    is_for_vllm: bool = False
    max_shard_size: int | None = None

    def __str__(self) -> str:
        """This goes into the result, so it names no folder."""
        options: list[tuple[str, object]] = [
            ("--to", self.to),
            ("--block", self.block),
            *(("--skip", pattern) for pattern in sorted(set(self.skip))),
            *(("--include", pattern) for pattern in sorted(set(self.include))),
            *(("--layer", f"{pattern}={name}") for pattern, name in self.layers),
            ("--declarations", self.declarations and self.declarations.name),
            ("--for", self.is_for_vllm and "vllm"),
            ("--max-shard-size", self.max_shard_size),
        ]
        return shlex.join(word for key, value in options if value for word in (key, str(value)))

    def _type(self, name: str, formats: Sequence[BlockFormat], is_mixed: bool) -> Type:
        """A declared name wins, so that no later release changes what a command means."""
        for format in formats:
            if self.declarations and format.name == name:
                return writers.declared(format, self.declarations)
        if name in PLAIN_DTYPES:
            return PLAIN_DTYPES[name]
        if name in WRITERS:
            return (MIXED_WRITERS if is_mixed else WRITERS)[name](self.block)
        known = ", ".join([*TARGETS, *(format.name for format in formats)])
        remark = "" if self.declarations else ", or give the --declarations that have it"
        raise CastError(f"{name} is not a type: use one of {known}{remark}")

    def types(self) -> dict[str, Type]:
        """The type that each name in the options stands for, with that of --to first."""
        if self.block is not None and not 0 < self.block <= LARGEST_BLOCK:
            raise CastError(f"--block {self.block}: it must be from 1 to {LARGEST_BLOCK}")
        names = dict.fromkeys([self.to, *(name for _, name in self.layers)])
        is_mixed = len(names.keys() - PLAIN_DTYPES.keys()) > 1
        formats = read_declarations(self.declarations).formats if self.declarations else ()
        types = {name: self._type(name, formats, is_mixed) for name in names}
        used = [each for each in types.values() if isinstance(each, Writer)]
        if self.block and not any(each.takes_block for each in used):
            self._check_fixed_block(used)
        if self.include and not used:
            raise CastError(f"--include {self.include[0]}: {self.to} quantises nothing")
        return types

    def _check_fixed_block(self, used: list[Writer]) -> None:
        if not used or used[0].layout.encoding.has_row_scales:
            raise CastError(f"--block {self.block}: {self.to} has no blocks")
        name, size = used[0].name, used[0].layout.encoding.parts()["scales"].span[1]
        if size != self.block:
            raise CastError(
                f"--block {self.block}: the blocks of {name} always have {size} elements"
            )
