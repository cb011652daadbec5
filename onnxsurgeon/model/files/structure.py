"""Checks that a graph is well formed, and sorts its nodes."""

import graphlib
from collections import Counter
from collections.abc import Iterable

import onnx
from google.protobuf.message import Message

from onnxsurgeon import limits
from onnxsurgeon.errors import BadInput, listed
from onnxsurgeon.model.files.protos import label, names_defined, names_read, subgraphs

EXPORT_AGAIN = "The file is not valid ONNX; export the model again."


def check_text(message: Message) -> None:
    """Refuse a file with text that is not UTF-8, which protobuf hands over as bytes.

    A description of that kind is only dropped.
    """
    for field, content in message.ListFields():
        if field.type == field.TYPE_MESSAGE:
            for inner in content if field.is_repeated else [content]:
                check_text(inner)
        elif field.type == field.TYPE_STRING and bytes in map(
            type, content if field.is_repeated else [content]
        ):
            if field.name != "doc_string":
                raise BadInput(f"a text in the file ({field.full_name}) is not UTF-8.", EXPORT_AGAIN)
            message.ClearField(field.name)


def check_and_sort(graph: onnx.GraphProto, outer: frozenset[str] = frozenset()) -> None:
    """Refuse undefined names, repeated names and cycles, and put each node after those that it reads."""
    names = names_defined(graph)
    for name, count in Counter(names).items():
        if count > 1:
            raise BadInput(f"the name {name} is defined twice.", EXPORT_AGAIN)
    visible = outer.union(names)
    for value in graph.output:
        if value.name not in visible:
            raise BadInput(f"the output {value.name} is undefined: no node computes it.", EXPORT_AGAIN)
    for node in graph.node:
        for name in node.input:
            if name and name not in visible:
                raise BadInput(
                    f"{label(node)} ({node.op_type}) reads {name}, which is undefined.", EXPORT_AGAIN
                )
        for inner in subgraphs(node):
            check_and_sort(inner, visible)
    _sort(graph)


def _sort(graph: onnx.GraphProto) -> None:
    nodes = list(graph.node)
    maker = {name: index for index, node in enumerate(nodes) for name in node.output}
    needs = {index: [maker[n] for n in names_read(node) if n in maker] for index, node in enumerate(nodes)}
    if all(earlier < index for index, before in needs.items() for earlier in before):
        return
    try:
        order = list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as error:
        cycle = listed(label(nodes[index]) for index in error.args[1][:-1])
        raise BadInput(f"the graph has a cycle, through {cycle}.", EXPORT_AGAIN) from None
    del graph.node[:]
    graph.node.extend(nodes[index] for index in order)


def check_size(model: onnx.ModelProto) -> None:
    """Refuse a model that would have too many nodes once its functions are inlined, without inlining them."""
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    sizes: dict[tuple[str, str, str], int] = {}

    def count(nodes: Iterable[onnx.NodeProto], callers: tuple[tuple[str, str, str], ...], depth: int) -> int:
        if depth > limits.NESTING:
            raise BadInput(
                f"subgraphs and functions are nested deeper than the limit of {limits.NESTING}.",
                "Export the model with less control flow.",
            )
        total = 0
        for node in nodes:
            key = (node.domain, node.op_type, node.overload)
            if key in callers:
                raise BadInput(f"the function {node.op_type} is recursive.", EXPORT_AGAIN)
            if key in functions and key not in sizes:
                sizes[key] = count(functions[key].node, (*callers, key), depth + 1)
            total += 1 + sizes.get(key, 0) + sum(count(g.node, callers, depth + 1) for g in subgraphs(node))
        return total

    if (total := count(model.graph.node, (), 0)) > limits.NODES:
        raise BadInput(
            f"the model has {total:,} nodes with its functions inlined; the limit is {limits.NODES:,}.",
            "Export a part of it.",
        )
