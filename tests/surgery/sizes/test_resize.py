"""--resize changes a size that the file has baked in."""

import numpy as np
import pytest
from example_models import path_of
from helpers import (
    assert_close,
    model,
    normal,
    quick,
    refusal,
    run,
    with_weights,
)

import onnxsurgeon
from onnxsurgeon import CannotFix, SurgeonError


def resized(name, batch, length, **options):
    shape = dict.fromkeys(["input_ids", "attention_mask"], (batch, length))
    return onnxsurgeon.fix(path_of(f"bert-static-{name}"), shape=shape, **options)


@pytest.mark.parametrize(
    ("name", "batch", "length"),
    [("1x12", 1, 8), ("1x8", 3, 8), ("3x8", 1, 8), ("1x12", 3, 8), ("3x8", 1, 12)],
)
def test_a_resized_export_matches_the_export_at_that_size(name, batch, length):
    result = resized(name, batch, length, resize=True)
    assert "the original at its own size" in result.report.checks[0].detail
    assert not result.report.warnings
    ids = np.random.default_rng(0).integers(3, 64, (batch, length))
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    assert_close(run(result.model, **feeds), run(path_of(f"bert-static-{batch}x{length}"), **feeds))


def test_a_contradicting_shape_mentions_resize():
    assert "--resize" in refusal(SurgeonError, resized, "1x8", 1, 4)


def test_a_stored_table_shrinks_and_does_not_grow():
    table, x = normal(1, 4, 4), normal(1, 2, 4, seed=1)
    proto = with_weights(model("(float[1,4,4] x) => (y) { y = Add(x, positions) }"), positions=table)
    assert_close(run(quick(proto, shape={"x": (1, 2, 4)}, resize=True).model, x=x), [x + table[:, :2]])
    assert "positions holds 4 entries" in refusal(
        CannotFix, quick, proto, shape={"x": (1, 6, 4)}, resize=True
    )


MEAN = """(float[1,4,2] x) => (y) <int64[2] flat = {4, 2}, int64[1] first = {0}, float quarter = {0.25}> {
    rows = Reshape(x, flat)
    total = ReduceSum(rows, first)
    y = Mul(total, quarter)
}"""


def test_without_any_check_the_values_are_declared_unverified():
    proto = model(MEAN)
    (warning,) = onnxsurgeon.fix(proto, shape={"x": (1, 8, 2)}, resize=True).report.warnings
    assert "values are unverified" in warning


def test_a_factor_of_the_old_size_is_warned_of_where_both_runs_share_it():
    proto = model("""(float[1,4] x) => (y) <int64[1] last = {1}, float length = {4}> {
        total = ReduceSum(x, last)
        y = Div(total, length)
    }""")
    (warning,) = onnxsurgeon.fix(proto, shape={"x": (1, 8)}, resize=True).report.warnings
    assert "the old size is 4" in warning


def test_a_batch_mean_is_not_checked_row_by_row():
    proto = model("""(float[2,3] x) => (y) <int64[3] to = {2, 3, 1}, int64[1] first = {0}, float half = {0.5}> {
        r = Reshape(x, to)
        total = ReduceSum(r, first)
        mean = Mul(total, half)
        y = Sub(r, mean)
    }""")
    (warning,) = onnxsurgeon.fix(proto, shape={"x": (4, 3)}, resize=True).report.warnings
    assert "values are unverified" in warning
