"""Refuses a length for which the graph would look up a position that its table lacks."""

from collections.abc import Sequence

import onnx_ir as ir

from onnxsurgeon.model.analysis.roles import Input, Role
from onnxsurgeon.model.data.samples import cached_tokens, sample
from onnxsurgeon.model.graph.evaluate import OutOfBounds, check_indices, run
from onnxsurgeon.model.graph.values import describe, is_constant, is_float, operands, upstream
from onnxsurgeon.surgery.sizes.conflicts import too_long


def check_position_tables(graph: ir.Graph, inputs: Sequence[Input]) -> None:
    """Compute the indices of each lookup that depends only on integer inputs, and raise CannotFix if one
    leaves its table.
    """
    counted = [x for x in inputs if x.role in (Role.MASK, Role.POSITIONS, Role.TOKENS)]
    feeds = sample([*counted, *(x for x in inputs if x.role is Role.CACHE and x.limit)], seed=0)
    given = {value: feeds[x.name] for x in counted for value in graph.inputs if value.name == x.name}
    for node in graph:
        if node.op_type != "Gather" or not is_constant(operands(node)[0]):
            continue
        table, indices = operands(node)
        read = [indices, *(x for earlier in upstream([indices], is_float) for x in operands(earlier))]
        if all(is_constant(x) or x in given or (x.producer() is not None and not is_float(x)) for x in read):
            try:
                check_indices(node, given[indices] if indices in given else run(indices, given))
            except OutOfBounds as error:
                past = cached_tokens(inputs)
                longest = max(x.shape[-1] + (0 if x.role is Role.MASK else past) for x in counted)
                raise too_long(
                    str(table.name), error.entries, error.index + 1, describe(node), longest
                ) from None
