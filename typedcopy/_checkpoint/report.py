"""What the command prints."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from .model.architecture import NoClass
from .planning.decisions import Decisions
from .planning.plan import CastPlan
from .planning.subject import Subject

T = TypeVar("T")


def size(count: int) -> str:
    power = min(4, max(0, count.bit_length() - 1) // 10)
    return f"{count / 1024**power:.1f} {' KMGT'[power]}iB" if power else f"{count} B"


def _table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    for row in rows:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()


def _families(items: Iterable[T], name: Callable[[T], str]) -> dict[str, list[T]]:
    """Groups what has names that differ only in their numbers."""
    groups = defaultdict(list)
    for item in items:
        groups[re.sub(r"(?<![^.])\d+(?=\.)", "*", name(item))].append(item)
    return {name(group[0]) if len(group) == 1 else key: group for key, group in groups.items()}


def _names(names: Iterable[str]) -> str:
    groups = _families(names, str).items()
    return ", ".join(f"{key} ({len(group)})" if len(group) > 1 else key for key, group in groups)


def listing(plan: CastPlan) -> Iterator[str]:
    """What is left comes first, and the largest before the rest."""
    kinds = defaultdict(list)
    for each in plan.conversions:
        reason = plan.decisions.left.get(each.source.name, "")
        kind = list(each.source.shape), each.source, each.target, reason
        kinds[tuple(map(str, kind))].append(each)
    groups = [
        (facts, name, len(group), sum(each.target.nbytes for each in group))
        for facts, alike in kinds.items()
        for name, group in _families(alike, lambda each: each.source.name).items()
    ]
    rows = [("tensor", "count", "shape", "from", "to", "size", "left because")]
    for facts, name, count, total in sorted(groups, key=lambda x: (not x[0][3], -x[3])):
        shape, old, new, cause = facts
        rows.append((name, str(count), shape, old, new, size(total), cause))
    return _table(rows)


def errors(found: Mapping[str, tuple[float, float]]) -> Iterator[str]:
    """A row gives the worst of each error in its group, and the worst rows come first."""
    rows = [("tensor", "count", "relative error", "largest error", "worst")]
    in_order = sorted(found, key=found.__getitem__, reverse=True)
    for key, names in _families(in_order, str).items():
        relative, largest = (max(found[name][which] for name in names) for which in (0, 1))
        worst = names[0] if len(names) > 1 else ""
        rows.append((key, str(len(names)), f"{relative:.3g}", f"{largest:.3g}", worst))
    return _table(rows)


def _verdict(subject: Subject) -> str:
    if isinstance(subject.architecture, NoClass):
        return f"not checked: {subject.architecture}"
    name = subject.architecture.cls.__name__
    if subject.writers and subject.request.is_for_vllm:
        return f"not checked: planned with {name} for vLLM, and transformers may misread it"
    return f"checked: transformers loads it as {name}"


def _share(decisions: Decisions) -> str:
    sizes = {weight.name: weight.size for weight in decisions.subject.weights if weight.is_float}
    percent = 100 * sum(sizes[name] for name in decisions.quantised) / sum(sizes.values())
    is_decoded = (decisions.section or {}).get("dequantize")
    remark = ", which transformers decodes as it loads them" if is_decoded else ""
    return f"quantised: {percent:.3g}% of the weights{remark}"


def notes(plan: CastPlan) -> Iterator[str]:
    decisions = plan.decisions
    yield _verdict(decisions.subject)
    if decisions.quantised:
        yield _share(decisions)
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
    if dropped := decisions.subject.dropped:
        yield f"dropped (scales of activations): {_names(dropped)}"
