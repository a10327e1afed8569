# The table of the suite `own_types`. The names are those of ml_dtypes.
backends: [CPU]
densities: [Dense]

scalar_types:
  Float:
  BFloat16:
  Float8_e4m3fn:
  Float8_e3m4: {kind: float, exponent_bits: 3, mantissa_bits: 4}
  Float8_e4m3b11fnuz: {kind: float, exponent_bits: 4, mantissa_bits: 3, bias: 11, nan: negative_zero}
  Float6_e2m3fn: {kind: float, exponent_bits: 2, mantissa_bits: 3, nan: none}
  Float6_e3m2fn: {kind: float, exponent_bits: 3, mantissa_bits: 2, nan: none}
  Float4_e2m1fn: {kind: float, exponent_bits: 2, mantissa_bits: 1, nan: none}
  Int4: {kind: signed, bits: 4}
