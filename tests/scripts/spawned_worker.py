"""A loaded module and its functions travel to a process that has never loaded them."""

import multiprocessing
import sys

import torch

import typedcopy


def work(module, scaled_add, reduce, convert):
    x = torch.ones(3, 3)
    results = module.laplacian(x), scaled_add(x, x, 2), reduce(x), convert(x, scale=4)
    return [result.max().item() for result in results], module.stats()


if __name__ == "__main__":
    mine = typedcopy.load(sys.argv[1])
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        arguments = mine, mine.scaled_add, mine.kernels.reduce, mine.convert
        assert pool.apply_async(work, arguments).get(300) == ([0, 3, 3, 4], (4, 0))
