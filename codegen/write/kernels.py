"""Renders declared kernels as C++: the users' code in functions, and tables that describe them."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from ..model import Body, BodyKernel, Code, Declarations, ElementKernel, Input, Kernel, Output
from . import kernel_fragments as f
from .divisions import with_checked_divisions
from .formulas import formula
from .macros import undefine
from .windows import windows

_CALL_OR_CAST = re.compile(r"[\w>]\s*[({]|\)\s*[\w(]|\(\s*(int|long|short|char|unsigned)")


def emit_kernels(declarations: Declarations) -> dict[str, str]:
    """Returns each generated file by name. Every kernel has its own, to compile in parallel."""
    files = {}
    spellings = Counter[str]()
    for kernel in declarations.kernels:
        # Some file systems ignore letter case, so the files of kernels `f` and `F` get a number.
        spellings[kernel.name.lower()] += 1
        count = spellings[kernel.name.lower()]
        name = _namespace(kernel) + (f"-{count}.cpp" if count > 1 else ".cpp")
        files[name] = _resume_lines(_Source(kernel).text(), name)
    namespaces = [_namespace(kernel) for kernel in declarations.kernels]
    files["kernels.cpp"] = f.INDEX_SOURCE(
        declarations=[f.KERNEL_DECLARATION(namespace=namespace) for namespace in namespaces],
        kernels=[f"&{namespace}::kKernel," for namespace in namespaces],
    )
    return files


def _namespace(kernel: Kernel) -> str:
    return f"kernel_{kernel.name}"


def _declared_names(kernel: Kernel) -> Iterator[str]:
    yield from (argument.name for argument in kernel.inputs)
    yield from (scalar.name for scalar in kernel.parameters)
    if isinstance(kernel, BodyKernel):
        yield from (output.name for output in kernel.outputs)
        yield from (n for input in kernel.inputs for n in input.shape if isinstance(n, str))
        for body in filter(None, (kernel.forward, kernel.backward)):
            yield from (index for index, _ in body.each)


def _literal(text: str) -> str:
    """Returns text as a C++ string literal."""
    plain = (b for b in range(ord(" "), ord("~") + 1) if chr(b) not in '"\\?')
    spelled = {byte: chr(byte) for byte in plain}
    return '"' + "".join(spelled.get(byte, f"\\{byte:03o}") for byte in os.fsencode(text)) + '"'


def _user_code(code: Code, closer: str) -> str:
    """Wraps a user's C++ in #line directives, so that errors name the declaration file."""
    last, path = code.line + code.text.count("\n"), _literal(str(code.path))
    text = with_checked_divisions(code.text)
    return f.USER_CODE(
        first=code.line, last=last, path=path, text=text, closer=closer, resume=f.RESUME
    )


def _resume_lines(text: str, name: str) -> str:
    lines = enumerate(text.split("\n"), start=2)  # the banner comes first
    return "\n".join(
        line.replace(f.RESUME, f"#line {number + 1} {_literal(name)}")
        if line.strip() == f.RESUME
        else line
        for number, line in lines
    )


def _seen(input: Input) -> str:
    """Returns the C++ type in which the user's code sees an input's values."""
    own = input.type
    return f"typedcopy::Computed<typedcopy::declared::{own.name}::Format>" if own else "scalar_t"


