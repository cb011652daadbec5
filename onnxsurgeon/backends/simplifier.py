"""Calls onnx-simplifier. Its core is C++ and can abort, so this module runs in a child process."""

# The graph arrives folded, so onnx-simplifier need only fold the small constants that its own rewrites create.
LARGEST_FOLDED = "1KB"

SKIPPED_OPTIMIZERS = [
    # These write compound operators, which the rules would only have to take apart again.
    "fuse_attention",
    "fuse_gelu",
    "fuse_gqa",
    "fuse_layer_norm",
    "fuse_lp_normalization",
    "fuse_matmul_add_bias_into_gemm",
    "fuse_matmul_add_bias_into_gemm_batched",
    "fuse_qkv",
    "fuse_rms_norm",
    "fuse_rope",
    # These fold factors into constants. The rules do that too, but keep the result large enough for fixed point.
    "fuse_bn_into_conv",
    "fuse_consecutive_mul",
    "fuse_mul_into_conv",
    "fuse_preceding_mul_into_conv",
    # This takes the ArgMax before a rising function, which gives another position where rounding made a tie.
    "eliminate_nop_monotone_argmax",
]


def simplified(model: bytes) -> bytes:
    """Simplify a serialized model. onnx-simplifier's own checks are off, since `fix` verifies the result."""
    import onnx
    import onnxsim

    result, _ = onnxsim.simplify(
        onnx.ModelProto.FromString(model),
        perform_optimization=True,
        skipped_optimizers=SKIPPED_OPTIMIZERS,
        tensor_size_threshold=LARGEST_FOLDED,
        certify=False,
    )
    return bytes(result.SerializeToString())
