"""Two gloo ranks on loopback call operators on DTensors."""

import itertools
import os
import sys

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.utils._pytree import tree_leaves

import typedcopy
from typedcopy import convert, dequantize, fake_quantize, formats, kernels, quantize

bf16, E4M3 = torch.bfloat16, torch.float8_e4m3fn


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


def assert_joins_to(got, want):
    for ours, right in zip(tree_leaves(got), tree_leaves(want), strict=True):
        if ours.itemsize == 1:  # gloo cannot gather these
            local = ours.to_local().view(torch.uint8)
            ours = DTensor.from_local(
                local, ours.device_mesh, ours.placements, shape=ours.shape, stride=ours.stride()
            )
            right = right.view(torch.uint8)
        torch.testing.assert_close(ours.full_tensor(), right, rtol=0, atol=0, equal_nan=True)


def check_quantizing(mesh):
    """Shards that hold whole blocks, parts of one block, parts of several, and nothing."""
    torch.manual_seed(0)
    spoiled = torch.randn(4, 8)
    spoiled[3, 7], spoiled[0], spoiled[1] = torch.nan, 0, 1e-45
    wholes = torch.randn(5, 12), torch.randn(1, 8), spoiled
    blocks = None, (1, -1), (-1, 1), (2, 4), (128, 128)
    for whole, block, dim in itertools.product(wholes, blocks, (0, 1)):
        x, options = distribute_tensor(whole, mesh, [Shard(dim)]), {"block": block}
        got, want = quantize(x, E4M3, **options), quantize(whole, E4M3, **options)
        assert_joins_to(got, want)
        assert_joins_to(dequantize(*got, bf16, **options), dequantize(*want, bf16, **options))
        assert_joins_to(fake_quantize(x, E4M3, **options), fake_quantize(whole, E4M3, **options))
        if block != (2, 4):
            assert got[0].placements == x.placements

        scale = (want[1].nan_to_num(1) / 2).requires_grad_()
        leaves = [whole.clone().requires_grad_(), scale]
        placed = [distribute_tensor(scale.detach(), mesh, [Replicate()]).requires_grad_()]
        placed.insert(0, x.requires_grad_())
        got, want = (fake_quantize(a, E4M3, scale=b, **options) for a, b in (placed, leaves))
        assert_joins_to(got, want)
        if whole is not spoiled:
            ours = torch.autograd.grad(got.full_tensor().sum(), placed)
            right = torch.autograd.grad(want.sum(), leaves)
            torch.testing.assert_close([each.full_tensor() for each in ours], list(right))


def check_block_formats(mesh):
    torch.manual_seed(0)
    for name, cols, dim in itertools.product(formats.__all__, (128, 384), (0, 1)):
        format, whole = getattr(formats, name), torch.randn(3, cols)
        x = distribute_tensor(whole, mesh, [Shard(dim)])
        got, want = format.quantize(x), format.quantize(whole)
        assert_joins_to(got, want)
        assert_joins_to(format.dequantize(*got), format.dequantize(*want))
        assert_joins_to(format.fake_quantize(x), format.fake_quantize(whole))
        is_cut = dim == 1 and want[1].shape[1] % 2
        assert got[0].placements == ((Replicate(),) if is_cut else x.placements)


def check_updates(mesh, own):
    torch.manual_seed(0)
    for places in itertools.product([Shard(0), Replicate()], [Shard(0)], [Shard(0), Shard(1)]):
        wholes = [torch.randn(5, 6), torch.randn(6), torch.randn(5, 6)]
        placed = [distribute_tensor(x.clone(), mesh, [p]) for x, p in zip(wholes, places)]
        for arguments in wholes, placed:
            assert own.momentum(*arguments, lr=torch.tensor(0.3)) is None
        assert_joins_to(placed, wholes)
        assert tuple(x.placements[0] for x in placed) == places and placed[2]._version > 0
    assert_joins_to(own.sum_and_product(*placed[:2]), own.sum_and_product(*wholes[:2]))

    wholes = [torch.randn(5, 6), torch.tensor([4, 0]), torch.randn(2, 6)]
    placed = [distribute_tensor(x.clone(), mesh, [Shard(0)]) for x in wholes]
    own.scatter(*wholes), own.scatter(*placed)
    assert_joins_to(placed, wholes)
    with pytest.raises(TypeError, match="m must be a DTensor"):
        own.momentum(placed[0], 1, torch.tensor(0.0))


def rank_main(rank, rendezvous, examples, updates):
    dist.init_process_group("gloo", f"file://{rendezvous}", rank=rank, world_size=2)
    mesh, scaled_add = init_device_mesh("cpu", (2,)), typedcopy.load(examples).scaled_add
    check_values_and_gradients(
        mesh, lambda x, scale, bias: convert(x, bf16, scale=scale, bias=bias)
    )
    check_values_and_gradients(mesh, lambda x, y, z: scaled_add(kernels.fma(x, y, z), 1, alpha=2))
    check_partial_sums_and_mistakes(mesh)
    check_quantizing(mesh)
    check_block_formats(mesh)
    check_updates(mesh, typedcopy.load(updates))

    def rounded(x):
        return convert(kernels.mul(x), bf16, rounding="stochastic")

    check_noise(mesh, rounded)
    check_noise(mesh, torch.compile(rounded, backend="aot_eager", fullgraph=True))
    dist.barrier()
    os._exit(0)  # on a busy machine, a thread of gloo may abort an orderly exit


if __name__ == "__main__":
    torch.multiprocessing.spawn(rank_main, tuple(sys.argv[1:]), nprocs=2)
