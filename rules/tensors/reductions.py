"""Reductions, running sums and rankings."""

import numpy as np

from onnxsurgeon.rulekit import (
    ALL_TARGETS,
    TRACT,
    WORKING_SCALE,
    Builder,
    DataType,
    Node,
    Replacement,
    Trait,
    Value,
    attribute,
    axis_of,
    dtype,
    having,
    integers,
    is_constant,
    is_float,
    is_used,
    less_its_maximum,
    made_by,
    only_reader,
    operands,
    optional,
    rank,
    reduced_axes,
    result,
    rule,
    scale,
    shape,
    size,
)

from .._shared.patterns import by_halves, positions_along, source, squared
from .._shared.whole import ends, lies_in


@rule(
    "ReduceMax",
    "ReduceMin",
    targets=ALL_TARGETS,
    any_opset=True,
    opset=20,
    example="(bool[2,3] x) => (y) <int64[1] axes = {1}> { y = ReduceMax(x, axes) }",
    near_misses=[{"bool": "float"}],
)
def reduce_booleans(node: Node, op: Builder) -> Replacement:
    """Opset 18 has no "any" or "all". Count the entries that are true, or those that are false."""
    x, axes = operands(node)[0], reduced_axes(node)
    if dtype(x) != DataType.BOOL:
        return None
    is_any = node.op_type == "ReduceMax"
    flags = op.cast(x if is_any else op.Not(x), DataType.INT32)
    none = op.Equal(op.ReduceSum(flags, axes) if axes else flags, 0)
    kept = [1 if axis in axes else length for axis, length in enumerate(shape(x))]
    dropped = [length for axis, length in enumerate(shape(x)) if axis not in axes]
    return op.reshape(op.Not(none) if is_any else none, kept if attribute(node, "keepdims", 1) else dropped)


@rule(
    *having(Trait.REDUCES, Trait.NATIVE),
    example="(float[2,3] x) => (y) { y = ReduceMax<keepdims = 0>(x) }",
    near_misses=[{"(y)": "(y) <int64[1] axes = {1}>", "<keepdims = 0>(x)": "(x, axes)"}],
)
def plain_reduction(node: Node, op: Builder) -> Replacement:
    """Name the axes and keep them. The tract inside ezkl misreads some ways of leaving them out."""
    x, given = operands(node)[0], optional(node, 1)
    axes = [axis for axis in reduced_axes(node) if shape(x)[axis] != 1]
    if axes and given is not None and size(given) == len(axes) and rank(result(node)) == rank(x):
        return None
    return op.reshape(op.emit(node.op_type, [x, axes], {})[0] if axes else x, shape(result(node)))


@rule(
    "ReduceMean",
    example="(float[2,6] x) => (y) <int64[1] axes = {1}> { y = ReduceMean(x, axes) }",
    near_misses=[{"y = ReduceMean(x": "square = Mul(x, x) y = ReduceMean(square"}],
)
def mean_by_sum(node: Node, op: Builder) -> Replacement:
    """ezkl multiplies by 1/n rounded to its scale, which for a long axis is far off or 0.

    In the open, other rules keep that factor precise. A mean of squares stays, since ezkl divides that one exactly.
    """
    x = operands(node)[0]
    base = squared(x)
    if base is not None and only_reader(x) and scale(base) >= WORKING_SCALE and is_float(x):
        return None
    count, total = size(x) // size(result(node)), op.ReduceSum(x, reduced_axes(node) or None)
    if count == 1:
        return op.reshape(x, shape(result(node)))
    return op.reshape(op.Mul(total, 1 / count) if is_float(x) else op.Div(total, count), shape(result(node)))


