"""Property tests of how --dim and --shape are read."""

import re

from helpers import refusal
from hypothesis import given
from hypothesis import strategies as st
from properties import seeded

from onnxsurgeon import BadInput
from onnxsurgeon.cli import flags


@seeded
@given(st.text("0123456789xX,=[]() .-ea:", max_size=20) | st.text(max_size=20))
def test_a_size_is_read_only_from_digits_after_a_name(text):
    typed = re.fullmatch(r"(?s)(.*\S.*)=\s*([+-]?[0-9]+)\s*", text)
    if typed:
        assert flags.dims([text]) == {typed[1].strip(): int(typed[2])}
    else:
        assert "--dim cannot read" in refusal(BadInput, flags.dims, [text])


@seeded
@given(
    st.text("ab:.=/0", min_size=1),
    st.lists(st.integers(0, 999), min_size=1, max_size=5),
    st.sampled_from(["x", ",", ", ", "X", " x "]),
)
def test_a_shape_reads_as_it_was_typed(name, sizes, separator):
    assert flags.shapes([f"{name}={separator.join(map(str, sizes))}"]) == {name: sizes}
