# The narrow types of ml_dtypes that torch lacks. With the same name there, they have the same codes.
backends: [CPU, CUDA]
densities: [Dense]

scalar_types:
  Float:
  BFloat16:
  Half:

  Float8_e3m4: {kind: float, exponent_bits: 3, mantissa_bits: 4}
  Float8_e4m3: {kind: float, exponent_bits: 4, mantissa_bits: 3}
  Float8_e4m3b11fnuz: {kind: float, exponent_bits: 4, mantissa_bits: 3, bias: 11, nan: negative_zero}
  Float8_e5m3fnu: {kind: float, exponent_bits: 5, mantissa_bits: 3, signed: false, nan: all_ones}
  Float6_e2m3fn: {kind: float, exponent_bits: 2, mantissa_bits: 3, nan: none}
  Float6_e3m2fn: {kind: float, exponent_bits: 3, mantissa_bits: 2, nan: none}
  Float4_e2m1fn: {kind: float, exponent_bits: 2, mantissa_bits: 1, nan: none}

  Int1: {kind: signed, bits: 1}
  Int2: {kind: signed, bits: 2}
  Int4: {kind: signed, bits: 4}
  UInt1: {kind: unsigned, bits: 1}
  UInt2: {kind: unsigned, bits: 2}
  UInt4: {kind: unsigned, bits: 4}
