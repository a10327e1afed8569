"""What the declarations mean, as frozen records. Nothing here knows YAML, or writes C++."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path

from .._forks import cached_property


class Nan(Enum):
    """Which codes of a float are not finite."""

    IEEE = "ieee"  # the top exponent: infinity with mantissa 0, NaN otherwise
    ALL_ONES = "all_ones"  # the largest magnitude alone is NaN; no infinity
    NEGATIVE_ZERO = "negative_zero"  # the sign bit alone is NaN; no infinity
    P3109 = "p3109"  # the sign bit alone is NaN; the largest magnitude is infinity
    NONE = "none"  # every code is a number


class Overflow(Enum):
    """What a float holds in place of a value beyond its range."""

    NONFINITE = "nonfinite"  # infinity where the format has one, or else NaN
    SATURATE = "saturate"
    ASK_TORCH = "ask_torch"  # whichever of the two the installed torch does


class FromDouble(Enum):
    """How often a double is rounded on its way into a narrow float."""

    TWICE = "twice"  # to float32 first
    ONCE = "once"
    ASK_TORCH = "ask_torch"


class LowestStep(Enum):
    """How a float without a mantissa rounds a value between its two lowest values."""

    UP = "up"
    NEAREST = "nearest"
    ASK_TORCH = "ask_torch"


@dataclass(frozen=True)
class Boolean:
    bits: int = 8


@dataclass(frozen=True)
class Integer:
    bits: int
    signed: bool


@dataclass(frozen=True)
class Floating:
    exponent_bits: int
    mantissa_bits: int
    bias: int
    signed: bool
    nan: Nan
    overflow: Overflow
    from_double: FromDouble = FromDouble.ASK_TORCH
    lowest_step: LowestStep = LowestStep.ASK_TORCH
    rounds_integers_once: bool = False  # torch rounds them to float32 first

    @property
    def bits(self) -> int:
        return self.signed + self.exponent_bits + self.mantissa_bits

    @property
    def is_power_of_two(self) -> bool:
        """Like e8m0, it has no zero."""
        return (self.exponent_bits, self.mantissa_bits) == (8, 0)

    @property
    def largest_code(self) -> int:
        """Of a finite value."""
        reserved = {Nan.IEEE: 1 << self.mantissa_bits, Nan.ALL_ONES: 1, Nan.P3109: 1}
        return (1 << (self.exponent_bits + self.mantissa_bits)) - 1 - reserved.get(self.nan, 0)


@dataclass(frozen=True)
class Complex:
    component: Floating

    @property
    def bits(self) -> int:
        return 2 * self.component.bits


@dataclass(frozen=True)
class Opaque:
    bits: int


Format = Boolean | Integer | Floating | Complex | Opaque

FLOAT32 = Floating(8, 23, 127, True, Nan.IEEE, Overflow.NONFINITE)

# torch's dtypes of one byte that hold bits and do no arithmetic, in the order that they are taken.
CARRIERS = (
    *(f"{sign}int{bits}" for sign in ("u", "") for bits in range(1, 8)),
    *("bits1x8", "bits2x4", "bits4x2", "bits8"),
)


@dataclass(frozen=True)
class Scalar:
    name: str
    dtype: str  # its name in torch, or `name` if torch lacks it
    format: Format
    optional: bool = False  # some torch releases lack it
    is_redefined: bool = False  # its traits are not those that torch gives the dtype
    # For a type that torch lacks: the dtype that holds its codes, unless the process picks another.
    carrier: str | None = None

    def converts_to(self, other: Scalar) -> bool:
        return self == other or not any(isinstance(s.format, Opaque) for s in (self, other))


@dataclass(frozen=True)
class Backend:
    name: str
    device: str
    header: Path | None = None  # has its primitives; without one, torch does its copies
    registers_copy: bool = False  # torch's own copies to and from it use the table

    @property
    def is_host(self) -> bool:
        return self.device == "cpu"


@dataclass(frozen=True)
class Density:
    name: str
    layout: str

    @property
    def is_dense(self) -> bool:
        return self.layout == "strided"


@dataclass(frozen=True)
class Type:
    backend: Backend
    density: Density
    scalar: Scalar

    @property
    def name(self) -> str:
        prefix = "" if self.density.is_dense else self.density.name
        return prefix + self.backend.name + self.scalar.name


# The repr of a declared kernel or block format goes into the key of its library. A field that only
# Python or a compiler's messages use is left out of the repr, so that editing it rebuilds nothing.


@dataclass(frozen=True)
class Code:
    """A user's C++."""

    text: str
    names: tuple[str, ...]  # the identifiers in it
    path: Path = field(repr=False)
    line: int = field(repr=False)


