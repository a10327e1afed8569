"""Two gloo ranks on loopback call convert and element kernels on DTensors."""

import itertools
import os
import sys

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

import typedcopy
from typedcopy import convert, kernels

bf16 = torch.bfloat16


def check_values_and_gradients(mesh, function):
    """Uneven shards, and inputs that are placed otherwise than the result."""
    torch.manual_seed(0)
    wholes = [torch.randn(shape).round().requires_grad_() for shape in ((5, 6), (5, 1), (6,))]
    want = function(*wholes)
    gradients = torch.autograd.grad(want.sum(), wholes)
    for places in itertools.product(
        [Shard(0), Shard(1), Replicate()], *[[Shard(0), Replicate()]] * 2
    ):
        inputs = [
            distribute_tensor(x.detach(), mesh, [p]).requires_grad_()
            for x, p in zip(wholes, places)
        ]
        before = typedcopy.stats().native
        got = function(*inputs)
        assert typedcopy.stats().native > before
        assert got.placements == places[:1] and torch.equal(got.full_tensor(), want)
        for ours, right in zip(torch.autograd.grad(got.full_tensor().sum(), inputs), gradients):
            assert torch.equal(ours.full_tensor(), right)


def check_partial_sums_and_mistakes(mesh):
    half = DTensor.from_local(torch.full((4,), 3.0), mesh, [Partial()])
    assert kernels.mul(half, half).full_tensor().tolist() == [36] * 4
    sharded = distribute_tensor(torch.ones(4), mesh, [Shard(0)])
    assert convert(half, scale=torch.tensor(2.0), out=sharded) is sharded
    assert sharded.full_tensor().tolist() == [12] * 4 and sharded._version > 0

    @torch.compile(backend="aot_eager", fullgraph=True)
    def update(weight):
        convert(weight, scale=2, bias=weight, out=weight)

    with torch.no_grad():
        update(weight := torch.nn.Parameter(sharded))
    assert weight.full_tensor().tolist() == [36] * 4
    with pytest.raises(TypeError, match="y must be a DTensor"):
        kernels.add(sharded, torch.ones(4))
    with pytest.raises(ValueError, match="out holds partial"):
        convert(sharded, out=half)


def check_noise(mesh, rounded):
    whole = torch.full((2, 4000), 1 + 2.0**-8)
    for seeds, place in itertools.product([(0, 0), (1, 2)], [Replicate(), Shard(0)]):
        x = distribute_tensor(whole, mesh, [place])
        torch.manual_seed(seeds[dist.get_rank()])
        own = rounded(x).to_local().float()
        both = [torch.empty_like(own) for _ in range(2)]
        dist.all_gather(both, own)
        agreement = (both[0] == both[1]).float().mean()
        assert agreement == 1 if place.is_replicate() else abs(agreement - 0.5) < 0.04
        assert abs(own.mean() - whole[0, 0]) < 2.0**-11


def rank_main(rank, rendezvous, examples):
    dist.init_process_group("gloo", f"file://{rendezvous}", rank=rank, world_size=2)
    mesh, scaled_add = init_device_mesh("cpu", (2,)), typedcopy.load(examples).scaled_add
    check_values_and_gradients(
        mesh, lambda x, scale, bias: convert(x, bf16, scale=scale, bias=bias)
    )
    check_values_and_gradients(mesh, lambda x, y, z: scaled_add(kernels.fma(x, y, z), 1, alpha=2))
    check_partial_sums_and_mistakes(mesh)

    def rounded(x):
        return convert(kernels.mul(x), bf16, rounding="stochastic")

    check_noise(mesh, rounded)
    check_noise(mesh, torch.compile(rounded, backend="aot_eager", fullgraph=True))
    dist.barrier()
    os._exit(0)  # on a busy machine, a thread of gloo may abort an orderly exit


if __name__ == "__main__":
    torch.multiprocessing.spawn(rank_main, tuple(sys.argv[1:]), nprocs=2)
