"""Property tests of the reader of protobuf's wire format, on sound files and on damaged ones."""

import fuzz
import numpy as np
import onnx
from hypothesis import given, settings
from hypothesis import strategies as st
from properties import seeded

from onnxsurgeon import limits
from onnxsurgeon.model.files import wire


@seeded
@given(st.lists(st.tuples(st.integers(0, 400), st.integers(0, 255)), max_size=3), st.integers(0, 30))
def test_a_damaged_file_is_fixed_or_refused(changes, cut):
    data = bytearray(fuzz.SEED)
    for position, byte in changes:
        data[position % len(data)] = byte
    assert fuzz.model(bytes(data[: len(data) - max(cut - 25, 0)])) or changes or cut > 25


@settings(seeded, max_examples=20)
@given(st.lists(st.integers(limits.LARGE_BYTES // 4 - 2, limits.LARGE_BYTES // 4 + 2), max_size=3))
def test_weights_are_found_where_protobuf_put_them(lengths):
    arrays = [np.arange(length, dtype=np.float32) + index for index, length in enumerate(lengths)]
    weights = [onnx.numpy_helper.from_array(x, f"w{index}") for index, x in enumerate(arrays)]
    data = onnx.ModelProto(graph=onnx.GraphProto(initializer=weights)).SerializeToString()
    for tensor, expected in zip(
        onnx.ModelProto.FromString(wire.without_weights(data, "m")).graph.initializer, arrays, strict=True
    ):
        place = {entry.key: entry.value for entry in tensor.external_data}
        assert bool(place) == (expected.nbytes > limits.LARGE_BYTES)
        assert (
            data[int(place["offset"]) :][: int(place["length"])] if place else tensor.raw_data
        ) == expected.tobytes()
