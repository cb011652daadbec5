"""Between a model's numbers, a circuit's integers and ezkl's field elements."""

from collections.abc import Iterable, Sequence
from typing import cast

import msgspec
import numpy as np

from onnxsurgeon.encoding import Encoding
from onnxsurgeon.field import FIELD
from onnxsurgeon.ordinals import Array
from onnxsurgeon.proving.formats import ElementType, Port

SCORES = ("logit", "prob", "score")


def port(name: str, kind: np.dtype[np.generic], shape: Sequence[int], encoding: Encoding) -> Port:
    scale, zero = np.broadcast_arrays(encoding.scale, encoding.zero)
    numbers = scale.ravel().tolist(), zero.ravel().tolist()
    element_type = cast(ElementType, encoding.order_of or kind.name)
    return Port(name, element_type, list(shape), list(scale.shape), *numbers, ordered=bool(encoding.order_of))


def described(port: Port, labels: Sequence[str], names: Sequence[str]) -> Port:
    """Labels that do not fit its last axis are of something else."""
    fitting = labels if port.shape[-1:] == [len(labels)] else []
    return msgspec.structs.replace(port, labels=list(fitting), names=list(names))


def decoded(ports: Sequence[Port], integers: Array) -> dict[str, Array]:
    """The integers of all ports follow each other."""
    pieces = np.split(integers, np.cumsum([port.size for port in ports]))
    return {
        port.name: _encoding(port).decode(piece.reshape(port.shape), port.type)
        for port, piece in zip(ports, pieces)
    }


def spelt(ports: Sequence[Port], values: dict[str, Array]) -> dict[str, Array]:
    """With strings in place of their indices."""
    return values | {
        port.name: np.asarray(np.array(port.names)[values[port.name]]) for port in ports if port.names
    }


def _encoding(port: Port) -> Encoding:
    if port.ordered:
        return Encoding.by_order(port.type)
    return Encoding(np.reshape(port.scale, port.scale_shape), np.reshape(port.zero, port.scale_shape))


def scored(ports: Sequence[Port]) -> list[Port]:
    """The outputs in which the largest entry of a row names a class or a token, unless another output does that."""
    if any("label" in port.name.lower() and not port.type.startswith("float") for port in ports):
        return []
    rows = [port for port in ports if port.type.startswith("float") and port.shape[-1:] > [1]]
    named = [port for port in rows if port.labels or any(word in port.name.lower() for word in SCORES)]
    return named or [port for port in rows if len(ports) == 1 and port.size == port.shape[-1]]


def winners(ports: Sequence[Port], outputs: dict[str, Array]) -> dict[str, list[int | str]]:
    places = [(port, outputs[port.name].argmax(-1).ravel().tolist()) for port in scored(ports)]
    return {port.name: [port.labels[at] if port.labels else at for at in found] for port, found in places}


def as_field(integers: Iterable[int]) -> list[str]:
    return [(int(number) % FIELD).to_bytes(32, "little").hex() for number in integers]


def from_field(elements: Iterable[bytes]) -> Array:
    """The upper half of the field stands for the negative numbers."""
    numbers = (int.from_bytes(element, "little") for element in elements)
    return np.array([number - FIELD if FIELD // 2 < number < FIELD else number for number in numbers], object)
