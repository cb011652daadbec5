"""Decides which deferred constants are stored in the file, and which stay as operators."""

from collections.abc import Iterable

from onnx_ir import Node, Value

from onnxsurgeon import limits
from onnxsurgeon.model.graph.evaluate import is_computable
from onnxsurgeon.model.graph.values import is_constant, is_large, nbytes, operands, size, upstream


def is_tied(constant: Value) -> bool:
    """Tell whether a large weight behind the constant is also read elsewhere.

    Changing the constant would then add a second copy to the file.
    """
    return any(len(_graph_readers(weight)) > 1 for weight in _large_weights(constant))


def kept_as_operators(constants: Iterable[Value]) -> set[Node]:
    """The deferred nodes to keep, given the constants that the graph reads."""
    read = list(dict.fromkeys(constants))
    deferred = list(upstream(read))
    copies = {value: size(value) for value in read}  # how much of each value the file would hold
    for node in deferred:
        for operand in set(operands(node)):
            copies[operand] = copies.get(operand, 0) + min(size(operand), sum(map(size, node.outputs)))

    unties: set[Node] = set()
    for node in deferred:
        if any(x.producer() in unties or _copies_shared_weight(node, x, copies[x]) for x in operands(node)):
            unties.add(node)

    kept: set[Node] = set()
    wanted = set(read)
    allowance = limits.FOLD_TOTAL_BYTES
    for node in reversed(deferred):
        if not (outputs := [output for output in node.outputs if output in wanted]):
            continue
        growth = sum(
            nbytes(output) for output in outputs if size(output) > sum(map(size, _large_weights(output)))
        )
        if node in unties or growth > min(limits.FOLD_BYTES, allowance) or not is_computable(outputs[0]):
            kept.add(node)
            wanted.update(operands(node))
        else:
            allowance -= growth
    return kept


def _copies_shared_weight(node: Node, operand: Value, copies: int) -> bool:
    whole = 2 * sum(map(size, node.outputs)) > size(operand)
    return whole and 2 * copies > 3 * size(operand) and bool(_large_weights(operand))


def _large_weights(constant: Value) -> set[Value]:
    sources = [constant, *(operand for node in upstream([constant]) for operand in operands(node))]
    return {value for value in sources if value.const_value is not None and is_large(value)}


def _graph_readers(weight: Value) -> set[Node]:
    """The nodes that read all of the weight, as it is or through deferred constants."""
    found = set()
    seen = set()
    stack = [weight]
    while stack:
        for node in stack.pop().consumers():
            if node.graph is not None:
                found.add(node)
            elif node not in seen:
                seen.add(node)
                stack += [y for y in node.outputs if is_constant(y) and 2 * size(y) > size(weight)]
    return found
