"""The functions whose operators are written by hand, in csrc/torch/ops."""

from inspect import cleandoc

from .record import (
    BOOL,
    DTYPE,
    GENERATOR,
    INT,
    INTS,
    MEMORY_FORMAT,
    OUT,
    REAL,
    ROUNDING,
    TENSOR,
    Argument,
    FromTorch,
    Sharding,
    Signature,
    one_of,
    optional,
    tensor_or,
)

_SRC = Argument("src", TENSOR)
_DTYPE = Argument("dtype", DTYPE)
_BLOCK = Argument("block", optional(INTS), None)
_SCALE = Argument("scale", optional(tensor_or(REAL)), None)
_MEMORY_FORMAT = Argument("memory_format", MEMORY_FORMAT, FromTorch("preserve_format"))
_X = Argument("x", TENSOR)
_STEPS = Argument("steps", INTS)

CONVERT = Signature(
    "convert",
    cleandoc("""
        Returns `(src.float() * scale + bias).to(dtype)`, bit for bit, in one pass.

        The arithmetic is in double if `src` or `dtype` has 64 bits. `dtype` defaults to that of
        `out`, or else of `src`; but integers with a float `scale` or `bias` need one. Without
        `scale` and `bias`, only the cast is left.

        `overflow="saturate"` clamps to the finite range of `dtype`. `"raise"` gives an
        OverflowError for the first value that does not fit, and leaves `out` untouched. `"torch"`
        does as a plain cast does, and is the default unless an integer result is scaled or biased:
        that saturates.

        `rounding="nearest"` rounds once, ties to even, and to integers too. `"stochastic"`, for
        floats of 16 bits or fewer, rounds up with the probability that makes the mean exact. It
        draws one number from `generator`, which then fixes every bit of the result.

        Gradients reach `src`, `scale` and `bias`, straight through rounding and saturation. If
        one is needed, an integer `dtype` or an `out` raises. So does a `scale` with float8 on
        either side, since that would round the gradient away: use `fake_quantize`.
    """),
    (_SRC, Argument("dtype", optional(DTYPE), None)),
    (
        _SCALE,
        Argument("bias", optional(tensor_or(REAL)), None),
        Argument("overflow", optional(one_of("torch", "saturate", "raise")), None),
        Argument("rounding", one_of("torch", "nearest", "stochastic"), "torch"),
        GENERATOR,
        _MEMORY_FORMAT,
        OUT,
    ),
    sharding=Sharding.ELEMENTS,
    raises_if=("overflow", "raise"),
)

QUANTIZE = Signature(
    "quantize",
    cleandoc("""
        Returns `(q, scale)`, with `q` in a signed type of one byte, such as `torch.int8`.

        `block` is a size for each of the last dimensions, with -1 for all of one: `(1, -1)` scales
        each row, `(128, 128)` each tile of each matrix. None is the whole tensor. `scale` has one
        float32 for each block: the one given, or else the block's largest magnitude over the
        largest value of `dtype`. `q` is `src / scale`, rounded and saturated. `rounding` and
        `generator` are as in `convert`.

        A block of zeros has the scale 0. One with a NaN or an infinity has that as its scale,
        and comes back from `dequantize` as all NaN. A given scale is returned as NaN if its block
        has a NaN, or if it is 0 and its block is not. A `src` that needs a gradient raises.
    """),
    (_SRC, _DTYPE),
    (_BLOCK, _SCALE, ROUNDING, GENERATOR, _MEMORY_FORMAT),
    results=2,
    sharding=Sharding.BLOCKS,
)

DEQUANTIZE = Signature(
    "dequantize",
    cleandoc("""
        Returns `(q.float() * scale).to(dtype)`, with each scale spread over its block.

        `block` is the one that `quantize` was given. A `dtype` of None is that of `out`, or else
        float32. An integer result saturates.

        Gradients reach `q` and `scale`. If one is needed, an integer `dtype` or an `out` raises,
        and so does a gradient in float8: to train through a quantised weight, use `fake_quantize`.
    """),
    (Argument("q", TENSOR), Argument("scale", tensor_or(REAL)), Argument("dtype", optional(DTYPE))),
    (_BLOCK, OUT),
    sharding=Sharding.BLOCKS,
)

FAKE_QUANTIZE = Signature(
    "fake_quantize",
    cleandoc("""
        Returns `src` after `quantize` to `dtype` and `dequantize` back to its own dtype.

        The gradient passes straight through to each element that does not saturate. A given `scale`
        has a gradient too, as in torch's learnable fake quantiser: each element gives it
        `q - src / scale`, or only `q` if it saturates.
    """),
    (_SRC, _DTYPE),
    (_BLOCK, _SCALE, ROUNDING, GENERATOR),
    sharding=Sharding.BLOCKS,
)

TRANSPOSE = Signature(
    "transpose",
    "Returns `x.permute(perm)`, perhaps conjugated, as a new, contiguous tensor.",
    (_X, Argument("perm", INTS), Argument("conjugate", BOOL, False)),
)

STRIDE = Signature(
    "stride",
    "Returns every `steps[i]`-th element along each dimension `i`, as a new tensor.",
    (_X, _STEPS),
)

INFLATE = Signature(
    "inflate",
    cleandoc("""
        Returns the elements `steps[i]` apart, with zeros between: the adjoint of `stride`.

        A dimension of size `n` becomes one of size `(n - 1) * step + 1`.
    """),
    (_X, _STEPS),
)

REDUCE = Signature(
    "reduce",
    cleandoc("""
        Returns the sum over the last dimension, accumulated in at least float32.

        On a device, `block_size` is the threads in a thread block: a power of two from 32 to 1024.
        `coarsening` is the loads that each makes: 1 to 1024. The CPU only checks them.
    """),
    (_X, Argument("block_size", optional(INT), None), Argument("coarsening", optional(INT), None)),
)

FUSED_CASTS = CONVERT, QUANTIZE, DEQUANTIZE, FAKE_QUANTIZE  # in `typedcopy` itself
KERNELS = TRANSPOSE, STRIDE, INFLATE, REDUCE  # in `typedcopy.kernels`, beside the declared ones
ALL = *FUSED_CASTS, *KERNELS
