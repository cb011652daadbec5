"""A quick part of `make conformance`."""

import os

import conformance
import ezkl_process
import numpy as np
import pytest
from helpers import model, saved

from onnxsurgeon.backends.child import BackendFailure

CASES = {
    **dict.fromkeys(
        """ai_onnx_ml_label_encoder_string_int ai_onnx_ml_tree_ensemble_single_tree
        attention_4d_causal averagepool_2d_dilations basic_conv_with_padding clip_example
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


@pytest.mark.xdist_group("conformance")
@pytest.mark.parametrize("name", CASES)
def test_a_case_that_fix_takes_is_compiled_right(name):
    conformance.load_cases()
    outcome = conformance.judge_compiled(f"test_{name}")
    if CASES[name] == conformance.RIGHT:
        assert outcome.verdict == conformance.RIGHT, outcome.detail
    else:
        assert outcome is None


@pytest.mark.parametrize("expected, verdict", [(2, conformance.RIGHT), (-2, conformance.FAULT)])
def test_the_result_of_a_compiled_case_is_compared(expected, verdict):
    proto = model("(float[1] x) => (float[1] y) { y = Abs(x) }")
    found = conformance.verdict_of_compile(proto, {"x": np.float32([-2])}, {"y": np.float32([expected])})
    assert found[0] == verdict


@pytest.mark.xdist_group("conformance")
def test_a_circuit_that_is_not_mocked_is_not_called_right():
    conformance.load_cases()
    assert conformance.judge("test_abs", mock_rows=0).verdict == conformance.UNMOCKED


@pytest.mark.parametrize("expected, verdict", [(2, conformance.RIGHT), (-2, conformance.WRONG)])
def test_the_witness_is_compared_after_ezkl_has_died(tmp_path, expected, verdict):
    with pytest.raises(BackendFailure):
        ezkl_process.call(os._exit, 1)
    path = saved(model("(float[1] x) => (float[1] y) { y = Abs(x) }"), tmp_path)
    found = conformance.verdict_of_ezkl(path, {"x": np.float32([-2])}, {"y": np.float32([expected])}, True)
    assert found[0] == verdict
