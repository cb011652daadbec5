"""Converts between a model's numbers, a circuit's integers and ezkl's field elements.

A *port* is an output or a public input of the model, as the verifier's key describes it.
"""

from collections.abc import Iterable, Sequence
from typing import cast

import msgspec
import numpy as np

from onnxsurgeon.encoding import Encoding
from onnxsurgeon.field import from_element, to_element
from onnxsurgeon.ordinals import Array
from onnxsurgeon.proving.formats import ElementType, Port

# An output whose name holds one of these words is taken for scores, whose largest entry names a label.
SCORES = ("logit", "prob", "score")


def port(name: str, kind: np.dtype[np.generic], shape: Sequence[int], meaning: Encoding) -> Port:
    """Describe a tensor and its encoding for the verifier's key."""
    scale, zero = np.broadcast_arrays(meaning.scale, meaning.zero)
    numbers = scale.ravel().tolist(), zero.ravel().tolist()
    element_type = cast(ElementType, meaning.order_of or kind.name)
    return Port(name, element_type, list(shape), list(scale.shape), *numbers, ordered=bool(meaning.order_of))


def described(port: Port, labels: Sequence[str], names: Sequence[str]) -> Port:
    """Add the labels and the strings to a port. Labels that do not fit its last axis belong to another, and are
    left out.
    """
    fitting = labels if port.shape[-1:] == [len(labels)] else []
    return msgspec.structs.replace(port, labels=list(fitting), names=list(names))


def decoded(ports: Sequence[Port], integers: Array) -> dict[str, Array]:
    """Decode the ports' integers, which follow each other along the last axis, into the model's numbers by name."""
    pieces = np.split(integers, np.cumsum([port.size for port in ports]), -1)
    shaped = (piece.reshape((*integers.shape[:-1], *x.shape)) for x, piece in zip(ports, pieces))
    return {x.name: encoding(x).decode(own, x.type) for x, own in zip(ports, shaped)}


def spelt(ports: Sequence[Port], values: dict[str, Array]) -> dict[str, Array]:
    """Return the values with strings in place of their indices."""
    return values | {x.name: np.asarray(np.array(x.names)[values[x.name]]) for x in ports if x.names}


def encoding(port: Port) -> Encoding:
    """Return what the port's integers mean."""
    if port.ordered:
        return Encoding.by_order(port.type)
    return Encoding(np.reshape(port.scale, port.scale_shape), np.reshape(port.zero, port.scale_shape))


def scored(ports: Sequence[Port]) -> list[Port]:
    """Return the outputs in which a row's largest entry names a class or a token, unless another output is the
    label.
    """
    if any("label" in port.name.lower() and not port.type.startswith("float") for port in ports):
        return []
    rows = [port for port in ports if port.type.startswith("float") and port.shape[-1:] > [1]]
    named = [port for port in rows if port.labels or any(word in port.name.lower() for word in SCORES)]
    return named or [port for port in rows if len(ports) == 1 and port.size == port.shape[-1]]


def winners(ports: Sequence[Port], outputs: dict[str, Array]) -> dict[str, list[int | str]]:
    """For each output of scores, return the label or else the index of each row's largest entry."""
    places = [(port, outputs[port.name].argmax(-1).ravel().tolist()) for port in scored(ports)]
    return {port.name: [port.labels[at] if port.labels else at for at in found] for port, found in places}


def as_field(integers: Iterable[int]) -> list[str]:
    """Write integers as ezkl's field elements, in hex."""
    return [to_element(number).hex() for number in integers]


def from_field(elements: Iterable[bytes]) -> Array:
    """Read field elements as signed integers. They stay Python's integers, so that none can wrap."""
    return np.array([from_element(element) for element in elements], object)
