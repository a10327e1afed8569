"""Two gloo ranks on loopback train a bfloat16 network with examples/adamw.py under FSDP2."""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
from training import example_adamw, final_loss, network


def rank_main(rank, rendezvous):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{rendezvous}", rank=rank, world_size=2)
    model = fully_shard(network().bfloat16(), mesh=init_device_mesh("cpu", (2,)))
    got, want = final_loss(model, example_adamw()), final_loss(network(), torch.optim.AdamW)
    assert got < 1.1 * want, (got, want)
    dist.barrier()
    os._exit(0)  # on a busy machine, a thread of gloo may abort an orderly exit


if __name__ == "__main__":
    torch.multiprocessing.spawn(rank_main, tuple(sys.argv[1:]), nprocs=2)
