"""The Python side of the copies, the fused casts, the block formats and the kernels."""
