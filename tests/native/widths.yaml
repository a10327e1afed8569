# A type of each width and kind: enough for every plan, and quick to compile under sanitizers.
# The engine computes in Byte, Float, Double, Long, UInt64 and ComplexFloat, so it needs those.
backends: [CPU]
scalar_types:
  Bool:
  Byte:
  Char:
  Float8_e4m3fn:
  BFloat16:
  E6M9: {dtype: bits16, kind: float, exponent_bits: 6, mantissa_bits: 9}
  UE4M4: {dtype: bits8, kind: float, signed: false, exponent_bits: 4, mantissa_bits: 4, bias: 8}
  Float:
  Double:
  Long:
  UInt64:
  ComplexFloat:
  ComplexDouble:
