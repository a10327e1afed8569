# The step of examples/adamw.py.
kernels:
  adamw:
    doc: One step of AdamW. `rate` has the correction of the mean's bias in it.
    inputs: [p, g, mean, square]
    updates: [p, mean, square]
    scalars: [shrink, rate, forget1, forget2, correction, eps]
    types: [BFloat16, Float, Double]
    forward: |
      mean += forget1 * (g - mean);
      square += forget2 * (g * g - square);
      p = shrink * p - rate * mean / (sqrt(square) * correction + eps);
