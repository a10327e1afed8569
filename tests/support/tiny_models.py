"""Tiny random models of transformers' classes, and that library's view of a checkpoint."""

from unittest import mock

import torch
import transformers
from transformers.quantizers.quantizer_finegrained_fp8 import FineGrainedFP8HfQuantizer

CAUSAL = transformers.AutoModelForCausalLM
ATTENTION = {"q_proj", "k_proj", "v_proj", "o_proj"}
MLP = {"gate_proj", "up_proj", "down_proj"}

SIZES = {"vocab_size": 64, "hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 1}
SIZES |= {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 64, "pad_token_id": 0}


@torch.no_grad()
def model_of(config, kind=CAUSAL, dtype=torch.bfloat16):
    """No weight is what the class would give it, so one that a loader makes afresh differs."""
    torch.manual_seed(0)
    model = kind.from_config(config, dtype=dtype).eval()
    for parameter in model.parameters():
        if parameter.ndim > 1:
            parameter.normal_(0, 0.05)
        else:
            parameter.add_(0.02 * torch.randn_like(parameter))
    return model


def llama(dtype=torch.bfloat16, **changes):
    return model_of(transformers.LlamaConfig(**SIZES | changes), dtype=dtype)


def mixtral(**changes):
    return model_of(transformers.MixtralConfig(**SIZES | changes, num_local_experts=2))


def deepseek_config(**changes):
    sizes = SIZES | {"num_hidden_layers": 2, "first_k_dense_replace": 1, "q_lora_rank": 128}
    sizes |= {"kv_lora_rank": 128, "qk_nope_head_dim": 64, "qk_rope_head_dim": 64}
    sizes |= {"v_head_dim": 64, "moe_intermediate_size": 128, "n_routed_experts": 2}
    sizes |= {"num_experts_per_tok": 2, "n_group": 1, "topk_group": 1}
    return transformers.DeepseekV3Config(**sizes | changes)


def saved(model, folder):
    model.save_pretrained(folder)
    return folder


def loaded(folder, kind=CAUSAL, **options):
    model, report = kind.from_pretrained(folder, output_loading_info=True, **options)
    assert not any(report.values()), report
    return model


def as_with_a_gpu():
    """transformers then keeps fp8 codes and scales in its modules, which cannot be run here."""
    return mock.patch.object(FineGrainedFP8HfQuantizer, "validate_environment")


def decoded_state(model):
    """The weights of a model whose modules hold fp8 codes, in float32."""
    state = {name: tensor.float() for name, tensor in model.state_dict().items()}
    for name in [name for name in state if name.endswith("_scale_inv")]:
        rows, columns = model.config.quantization_config.weight_block_size
        scales = state.pop(name).repeat_interleave(rows, -2).repeat_interleave(columns, -1)
        codes = state[name.removesuffix("_scale_inv")]
        codes *= scales[..., : codes.shape[-2], : codes.shape[-1]]
    return state


def quantised_layers(tensors):
    scales = (name for name in tensors if name.endswith(("weight_scale", "weight_scale_inv")))
    return {name.split(".")[-2] for name in scales}
