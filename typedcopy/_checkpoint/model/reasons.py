"""Why a weight is not converted as asked."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Reason:
    text: str
    remedy: str | None = None  # the options that would change it

    def __str__(self) -> str:
        return f"{self.text}; see {self.remedy}" if self.remedy else self.text


SKIPPED = Reason("--skip")
PLAIN_TYPE = Reason("its type is not quantised")

# Because of what the weight is
EMBEDDING = Reason("an embedding")
HEAD = Reason("a head")
ROUTER = Reason("a router")
TIED = Reason("tied to another weight")
EMPTY = Reason("empty")
NOT_LINEAR = Reason("not the weight of a linear layer")
STACKED = Reason("experts that are stored as one stack")
TOWER = Reason("in a tower that feeds the language model", "--include")
UNKNOWN = Reason("not known to be a linear layer", "--include")

# Because of the weight's precision
KEPT_WIDE = Reason("the class keeps it in float32")
DELIBERATE = Reason("float32 in a model of 16 bits or fewer")
ROUTING_BIAS = Reason("a router's bias, which models keep in float32")

# Because of the programs that load the weight
ONLY_EXPERTS = Reason("the layout of gpt-oss holds only experts")
PLAIN_IN_VLLM = Reason("vLLM keeps it unquantised")
JOINED = Reason("vLLM joins it with a layer that is left")
WITH_ITS_EXPERTS = Reason("another part of its layer's experts is left")
UNLOADABLE_EXPERTS = Reason("transformers cannot load experts in this layout", "--to and --for")
MIXED_EXPERTS = Reason("transformers cannot load these experts beside plain ones", "--for")
REARRANGED = Reason("transformers rearranges it as it loads it", "--for")
FAILED_REHEARSAL = Reason("transformers cannot run it quantised", "--for")
