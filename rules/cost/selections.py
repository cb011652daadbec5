"""No work for what is thrown away."""

import numpy as np

from onnxsurgeon.rulekit import (
    Builder,
    Node,
    Purpose,
    Replacement,
    array,
    is_constant,
    is_tied,
    made_by,
    only_reader,
    operands,
    rank,
    readers,
    result,
    rule,
    shape,
)

from .._shared.patterns import Selection, selection, source, with_constant
from ..fixed_point.masks import constant_masked_exp, masked_exp
from ..tensors.padding import pad_axis
from ._narrowing import narrowed, narrowed_everywhere

LEAST_HIDDEN_SHARE = 1 / 16  # below it, more blocks are not worth their nodes


@rule(
    "Slice",
    "Gather",
    purpose=Purpose.PREPARE,
    example="""(float[2,2] x) => (a, b) <float[2,4] w = {1, -2, 0.5, 3, 0, 1, 2, -1}> {
        both = MatMul(x, w)
        a, b = Split<axis = 1, num_outputs = 2>(both)
    }""",
    near_misses=[
        {"(a, b)": "(a, b, both)"},
        {"(a, b)": "(a)"},
        {"(a, b)": "(a, b, c)", "a, b =": "c = Relu(both) a, b ="},
        {"(a, b)": "(a, b, h)", "both = MatMul(x, w)": "h = MatMul(x, w) both = Add(h, w)"},
        {"both = MatMul(x, w)": "h = MatMul(x, w) both = Softmax(h)"},
        {"MatMul(x, w)": "MatMul(x, x)"},
        {"axis = 1": "axis = 0"},
        {
            "(a, b)": "(a, b, c)",
            "float[2,4] w = {1": "float[2,8200] w = {" + "1, " * 16392 + "1",
            "both =": "r = Relu(x) c = MatMul(r, w) both =",
        },  # tied
    ],
)
def split_projection(node: Node, op: Builder) -> Replacement:
    """Give each part of a joint projection, such as queries, keys and values, its own weights."""
    whole = operands(node)[0]
    parts = {result(reader): kept for reader in readers(whole) if (kept := selection(reader))}
    if whole.is_graph_output() or len(parts) < 2 or len(parts) != len(readers(whole)):
        return None
    x = whole
    while (step := made_by(x, "Add", "Reshape")) and (
        inner := source(x, "Reshape") or (with_constant(step) or [None])[0]
    ):
        if not only_reader(x := inner):
            return None
    product = made_by(x, "MatMul")
    if product is None or not is_constant(weights := operands(product)[1]) or is_tied(weights):
        return None
    columns = shape(weights)[-1]
    if any(np.prod(shape(whole)[kept.axis :]) > columns for kept in parts.values()):
        return None
    return {part: narrowed(op, whole, kept) for part, kept in parts.items()}


@rule(
    "Slice",
    "Gather",
    purpose=Purpose.COST,
    example="""(float[1,4,2] x) => (y) <float[2,2] w = {1, -2, 0.5, 3}, int64 first = {0}> {
        h = MatMul(x, w)
        active = Tanh(h)
        residual = Add(active, x)
        y = Gather<axis = 1>(residual, first)
    }""",
    near_misses=[
        {"Add(active, x)": "Softmax<axis = 1>(active)"},
        {"int64 first = {0}": "int64[4] first = {2, 0, 3, 1}"},
        "(float[4,2] x, int64[1] position) => (y) { active = Tanh(x) y = Gather(active, position) }",
    ],
)
def select_early(node: Node, op: Builder) -> Replacement:
    """Move a choice of positions up through every position-wise operator, so that only those are computed."""
    kept = selection(node)
    if kept is None or len(kept.positions) >= shape(operands(node)[0])[kept.axis]:
        return None
    return narrowed_everywhere(op, node, kept)


@rule(
    "Where",
    purpose=Purpose.FUSION,
    example="""(float[4,2] q, float[2,4] k) => (y)
    <float[4,4] causal = {0, -inf, -inf, -inf, 0, 0, -inf, -inf, 0, 0, 0, -inf, 0, 0, 0, 0}> {
        scores = MatMul(q, k)
        masked = Add(scores, causal)
        y = Softmax(masked)
    }""",
    near_misses=[
        {"Softmax": "Softmax<axis = 0>"},
        "(float[2,17] x) => (y) <float[1,17] last = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, -inf}> { masked = Add(x, last) y = Softmax(masked) }",
    ],
)
def skip_hidden_scores(node: Node, op: Builder) -> Replacement:
    """Under a constant mask, split the queries in two, and score each half only against the keys that it sees."""
    if (found := constant_masked_exp(node)) is None:
        return None
    scores, visible = found
    last = rank(scores) - 1
    mask, queries, keys = array(visible), shape(scores)[-2], shape(scores)[-1]
    if 1 - mask.mean() < LEAST_HIDDEN_SHARE:
        return None
    blocks = []
    for rows in np.array_split(np.arange(queries), min(mask.shape[-2], 2)):
        block = mask[..., rows, :] if mask.shape[-2] > 1 else mask
        seen = np.flatnonzero(block.reshape(-1, keys).any(0))
        part = narrowed(
            op, narrowed(op, scores, Selection(last - 1, tuple(rows))), Selection(last, tuple(seen))
        )
        computed = masked_exp(op, part, op.const(block[..., seen]), last)
        order = np.full(keys, seen.size)
        order[seen] = np.arange(seen.size)
        blocks.append(op.take(pad_axis(op, computed, last, 0, 1 if seen.size < keys else 0), last, order))
    return op.concat(blocks, last - 1)
