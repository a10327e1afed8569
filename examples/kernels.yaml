# typedcopy.load("examples/kernels.yaml") has these as functions.
kernels:
  scaled_add:
    inputs: [x, y]
    scalars: {alpha: 1.0}
    types: [Float, Double, BFloat16]
    forward: alpha * x + y
    backward: {x: alpha * grad, y: grad}

  laplacian:
    doc: The five-point stencil with spacing `h`, at the inner points of `u`.
    inputs: {u: [rows, cols]}
    outputs: {v: [rows - 2, cols - 2]}
    scalars: {h: 1.0}
    types: [Float, Double]
    forward:
      each: {i: rows - 2, j: cols - 2}
      body: |
        const scalar_t around = u(i, j + 1) + u(i + 2, j + 1) + u(i + 1, j) + u(i + 1, j + 2);
        v(i, j) = (around - 4 * u(i + 1, j + 1)) / (h * h);
    # The adjoint gathers, so that no two points write to one element.
    backward:
      each: {i: rows, j: cols}
      body: |
        const auto g = [&](int64_t r, int64_t c) {
          return r >= 0 && r < rows - 2 && c >= 0 && c < cols - 2 ? grad_v(r, c) : scalar_t(0);
        };
        const scalar_t around = g(i, j - 1) + g(i - 2, j - 1) + g(i - 1, j) + g(i - 1, j - 2);
        grad_u(i, j) = (around - 4 * g(i - 1, j - 1)) / (h * h);
