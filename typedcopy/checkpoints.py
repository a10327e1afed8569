"""Reads the tensors of a checkpoint in any layout that `typedcopy cast` knows, and casts it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from ._checkpoint.errors import CastError

# `import typedcopy` imports this module, so the rest waits for the first call.
if TYPE_CHECKING:
    import torch

    from ._checkpoint.phases import Summary
    from ._checkpoint.reading import Checkpoint

__all__ = ["CastError", "cast", "open"]


def open(path: str | os.PathLike[str], *, revision: str | None = None) -> Checkpoint:
    """Returns a mapping from the names of a model's dense tensors to their shapes and dtypes.

    `path` is a safetensors file, a model's folder or its name on the hub. Only headers and configs
    are read. The result's `read` decodes a tensor, or some of its rows.
    """
    from ._checkpoint.folders import hub
    from ._checkpoint.reading import Checkpoint

    found, _ = hub.locate(os.path.expanduser(path), revision)
    return Checkpoint(found.absolute())


def _several(given: str | Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def cast(
    src: str | os.PathLike[str],
    dst: str | os.PathLike[str],
    to: str | torch.dtype,
    *,
    block: int | None = None,
    skip: str | Iterable[str] = (),
    include: str | Iterable[str] = (),
    layer: str | Iterable[str] | Mapping[str, str | torch.dtype] = (),
    declarations: str | os.PathLike[str] | None = None,
    engine: Literal["vllm"] | None = None,
    revision: str | None = None,
    max_shard_size: str | int | None = None,
    dry_run: bool = False,
    errors: bool = False,
    across_ranks: bool = False,
) -> Summary:
    """Does what `typedcopy cast` does, and returns its summary. Raises `CastError`.

    The keywords are the command's options, with `engine` for `--for`. `layer` may also be a mapping
    from patterns to types. With `across_ranks`, every process that torchrun started must make the
    same call, and they share the work.
    """
    from ._checkpoint import phases, ranks
    from ._checkpoint.planning.request import Request, byte_count, layer_rule, type_name

    if engine not in (None, "vllm"):
        raise CastError(f"engine must be None or 'vllm', not {engine!r}")
    if isinstance(layer, Mapping):
        layer = [f"{pattern}={name}" for pattern, name in layer.items()]
    request = Request(
        type_name(to),
        block,
        _several(skip),
        _several(include),
        tuple(map(layer_rule, _several(layer))),
        Path(declarations).expanduser() if declarations else None,
        is_for_vllm=engine == "vllm",
        max_shard_size=None if max_shard_size is None else byte_count(max_shard_size),
    )
    request.types()  # a wrong option should not wait for a download
    source, target = os.path.expanduser(src), Path(dst).expanduser()
    with ranks.joined() if across_ranks else nullcontext(ranks.Ranks()) as team:
        return phases.cast(
            source, revision, target, request, team, is_dry_run=dry_run, has_errors=errors
        )
