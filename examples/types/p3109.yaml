# The signed 8-bit floats of IEEE P3109 that have infinities. Binary8pN has N bits of precision.
# For those without infinities, write `nan: negative_zero` and `bias: 2^(exponent_bits - 1)`.
backends: [CPU, CUDA]
densities: [Dense]

scalar_types:
  Float:
  BFloat16:
  Half:

  Binary8p1: {kind: float, exponent_bits: 7, mantissa_bits: 0, nan: p3109}
  Binary8p2: {kind: float, exponent_bits: 6, mantissa_bits: 1, nan: p3109}
  Binary8p3: {kind: float, exponent_bits: 5, mantissa_bits: 2, nan: p3109}
  Binary8p4: {kind: float, exponent_bits: 4, mantissa_bits: 3, nan: p3109}
  Binary8p5: {kind: float, exponent_bits: 3, mantissa_bits: 4, nan: p3109}
  Binary8p6: {kind: float, exponent_bits: 2, mantissa_bits: 5, nan: p3109}
  Binary8p7: {kind: float, exponent_bits: 1, mantissa_bits: 6, nan: p3109}
