"""The only module that knows protobuf's wire format.

Protobuf parses and serializes a message whole, weights and all. These functions cut the large
tensors' bytes out before it parses, and frame them so that they can be streamed back in.
"""

import functools
import re
from collections.abc import Iterator
from mmap import mmap
from typing import NamedTuple

import onnx

from onnxsurgeon import limits

Buffer = bytes | mmap

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5
MODEL_GRAPH = onnx.ModelProto.GRAPH_FIELD_NUMBER
GRAPH_INITIALIZER = onnx.GraphProto.INITIALIZER_FIELD_NUMBER
TENSOR_RAW_DATA = onnx.TensorProto.RAW_DATA_FIELD_NUMBER
# Packed floats have the same bytes as raw data.
TENSOR_PAYLOADS = (TENSOR_RAW_DATA, onnx.TensorProto.FLOAT_DATA_FIELD_NUMBER)
# The fields through which a tensor can be reached: message -> field number -> message.
PATHS_TO_TENSORS = {
    "model": {MODEL_GRAPH: "graph", onnx.ModelProto.FUNCTIONS_FIELD_NUMBER: "function"},
    "function": {onnx.FunctionProto.NODE_FIELD_NUMBER: "node"},
    "graph": {onnx.GraphProto.NODE_FIELD_NUMBER: "node", GRAPH_INITIALIZER: "tensor"},
    "node": {onnx.NodeProto.ATTRIBUTE_FIELD_NUMBER: "attribute"},
    "attribute": {onnx.AttributeProto.T_FIELD_NUMBER: "tensor", onnx.AttributeProto.G_FIELD_NUMBER: "graph"},
    "tensor": {},
}
# The fields that hold lists of values: message -> field number -> wire type of one value.
LISTS = {
    "attribute": {
        onnx.AttributeProto.FLOATS_FIELD_NUMBER: FIXED32,
        onnx.AttributeProto.INTS_FIELD_NUMBER: VARINT,
        onnx.AttributeProto.STRINGS_FIELD_NUMBER: DELIMITED,
    },
    "tensor": {
        onnx.TensorProto.FLOAT_DATA_FIELD_NUMBER: FIXED32,
        onnx.TensorProto.DOUBLE_DATA_FIELD_NUMBER: FIXED64,
        onnx.TensorProto.INT32_DATA_FIELD_NUMBER: VARINT,
        onnx.TensorProto.INT64_DATA_FIELD_NUMBER: VARINT,
        onnx.TensorProto.UINT64_DATA_FIELD_NUMBER: VARINT,
        onnx.TensorProto.STRING_DATA_FIELD_NUMBER: DELIMITED,
    },
}
MAX_DEPTH = 100  # as in protobuf's parser
MAX_FIELDS = 10 * limits.NODES


class Malformed(Exception):
    """The bytes are not a whole protobuf message."""


class TooManyFields(Exception):
    """A message has more fields than any model within the limits."""


class Field(NamedTuple):
    """One protobuf field: its number, and the offsets of its start, its payload and its end."""

    number: int
    start: int
    payload: int
    end: int


def without_weights(data: Buffer, file_name: str) -> bytes:
    """The serialized model, with each large tensor turned into a reference to its place in the file."""

    def strip(message: str, start: int, end: int, depth: int) -> bytes:
        if depth > MAX_DEPTH:
            raise Malformed("its messages are nested too deeply")
        parts = []
        for field in _fields(data, message, start, end):
            size = field.end - field.payload
            if size > limits.LARGE_BYTES and field.number in PATHS_TO_TENSORS[message]:
                inner = strip(PATHS_TO_TENSORS[message][field.number], field.payload, field.end, depth + 1)
                parts += [header(field.number, len(inner)), inner]
            elif size > limits.LARGE_BYTES and message == "tensor" and field.number in TENSOR_PAYLOADS:
                reference = external_reference(file_name, field.payload, size)
                return b"".join([*parts, _rest_of_tensor(data, field, end), reference.SerializeToString()])
            else:
                parts.append(data[field.start : field.end])
        return b"".join(parts)

    return strip("model", 0, len(data), 0)


def external_reference(location: str, offset: int, length: int) -> onnx.TensorProto:
    """Return the fields of a tensor that say where in a file its data lies."""
    tensor = onnx.TensorProto(data_location=onnx.TensorProto.EXTERNAL)
    for key, value in {"location": location, "offset": offset, "length": length}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def header(number: int, size: int) -> bytes:
    """What precedes `size` bytes of field `number`."""
    return _encode_varint(number << 3 | DELIMITED) + _encode_varint(size)


def _rest_of_tensor(data: Buffer, payload: Field, end: int) -> bytes:
    if any(field.number == payload.number for field in _fields(data, "tensor", payload.end, end)):
        raise Malformed("a tensor holds its data twice")
    return data[payload.end : end]


@functools.cache
def _list_pattern(message: str) -> re.Pattern[bytes] | None:
    """Matches consecutive values of one list. Unpacked, each is a field, and a loop over millions is slow."""
    if message not in LISTS:
        return None
    short_text = b"|".join(re.escape(bytes([size])) + b".{%d}" % size for size in range(0x80))
    values = {
        VARINT: rb"[\x80-\xff]{0,9}[\x00-\x7f]",
        FIXED32: b".{4}",
        FIXED64: b".{8}",
        DELIMITED: short_text,
    }
    runs = (
        b"(?:%s(?:%s)){1,4096}" % (re.escape(_encode_varint(number << 3 | wire_type)), values[wire_type])
        for number, wire_type in LISTS[message].items()
    )
    return re.compile(b"|".join(runs), re.DOTALL)


def _fields(data: Buffer, message: str, position: int, end: int) -> Iterator[Field]:
    """A run of a list's values counts as one field, without a payload."""
    lists = _list_pattern(message)
    for _ in range(MAX_FIELDS):
        if position == end:
            return
        key, payload = _decode_varint(data, position, end)
        number, wire_type = key >> 3, key & 7
        if lists and (run := lists.match(data, position, end)):
            payload = stop = run.end()
        elif wire_type == VARINT:
            stop = _decode_varint(data, payload, end)[1]
        elif wire_type == DELIMITED:
            size, payload = _decode_varint(data, payload, end)
            stop = payload + size
        elif wire_type in (FIXED32, FIXED64):
            stop = payload + (4 if wire_type == FIXED32 else 8)
        else:
            raise Malformed(f"byte {position} starts no field")
        if number == 0:
            raise Malformed(f"byte {position} starts no field")
        if stop > end:
            raise Malformed(f"it ends {stop - end:,} bytes early")
        yield Field(number, position, payload, stop)
        position = stop
    raise TooManyFields


def _decode_varint(data: Buffer, position: int, end: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(data[position : min(position + 10, end)]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, position + index + 1
    raise Malformed(f"the number at byte {position} does not end")


def _encode_varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])
