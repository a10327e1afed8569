# Where tensors live. `device` is torch's device type; `header` holds a device's primitives.
version: 1

backends:
  CPU:
    device: cpu
  CUDA:
    device: cuda
    header: cuda/backend.cuh
