"""The options of a cast."""

from dataclasses import dataclass

from ..errors import CastError
from ..layouts import WRITERS
from ..layouts.protocol import Writer
from ..storage.config import PLAIN_DTYPES
from ..storage.tiles import LARGEST_BLOCK

TARGETS = *PLAIN_DTYPES, *WRITERS


@dataclass(frozen=True)
class Request:
    to: str
    block: int | None = None
    skip: tuple[str, ...] = ()
    include: tuple[str, ...] = ()
    is_for_vllm: bool = False

    def __str__(self) -> str:
        words = ["--to", self.to]
        if self.block:
            words += ["--block", str(self.block)]
        for option, patterns in ("--skip", self.skip), ("--include", self.include):
            words += [f"{option} {pattern}" for pattern in sorted(set(patterns))]
        if self.is_for_vllm:
            words += ["--for", "vllm"]
        return " ".join(words)

    def writer(self) -> Writer | None:
        if self.block is not None and not 0 < self.block <= LARGEST_BLOCK:
            raise CastError(f"--block {self.block}: it must be from 1 to {LARGEST_BLOCK}")
        if self.to in WRITERS:
            return WRITERS[self.to](self.block)
        if self.block:
            raise CastError(f"--block {self.block}: {self.to} has no blocks")
        if self.include:
            raise CastError(f"--include {self.include[0]}: {self.to} quantises nothing")
        return None
