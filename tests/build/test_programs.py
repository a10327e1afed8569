"""The command, the examples, and the code in the docs."""

import json
import re

import pytest
import torch
from processes import TESTS, run, run_python
from safetensors.torch import save_file

from typedcopy._bench import report, sweep
from typedcopy._bench.race import Result
from typedcopy._cli import main

ROOT = TESTS.parent


def test_check_and_info(capsys):
    assert main(["check"]) == main(["info"]) == 0
    text = capsys.readouterr().out
    types = f"{29 * 2 * 2} types"  # scalar types, backends, densities
    for part in types, torch.__version__, "CUDA (", "cache  ":
        assert part in text


def test_bench_writes_what_it_shows(tmp_path):
    shown = run("-m", "typedcopy", "bench", "small", "--json", tmp_path / "out.json").stdout
    results = json.loads((tmp_path / "out.json").read_text())["results"]
    assert len(results) > 10
    for result in results:
        seconds = result["seconds"]
        (row,) = (line for line in shown.splitlines() if line.startswith(result["label"]))
        assert f"{seconds['torch'] / seconds['typedcopy']:.2f}x" in row
        assert "memcpy" in seconds


def test_the_sweep_times_the_views_of_its_seed(monkeypatch, tmp_path):
    monkeypatch.setattr(sweep, "CASES", 12)
    monkeypatch.setattr(sweep, "MOST", 50_000)
    options = "--threads", str(torch.get_num_threads()), "--json", str(tmp_path / "out.json")
    assert main(["bench", "sweep", "--seed", "7", *options]) == 0
    timed = [r["label"] for r in json.loads((tmp_path / "out.json").read_text())["results"]]
    assert timed == [label for label, _ in sweep.sweep(7)]
    assert not set(timed) & {label for label, _ in sweep.sweep(8)}


def test_the_sweep_has_each_kind_of_view():
    views = [make.args for _, make in sweep.sweep(0)]
    assert all(sweep.FEWEST <= src.numel() <= sweep.MOST for _, src in views)
    kinds = {
        "permuted": lambda dst, src: 0 < src.stride(0) < src.stride(1),
        "cropped": lambda dst, src: src.storage_offset() > 0,
        "stepped": lambda dst, src: min(src.stride()) > 1,
        "broadcast": lambda dst, src: 0 in src.stride(),
        "strided dst": lambda dst, src: dst.stride(-1) > 1,
        "cast": lambda dst, src: dst.dtype != src.dtype,
    }
    for name, is_of_kind in kinds.items():
        assert sum(is_of_kind(*pair) for pair in views) >= 5, name


def test_a_long_table_shows_the_worst_cases_and_the_share_behind():
    speedups = [2.0] * 97 + [0.5, 0.95, 0.25]
    results = [
        Result("sweep", f"case {i}", 1, {"typedcopy": 1.0, "torch": speedup})
        for i, speedup in enumerate(speedups)
    ]
    rows = [row.split() for row in report.table(results).splitlines()]
    assert [row[1] for row in rows[1:4]] == ["99", "97", "98"]
    assert rows[-2:] == [["geometric", "mean", "1.92x"], ["share", "under", "0.9x", "2.0%"]]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["nonesuch"], "no suite"),
        (["--threads", "0"], "at least 1"),
        (["--json", "no/where"], "cannot write"),
        (["--device", "cuda:99"], "takes cpu, cuda"),
        (["transfers"], "needs --device cuda"),
    ],
)
def test_bench_refuses_before_it_starts(arguments, cause, capsys):
    assert main(["bench", *arguments]) == 2
    assert cause in capsys.readouterr().err


def test_the_heat_map(tmp_path):
    times = {"typedcopy": 1.0, "torch": 37.0}
    results = [Result("pairs", f"{a} -> {b}", 1, times) for a in "ab" for b in "ab"]
    report.heat_map(results, "title", tmp_path / "map.svg")
    assert (tmp_path / "map.svg").read_text().count("<!-- 37 -->") == 4


