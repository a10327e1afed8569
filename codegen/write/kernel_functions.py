"""The Python function of a declared kernel: its source and its docstring."""

import textwrap

from ..model import ElementKernel, Kernel
from .template import Fragment

# A real signature leaves the binding of arguments, and its errors, to Python. Only names go into
# this text, and they have been checked to be identifiers without a leading underscore.
METHOD = Fragment("""
def ${name}(_self, ${parameters}):
    return _self._operators[${index}].call(${arguments})
""")


def docstring(kernel: Kernel) -> str:
    facts = [f"Declared for {', '.join(type.dtype for type in kernel.types)}."]
    facts += [f"`{input.name}` is {input.type.dtype}." for input in kernel.inputs if input.type]
    if isinstance(kernel, ElementKernel):
        summary = f"Returns `{' '.join(kernel.forward.text.split())}`."
        facts.append(
            "Inputs broadcast, and may be numbers. The result is cast to `dtype` or put in `out`."
        )
        flows = [input.name for input, code in zip(kernel.inputs, kernel.backward) if code]
    else:
        summary = f"Returns {', '.join(f'`{output.name}`' for output in kernel.outputs)}."
        facts += [f"`{input.name}` has rank {len(input.shape)}." for input in kernel.inputs]
        flows = [input.name for input in kernel.inputs if kernel.backward]
    facts.append(f"Gradients reach {', '.join(flows)}." if flows else "It has no gradient.")
    return f"{kernel.doc or summary}\n\n{textwrap.fill(' '.join(facts), 88)}"


def source(kernel: Kernel, index: int) -> str:
    """Of a method, which calls its object's operator of that index. It has no defaults yet."""
    names = [input.name for input in kernel.inputs] + [p.name for p in kernel.parameters]
    is_element = isinstance(kernel, ElementKernel)
    return METHOD(
        name=kernel.name,
        index=index,
        parameters=[*names, "*", "dtype=None", "out=None"] if is_element else names,
        arguments=["out", *names, "dtype"] if is_element else ["None", *names],
    )
