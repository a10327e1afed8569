# The microscaling formats of the Open Compute Project that typedcopy.formats does not have.
backends: [CPU, CUDA]
densities: [Dense]

scalar_types:
  Float:
  BFloat16:
  Half:
  Byte:
  Char:
  Float8_e5m2:
  Float8_e8m0fnu:
  Float6_e2m3fn: {kind: float, exponent_bits: 2, mantissa_bits: 3, nan: none}
  Float6_e3m2fn: {kind: float, exponent_bits: 3, mantissa_bits: 2, nan: none}

formats:
  mxfp6_e2m3: {element: Float6_e2m3fn, block: 32, scale: Float8_e8m0fnu}
  mxfp6_e3m2: {element: Float6_e3m2fn, block: 32, scale: Float8_e8m0fnu}
  mxfp8_e5m2: {element: Float8_e5m2, block: 32, scale: Float8_e8m0fnu}
  mxint8: {element: Char, fraction_bits: 6, block: 32, scale: Float8_e8m0fnu}
