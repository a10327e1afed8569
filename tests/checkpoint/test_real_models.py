"""Models from the hub. With `-s`, these print what they find."""

import re
import shutil

import pytest
import torch
import transformers
from checkpoints import BY_ROW, QUANTISED, TAKE_BLOCK, cast, load, randn, run_cast
from oracle import assert_same
from processes import TESTS
from tiny_models import ATTENTION, MLP, as_with_a_gpu, decoded_state, loaded, quantised_layers

pytestmark = pytest.mark.slow

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
KINDS = {
    "google/flan-t5-small": transformers.AutoModelForSeq2SeqLM,
    "openai/whisper-tiny": transformers.AutoModelForSpeechSeq2Seq,
    "sentence-transformers/all-MiniLM-L6-v2": transformers.AutoModel,
    "google-bert/bert-base-uncased": transformers.AutoModelForMaskedLM,
    SMOLLM2: transformers.AutoModelForCausalLM,
}


def whole(folder, kind, **options):
    """Some of these checkpoints hold a second head, which the class ignores."""
    model, report = kind.from_pretrained(folder, output_loading_info=True, **options)
    assert not report["missing_keys"] and not report["mismatched_keys"], report
    assert not [name for name in report["unexpected_keys"] if re.search("scale|packed", name)]
    return model


@torch.no_grad()
def output(model, folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokens = tokenizer("The capital of France is Paris.", return_tensors="pt").input_ids
    inputs = {"input_ids": tokens}
    if model.main_input_name == "input_features":
        inputs = {"input_features": randn(1, 80, 3000, dtype=model.dtype) / 4}
    if model.config.is_encoder_decoder:
        model.generate(**inputs, max_new_tokens=2)
        inputs["decoder_input_ids"] = tokens
    return model(**inputs)[0].float()


@pytest.mark.parametrize("to", ["fp8_block", "int4", "nvfp4"])
@pytest.mark.parametrize("name", KINDS)
def test_a_real_model_runs(name, to, tmp_path, dst, capsys):
    options = []
    if run_cast(name, dst, to):
        options = re.search(r"use (--block) (\d+)", capsys.readouterr().err).groups()
        cast(name, dst, to, *options)
    verdict, share = capsys.readouterr().out.splitlines()[:2]
    assert verdict.startswith("checked: ")
    kind, model = KINDS[name], whole(dst, KINDS[name])
    decoded = whole(cast(dst, tmp_path / "back", "float32"), kind, dtype=model.dtype)
    got, want, original = (output(x, dst) for x in (model, decoded, whole(name, kind)))
    assert (got - want).norm() <= 0.02 * want.norm()
    likeness = float(torch.cosine_similarity(got, original, -1).mean())
    assert likeness > 0.8
    if to == "fp8_block":
        with as_with_a_gpu():
            state = decoded_state(whole(dst, kind))
        for key, tensor in decoded.state_dict().items():
            assert_same(state[key].to(tensor.dtype), tensor)
    with capsys.disabled():
        print(f"\n{name}", to, *options, f"{share}; cosine with the original {likeness:.3f}")


@torch.no_grad()
def loss_and_answer(folder):
    model, tokenizer = loaded(folder), transformers.AutoTokenizer.from_pretrained(folder)
    tokens = tokenizer((TESTS / "fixtures/text.txt").read_text(), return_tensors="pt").input_ids
    chat = [{"role": "user", "content": "What is the capital of France?"}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    answer = model.generate(**prompt, max_new_tokens=12, do_sample=False)
    answer = tokenizer.decode(answer[0, prompt.input_ids.shape[1] :], skip_special_tokens=True)
    return float(model(tokens, labels=tokens).loss), answer


def test_smollm2_goes_to_each_layout_and_back(tmp_path):
    original, _ = loss_and_answer(cast(SMOLLM2, tmp_path / "original", "bfloat16"))
    for to in QUANTISED:
        options = ["--block", 64] if to in TAKE_BLOCK else []  # its rows have 576 elements
        small = cast(SMOLLM2, tmp_path / to, to, *options)
        back = cast(small, tmp_path / "back", "bfloat16")
        loss, answer = loss_and_answer(small)
        print(f"{to}: loss {original:.3f} -> {loss:.3f}; {answer!r}")
        assert quantised_layers(load(small)) == ATTENTION | MLP
        if to not in BY_ROW:  # whose activations are quantised too
            assert (loss, answer) == loss_and_answer(back)
        assert loss < 1.25 * original and "Paris" in answer
        shutil.rmtree(back)
