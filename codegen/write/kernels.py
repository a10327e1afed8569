"""Renders declared kernels as C++: the users' code in functions, and tables that describe them."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from ..model import (
    Body,
    BodyKernel,
    Code,
    Declarations,
    ElementKernel,
    Input,
    Kernel,
    Output,
    Parameter,
)
from . import kernel_fragments as f
from .accesses import Accesses
from .divisions import with_checked_divisions
from .formulas import formula
from .macros import undefine
from .windows import windows

_CALL_OR_CAST = re.compile(r"[\w>]\s*[({]|\)\s*[\w(]|\(\s*(int|long|short|char|unsigned)")
# Names by which code can come by an integer of its own.
_INTEGER_NAME = re.compile(
    r"u?int(\w*_t)?|size_t|long|short|char|(un)?signed|bool|ll?r(ound|int)f?"
)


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
    if isinstance(kernel, ElementKernel):
        yield from kernel.results or ()
    else:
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


def _format(argument: Input | Parameter) -> str:
    """Returns the scalar format in which an input is stored."""
    return f"typedcopy::declared::{argument.type.name}::Format" if argument.type else "_F"


def _seen(argument: Input | Parameter) -> str:
    """Returns the C++ type in which the user's code sees an input's values, or a scalar."""
    return f"typedcopy::Computed<{_format(argument)}>" if argument.type else "scalar_t"


def _divides(code: Code) -> str:
    if with_checked_divisions(code.text) == code.text:
        return "Never"
    return "Maybe" if any(map(_INTEGER_NAME.fullmatch, code.names)) else "IfGivenIntegers"


@dataclass(frozen=True)
class _BodyTensor:
    like: Input  # has its type and its rank
    role: str  # a Role of engine/declared/body.h

    def type(self, is_whole: bool) -> str:
        rank = len(self.like.shape)
        if is_whole:
            const = "const " if self.role == "Input" else ""
            return f"BodyTensor<{const}{_seen(self.like)}, {rank}>"
        return f"ConvertingTensor<{_format(self.like)}, {rank}, typedcopy::Role::{self.role}>"


def _body_tensors(kernel: BodyKernel, is_forward: bool) -> dict[str, _BodyTensor]:
    """The tensors that a body sees, by name, in the order of Body::tensors."""
    outputs = [Input(output.name, (None,) * len(output.shape)) for output in kernel.outputs]
    tensors = {
        x.name: _BodyTensor(x, "Updated" if x.is_updated else "Input") for x in kernel.inputs
    }
    tensors |= {x.name: _BodyTensor(x, "Output" if is_forward else "Input") for x in outputs}
    if not is_forward:
        tensors |= {f"grad_{x.name}": _BodyTensor(x, "Output") for x in kernel.inputs}
        tensors |= {f"grad_{x.name}": _BodyTensor(x, "Input") for x in outputs}
    return tensors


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
        scalars = self.array("Argument", "kScalars", list(map(self.scalar, kernel.parameters)))
        if isinstance(kernel, ElementKernel):
            results = ("the result",) if kernel.results is None else kernel.results
            outputs, forward = [f'{{"{name}"}}' for name in results], self.forward(kernel)
            backward = [
                self.gradient(f"Gradient_{input.name}", kernel, code) if code else "{}"
                for input, code in zip(kernel.inputs, kernel.backward)
            ]
        else:
            outputs = [self.output(output, kernel) for output in kernel.outputs]
            forward = self.body("Forward", kernel, kernel.forward)
            backward = [self.body("Backward", kernel, kernel.backward)] if kernel.backward else []
        return f.KERNEL_SOURCE(
            name=kernel.name,
            has_bodies=str(isinstance(kernel, BodyKernel)).lower(),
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
        if input.is_updated:
            fields.append(".is_updated = true")
        if input.fallback is not None:
            fields += [".optional = true", f".fallback = {input.fallback!r}"]
        return f"{{{', '.join(fields)}}}"

    def scalar(self, scalar: Parameter) -> str:
        fields = [f'.name = "{scalar.name}"']
        if scalar.type:
            fields.append(f'.dtype = "{scalar.type.dtype}"')
        outputs = self.kernel.outputs if isinstance(self.kernel, BodyKernel) else ()
        if any(scalar.name in size.names for output in outputs for size in output.shape):
            fields.append(".sets_a_size = true")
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

    def by_type(self, maker: str, struct: str, *options: str) -> str:
        made = [
            f"{maker}<{', '.join([f'code::{struct}', f'scalar::{type.name}', *options])}>()"
            for type in self.kernel.types
        ]
        return self.array("Function", f"k{struct}", made)

    def forward(self, kernel: ElementKernel) -> str:
        code = kernel.forward
        if kernel.results is None:
            return self.expression("Forward", kernel.inputs, code)
        taken = [x for x in kernel.inputs if x.name in code.names]
        outputs = [*kernel.updates, *map(Input, kernel.results)]
        function = f.STATEMENTS(
            types=map(_seen, outputs),
            parameters=[f"{'' if x.is_updated else 'const '}{_seen(x)} {x.name}" for x in taken],
            results=[f.RESULT(name=name) for name in kernel.results],
            code=_user_code(code, "}();"),
            outputs=[f"{{{output.name}}}" for output in outputs],
        )
        return self.functor("Forward", function, code, outputs, kernel.inputs)

    def gradient(self, struct: str, kernel: ElementKernel, code: Code) -> str:
        return self.expression(struct, [*kernel.inputs, *map(Input, kernel.gradients)], code)

    def expression(self, struct: str, inputs: Sequence[Input], code: Code) -> str:
        function = f.EXPRESSION(
            parameters=[f"{_seen(x)} {x.name}" for x in inputs if x.name in code.names],
            code=_user_code(code, ");"),
        )
        return self.functor(struct, function, code, [Input("result")], inputs)

    def functor(
        self,
        struct: str,
        function: str,
        code: Code,
        outputs: Sequence[Input],
        inputs: Sequence[Input],
    ) -> str:
        """Defines a functor of only the inputs that `code` names, so no other is read or saved."""
        self.functions.append(
            f.FUNCTOR(
                struct=struct,
                output_formats=map(_format, outputs),
                input_formats=[_format(x) for x in inputs if x.name in code.names],
                members=[f.MEMBER(type=_seen(x), name=x.name) for x in self.kernel.parameters],
                function=function,
            )
        )
        is_forward = f"/*IsForward=*/{str(struct == 'Forward').lower()}"
        fields = [
            self.by_type("element_function", struct, is_forward),
            self.reads(struct, (input.name for input in inputs), code),
            f"Divides::{_divides(code)}",
            f"/*is_arithmetic=*/{str(not _CALL_OR_CAST.search(code.text)).lower()}",
        ]
        return f"{{{', '.join(fields)}}}"

    def body(self, struct: str, kernel: BodyKernel, body: Body) -> str:
        is_forward = struct == "Forward"
        tensors = _body_tensors(kernel, is_forward)
        ranks = {name: len(tensor.like.shape) for name, tensor in tensors.items()}
        index = {name: i for i, name in enumerate(tensors)}
        with_role = {
            role: [name for name, tensor in tensors.items() if tensor.role == role]
            for role in ("Input", "Updated", "Output")
        }
        accesses = Accesses(body.code.text, *with_role.values())

        sizes: dict[str, str] = {}
        for input in kernel.inputs:
            for i, size in enumerate(input.shape):
                if isinstance(size, str):
                    sizes.setdefault(size, f"{input.name}.size[{i}]")
        numbers = [
            f.SCALAR(type=_seen(scalar), name=scalar.name, index=i)
            for i, scalar in enumerate(kernel.parameters)
        ]
        numbers += [f.INTEGER(name=name, value=value) for name, value in sizes.items()]

        measured = {
            f"tensors[{index[output.name]}].size[{i}]": size
            for output in (kernel.outputs if is_forward else ())
            for i, size in enumerate(output.shape)
        } | {f"each[{i}]": extent for i, (_, extent) in enumerate(body.each)}
        found = [
            f"{{{each.tensor}, {each.dimension}, {each.loop}, {each.width}}}"
            for each in windows(body, index, ranks)
        ]
        self.functions.append(
            f.BODY(
                struct=struct,
                loops=len(body.each),
                is_rehearsed=str(accesses.can_rehearse).lower(),
                windows=[f.WINDOWS(windows=found)] if found else [],
                tensors=[
                    f.TENSOR(type=x.type(name in accesses.whole), name=name, index=index[name])
                    for name, x in tensors.items()
                ],
                shapes=[f.SHAPE(name=name, index=i) for name, i in index.items()],
                numbers=numbers,
                sizes=[f.SET_SIZE(field=k, code=_user_code(v, "};")) for k, v in measured.items()],
                indices=[
                    f.INTEGER(name=n, value=f"_at[{i}]") for i, (n, _) in enumerate(body.each)
                ],
                code=_user_code(replace(body.code, text=accesses.rewritten()), "}"),
            )
        )
        kinds = [f"Access::{accesses.of(name, [x for x, _ in body.each])}" for name in tensors]
        own = [*(x.name for x in kernel.inputs), *(x.name for x in kernel.outputs)]
        fields = [
            f".by_type = {self.by_type('body_function', struct)}",
            f".reads = {self.reads(struct, own, body.code)}",
            f".loops = {len(body.each)}",
            f".accesses = {self.array('Access', f'kAccessesOf{struct}', kinds)}",
        ]
        return f"{{{', '.join(fields)}}}"


def _or_any(size: int | None) -> int:
    return -1 if size is None else size