@rule(
    "ReduceLogSumExp",
    targets=ALL_TARGETS,
    example="""(float[2,3] x) => (y) <int64[1] axes = {1}> {
        total = ReduceLogSumExp(x, axes)
        share = Sub(x, total)
        y = Exp(share)
    }""",
    near_misses=[
        {"Exp(share)": "Neg(share)"},
        {"Sub(x, total)": "Sub(total, x)"},
        {"Sub": "Add"},
        {"{1}": "{0}"},
    ],
)
def softmax_from_log_sum(node: Node, op: Builder) -> Replacement:
    """exp(x - log(sum(exp(x)))), as naive Bayes ends, subtracts two large numbers that were rounded apart."""
    x, total = operands(node)[0], result(node)
    while reshape := only_reader(total, "Reshape"):
        total = result(reshape)
    difference = only_reader(total, "Sub")
    if difference is None or difference.inputs[0] is not x:
        return None
    exponential = only_reader(result(difference), "Exp")
    if exponential is None or (reduced_axes(node), shape(total)) != ([rank(x) - 1], (*shape(x)[:-1], 1)):
        return None
    return {result(exponential): op.Softmax(x, axis=-1)}


@rule(
    "ReduceL1",
    "ReduceL2",
    "ReduceLogSum",
    "ReduceLogSumExp",
    "ReduceSumSquare",
    example="(float[2,3] x) => (y) <int64[1] axes = {1}> { y = ReduceLogSumExp(x, axes) }",
    near_misses=[{"float": "int32"}],
)
def compound_reduction(node: Node, op: Builder) -> Replacement:
    """Spell these out around a sum. ONNX's own definitions go through double, and let Exp overflow."""
    x, axes = operands(node)[0], reduced_axes(node)
    if node.op_type.startswith("ReduceLog") and not is_float(x):
        return None  # onnxruntime truncates each term, and ONNX's definition only the result

    def total(terms: Value) -> Value:
        return op.ReduceSum(terms, axes) if axes else terms

    if node.op_type == "ReduceLogSumExp":
        peak = op.ReduceMax(x, axes) if axes else x
        y = op.Add(op.Log(total(op.Exp(op.Sub(x, peak)))), peak)
    elif node.op_type in ("ReduceL1", "ReduceLogSum"):
        y = total(op.Abs(x)) if node.op_type == "ReduceL1" else op.Log(total(x))
    else:
        y = total(op.Mul(x, x))
        y = (
            op.cast(op.Sqrt(op.cast(y, y if is_float(y) else DataType.FLOAT)), x)
            if node.op_type == "ReduceL2"
            else y
        )
    return op.reshape(y, shape(result(node)))


@rule(
    "ReduceLogSumExp",
    targets=(TRACT,),
    example="(float[2,3] x) => (y) <int64[1] axes = {1}> { y = ReduceLogSumExp(x, axes) }",
)
def log_sum_exp_for_tract(node: Node, op: Builder) -> Replacement:
    """tract leaves the maximum in, so that the sum can underflow."""
    return compound_reduction.function(node, op)


@rule(
    "Log",
    example="""(float[2,3] x) => (y) <int64[1] axes = {1}> {
        terms = Exp(x)
        total = ReduceSum(terms, axes)
        y = Log(total)
    }""",
    near_misses=[
        {"ReduceSum": "ReduceMax"},
        {"Exp": "Abs"},
        {"terms = Exp(x)": "peak = ReduceMax(x, axes) lowered = Sub(x, peak) terms = Exp(lowered)"},
    ],
)
def shift_log_sum_exp(node: Node, op: Builder) -> Replacement:
    """Take the maximum out first. Without that, the sum rounds to 0 or needs a table of millions of rows."""
    argument = operands(node)[0]
    total = made_by(source(argument, "Reshape") or argument, "ReduceSum")
    if total is None:
        return None
    x = source(operands(total)[0], "Exp")
    if x is None or less_its_maximum(source(x, "Max") or x):
        return None
    return op.reshape(op.ReduceLogSumExp(x, reduced_axes(total)), shape(result(node)))


@rule(
    "ReduceSum",
    targets=ALL_TARGETS,
    example="(int64[2,5] x) => (y) <int64[1] axes = {1}> { y = ReduceSum(x, axes) }",
    near_misses=[
        {"int64[2,5]": "float[2,5]"},
        {"int64[2,5]": "bool[2,5]", "y = ReduceSum(x": "n = Cast<to = 7>(x) y = ReduceSum(n"},
    ],
)
def wide_sum_by_halves(node: Node, op: Builder) -> Replacement:
    """tract sums int64 in 32 bits. Its Add has all 64."""
    x, y = operands(node)[0], result(node)
    if dtype(x) != DataType.INT64 or all(lies_in(value, *ends(DataType.INT32)) for value in (x, y)):
        return None
    for axis in reduced_axes(node):
        x = by_halves(op, op.Add, x, axis)
    return op.reshape(x, shape(y))


