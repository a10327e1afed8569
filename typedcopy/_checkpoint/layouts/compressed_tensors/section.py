"""The `quantization_config` of a result, with a config group for each of its types."""

import re
from collections.abc import Set

from ...model import layers, vllm
from ...storage.config import Json
from ..protocol import Coverage, Writer, own_endings
from . import METHOD

# transformers decodes each weight it rearranges with the group whose pattern mentions experts.
# That loses plain weights unless the group is float8, so this is such a group. It targets no layer.
_PLAIN_EXPERTS = {
    "targets": ["re:^the_experts_are_not_quantised$"],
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


def _mixed_groups(coverage: Coverage) -> list[Json]:
    """Experts come first, since transformers gives them the first group that mentions them."""
    experts, dense, everything = [], [], coverage.quantised
    for index, (writer, names) in enumerate(coverage.by_writer.items()):
        others = everything - names
        if own := _holders(names):
            experts.append({"targets": _targets(own, _holders(others), r"(\..*)?")} | writer.scheme)
        if own := _dense(names):
            others |= {name for module in _holders(others) for name in vllm.first_expert(module)}
            # The brackets keep `shared_experts` from counting as such a mention.
            targets = [x.replace("experts", "expert[s]") for x in _targets(own, others, "")]
            dense.append({"targets": targets if index else ["Linear"]} | writer.scheme)
    return experts + dense


def _is_float8(writer: Writer) -> bool:
    return writer.bits == 8 and writer.scheme["weights"]["type"] == "float"


def describe(coverage: Coverage) -> Json:
    first, *others = coverage.by_writer
    listed = _mixed_groups(coverage) if others else [{"targets": ["Linear"]} | first.scheme]
    groups = {f"group_{index}": group for index, group in enumerate(listed)}
    if coverage.has_plain_rearranged and (others or not _is_float8(first)):
        groups["plain_experts"] = _PLAIN_EXPERTS
    format, *other_formats = {group["format"] for group in listed}
    return {
        "quant_method": METHOD,
        "format": "mixed-precision" if other_formats else format,
        "quantization_status": "compressed",
        "config_groups": groups,
        "ignore": _ignore(coverage),
    }