def test_format_errors(tmp_path):
    weights = {"w": torch.randn(50, 128).bfloat16(), "ragged": torch.randn(4, 70)}
    save_file(weights, tmp_path / "model.safetensors")
    example = ROOT / "examples/format_errors.py"
    shown = run(example, tmp_path / "model.safetensors").stdout
    assert shown.startswith("1 matrices, 6,400 weights")
    rows = re.findall(r"(\w+) .* (\S+) bits +error +(\S+)%", shown)
    found = {name: (float(bits), float(error)) for name, bits, error in rows}
    assert found["mxfp4"][0] == 4.25 and 2 < found["mxfp8"][1] < 3 < 8 < found["nf4"][1] < 10


def test_quantized_training():
    shown = run(ROOT / "examples/quantized_training.py", "--backend=aot_eager").stdout
    losses = {
        name: (float(a), float(b)) for name, a, b in re.findall(r"(.+?) +(\S+) -> (\S+)", shown)
    }
    (start, exact), (_, stochastic), (_, nearest) = losses.values()
    assert exact < start / 10 and stochastic < 1.25 * exact and nearest > 1.5 * stochastic


def test_fp8_inference():
    run_python(f"""
        import runpy, torch, typedcopy
        torch.manual_seed(0)
        shapes = {{"wte": (50, 8), "wpe": (9, 8), "ln_f": (8,), "h.0.ln_1": (8,), "h.0.ln_2": (8,),
                  "h.0.attn.c_attn": (8, 24), "h.0.attn.c_proj": (8, 8),
                  "h.0.mlp.c_fc": (8, 32), "h.0.mlp.c_proj": (32, 8)}}
        weights = {{f"{{k}}.weight": torch.randn(s) for k, s in shapes.items()}}
        weights |= {{f"{{k}}.bias": torch.randn(s[-1]) for k, s in shapes.items()}}
        example = runpy.run_path("{ROOT}/examples/fp8_inference.py")
        model = example["Gpt2"](weights, 1, 2)
        with typedcopy.accelerate():
            tokens, logits, _ = model.decode([1, 2], 4)
        assert len(tokens) == 6 and typedcopy.stats().native >= 35
        assert torch.equal(logits, model.decode([1, 2], 4)[1])

        def first_logits(store):
            return example["Gpt2"](weights, 1, 2, store).decode([1], 1)[1]

        eager, fused = (
            first_logits(lambda w: example["Quantized"](example[widen], w))
            for widen in ("eager", "fused")
        )
        assert torch.equal(eager, fused)
        assert torch.cosine_similarity(fused, first_logits(example["Resident"])) > 0.8
    """)


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/interface.md",
        "docs/values.md",
        "docs/fused-casts.md",
        "docs/operators.md",
        "docs/testing.md",
    ],
)
def test_the_python_in_the_docs(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    run_python("\n".join(blocks))


@pytest.mark.parametrize(
    "page", ["docs/kernels.md", "docs/block-formats.md", "docs/declarations.md"]
)
def test_a_page_with_declarations(tmp_path, page):
    """As a reader would follow it: each YAML block is saved, and each Python block is run."""
    blocks = re.findall(r"```(python|yaml)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert [language for language, _ in blocks[-2:]] == ["yaml", "python"]
    steps = [
        code if language == "python" else f"pathlib.Path('mine.yaml').write_text({code!r})"
        for language, code in blocks
    ]
    run_python("\n".join([f"import os, pathlib; os.chdir({str(tmp_path)!r})", *steps]))


def test_the_cpp_in_the_readme_is_what_its_yaml_becomes(tmp_path):
    blocks = dict(re.findall(r"```(yaml|cpp)\n(.*?)```", (ROOT / "README.md").read_text(), re.S))
    (tmp_path / "types.yaml").write_text(blocks["yaml"])
    assert main(["generate", str(tmp_path / "types.yaml"), "--out", str(tmp_path / "out")]) == 0
    assert blocks["cpp"] in (tmp_path / "out/copy_CPU.cpp").read_text()


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))])
def test_the_links_in_the_docs(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_support_matrix_is_up_to_date():
    assert run(ROOT / "tools/support_matrix.py").stdout == (ROOT / "docs/support.md").read_text()


def test_the_declarations_in_the_docs(tmp_path):
    blocks = re.findall(
        r"```yaml\n(.*?)```", (ROOT / "docs/declarations.md").read_text(), re.DOTALL
    )
    assert blocks
    for block in blocks:
        (tmp_path / "example.yaml").write_text(block)
        assert main(["check", str(tmp_path / "example.yaml")]) == 0
