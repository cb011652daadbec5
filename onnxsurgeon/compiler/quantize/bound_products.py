"""Turns the products that `fix` has rewritten for ezkl back into MatMuls, so that their weights can be packed."""

import functools
import math

from onnx_ir import Node, Value

from onnxsurgeon.model.graph.builder import Builder
from onnxsurgeon.model.graph.values import is_constant, made_by, only_reader, operands, result, shape, size
from onnxsurgeon.surgery.engine.rule import Replacement, rule
from onnxsurgeon.surgery.target.products import after_veil, is_product_in_conv, without_gains, without_repeats

# The two ways in which the rule bind-products repeats a factor. The letter b is left out without a batch.
EQUATIONS = (("mnk", "kn", "mn"), ("mk", "mkn", "mn"))


@rule("Conv", "Einsum", example="")
def bound_product_as_matmul(node: Node, op: Builder) -> Replacement:
    """Undoes the rule bind-products."""
    if product := without_repeats(node):
        terms = (*product.terms, product.kept)
        batch = "b" if "b" in product.kept else ""
        if terms not in [tuple(batch + term for term in equation) for equation in EQUATIONS]:
            return None
        (a, b), gains, count = product.factors, list(product.gains), product.lengths.get("b", 1)
        rows, depth, columns = (product.lengths[letter] for letter in "mkn")
        if [size(a), size(b)] != [count * rows * depth, count * depth * columns]:
            return None
    elif is_product_in_conv(node):
        (b, image_gains), (a, kernel_gains) = map(without_gains, operands(node))
        gains = image_gains + kernel_gains
        count, depth = shape(b)[1], math.prod(shape(a)[1:])
        rows, columns = shape(a)[0] // count, size(b) // (count * depth)
        if shape(a)[2:] != (shape(b)[2], 1):  # the kernels are rows, so the image holds b transposed
            b = op.transpose(op.reshape(b, [count, columns, depth]), [0, 2, 1])
    else:
        return None
    a, b = _as_matrices(op, a, b, count, rows, depth, columns)
    y = after_veil(result(node)) or result(node)
    y = result(reshape) if (reshape := only_reader(y, "Reshape")) else y
    if is_constant(a):
        return {y: op.reshape(op.MatMul(a, functools.reduce(op.times, gains, b)), shape(y))}
    return {y: op.reshape(op.MatMul(functools.reduce(op.times, gains, a), b), shape(y))}


def _as_matrices(
    op: Builder, a: Value, b: Value, count: int, rows: int, depth: int, columns: int
) -> tuple[Value, Value]:
    """The factors in the shapes that they had in the model, if those still suit a MatMul."""
    a, b = (operands(step)[0] if (step := made_by(x, "Reshape")) else x for x in (a, b))
    if count == 1 and shape(a)[-1:] == (depth,) and len(shape(a)) > 1 and not is_constant(a):
        return a, op.reshape(b, [depth, columns])
    batch = next((shape(x)[:-2] for x in (a, b) if math.prod(shape(x)[:-2]) == count), (count,))
    return op.reshape(a, [*batch, rows, depth]), op.reshape(b, [*batch, depth, columns])
