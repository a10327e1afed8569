# Where tensors live. `device` is torch's device type.
version: 1

backends:
  CPU:
    device: cpu
  CUDA:
    device: cuda
