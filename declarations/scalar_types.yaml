# What an element is. Names are ATen's; `dtype` is the attribute of the torch module.
# `ask_torch` marks a point on which torch's releases differ: the installed one is asked.
version: 1

scalar_types:
  Bool: {dtype: bool, kind: bool}

  Byte: {dtype: uint8, kind: unsigned, bits: 8}
  Char: {dtype: int8, kind: signed, bits: 8}
  UInt16: {dtype: uint16, kind: unsigned, bits: 16}
  Short: {dtype: int16, kind: signed, bits: 16}
  UInt32: {dtype: uint32, kind: unsigned, bits: 32}
  Int: {dtype: int32, kind: signed, bits: 32}
  UInt64: {dtype: uint64, kind: unsigned, bits: 64}
  Long: {dtype: int64, kind: signed, bits: 64}

  Half: {dtype: float16, kind: float, exponent_bits: 5, mantissa_bits: 10, from_double: ask_torch}
  BFloat16:
    {dtype: bfloat16, kind: float, exponent_bits: 8, mantissa_bits: 7, from_double: ask_torch}
  Float: {dtype: float32, kind: float, exponent_bits: 8, mantissa_bits: 23}
  Double: {dtype: float64, kind: float, exponent_bits: 11, mantissa_bits: 52}

  ComplexHalf: {dtype: complex32, kind: complex, component: Half}
  BComplex32: {dtype: bcomplex32, kind: complex, component: BFloat16, optional: true}
  ComplexFloat: {dtype: complex64, kind: complex, component: Float}
  ComplexDouble: {dtype: complex128, kind: complex, component: Double}

  Float8_e4m3fn:
    dtype: float8_e4m3fn
    kind: float
    exponent_bits: 4
    mantissa_bits: 3
    nan: all_ones
    overflow: ask_torch
    from_double: ask_torch
  Float8_e5m2:
    dtype: float8_e5m2
    kind: float
    exponent_bits: 5
    mantissa_bits: 2
    from_double: ask_torch
  Float8_e4m3fnuz:
    dtype: float8_e4m3fnuz
    kind: float
    exponent_bits: 4
    mantissa_bits: 3
    bias: 8
    nan: negative_zero
    from_double: ask_torch
  Float8_e5m2fnuz:
    dtype: float8_e5m2fnuz
    kind: float
    exponent_bits: 5
    mantissa_bits: 2
    bias: 16
    nan: negative_zero
    from_double: ask_torch
  Float8_e5m3fnu:
    dtype: float8_e5m3fnu
    optional: true
    kind: float
    signed: false
    exponent_bits: 5
    mantissa_bits: 3
    nan: all_ones
    overflow: saturate
    from_double: ask_torch
  Float8_e8m0fnu:
    dtype: float8_e8m0fnu
    kind: float
    signed: false
    exponent_bits: 8
    mantissa_bits: 0
    nan: all_ones
    from_double: ask_torch
    lowest_step: ask_torch

  # Bits without a numeric value: each copies only to itself.
  Bits1x8: {dtype: bits1x8, kind: opaque, bits: 8}
  Bits2x4: {dtype: bits2x4, kind: opaque, bits: 8}
  Bits4x2: {dtype: bits4x2, kind: opaque, bits: 8}
  Bits8: {dtype: bits8, kind: opaque, bits: 8}
  Bits16: {dtype: bits16, kind: opaque, bits: 16}
  Float4_e2m1fn_x2: {dtype: float4_e2m1fn_x2, kind: opaque, bits: 8}
