"""Decodes text with distilgpt2, its weights stored as float8 and upcast layer by layer.

The model is plain torch and knows nothing of typedcopy. It runs as it is, and again under
`typedcopy.accelerate()`.
"""

import argparse
import json
import sys
import time
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor

import typedcopy


class Gpt2:
    def __init__(self, checkpoint: dict[str, Tensor], layers: int, heads: int) -> None:
        self.layers, self.heads = layers, heads
        self.weights = {
            name.removeprefix("transformer."): w.to(torch.float8_e4m3fn) if w.dim() == 2 else w
            for name, w in checkpoint.items()
        }

    def linear(self, x: Tensor, name: str) -> Tensor:
        return torch.addmm(self.weights[f"{name}.bias"], x, self.weights[f"{name}.weight"].float())

    def norm(self, x: Tensor, name: str) -> Tensor:
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return F.layer_norm(x, weight.shape, weight, bias)

    def next_logits(self, token: int, position: int, cache: dict[int, Tensor]) -> Tensor:
        embedding = self.weights["wte.weight"]
        x = (embedding[token].float() + self.weights["wpe.weight"][position].float())[None]
        for layer in range(self.layers):
            block = f"h.{layer}"
            qkv = self.linear(self.norm(x, f"{block}.ln_1"), f"{block}.attn.c_attn")
            query, new = torch.split(qkv.view(3, self.heads, 1, -1), [1, 2])
            seen = cache[layer] = torch.cat([cache[layer], new], 2) if position else new
            attended = F.scaled_dot_product_attention(query[0], seen[0], seen[1])
            x = x + self.linear(attended.reshape(1, -1), f"{block}.attn.c_proj")
            hidden = self.linear(self.norm(x, f"{block}.ln_2"), f"{block}.mlp.c_fc")
            x = x + self.linear(F.gelu(hidden, approximate="tanh"), f"{block}.mlp.c_proj")
        x = self.norm(x, "ln_f")[0]
        return torch.cat([rows.float() @ x for rows in torch.split(embedding, 2048)])

    def decode(self, prompt: list[int], count: int) -> tuple[list[int], Tensor, float]:
        """Greedily. Returns the tokens, the logits of every step, and the seconds per step."""
        tokens, cache, logits = list(prompt), dict[int, Tensor](), []
        start = time.perf_counter()
        for position in range(len(prompt) + count - 1):
            logits.append(self.next_logits(tokens[position], position, cache))
            if position == len(tokens) - 1:
                tokens.append(int(logits[-1].argmax()))
        return tokens, torch.stack(logits), (time.perf_counter() - start) / len(logits)


def fetch(model: str, file: str) -> str:
    if Path(model).is_dir():
        return str(Path(model, file))
    from huggingface_hub import hf_hub_download

    return str(hf_hub_download(model, file))


def main() -> None:
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model", default="distilbert/distilgpt2", help="a GPT-2, by folder or hub name"
    )
    parser.add_argument("--prompt", default="The fastest way to copy a tensor is")
    parser.add_argument("--tokens", type=int, default=16)
    args = parser.parse_args()
    try:
        config = json.loads(Path(fetch(args.model, "config.json")).read_text())
        model = Gpt2(
            load_file(fetch(args.model, "model.safetensors")), config["n_layer"], config["n_head"]
        )
        tokenizer = Tokenizer.from_file(fetch(args.model, "tokenizer.json"))
    except (OSError, KeyError, ValueError) as error:
        sys.exit(f"cannot read a GPT-2 from {args.model}: {error}")
    prompt = tokenizer.encode(args.prompt).ids
    if not prompt or not 0 < args.tokens <= config["n_positions"] - len(prompt):
        parser.error(f"give a prompt and some tokens, {config['n_positions']} in all at most")

    with torch.inference_mode():
        tokens, logits, plain = model.decode(prompt, args.tokens)
        with typedcopy.accelerate():
            _, our_logits, accelerated = model.decode(prompt, args.tokens)
    print(repr(tokenizer.decode(tokens)))
    print(f"torch         {plain * 1e3:6.1f} ms per token")
    print(f"accelerate()  {accelerated * 1e3:6.1f} ms per token, {plain / accelerated:.1f}x")
    print(typedcopy.stats())
    if not torch.equal(logits, our_logits):
        sys.exit("the logits differ")
    print("the logits are identical")


if __name__ == "__main__":
    main()
