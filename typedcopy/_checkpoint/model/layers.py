"""What a name tells about a layer."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import accumulate

from ..errors import CastError
from ..storage import config
from ..storage.config import Json
from .reasons import HEAD, ROUTER, Reason

# A head that is tied to the embedding is in the model, but not in the checkpoint.
TIED_HEADS = "lm_head", "proj_out", "output_projection", "decoder", "vocab_projector"

# Each is matched against the whole of a layer's name.
_EMBEDDING = re.compile(
    r"(.*\.)?(\w*emb(ed|edder|edding)?s?|embed_\w+|\w*_tokens?|wte|wpe|shared)(\.\d+)?",
    re.IGNORECASE,
)
_HEAD = re.compile(
    r"(.*\.)?(\w*lm_heads?|head|classifier|score|qa_outputs|cls|pooler|vocab_projector)(\..*)?"
    r"|(\w+\.)?(output|output_layer|output_projection|proj_out)"
)
_ROUTER = re.compile(r"(.*\.)?(gate|\w*router(\..*)?|shared_expert_gate|gate\.wg)")
_LINEAR = re.compile(
    r"(.*\.)?(\w*(proj|linear|dense)\w*|(\w+_)?(fc|lin)(_?\d+|_in|_out)?|(to_|w)?(qkv|kv|[qkvo])"
    r"|w(\d+|i|i_\d|[qk]v?_[ab])|query|key|value|query_key_value|(c|q)_attn|to_out\.0|net\.2)",
    re.IGNORECASE,
)
_ADAPTER = re.compile(r"(^|\.)(lora[._](A|B|down|up|embedding_[AB])|lo(kr|ha)_\w+|hada_\w+)(\.|$)")
_EXPERTS = re.compile(r"((?:.*\.)?experts)\.")

# These models have Conv1D layers, whose weights are transposed. Others use the names for Linear.
_CONV1D_MODELS = "gpt2", "gpt-sw3", "openai-gpt", "imagegpt", "decision_transformer", "clvp"
_CONV1D = re.compile(r".*\.(c_attn|q_attn|c_proj|c_fc)")


def layer_of(weight: str) -> str:
    return weight.rpartition(".")[0]


def endings(layer: str) -> list[str]:
    """Returns the endings of a.b.c from the shortest: c, b.c and a.b.c."""
    parts = layer.split(".")
    return [".".join(parts[start:]) for start in reversed(range(len(parts)))]


def beginnings(layer: str) -> list[str]:
    """Returns the beginnings of a.b.c from the shortest: a, a.b and a.b.c."""
    return list(accumulate(layer.split("."), "{}.{}".format))


def experts_of(name: str) -> str | None:
    """The module that holds all the experts of a layer, if `name` lies in one."""
    found = _EXPERTS.match(name)
    return found[1] if found else None


def is_embedding(layer: str) -> bool:
    return bool(_EMBEDDING.fullmatch(layer))


def is_of_an_adapter(name: str) -> bool:
    return bool(_ADAPTER.search(name))


def is_routing_bias(name: str) -> bool:
    """Models keep a router's bias in float32, since bfloat16 would change its choices."""
    return name.endswith((".e_score_correction_bias", ".expert_bias"))


def has_conv1d(model: Json, names: Sequence[str]) -> bool:
    if types := [part["model_type"] for part in config.models(model) if "model_type" in part]:
        return any(name in _CONV1D_MODELS for name in types)
    return any(name.endswith("attn.c_attn.weight") for name in names)


def sensitive_kind(layer: str) -> Reason | None:
    """Says whether a layer is a router or a head, which quantisers usually skip."""
    if _ROUTER.fullmatch(layer):
        return ROUTER
    return HEAD if _HEAD.fullmatch(layer) else None


def is_known_linear(layer: str, model_has_conv1d: bool) -> bool:
    if model_has_conv1d and _CONV1D.fullmatch(layer):
        return False
    return bool(_LINEAR.fullmatch(layer)) and "norm" not in layer.rpartition(".")[2].lower()


def matching(pattern: str, names: Sequence[str], option: str = "--skip") -> list[str]:
    """The names that a pattern of `option` picks."""
    if pattern.startswith("re:"):
        try:
            regex = re.compile(pattern.removeprefix("re:"))
        except re.error as error:
            raise CastError(f"{option} {pattern} is not a regular expression ({error})") from None
        found = [name for name in names if regex.search(name) or regex.search(layer_of(name))]
    else:
        found = [name for name in names if fnmatchcase(f".{name}.", f"*.{pattern.strip('.')}.*")]
    if not found:
        raise CastError(
            f"{option} {pattern} matches no tensor: give whole parts of a name, with * for any "
            "text, or a regular expression after re:"
        )
    return found
