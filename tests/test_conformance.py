"""A quick part of `make conformance`."""

import conformance
import pytest

CASES = {
    **dict.fromkeys(
        """attention_4d_causal averagepool_2d_dilations basic_conv_with_padding clip_example
        cumsum_2d_axis_1 div_int32_trunc dynamicquantizelinear_min_adjusted_expanded
        edge_pad gather_negative_indices gelu_tanh_1 layer_normalization_2d_axis1
        logsoftmax_axis_1 mod_mixed_sign_int64 onehot_with_axis reduce_l2_keep_dims_example rms_normalization_2d_axis1
        resize_upsample_scales_linear slice_neg_steps top_k triu_neg""".split(),
        conformance.RIGHT,
    ),
    **dict.fromkeys(["det_2d", "nonzero_example", "string_concat"], conformance.REFUSED),
    "isnan": conformance.OUT_OF_RANGE,
}


@pytest.mark.xdist_group("conformance")  # collecting ONNX's cases takes a while, so one worker does it
@pytest.mark.parametrize("name", CASES)
def test_case(name):
    conformance.load_cases()
    outcome = conformance.judge(f"test_{name}")
    assert outcome.verdict == CASES[name], outcome.detail
    assert not outcome.needlessly_refused
