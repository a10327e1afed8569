backends: [CPU, CUDA]
densities: [Dense, Sparse]
scalar_types: [Half, Float, Bits8]
