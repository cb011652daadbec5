"""Walks over a model as protobuf holds it."""

from collections.abc import Iterable, Iterator

import onnx


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    """Return the graphs in a node's attributes, such as the branches of an If."""
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """Yield these nodes and those of their subgraphs, at any depth."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from all_nodes(graph.node)


def all_graphs(graph: onnx.GraphProto) -> list[onnx.GraphProto]:
    """Return a graph and its subgraphs, at any depth."""
    return [graph, *(inner for node in all_nodes(graph.node) for inner in subgraphs(node))]


def all_tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    """Yield every weight and every tensor attribute, also those in subgraphs."""
    for inner in all_graphs(graph):
        yield from inner.initializer
        yield from (a.t for node in inner.node for a in node.attribute if a.HasField("t"))


def names_read(node: onnx.NodeProto) -> list[str]:
    """The node's inputs, and what its subgraphs take from the scope around them."""
    names = [name for name in node.input if name]
    for graph in subgraphs(node):
        own = set(names_defined(graph))
        read = [
            *(name for inner in graph.node for name in names_read(inner)),
            *(v.name for v in graph.output),
        ]
        names += [name for name in read if name not in own]
    return names


def names_defined(graph: onnx.GraphProto) -> list[str]:
    """List the names of a graph's inputs, weights and computed values."""
    weights = [tensor.name for tensor in graph.initializer]
    results = [name for node in graph.node for name in node.output if name]
    return [*(value.name for value in true_inputs(graph)), *weights, *results]


def true_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Return the inputs without the weights, which old exporters list among them."""
    weights = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in weights]


def needed_nodes(graph: onnx.GraphProto, outputs: Iterable[str]) -> list[onnx.NodeProto]:
    """The nodes of a sorted graph that the outputs depend on."""
    wanted = set(outputs)
    needed = []
    for node in reversed(graph.node):
        if not wanted.isdisjoint(node.output):
            wanted.update(names_read(node))
            needed.append(node)
    return needed[::-1]


def declared_shape(value: onnx.ValueInfoProto) -> list[int | str | None] | None:
    """Return the shape that the file declares, or None if it gives no rank.

    A size is a number, a symbol or None.
    """
    if not value.type.tensor_type.HasField("shape"):
        return None
    return [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else _symbol(dim.dim_param)
        for dim in value.type.tensor_type.shape.dim
    ]


def _symbol(text: str) -> str | None:
    return None if text.strip() in ("", "?", "-1", "None") else text


def label(node: onnx.NodeProto) -> str:
    """What to call a node. Many have no name, but their first output does."""
    return node.name or next(iter(node.output), node.op_type)
