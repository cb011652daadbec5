"""What a tolerance is a share of."""

import numpy as np
from helpers import normal

from onnxsurgeon.surgery.checks.tolerance import Tolerance, channel_floors, unlike_axis, whole_floors


def test_an_output_near_zero_counts_as_a_quarter_of_its_median():
    tolerance = Tolerance(0.01, whole_floors([{"y": np.array([x])} for x in (4.0, 8.0, 12.0)]))
    assert tolerance.error({"y": np.array([0.5])}, {"y": np.array([0.0])}, {}).share == 0.25
    assert tolerance.error({"y": np.array([10.5])}, {"y": np.array([10.0])}, {}).share == 0.05


def test_ignored_elements_do_not_count_and_nan_always_does():
    tolerance, got = Tolerance(0.01, {"y": np.array(1.0)}), {"y": np.array([1.0, 9.0])}
    assert tolerance.error(got, {"y": np.ones(2)}, {"y": np.array([False, True])}).share == 0
    assert tolerance.error(got, {"y": np.array([1, np.nan])}, {}).share == np.inf


def test_channels_of_unlike_size_are_judged_apart_and_like_ones_are_not():
    like = list(normal(30, 3, 6))
    unlike = [x * np.float32([[1e4], [1], [1e-2]]) for x in like]
    assert unlike_axis(like) is None and unlike_axis(unlike) == 0
    tolerance = Tolerance(0.01, {"y": channel_floors(unlike, [0 * x for x in unlike], 0, 0.01)})
    error = tolerance.error({"y": unlike[0] * [[1], [1], [0]]}, {"y": unlike[0]}, {})
    assert error == (1, "channel 2 of y")
