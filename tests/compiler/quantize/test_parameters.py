"""Ranges, scales and widths follow from what calibration saw."""

import numpy as np
from helpers import normal

from onnxsurgeon.compiler.quantize.input_ranges import observed_columns
from onnxsurgeon.compiler.quantize.parameters import HEADROOM, Channels, Precision, choose_parameters
from onnxsurgeon.compiler.quantize.statistics import Statistics

ANY = np.array(-np.inf), np.array(np.inf)


def chosen(samples, channels=Channels.EACH, bounds=ANY):
    return choose_parameters(Statistics.of(samples), bounds, Precision(10, 9), channels)


def test_the_statistics_of_two_sets_combine_to_those_of_both():
    samples = normal(20, 3, 4)
    both, joined = Statistics.of(samples), Statistics.of(samples[:7]) | Statistics.of(samples[7:])
    assert (joined.peaks == np.abs(samples).max((0, 1))).all() and joined.least == both.least
    assert np.isclose(joined.row_peak.value, both.row_peak.value)
    assert (joined.axes[0].peak == np.abs(samples).max((0, 2))).all()


def test_a_range_is_a_power_of_two_with_headroom():
    found = chosen(samples := normal(32, 8, 8), Channels.ALIKE)
    reach = found.scale * found.zero_point
    assert np.log2(reach) % 1 == 0 and HEADROOM <= reach / np.abs(samples).max() < 8


def test_a_tensor_that_cannot_be_negative_spends_no_bit_on_its_sign():
    samples = np.abs(normal(32, 8, 8))
    unsigned = chosen(samples, Channels.ALIKE, (np.array(0.0), np.array(np.inf)))
    signed = chosen(samples, Channels.ALIKE)
    assert (
        unsigned.zero_point < 8 and unsigned.scale * 2**unsigned.width == signed.scale * 2**signed.width / 2
    )


def test_a_small_channel_gets_a_finer_scale_unless_it_is_often_zero():
    samples = normal(32, 8, 3) * np.float32([1, 1e-3, 1e-3])
    samples[::2, :, 2] = 0
    large, small, quiet = chosen(samples).scale
    assert small <= large / 128 and quiet == large


def test_channels_are_unlike_only_if_they_are_steadily_far_smaller():
    samples = normal(32, 3, 8) * np.float32([[1], [0.3], [1e-4]])
    assert Statistics.of(samples).unlike_channels().shares.ravel().tolist()[2] < 1e-3
    assert Statistics.of(samples[:, :2]).unlike_channels() is None


def test_each_column_of_a_table_has_its_own_range_and_whole_ones_are_exact():
    rng = np.random.default_rng(0)
    rows = np.stack([rng.integers(10**5, 10**6, 50), rng.random(50) < 0.5, rng.normal(0, 1e-4, 50)], 1)
    columns = observed_columns(rows[:, None]).with_strides(np.array([1e5, 0.25, 1e-4]))
    assert (np.abs(rows).max(0) < columns.reach).all() and (columns.reach < 32 * np.abs(rows).max(0)).all()
    assert (columns.parameters(10, rank=2).scale <= [1, 1, 1e-6]).all()


def test_a_missing_value_says_nothing_of_a_column():
    rows, is_missing = np.float32([[[5]], [[0]], [[5]]]), np.array([[[False]], [[True]], [[False]]])
    assert (
        observed_columns(rows, is_missing).is_constant.all() and not observed_columns(rows).is_constant.any()
    )
