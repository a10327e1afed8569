"""Results as a table, as JSON and as a heat map."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import geometric_mean

from .race import OURS, Result

MAX_ROWS = 60
BEHIND = 0.9  # parity, less the noise of a timing


def _time(seconds: float) -> str:
    scale, unit = next(s for s in ((1e3, "ms"), (1e6, "us"), (1e9, "ns")) if seconds * s[0] >= 1)
    return f"{seconds * scale:.1f} {unit}"


def table(results: Sequence[Result]) -> str:
    """One suite. Each peer's column is how many times as fast as that peer typedcopy was.

    A long suite shows only its worst and best cases, and the share of cases behind each peer.
    """
    peers = list(dict.fromkeys(peer for r in results for peer in r.seconds if peer != OURS))
    rows = [[results[0].suite, "time", "ns/element", *(f"vs {peer}" for peer in peers)]]
    shown: Sequence[Result | None] = results
    if len(results) > MAX_ROWS:
        ranked = sorted(results, key=lambda result: result.speedup(peers[0]))
        shown = [*ranked[:8], None, *ranked[-8:]]
    for r in shown:
        if r is None:
            rows.append([f"({len(results) - 16} more in between)"])
            continue
        ratios = [f"{r.speedup(peer):.2f}x" if peer in r.seconds else "-" for peer in peers]
        rows.append(
            [r.label, _time(r.seconds[OURS]), f"{r.seconds[OURS] / r.elements * 1e9:.3f}", *ratios]
        )
    columns = [[r.speedup(peer) for r in results if peer in r.seconds] for peer in peers]
    rows.append(["geometric mean", "", "", *(f"{geometric_mean(c):.2f}x" for c in columns)])
    if len(results) > MAX_ROWS:
        shares = (sum(speedup < BEHIND for speedup in c) / len(c) for c in columns)
        rows.append([f"share under {BEHIND}x", "", "", *(f"{share:.1%}" for share in shares)])
    width = max(len(row[0]) for row in rows)
    return "\n".join(row[0].ljust(width) + "".join(c.rjust(13) for c in row[1:]) for row in rows)


def as_json(setting: Mapping[str, object], results: Sequence[Result]) -> str:
    return json.dumps({**setting, "results": [asdict(result) for result in results]}, indent=1)


def heat_map(results: Sequence[Result], title: str, path: Path) -> None:
    """Draws the results of the `pairs` suite, whose labels are "src -> dst"."""
    from matplotlib.colors import LogNorm
    from matplotlib.figure import Figure

    speedups = {tuple(r.label.split(" -> ")): r.speedup("torch") for r in results}
    names = list(dict.fromkeys(src for src, _ in speedups))
    figure = Figure(figsize=(11, 9.5), layout="constrained")
    axes = figure.subplots()
    grid = [[speedups[src, dst] for dst in names] for src in names]
    image = axes.imshow(grid, cmap="YlGnBu", norm=LogNorm(1, 100))
    for y, row in enumerate(grid):
        for x, value in enumerate(row):
            text = f"{value:.1f}" if value < 9.95 else f"{value:.0f}"
            color = "white" if value > 12 else "black"
            axes.text(x, y, text, ha="center", va="center", fontsize=8, color=color)
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right")
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="destination", ylabel="source", title=title)
    figure.colorbar(image, label="times as fast as Tensor.copy_", format="%g", shrink=0.6)
    figure.savefig(path, dpi=90)
