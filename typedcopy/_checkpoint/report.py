"""What the command prints."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from .conversions import Conversion
from .plan import Plan


def size(count: int) -> str:
    power = min(4, max(0, count.bit_length() - 1) // 10)
    return f"{count / 1024**power:.1f} {' KMGT'[power]}iB" if power else f"{count} B"


def _table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    for row in rows:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()


def _names(names: Iterable[str]) -> str:
    """Names that differ only in their numbers are given once, with a count."""
    groups = defaultdict(list)
    for name in names:
        groups[re.sub(r"(?<=\.)\d+(?=\.)", "*", name)].append(name)
    return ", ".join(x[0] if len(x) == 1 else f"{key} ({len(x)})" for key, x in groups.items())


def listing(plan: Plan) -> Iterator[str]:
    rows = [("tensor", "shape", "from", "to", "size", "left because")]
    for each in plan.conversions:
        source, target = each.source, each.target
        facts = source.name, list(source.shape), source, target, size(target.nbytes)
        name, shape, old, new, count = map(str, facts)
        rows.append((name, shape, old, new, count, plan.decisions.left.get(name, "")))
    return _table(rows)


def errors(conversions: Sequence[Conversion], found: Sequence[Sequence[float]]) -> Iterator[str]:
    rows = [("tensor", "relative error", "largest error")]
    rows += [(x.source.name, f"{a:.3g}", f"{b:.3g}") for x, (a, b) in zip(conversions, found)]
    return _table(rows)


def notes(plan: Plan) -> Iterator[str]:
    decisions = plan.decisions
    yield decisions.verdict
    if decisions.share is not None:
        yield f"quantised: {100 * decisions.share:.3g}% of the weights"
    yield from decisions.remarks
    changes = Counter(
        "unchanged" if each.is_copy else f"{each.source} -> {each.target}"
        for each in plan.conversions
    )
    yield "tensors: " + (", ".join(f"{n} {change}" for change, n in changes.items()) or "none")
    reasons = defaultdict(list)
    for name, reason in decisions.left.items():
        reasons[reason].append(name)
    for reason, names in reasons.items():
        yield f"left ({reason}): {_names(names)}"
    if decisions.dropped:
        yield f"dropped (scales of activations): {_names(decisions.dropped)}"