class _Source:
    """Gathers the functions and tables of one kernel."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.functions: list[str] = []
        self.tables: list[str] = []

    def text(self) -> str:
        kernel = self.kernel
        self.array("Argument", "kInputs", [self.input(input) for input in kernel.inputs])
        self.array("const char*", "kDtypes", [f'"{type.dtype}"' for type in kernel.types])
        scalars = self.array(
            "Argument", "kParameters", [f'{{"{p.name}"}}' for p in kernel.parameters]
        )
        if isinstance(kernel, ElementKernel):
            outputs, forward = [], self.expression("Forward", kernel.forward)
            backward = [
                self.expression(f"Gradient_{input.name}", code, "grad") if code else "{}"
                for input, code in zip(kernel.inputs, kernel.backward)
            ]
        else:
            outputs = [self.output(output, kernel) for output in kernel.outputs]
            forward = self.body("Forward", kernel, kernel.forward)
            backward = [self.body("Backward", kernel, kernel.backward)] if kernel.backward else []
        return f.KERNEL_SOURCE(
            name=kernel.name,
            namespace=_namespace(kernel),
            undefine=undefine(_declared_names(kernel)),
            scalars=scalars,
            outputs=self.array("Argument", "kOutputs", outputs),
            forward=forward,
            backward=self.array("Code", "kGradients", backward),
            functions="\n\n".join(self.functions),
            tables="\n\n".join(self.tables),
        )

    def array(self, type: str, name: str, items: Sequence[str]) -> str:
        """Defines an array and returns its name, or `{}` if it is empty, which C++ forbids."""
        if not items:
            return "{}"
        self.tables.append(f.ARRAY(type=type, name=name, items=[f"{item}," for item in items]))
        return name

    def input(self, input: Input) -> str:
        dimensions = [
            f'{{"{size}", -1}}' if isinstance(size, str) else f"{{nullptr, {_or_any(size)}}}"
            for size in input.shape
        ]
        fields = [f'.name = "{input.name}"']
        if dimensions:
            fields.append(f".shape = {self.array('Dimension', f'kShape_{input.name}', dimensions)}")
        if input.type:
            fields.append(f'.dtype = "{input.type.dtype}"')
        if input.fallback is not None:
            fields += [".optional = true", f".fallback = {input.fallback!r}"]
        return f"{{{', '.join(fields)}}}"

    def output(self, output: Output, kernel: BodyKernel) -> str:
        dimensions = []
        for i, size in enumerate(output.shape):
            listed = [
                f"{{Instruction::{s.action}, {s.value}, {s.input}}}" for s in formula(size, kernel)
            ]
            dimensions.append(
                f"{{nullptr, -1, {self.array('Instruction', f'kSize{i}_{output.name}', listed)}}}"
            )
        return (
            f'{{"{output.name}", {self.array("Dimension", f"kShape_{output.name}", dimensions)}}}'
        )

    def reads(self, struct: str, names: Iterable[str], code: Code) -> str:
        mentioned = [str(i) for i, name in enumerate(names) if name in code.names]
        return self.array("int", f"kReadBy{struct}", mentioned)

    def by_type(self, maker: str, struct: str) -> str:
        made = [f"{maker}<code::{struct}, scalar::{type.name}>()" for type in self.kernel.types]
        return self.array("Function", f"k{struct}", made)

    def expression(self, struct: str, code: Code, *extra: str) -> str:
        """Defines a functor of only the inputs that `code` names, so no other is read or saved."""
        names = [input.name for input in self.kernel.inputs]
        taken = [f"{_seen(x)} {x.name}" for x in self.kernel.inputs if x.name in code.names]
        self.functions.append(
            f.EXPRESSION(
                struct=struct,
                members=[f.MEMBER(name=scalar.name) for scalar in self.kernel.parameters],
                parameters=[*taken, *(f"scalar_t {name}" for name in extra)],
                code=_user_code(code, ");"),
            )
        )
        fields = [self.by_type("element_function", struct), self.reads(struct, names, code)]
        divides = with_checked_divisions(code.text) != code.text
        is_arithmetic = not _CALL_OR_CAST.search(code.text)
        flags = f"/*divides=*/{divides}, /*is_arithmetic=*/{is_arithmetic}"
        fields.append(f"/*loops=*/0, {flags.lower()}")
        return f"{{{', '.join(fields)}}}"

    def body(self, struct: str, kernel: BodyKernel, body: Body) -> str:
        is_forward = struct == "Forward"
        ranks = {input.name: len(input.shape) for input in kernel.inputs}
        ranks |= {output.name: len(output.shape) for output in kernel.outputs}
        types = {input.name: _seen(input) for input in kernel.inputs}
        index = {name: i for i, name in enumerate([*ranks, *(f"grad_{name}" for name in ranks)])}

        def tensor(name: str, is_written: bool = False, prefix: str = "") -> str:
            element = ("" if is_written else "const ") + types.get(name, "scalar_t")
            seen = prefix + name
            return f.TENSOR(element=element, rank=ranks[name], name=seen, index=index[seen])

        sizes: dict[str, str] = {}
        for input in kernel.inputs:
            for i, size in enumerate(input.shape):
                if isinstance(size, str):
                    sizes.setdefault(size, f"{input.name}.size[{i}]")
        tensors = [tensor(input.name) for input in kernel.inputs]
        tensors += [tensor(output.name, is_forward) for output in kernel.outputs]
        if not is_forward:
            tensors += [tensor(input.name, True, "grad_") for input in kernel.inputs]
            tensors += [tensor(output.name, False, "grad_") for output in kernel.outputs]
        numbers = [
            f.SCALAR(name=scalar.name, index=i) for i, scalar in enumerate(kernel.parameters)
        ]
        numbers += [f.INTEGER(name=name, value=value) for name, value in sizes.items()]

        measured = {
            f"tensors[{index[output.name]}].size[{i}]": size
            for output in (kernel.outputs if is_forward else ())
            for i, size in enumerate(output.shape)
        } | {f"each[{i}]": extent for i, (_, extent) in enumerate(body.each)}
        all_ranks = ranks | {f"grad_{name}": rank for name, rank in ranks.items()}
        visible = dict(list(index.items())[: len(tensors)])
        found = [
            f"{{{each.tensor}, {each.dimension}, {each.loop}, {each.width}}}"
            for each in windows(body, visible, all_ranks)
        ]
        self.functions.append(
            f.BODY(
                struct=struct,
                loops=len(body.each),
                windows=[f.WINDOWS(windows=found)] if found else [],
                tensors=tensors,
                shapes=[f.SHAPE(name=name, index=i) for name, i in visible.items()],
                numbers=numbers,
                sizes=[f.SET_SIZE(field=k, code=_user_code(v, "};")) for k, v in measured.items()],
                indices=[
                    f.INTEGER(name=n, value=f"_at[{i}]") for i, (n, _) in enumerate(body.each)
                ],
                code=_user_code(body.code, "}"),
            )
        )
        functions = self.by_type("body_function", struct)
        return f"{{{functions}, {self.reads(struct, ranks, body.code)}, {len(body.each)}}}"


def _or_any(size: int | None) -> int:
    return -1 if size is None else size
