backends: [CPU, CUDA]
densities: [Dense, Sparse]
scalar_types: [Half, Float, Bits8]
kernels:
  scale:
    inputs: [x]
    scalars: {alpha: 1}
    types: [Half, Float]
    forward: alpha * x
    backward: {x: alpha * grad}
