# A type of each width and kind: enough for every plan, and quick to compile under sanitizers.
backends: [CPU]
scalar_types: [Bool, Char, Float8_e4m3fn, BFloat16, Float, Long, UInt64, ComplexDouble]
