"""What vLLM demands of a quantised checkpoint, as read in the source of its release 0.36."""

import re
from collections import defaultdict
from collections.abc import Iterable

from ..storage.config import Json

# vLLM loads each of these groups of sibling layers into one matrix, in this order. The first two of
# a group are always there, and the others only in some models.
_JOINED = (
    ("q_proj", "k_proj", "v_proj", "b_proj", "f_a_proj", "g_a_proj", "g_proj", "output_gate_proj"),
    ("q_proj", "k_proj", "v_proj", "index_q_proj", "index_k_proj"),
    ("k_proj", "v_proj"),
    ("query", "key", "value"),
    ("query_net", "key_net", "value_net"),
    ("key_proj", "value_proj"),
    ("q", "k", "v"),
    ("wq", "wk", "wv"),
    ("wq_du", "wk_dv", "wv_dv", "wr_du"),
    ("to_q", "to_k", "to_v"),
    ("add_q_proj", "add_k_proj", "add_v_proj"),
    ("q_a_proj", "kv_a_proj_with_mqa", "g_proj"),
    ("q_a_proj", "kv_proj"),
    ("wq_a", "wkv_a_with_mqa"),
    ("wq_a", "wkv"),
    ("wkv", "wgate"),
    ("kv_proj", "gate_proj"),
    ("in_proj_qkv", "in_proj_z"),
    ("in_proj_b", "in_proj_a"),
    ("gate_proj", "up_proj"),
    ("gate_proj", "dense_h_to_4h"),
    ("w1", "w3"),
    ("fc1", "fc3"),
)

_UNQUANTISED = re.compile(
    r"(.*\.)?(eh_proj|indexer\.(weights_proj|wk)|compressor\.(wkv|wgate|kv_proj|gate_proj))"
)


def joined(weights: Iterable[str]) -> list[list[str]]:
    """The groups of these weights that vLLM joins."""
    families: dict[str, dict[str, str]] = defaultdict(dict)
    for name in weights:
        if name.endswith(".weight"):
            parent, _, own = name.removesuffix(".weight").rpartition(".")
            # transformers nests Kimi's f_a_proj one level below the layers that it is joined with.
            families[parent.removesuffix(".forget_gate")][own] = name
    groups = []
    for siblings in families.values():
        possible = (x for x in _JOINED if x[0] in siblings and x[1] in siblings)
        present = ([own for own in group if own in siblings] for group in possible)
        for group in sorted(present, key=len, reverse=True):
            if all(own in siblings for own in group):
                groups.append([siblings.pop(own) for own in group])
    return groups


def keeps_unquantised(layer: str) -> bool:
    return bool(_UNQUANTISED.fullmatch(layer))


def first_expert(experts: str) -> list[str]:
    """The names by which vLLM asks about a layer's experts, however the checkpoint stores them."""
    return [f"{experts}.0.{own}" for own in ("gate_proj", "up_proj", "down_proj")]


def needs_expert_dtype(config: Json) -> bool:
    """Whether vLLM takes the experts of this model for 4-bit ones unless its config denies it."""
    return "expert_dtype" in config or str(config.get("model_type")).startswith("deepseek_v4")
