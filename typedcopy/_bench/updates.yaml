# The kernels of the suite `updates`.
kernels:
  adamw:
    inputs: [p, g, m, v]
    updates: [p, m, v]
    scalars: [lr, beta1, beta2, eps, weight_decay]
    types: [Float, BFloat16]
    forward: |
      m = beta1 * m + (1 - beta1) * g;
      v = beta2 * v + (1 - beta2) * g * g;
      p -= lr * (m / (sqrt(v) + eps) + weight_decay * p);

  gather:
    inputs: {cache: [pages, size], table: [n]}
    input_types: {table: Long}
    outputs: {picked: [n, size]}
    types: [Float8_e4m3fn, BFloat16]
    forward: {each: {i: n, j: size}, body: "picked(i, j) = cache(table(i), j);"}
