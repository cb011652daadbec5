"""Questions about the nodes and values of a static graph.

Every value has a numeric shape. A *constant* is either a literal, with its tensor at hand, or
*deferred*: the output of a node that stands outside the graph and is computed when it is needed.
"""

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar, cast

import numpy as np
import numpy.typing as npt
import onnx_ir as ir
from onnx_ir import DataType, Node, Value

from onnxsurgeon import limits

Array = npt.NDArray[Any]
Shape = tuple[int, ...]
T = TypeVar("T")

DEFERRED = "deferred"
FACTS = "facts"


def tensor_value(element_type: DataType, dims: Iterable[int], name: str | None = None) -> Value:
    """Make a value that no node computes, such as a graph input."""
    return Value(name=name, type=ir.TensorType(element_type), shape=ir.Shape(dims))


def shape(value: Value) -> Shape:
    """Return the value's shape, in which every size is a number."""
    return value.shape.dims  # type: ignore[union-attr, return-value]


def rank(value: Value) -> int:
    """Return the number of axes."""
    return len(shape(value))


def size(value: Value) -> int:
    """Return the number of elements."""
    return math.prod(shape(value))


def dtype(value: Value) -> DataType:
    """Return the element type."""
    return value.dtype  # type: ignore[return-value]


def nbytes(value: Value) -> int:
    """Return the bytes that the elements take in memory."""
    return size(value) * _item_bytes(dtype(value))


@functools.cache
def _item_bytes(element_type: DataType) -> int:
    return np.dtype(element_type.numpy()).itemsize


def is_large(value: Value) -> bool:
    """Tell whether the value is so large that, as a constant, it is kept out of the graph and read only on
    demand.
    """
    return nbytes(value) > limits.LARGE_BYTES


def is_float(value: Value) -> bool:
    """Tell whether the elements are floating-point numbers of any width."""
    return dtype(value).is_floating_point()


def is_integer(value: Value) -> bool:
    """Tell whether the elements are integers. Booleans are not."""
    return dtype(value).is_integer()


def is_constant(value: Value) -> bool:
    """Tell whether the value is a literal or a deferred constant."""
    return value.const_value is not None or DEFERRED in value.meta


def operands(node: Node) -> list[Value]:
    """The inputs that are present."""
    return [value for value in node.inputs if value is not None]


def optional(node: Node, index: int) -> Value | None:
    """Return the input at this position, or None if it is left out."""
    return node.inputs[index] if index < len(node.inputs) else None


def result(node: Node) -> Value:
    """Return the node's first output."""
    return node.outputs[0]


def attribute(node: Node, name: str, default: Any = None) -> Any:
    """Return an attribute's value, or the default if the node lacks it."""
    return node.attributes[name].value if name in node.attributes else default


def attributes(node: Node) -> dict[str, Any]:
    """Return all attributes, in the form that `Builder.emit` takes."""
    return dict(node.attributes)


def axis_of(node: Node, default: int = 0) -> int:
    """The `axis` attribute, counted from the first input's front."""
    return int(attribute(node, "axis", default)) % max(rank(operands(node)[0]), 1)


def made_by(value: Value, *op_types: str) -> Node | None:
    """The node that computes the value at run time, if it is one of these operators."""
    node = value.producer()
    return node if node is not None and node.op_type in op_types and not is_constant(value) else None


def readers(value: Value) -> list[Node]:
    """The graph's nodes that read the value. Nodes that a rule is still proposing do not count."""
    return [node for node in value.consumers() if node.graph is not None]


def only_reader(value: Value, *op_types: str) -> Node | None:
    """The one node that uses the value, if nothing else does and it is one of these operators."""
    nodes = readers(value)
    if len(nodes) != 1 or value.is_graph_output() or (op_types and nodes[0].op_type not in op_types):
        return None
    return nodes[0]


def is_used(value: Value) -> bool:
    """Tell whether a node of the graph reads the value, or the graph returns it."""
    return value.is_graph_output() or bool(readers(value))


def describe(node: Node) -> str:
    """Name a node and its operator for a message."""
    return f"{node.name} ({node.op_type})"


def upstream(values: Iterable[Value], stop: Callable[[Value], bool] = lambda _: False) -> Iterator[Node]:
    """The nodes that compute the values, each after those that it reads, up to where `stop` holds."""
    seen: set[Node] = set()
    stack: list[Node | Value] = [*reversed(list(values))]
    while stack:
        top = stack.pop()
        if isinstance(top, Node):
            yield top
        elif (node := top.producer()) is not None and node not in seen and not stop(top):
            seen.add(node)
            stack += [node, *operands(node)[::-1]]


class Fact(Generic[T]):
    """Decorates a function of a value that calls itself on the producer's inputs.

    Answers are cached and filled in from the inputs down, so a deep graph needs no deep stack.
    """

    def __init__(self, compute: Callable[[Value], T]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __call__(self, value: Value) -> T:
        if not self._is_known(value):
            earlier = [output for node in upstream([value], self._is_known) for output in node.outputs]
            for pending in earlier or [value]:
                pending.meta.setdefault(FACTS, {})[self] = self._compute(pending)
        return cast(T, value.meta[FACTS][self])

    def _is_known(self, value: Value) -> bool:
        return self in value.meta.get(FACTS, ())


def forget_facts(nodes: Iterable[Node]) -> None:
    """Drop the cached facts about these nodes' outputs and everything after them.

    Call this when their inputs have changed.
    """
    stack = list(nodes)
    while stack:
        for output in stack.pop().outputs:
            if output.meta.pop(FACTS, None) is not None:
                stack += output.consumers()
