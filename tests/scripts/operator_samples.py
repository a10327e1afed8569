"""torch's own operator samples give the same with and without accelerate().

A script, since importing torch.testing._internal changes global settings.
"""

import itertools
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves

import typedcopy

# Results that differ from one call to the next: memory that is not set, or a solver's own choice.
UNSTEADY = ("empty", "new_empty", "linalg.lstsq", "jiterator")


def run(op, dtype, index):
    torch.manual_seed(0)
    for sample in itertools.islice(op.sample_inputs("cpu", dtype), index):
        sample = sample.noncontiguous() if sample.input is not None and index % 2 else sample
        try:
            result = op(sample.input, *sample.args, **sample.kwargs)
        except Exception as error:
            yield type(error)
        else:
            yield from (x for x in tree_leaves(result) if isinstance(x, torch.Tensor))


def same(a, b):
    if isinstance(a, type) or isinstance(b, type):
        return a is b
    if a.layout != torch.strided:
        a, b = a.to_dense(), b.to_dense()
    return a.stride() == b.stride() and bool(((a == b) | (a.isnan() & b.isnan())).all())


warnings.simplefilter("ignore")
different, served = [], set()
for number, op in enumerate(op_db):
    if op.name.startswith(UNSTEADY) or "sparse" in op.name:
        continue
    dtypes = [torch.float32, (torch.bfloat16, torch.int32, torch.complex64, torch.half)[number % 4]]
    for dtype, count in zip(dtypes, (3, 4)):
        if dtype not in op.supported_dtypes("cpu"):
            continue
        plain = list(run(op, dtype, count))
        before = typedcopy.stats().native
        with typedcopy.accelerate():
            ours = list(run(op, dtype, count))
        if typedcopy.stats().native > before:
            served.add(op.name)
        if len(plain) != len(ours) or not all(map(same, plain, ours)):
            different.append((op.name, dtype))
print(f"{len(served)} operators used our kernels;", typedcopy.stats())
assert not different, different
assert len(served) > 300
