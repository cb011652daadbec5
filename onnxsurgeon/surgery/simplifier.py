"""`--simplify`: sends the static graph through onnx-simplifier, and reads the result back."""

import onnx
import onnx_ir as ir
from onnx_ir import Value

from onnxsurgeon.backends.child import BackendFailure, call, require_extra
from onnxsurgeon.backends.simplifier import simplified
from onnxsurgeon.errors import CannotFix
from onnxsurgeon.model.files.load import OPSET
from onnxsurgeon.model.graph.builder import Builder, Pool, detach
from onnxsurgeon.model.graph.export import Names, export
from onnxsurgeon.model.graph.fold import Folder
from onnxsurgeon.model.graph.values import is_constant, upstream

ADVICE = "Leave out --simplify."


def run_onnxsim(graph: ir.Graph, pool: Pool) -> None:
    """Replace the graph's nodes by onnx-simplifier's. Its inputs and the order of its outputs stay.

    onnx-simplifier sees only the skeleton, in which the large float weights are inputs. So it neither
    reads nor copies them, and they are put back by name.
    """
    require_extra("onnxsim", "simplify")
    names = Names()
    inputs = {names.unique(x.name): x for x in graph.inputs}
    outputs = {names.unique(y.name): y for y in graph.outputs}
    model = export(inputs, outputs)
    op = Builder(pool)
    weights = {name: op.literal(tensor, name) for name, tensor in model.weights.items()}
    try:
        result = onnx.ModelProto.FromString(call(simplified, model.skeleton().SerializeToString()))
    except BackendFailure as failure:
        raise CannotFix(f"onnx-simplifier failed: {failure.message}.", ADVICE) from None
    try:
        rebuilt = Folder(op, OPSET).graph(result.graph, inputs | weights, list(outputs))
    except CannotFix as error:
        raise CannotFix(f"in onnx-simplifier's result, {error.message}", ADVICE) from None
    _replace_nodes(graph, [y for y in rebuilt if isinstance(y, Value)], op)


def _replace_nodes(graph: ir.Graph, outputs: list[Value], op: Builder) -> None:
    """Make the graph compute these outputs, with those of the builder's nodes that they need."""
    old = list(graph)
    new = list(upstream(outputs, is_constant))
    graph.outputs[:] = outputs
    for node in [*old, *set(op.nodes).difference(new)]:
        detach(node)
    graph.remove(old)
    graph.extend(new)
