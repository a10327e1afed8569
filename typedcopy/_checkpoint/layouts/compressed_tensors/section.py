"""The `quantization_config` of a result, with a config group for each of its types."""

import re
from collections.abc import Set

from ...model import layers, vllm
from ...storage.config import Json
from ..protocol import Coverage, Writer, own_endings
from . import METHOD

# transformers decodes each weight it rearranges with the first group that mentions experts.
# Unless that group is float8, it loses those that are not packed: plain ones, and those of int8.
# So this is such a group. It targets no layer.
_UNPACKED_EXPERTS = {
    "targets": ["re:^the_experts_are_not_packed$"],
    "weights": {"num_bits": 8, "type": "float", "symmetric": True, "strategy": "channel"},
    "format": "float-quantized",
}


def _ignore(coverage: Coverage) -> list[str]:
    experts = coverage.left_experts
    return [
        *sorted(coverage.left | {name for x in experts for name in vllm.first_expert(x)}),
        *(f"re:{pattern}" for pattern in coverage.patterns()),
        *(rf"re:{re.escape(name)}\." for name in sorted(experts)),
    ]


def _holders(names: Set[str]) -> set[str]:
    """The modules that hold the experts among these layers."""
    return {module for name in names if (module := layers.experts_of(f"{name}."))}


def _dense(names: Set[str]) -> set[str]:
    return {name for name in names if not layers.experts_of(f"{name}.")}


def _targets(names: Set[str], others: Set[str], rest: str) -> list[str]:
    """Patterns that match `names` under any head of the model, and none of `others`."""
    endings = own_endings(names, others)
    patterns = {rf"(.*\.)?{re.escape(ending)}" for ending in endings.values()}
    patterns |= {re.escape(name) for name in names - endings.keys()}
    return [f"re:{pattern}{rest}$" for pattern in sorted(patterns)]


def _without_mention(targets: list[str]) -> list[str]:
    return [target.replace("experts", "expert[s]") for target in targets]


def _is_packed(writer: Writer) -> bool:
    return "pack" in writer.scheme["format"]


def _mixed_groups(coverage: Coverage) -> list[Json]:
    experts, dense, everything = [], [], coverage.quantised
    for index, (writer, names) in enumerate(coverage.by_writer.items()):
        others = everything - names
        if own := _holders(names):
            targets = _targets(own, _holders(others), r"(\..*)?")
            targets = targets if _is_packed(writer) else _without_mention(targets)
            experts.append({"targets": targets} | writer.scheme)
        if own := _dense(names):
            others |= {name for module in _holders(others) for name in vllm.first_expert(module)}
            targets = _without_mention(_targets(own, others, ""))
            dense.append({"targets": targets if index else ["Linear"]} | writer.scheme)
    return dense + experts


def _is_float8(writer: Writer) -> bool:
    return writer.bits == 8 and writer.scheme["weights"]["type"] == "float"


def describe(coverage: Coverage) -> Json:
    first, *others = coverage.by_writer
    listed = _mixed_groups(coverage) if others else [{"targets": ["Linear"]} | first.scheme]
    groups = {f"group_{index}": group for index, group in enumerate(listed)}
    has_unpacked = any(_holders(x) and not _is_packed(y) for y, x in coverage.by_writer.items())
    if (has_unpacked or coverage.has_plain_rearranged) and (others or not _is_float8(first)):
        groups["unpacked_experts"] = _UNPACKED_EXPERTS
    format, *other_formats = {group["format"] for group in listed}
    return {
        "quant_method": METHOD,
        "format": "mixed-precision" if other_formats else format,
        "quantization_status": "compressed",
        "config_groups": groups,
        "ignore": _ignore(coverage),
    }
