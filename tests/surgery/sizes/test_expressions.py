"""Property tests of the expressions that name a dimension, such as past + 1."""

from hypothesis import given
from hypothesis import strategies as st
from properties import seeded

from onnxsurgeon.surgery.sizes.expressions import parse


@seeded
@given(
    st.recursive(
        st.sampled_from(["n", "past", "1", "2", "7"]),
        lambda term: (
            st.builds("({} {} {})".format, term, st.sampled_from("+-*"), term)
            | st.builds("max({}, {}) // 2".format, term, term)
        ),
        max_leaves=8,
    )
)
def test_a_dimension_means_what_it_does_in_python(text):
    size = eval(text, {"n": 5, "past": 3})
    assert parse(text).evaluate({"n": 5, "past": 3}) == (size if size >= 0 else None)


@seeded
@given(st.integers(1, 99), st.integers(0, 99), st.integers(0, 10**6))
def test_solving_inverts_evaluating(factor, offset, size):
    expression = parse(f"{factor}*n + {offset}")
    assert expression.solve(expression.evaluate({"n": size}), {}) == ("n", size)
