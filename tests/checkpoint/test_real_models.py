"""Models from the hub, and one of DeepSeek-V3's size. With `-s`, these print the docs' figures."""

import json
import re
import shutil

import pytest
import torch
import transformers
from checkpoints import INDEX, QUANTISED, TAKE_BLOCK, cast, load, randn, run_cast
from oracle import assert_same
from processes import TESTS, run
from tiny_models import ATTENTION, MLP, as_with_a_gpu, decoded_state, loaded, quantised_layers

from typedcopy._checkpoint.storage.shards import Header, Spec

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
        assert (loss, answer) == loss_and_answer(back)
        assert loss < 1.25 * original and "Paris" in answer
        shutil.rmtree(back)


# The size of DeepSeek-V3


def stored(name, shape):
    """The tensors in which DeepSeek's own checkpoint holds this entry of the class's state."""
    layer, _, own = name.rpartition(".")
    if layer.endswith(".experts"):
        parts = ["gate_proj", "up_proj"] if own == "gate_up_proj" else [own]
        for expert in range(shape[0]):
            for part in parts:
                matrix = shape[1] // len(parts), shape[2]
                yield from stored(f"{layer}.{expert}.{part}.weight", matrix)
    elif "_proj" in layer:
        yield Spec(name, torch.float8_e4m3fn, shape)
        yield Spec(f"{name}_scale_inv", torch.float32, tuple(-(-size // 128) for size in shape))
    else:
        yield Spec(name, torch.float32 if own.endswith("bias") else torch.bfloat16, shape)


@pytest.fixture(scope="module")
def deepseek_v3(tmp_path_factory):
    """Its shards are headers and holes, so they take no room."""
    folder, config = tmp_path_factory.mktemp("deepseek"), transformers.DeepseekV3Config()
    with torch.device("meta"):
        state = transformers.DeepseekV3ForCausalLM(config).state_dict()
    specs = [spec for name, tensor in state.items() for spec in stored(name, tuple(tensor.shape))]
    assert len(specs) > 90_000
    homes = {}
    for start in range(0, len(specs), 560):
        header, name = Header.of(specs[start : start + 560], None), f"model-{start}.safetensors"
        with (folder / name).open("wb") as file:
            file.truncate(file.write(header.encoded) + header.data_bytes)
        homes |= {spec.name: name for spec in header.specs}
    (folder / INDEX).write_text(json.dumps({"weight_map": homes}))
    config.update({"architectures": ["DeepseekV3ForCausalLM"], "dtype": "bfloat16"})
    config.quantization_config = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    config.save_pretrained(folder)
    return folder


DRY_RUN = """
import resource, shutil, sys, time, types
from typedcopy._cli import main
shutil.disk_usage = lambda path: types.SimpleNamespace(free=1 << 50)
main(["cast", *sys.argv[1:], "--dry-run"])
print(time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20)
"""


@pytest.mark.parametrize("to", ["bfloat16", "fp8_block", "int4"])
def test_checking_deepseek_v3_takes_a_minute_and_2_gib_at_most(to, deepseek_v3, dst):
    shown = run("-c", DRY_RUN, deepseek_v3, dst, "--to", to).stdout
    seconds, gib = map(float, shown.splitlines()[-1].split())
    print(f"{to}: {seconds:.0f} s and {gib:.1f} GiB")
    assert "\nchecked: transformers loads it as DeepseekV3ForCausalLM\n" in shown
    assert seconds < 60 and gib < 2
