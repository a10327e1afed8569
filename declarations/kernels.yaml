# The element kernels of `typedcopy.kernels`. As everywhere in torch, the gradient of a complex
# function takes the conjugate of its derivative.
version: 1

kernels:
  add:
    doc: Returns `alpha * x + beta * y`.
    inputs: [x, y]
    scalars: {alpha: 1, beta: 1}
    types: &floats [all_floats, all_complex]
    forward: alpha * x + beta * y
    backward:
      x: conj(alpha) * grad
      y: conj(beta) * grad

  mul:
    doc: Returns `alpha * x * y`, or `alpha * x` without `y`.
    inputs: [x, y]
    optional: {y: 1}
    scalars: {alpha: 1}
    types: *floats
    forward: alpha * x * y
    backward:
      x: conj(alpha * y) * grad
      y: conj(alpha * x) * grad

  div:
    doc: Returns `alpha * x / y`.
    inputs: [x, y]
    scalars: {alpha: 1}
    types: *floats
    forward: alpha * x / y
    backward:
      x: conj(alpha) * grad / conj(y)
      y: -conj(alpha * x / y / y) * grad

  fma:
    doc: Returns `alpha * x * y + beta * z`, in one pass. Each product and the sum are rounded.
    inputs: [x, y, z]
    scalars: {alpha: 1, beta: 1}
    types: *floats
    forward: alpha * x * y + beta * z
    backward:
      x: conj(alpha * y) * grad
      y: conj(alpha * x) * grad
      z: conj(beta) * grad
