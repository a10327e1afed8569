"""CUDA graphs. A replay must see the new values of its inputs."""

import pytest
import torch
from oracle import assert_same
from processes import run_python

import typedcopy
from typedcopy import formats, kernels
from typedcopy.testing.values import numbers

bf16, e4m3 = torch.bfloat16, torch.float8_e4m3fn


def shifted(x):
    y = typedcopy.to(x, bf16)
    return typedcopy.copy_(y[1:], y[:-1])  # allocates a temporary


def in_a_batch(x):
    results = torch.empty_like(x, dtype=bf16)
    typedcopy.foreach_copy_(results.unbind(), x.unbind())
    return results


CALLS = {
    "transpose": lambda x: typedcopy.to(x.t(), bf16, memory_format=torch.contiguous_format),
    "overlap": shifted,
    "foreach": in_a_batch,
    "convert": lambda x: typedcopy.convert(x, e4m3, scale=3, overflow="saturate"),
    "quantize": lambda x: typedcopy.dequantize(*typedcopy.quantize(x, e4m3), bf16),
    "rows": lambda x: typedcopy.fake_quantize(x, torch.int8, block=(1, -1)),
    "mxfp4": lambda x: formats.mxfp4.dequantize(*formats.mxfp4.quantize(x)),
    "nvfp4": lambda x: formats.nvfp4.fake_quantize(x.t()),
    "fma": lambda x: kernels.fma(x, x, x[0]),
    "reduce": lambda x: kernels.reduce(typedcopy.to(typedcopy.to(x, torch.int8), torch.float32)),
}


@pytest.fixture(autouse=True)
def needs_graphs(rig):
    if rig.backend != "CUDA":
        pytest.skip("needs CUDA graphs")


def captured(work):
    work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = work()
    return graph, result


def values(seed):
    return numbers(96 * 128, torch.float32, seed).view(96, 128)


@pytest.mark.parametrize("name", CALLS)
def test_a_replay_gives_what_the_cpu_does(name):
    x = values(0).cuda()
    graph, result = captured(lambda: CALLS[name](x))
    x.copy_(values(1))
    graph.replay()
    assert_same(result.cpu(), CALLS[name](values(1)))


@pytest.mark.parametrize("step", [1, 2])
def test_a_replay_reads_and_writes_pinned_memory(step):
    src, dst = (values(0).pin_memory()[:, ::step] for _ in range(2))
    there = torch.empty(src.shape, dtype=bf16, device="cuda")
    graph, _ = captured(lambda: typedcopy.copy_(dst, typedcopy.copy_(there, src, True), True))
    torch.cuda.synchronize()
    src.copy_(values(1)[:, ::step])
    graph.replay()
    torch.cuda.synchronize()
    assert_same(dst, src.to(bf16).float())


@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
@pytest.mark.parametrize(
    "call",
    [
        lambda x: typedcopy.to(x, "cpu"),
        lambda x: typedcopy.convert(x, bf16, rounding="stochastic"),
        lambda x: typedcopy.convert(x, e4m3, overflow="raise"),
    ],
)
def test_what_could_not_be_replayed_raises(call):
    x = values(0).cuda()
    with pytest.raises(RuntimeError, match="graph"):
        captured(lambda: call(x))
    assert_same(typedcopy.to(x, bf16).cpu(), values(0).to(bf16))


def test_a_first_copy_between_gpus_can_be_captured_with_expandable_segments(rig):
    if len(rig.devices) < 2 or not torch.cuda.can_device_access_peer(0, 1):
        pytest.skip("needs two GPUs with peer access")
    script = """
        import torch, typedcopy
        src, dst = torch.ones(1000, device="cuda:0"), torch.zeros(1000, device="cuda:1")
        for tensor in src, dst:  # loads the library, which a capture may not
            typedcopy.copy_(torch.empty_like(tensor), tensor)
        graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream(1)
        with torch.cuda.graph(graph):
            side.wait_stream(torch.cuda.current_stream(0))
            with torch.cuda.stream(side):
                typedcopy.copy_(dst, src)
            torch.cuda.current_stream(0).wait_stream(side)
        src.fill_(2)
        graph.replay()
        torch.cuda.synchronize(0)
        print(dst.unique().tolist(), typedcopy.stats().delegated)
    """
    result = run_python(script, PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True")
    assert result.stdout == "[2.0] 0\n"
