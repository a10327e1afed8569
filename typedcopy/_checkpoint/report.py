"""What the command prints."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from .model.architecture import NoClass
from .planning.decisions import Decisions
from .planning.plan import CastPlan
from .planning.subject import Subject
from .values.conversions import Conversion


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


def listing(plan: CastPlan) -> Iterator[str]:
    rows = [("tensor", "shape", "from", "to", "size", "left because")]
    for each in plan.conversions:
        source, target = each.source, each.target
        facts = source.name, list(source.shape), source, target, size(target.nbytes)
        name, shape, old, new, count = map(str, facts)
        rows.append((name, shape, old, new, count, str(plan.decisions.left.get(name, ""))))
    return _table(rows)


def errors(conversions: Sequence[Conversion], found: Sequence[Sequence[float]]) -> Iterator[str]:
    rows = [("tensor", "relative error", "largest error")]
    rows += [(x.source.name, f"{a:.3g}", f"{b:.3g}") for x, (a, b) in zip(conversions, found)]
    return _table(rows)


def _verdict(subject: Subject) -> str:
    if isinstance(subject.architecture, NoClass):
        return f"not checked: {subject.architecture}"
    name = subject.architecture.cls.__name__
    if subject.writer and subject.request.is_for_vllm:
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
