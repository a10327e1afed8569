"""Two gloo ranks on loopback cast their DTensor and FSDP shards under accelerate()."""

import sys

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import Shard, distribute_tensor

import typedcopy


def natively(work):
    before = typedcopy.stats()
    with typedcopy.accelerate():
        result = work()
    assert typedcopy.stats().native > before.native
    assert typedcopy.stats().delegated == before.delegated
    return result


def train_step(mesh):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.Linear(32, 8))
    policy = MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
    fully_shard(model, mesh=mesh, mp_policy=policy)
    x = torch.randn(4, 16) + dist.get_rank()

    def step():
        output = model(x)
        output.sum().backward()
        return [output, *(parameter.grad.to_local() for parameter in model.parameters())]

    return step


def rank_main(rank, rendezvous):
    dist.init_process_group("gloo", f"file://{rendezvous}", rank=rank, world_size=2)
    mesh = init_device_mesh("cpu", (2,))
    whole = torch.randn(65, 48, generator=torch.Generator().manual_seed(0))
    sharded = distribute_tensor(whole, mesh, [Shard(0)])
    for cast in torch.Tensor.to, lambda x, dtype: x.t().to(dtype).t():
        result = natively(lambda cast=cast: cast(sharded, torch.bfloat16))
        assert result.placements == sharded.placements
        assert torch.equal(result.full_tensor(), whole.bfloat16())

    assert all(map(torch.equal, natively(train_step(mesh)), train_step(mesh)()))
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.spawn(rank_main, (sys.argv[1],), nprocs=2)
