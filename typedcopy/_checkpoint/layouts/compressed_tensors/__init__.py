"""`quant_method: compressed-tensors`: llm-compressor's checkpoints, and most that we write."""

METHOD = "compressed-tensors"

NAMES = {
    "codes": "{weight}",
    "scales": "{weight}_scale",
    "global_scale": "{weight}_global_scale",
    "zero_points": "{weight}_zero_point",
    "shape": "{weight}_shape",
}
PACKED_NAMES = NAMES | {"codes": "{weight}_packed"}
