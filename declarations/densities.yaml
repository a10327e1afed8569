# How elements are stored. `layout` is torch's; only strided tensors have kernels.
version: 1

densities:
  Dense:
    layout: strided
  Sparse:
    layout: sparse_coo