@rule("ReduceProd", example="(float[2,5] x) => (y) <int64[1] axes = {1}> { y = ReduceProd(x, axes) }")
def product_by_halves(node: Node, op: Builder) -> Replacement:
    """ezkl rescales a product only at its end, by when it has overflowed."""
    x = operands(node)[0]
    for axis in reduced_axes(node):
        x = by_halves(op, op.Mul, x, axis)
    return op.reshape(x, shape(result(node)))


@rule(
    "CumSum",
    "CumProd",
    example="(float[2,5] x) => (y) <int64 axis = {-1}> { y = CumSum<exclusive = 1, reverse = 1>(x, axis) }",
    near_misses=[{") => (y) <int64 axis = {-1}>": ", int64 axis) => (y)"}],
)
def running_total_by_doubling(node: Node, op: Builder) -> Replacement:
    """tract makes a loop of CumSum. Adding shifted copies, each twice as far, needs none."""
    x, given_axis = operands(node)
    if not is_constant(given_axis):
        return None
    axis = integers(given_axis)[0]
    length, (combine, neutral) = shape(x)[axis], (op.Add, 0) if node.op_type == "CumSum" else (op.Mul, 1)
    order = np.arange(length)[:: -1 if attribute(node, "reverse", 0) else 1]
    x = op.take(x, axis, order)
    if attribute(node, "exclusive", 0):
        start = op.expand(op.const(neutral, like=x), shape(op.take(x, axis, [0])))
        x = op.concat([start, op.take(x, axis, range(length - 1))], axis)
    for shift in (2**step for step in range((length - 1).bit_length())):
        later = combine(op.take(x, axis, range(shift, length)), op.take(x, axis, range(length - shift)))
        x = op.concat([op.take(x, axis, range(shift)), later], axis)
    return op.take(x, axis, order)


@rule(
    "ArgMax",
    "ArgMin",
    example="""(float[2,6] x) => (y) {
        ties = Sign(x)
        y = ArgMax<axis = 1, select_last_index = 1>(ties)
    }""",
    near_misses=[{"index = 1": "index = 0"}],
)
def last_index_by_reversal(node: Node, op: Builder) -> Replacement:
    """ezkl finds only the first of equal entries."""
    if not attribute(node, "select_last_index", 0):
        return None
    x, axis = operands(node)[0], axis_of(node)
    last = shape(x)[axis] - 1
    first = op.emit(node.op_type, [op.take(x, axis, range(last, -1, -1))], {"axis": axis})[0]
    return op.reshape(op.Sub(last, first), shape(result(node)))


@rule("Hardmax", example="(float[2,4] x) => (y) { y = Hardmax(x) }")
def hardmax_by_argmax(node: Node, op: Builder) -> Replacement:
    """ezkl has no Hardmax."""
    x, axis = operands(node)[0], axis_of(node, -1)
    return op.cast(op.Equal(op.ArgMax(x, axis=axis), positions_along(op, axis, x)), x)


@rule(
    "TopK",
    example="(float[2,5] x) => (top, at) <int64[1] k = {3}> { top, at = TopK(x, k) }",
    near_misses=[{"(top, at)": "(top)"}],
)
def top_k_by_argmax(node: Node, op: Builder) -> Replacement:
    """ezkl's TopK has no indices. Find the best entry k times, and push each below the rest."""
    x, axis = operands(node)[0], axis_of(node, -1)
    if not is_used(node.outputs[1]):
        return None
    rest = x if is_float(x) or dtype(x) == DataType.INT64 else op.cast(x, DataType.INT32)
    rest = rest if attribute(node, "largest", 1) else op.Neg(rest)
    below, found = op.Sub(op.Neg(op.Add(peak := op.ReduceMax(op.Abs(rest), [axis]), peak)), 1), []
    for _ in range(shape(result(node))[axis]):
        found.append(op.ArgMax(rest, axis=axis))
        rest = op.Where(op.Equal(found[-1], positions_along(op, axis, x)), below, rest)
    indices = op.concat(found, axis)
    return [op.GatherElements(x, indices, axis=axis), indices]
