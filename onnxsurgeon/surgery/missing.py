"""Missing values. Models of ai.onnx.ml take NaN for them; a circuit has no NaN, and takes a flag beside each number."""

import functools
import math

import numpy as np
import onnx
from onnx_ir import DataType, Node, Value

from onnxsurgeon.model.graph.builder import Builder, Pool
from onnxsurgeon.model.graph.export import Names
from onnxsurgeon.model.graph.traits import Trait, has
from onnxsurgeon.model.graph.values import (
    attributes,
    describe,
    is_constant,
    is_float,
    is_used,
    made_by,
    operands,
    result,
    shape,
    tensor_value,
)
from onnxsurgeon.surgery.engine.patch import Patch
from onnxsurgeon.surgery.engine.rewrite import Firing
from onnxsurgeon.surgery.engine.rule import Replacement, rule
from onnxsurgeon.surgery.model import StaticModel

SPREADING = ("Add", "Cast", "Div", "Mul", "Neg", "Sub")  # with constants, these give NaN where they take it


def is_declared(model: onnx.ModelProto) -> bool:
    """Tell whether the model explicitly provides for missing values.

    Every tree sends NaN somewhere, so that alone does not count.
    """
    return any(
        node.op_type == "IsNaN"
        or (attr.name == "nodes_missing_value_tracks_true" and any(attr.ints))
        or (
            attr.name in ("replaced_value_float", "keys_floats")
            and any(map(math.isnan, [attr.f, *attr.floats]))
        )
        for node in model.graph.node
        for attr in node.attribute or [onnx.AttributeProto()]
    )


def tested_inputs(model: StaticModel) -> list[Value]:
    """Return the float inputs of which some element reaches an IsNaN."""
    origins = {x: {x} for x in model.graph.inputs if is_float(x)}
    tested = set[Value]()
    for node in model.graph:
        own = set().union(*(origins.get(x, ()) for x in operands(node)))
        if node.op_type == "IsNaN":
            tested |= own
        elif own and _passes_on(node):
            origins |= dict.fromkeys(node.outputs, own)
    return [x for x in model.graph.inputs if x in tested]


def flag(model: StaticModel, inputs: list[Value], pool: Pool) -> dict[str, str]:
    """Give each input a boolean flag, and move the flag through the graph beside the numbers.

    An IsNaN then reads the flag. Where the original would compute with the NaN, the circuit checks that the
    flag is not set. Return the flags' names, by input.
    """
    graph = model.graph
    flags = dict[Value, Value]()
    names = Names([*(str(x.name) for x in graph.inputs), *model.output_names])
    for x in inputs:
        flags[x] = tensor_value(DataType.BOOL, shape(x), names.unique(f"{x.name}_missing"))
        graph.inputs.append(flags[x])
    fillings = {node for node in graph if _fills(node)}
    for node in list(graph):
        op = Builder(pool, str(node.name))
        if node in fillings or not any(x in flags for x in operands(node)):
            continue
        if node.op_type == "IsNaN":
            result(node).replace_all_uses_with(flags[operands(node)[0]], replace_graph_outputs=True)
        elif _passes_on(node):
            flags |= zip(node.outputs, _passed_on(op, node, flags))
            graph.insert_after(node, op.nodes)
        else:
            marks = [flags[x] for x in operands(node) if x in flags]
            _refuse_missing(model, node, list(filter(is_used, node.outputs)), marks, op)
    for y in [y for y in dict.fromkeys(graph.outputs) if y in flags]:
        op = Builder(pool, str(y.name))
        checked = op.required(y, op.Not(flags[y]))
        graph.extend(op.nodes)
        graph.outputs[:] = [checked if output is y else output for output in graph.outputs]
        model.firings.append(Firing(refuse_missing_value, describe(op.nodes[0])))
    return {str(x.name): str(flags[x].name) for x in inputs}


def _refuse_missing(
    model: StaticModel, node: Node, results: list[Value], marks: list[Value], op: Builder
) -> None:
    checked = {y: functools.reduce(op.required, map(op.Not, marks), y) for y in results}
    Patch(node, checked, op.nodes).apply(model.graph)
    model.firings.append(Firing(refuse_missing_value, describe(node)))


@rule(example="", checks="a value is missing only where the model provides for that")
def refuse_missing_value(node: Node, op: Builder) -> Replacement:
    """Names that check in the summary. Only `flag` knows where the original would go on with NaN."""
    return None


def _passes_on(node: Node) -> bool:
    if has(node, Trait.MOVES) or node.op_type == "Concat":
        return True
    computed = [x for x in operands(node) if not is_constant(x)]
    return node.op_type in SPREADING and len(computed) == 1 and is_float(result(node))


def _passed_on(op: Builder, node: Node, flags: dict[Value, Value]) -> list[Value]:
    if node.op_type in SPREADING:
        return [op.expand(next(flags[x] for x in operands(node) if x in flags), shape(result(node)))]
    given = [
        flags.get(x) or op.const(np.zeros(shape(x), bool)) if x is not None and is_float(x) else x
        for x in node.inputs
    ]
    return op.emit(node.op_type, given, attributes(node), len(node.outputs))


def _fills(node: Node) -> bool:
    """Where(IsNaN(x), constant, x)."""
    test = made_by(operands(node)[0], "IsNaN") if node.op_type == "Where" else None
    return test is not None and test.inputs[0] is node.inputs[2] and is_constant(operands(node)[1])