@dataclass(frozen=True)
class Input:
    name: str
    shape: tuple[str | int | None, ...] = ()  # in a body kernel: a size's name, a size, or any
    fallback: float | None = None  # the value that it takes if the caller omits it
    type: Scalar | None = None  # None if it has the type that the kernel computes in
    is_updated: bool = False


@dataclass(frozen=True)
class Output:
    name: str
    shape: tuple[Code, ...]


@dataclass(frozen=True)
class Parameter:
    """A number that a kernel takes."""

    name: str
    default: complex | None = field(repr=False)
    type: Scalar | None = None  # None if it has the type that the kernel computes in


@dataclass(frozen=True)
class Body:
    each: tuple[tuple[str, Code], ...]  # the index and extent of each loop, outermost first
    code: Code


@dataclass(frozen=True)
class _Signature:
    name: str
    doc: str = field(repr=False)
    inputs: tuple[Input, ...]
    parameters: tuple[Parameter, ...]
    types: tuple[Scalar, ...]

    @property
    def updates(self) -> tuple[Input, ...]:
        return tuple(input for input in self.inputs if input.is_updated)


@dataclass(frozen=True)
class ElementKernel(_Signature):
    forward: Code
    backward: tuple[Code | None, ...]  # by input
    results: tuple[str, ...] | None = None  # None if `forward` is one expression

    @property
    def gradients(self) -> tuple[str, ...]:
        """What `backward` calls the gradient of each result."""
        return ("grad",) if self.results is None else tuple(f"grad_{x}" for x in self.results)


@dataclass(frozen=True)
class BodyKernel(_Signature):
    outputs: tuple[Output, ...]
    forward: Body
    backward: Body | None


Kernel = ElementKernel | BodyKernel


@dataclass(frozen=True)
class Nibble:
    """An integer from -8 to 7. Its code is the low four bits of the integer plus the offset."""

    offset: int
    bits: int = 4


@dataclass(frozen=True)
class FixedPoint:
    """A signed integer that counts in units of 2^-fraction_bits."""

    bits: int
    fraction_bits: int


@dataclass(frozen=True)
class Listed:
    values: tuple[float, ...]  # of the sixteen codes; each is a float32
    bits: int = 4


@dataclass(frozen=True)
class BlockElement:
    """What the codes of a block format stand for."""

    name: str = field(repr=False)
    dtype: str  # of a tensor of codes
    format: Floating | Integer | FixedPoint | Nibble | Listed
    per_byte: int  # the codes in a byte


@dataclass(frozen=True)
class BlockFormat:
    name: str
    doc: str = field(repr=False)
    element: BlockElement
    block: int  # for integers, only the default
    scale: Scalar | None  # None for the type of the source
    has_global_scale: bool = False
    has_zero_points: bool = False
    high_nibble_first: bool = False

    @property
    def has_integers(self) -> bool:
        return isinstance(self.element.format, Integer | FixedPoint | Nibble)

    @property
    def can_search(self) -> bool:
        return bool(self.scale and self.scale.format.bits <= 8 and not self.has_power_scale)

    @property
    def has_power_scale(self) -> bool:
        scale = self.scale.format if self.scale else None
        return isinstance(scale, Floating) and scale.is_power_of_two


@dataclass(frozen=True)
class Declarations:
    backends: tuple[Backend, ...]
    densities: tuple[Density, ...]
    scalars: tuple[Scalar, ...]
    kernels: tuple[Kernel, ...] = ()
    formats: tuple[BlockFormat, ...] = ()

    @cached_property
    def types(self) -> tuple[Type, ...]:
        return tuple(
            Type(backend, density, scalar)
            for backend in self.backends
            for density in self.densities
            for scalar in self.scalars
        )
