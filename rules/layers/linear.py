"""Matrix products, written as MatMul."""

import functools
import itertools
import math
import string

import numpy as np

from onnxsurgeon.rulekit import (
    ALL_TARGETS,
    TRACT,
    Builder,
    DataType,
    Node,
    Purpose,
    Replacement,
    Trait,
    Value,
    attribute,
    dtype,
    has,
    interval,
    is_constant,
    is_float,
    is_integer,
    is_tied,
    only_reader,
    operands,
    optional,
    rank,
    readers,
    result,
    rule,
    shape,
    size,
    without_repeats,
)

from .._shared.patterns import by_halves, source
from .._shared.whole import ends, lies_in, wide


@rule(
    "Gemm",
    targets=ALL_TARGETS,
    purpose=Purpose.TIDY,
    example="""(float[1,2,3] x) => (y)
    <int64[2] flat = {-1, 3}, int64[3] back = {1, 2, 2}, float[2,3] w = {1, -2, 3, 0.5, 1, -1}, float[2] b = {1, 2}> {
        rows = Reshape(x, flat)
        product = Gemm<alpha = 0.75, beta = 2.0, transB = 1>(rows, w, b)
        y = Reshape(product, back)
    }""",
    near_misses=["(int64[2,3] a, int64[3,2] b) => (y) { y = Gemm<alpha = 0.5>(a, b) }"],
)
def gemm_to_matmul(node: Node, op: Builder) -> Replacement:
    """Gemm takes only matrices, so exporters wrap it in reshapes. MatMul and Add need none."""
    a, b, bias = operands(node)[0], operands(node)[1], optional(node, 2)
    alpha, beta = attribute(node, "alpha", 1.0), attribute(node, "beta", 1.0)
    if not is_float(a) and (alpha != 1 or beta != 1):
        return None
    a = op.transpose(a, [1, 0]) if attribute(node, "transA", 0) else a
    b = op.transpose(b, [1, 0]) if attribute(node, "transB", 0) else b
    if is_constant(b) and not is_tied(b):
        b, alpha = op.times(b, alpha), 1
    rows = _unflattened_rows(node, a)
    y = op.times(op.MatMul(op.reshape(a, [*rows, shape(a)[1]]), b), alpha)
    if bias is not None and beta:
        per_row = rank(bias) == 2 and shape(bias)[0] > 1
        y = op.Add(y, op.times(op.reshape(bias, [*rows, shape(bias)[1]] if per_row else [size(bias)]), beta))
    return op.reshape(y, shape(result(node)))


def _unflattened_rows(gemm: Node, a: Value) -> tuple[int, ...]:
    after, before = only_reader(result(gemm), "Reshape"), source(a, "Reshape")
    for outer, flat in ((result(after) if after else None, result(gemm)), (before, a)):
        if outer is not None and rank(outer) > 1 and shape(outer)[-1] == shape(flat)[-1]:
            return shape(outer)[:-1]
    return shape(a)[:1]


@rule(
    "MatMul",
    example="(float[3] v, float[2,3,4] m) => (y) { y = MatMul(v, m) }",
    near_misses=[{"[3] v": "[2,1,3] v"}],
)
def matmul_of_matrices(node: Node, op: Builder) -> Replacement:
    """Spell out what MatMul implies and ezkl misreads: the axis that a vector lacks, and broadcast batch axes."""
    a, b = operands(node)
    if min(rank(a), rank(b)) > 1:
        if all(m == n for m, n in zip(shape(a)[-3::-1], shape(b)[-3::-1])):
            return None
        return op.reshape(
            op.MatMul(*(_with_batch(op, x, shape(result(node))[:-2]) for x in (a, b))), shape(result(node))
        )
    return _without_vectors(op, node)


@rule(
    "MatMul",
    targets=[TRACT],
    example="(float[3,4] m, float[4] v) => (y) { y = MatMul(m, v) }",
    near_misses=[{"[4] v": "[4,1] v"}],
)
def vectors_as_matrices(node: Node, op: Builder) -> Replacement:
    """tract misplaces the axis that a vector lacks."""
    return _without_vectors(op, node) if min(map(rank, operands(node))) == 1 else None


@rule(
    "MatMul",
    targets=ALL_TARGETS,
    example="(int64[2,2] x) => (y) <int64[2,2] w = {1, 2, 3, 4}> { y = MatMul(x, w) }",
    near_misses=[
        {"int64": "float"},
        "(bool[2,2] b) => (y) { x = Cast<to = 6>(b) y = MatMul(x, x) }",
    ],
)
def integer_matmul(node: Node, op: Builder) -> Replacement:
    """tract multiplies integer matrices only in 32 bits. Where those may not suffice, sum the products."""
    (a, b), y = operands(node), result(node)
    if not is_integer(y):
        return None
    if min(rank(a), rank(b)) == 1:
        return _without_vectors(op, node)
    if _fits_32_bits(a, b, shape(a)[-1]):
        if dtype(y) == DataType.INT32:
            return None
        return op.cast(op.MatMul(op.cast(a, DataType.INT32), op.cast(b, DataType.INT32)), y)
    rows = op.reshape(wide(op, a), [*shape(a), 1])
    columns = op.reshape(wide(op, b), [*shape(b)[:-2], 1, *shape(b)[-2:]])
    return _summed_products(op, [rows, columns], [max(rank(rows), rank(columns)) - 2], y)


@rule(
    "Einsum",
    targets=ALL_TARGETS,
    example='(int64[2,3] a, int64[4,3] b) => (y) { y = Einsum<equation = "ij,kj->ki">(a, b) }',
    near_misses=[{"int64": "float"}, "(bool[2,2] b) => (y) { x = Cast<to = 6>(b) y = MatMul(x, x) }"],
)
def integer_einsum(node: Node, op: Builder) -> Replacement:
    """The same for an Einsum."""
    if not is_integer(y := result(node)):
        return None
    if dtype(y) == DataType.INT32 and (
        product := without_repeats(node)
    ):  # bind-products wrote it for a MatMul
        a, b = product.factors
        if _fits_32_bits(a, b, product.multiplications // size(y)):
            return None
    terms, kept = _spelt_out(attribute(node, "equation").replace(" ", ""), operands(node))
    letters = kept + "".join(sorted(set("".join(terms)) - set(kept)))
    factors = []
    for term, x in zip(terms, operands(node)):
        own, x = _reduced(op, wide(op, x), term, letters)
        lengths = dict(zip(own, shape(x)))
        x = op.transpose(x, [own.index(letter) for letter in letters if letter in own])
        factors.append(op.reshape(x, [lengths.get(letter, 1) for letter in letters]))
    return _summed_products(op, factors, list(range(len(kept), len(letters))), y)


@rule(
    "Expand",
    targets=ALL_TARGETS,
    example="(float[2,1] x, float[3,2] w) => (y) <int64[2] to = {2, 3}> { e = Expand(x, to) y = MatMul(e, w) }",
    near_misses=[{"MatMul(e, w)": "Neg(e)", ", float[3,2] w": ""}],
)
def repeat_factor_by_gather(node: Node, op: Builder) -> Replacement:
    """tract drops an Expand before a matrix product, and then sums too few terms or loses an axis."""
    y = result(node)
    if not _is_factor(y):
        return None
    x = op.with_rank(operands(node)[0], rank(y))
    for axis, length in enumerate(shape(y)):
        x = op.take(x, axis, np.arange(length) % shape(x)[axis])
    return x


def _is_factor(x: Value) -> bool:
    """Also after moves of whole axes, which tract takes into the product."""

    def moves_axes(node: Node) -> bool:
        before, after = ([n for n in shape(value) if n > 1] for value in (x, result(node)))
        return node.op_type == "Transpose" or (has(node, Trait.RESHAPES) and before == after)

    return any(
        node.op_type in ("Einsum", "Gemm", "MatMul") or (moves_axes(node) and _is_factor(result(node)))
        for node in readers(x)
    )


def _fits_32_bits(a: Value, b: Value, terms: int) -> bool:
    """Whether both factors do, and every sum of that many products."""
    low, high = ends(DataType.INT32)
    is_small = terms * interval(a).peak * interval(b).peak <= high
    return is_small and lies_in(a, low, high) and lies_in(b, low, high)


def _summed_products(op: Builder, factors: list[Value], axes: list[int], like: Value) -> Value:
    """By halves, since tract's ReduceSum has only 32 bits too."""
    total = functools.reduce(op.Mul, factors)
    for axis in axes:
        total = by_halves(op, op.Add, total, axis)
    return op.cast(op.reshape(total, shape(like)), like)


def _without_vectors(op: Builder, node: Node) -> Value:
    a, b = operands(node)
    column = op.reshape(b, [size(b), 1]) if rank(b) == 1 else b
    return op.reshape(op.MatMul(op.with_rank(a, max(rank(a), 2)), column), shape(result(node)))


def _with_batch(op: Builder, x: Value, batch: tuple[int, ...]) -> Value:
    """Without its leading axes of size 1, and broadcast along the others."""
    kept = len(list(itertools.dropwhile(lambda n: n == 1, shape(x)[:-2])))
    return op.expand(op.reshape(x, shape(x)[-2 - kept :]), batch[len(batch) - kept :] + shape(x)[-2:])


@rule(
    "Einsum",
    example='(float[2,3,3] a, float[3,4] b) => (y) { y = Einsum<equation = "...ii,ij">(a, b) }',
    near_misses=[{"...ii,ij": "bki,ij->bkj"}],
)
def plain_einsum(node: Node, op: Builder) -> Replacement:
    """ezkl's Einsum only multiplies operands that share axes. Take diagonals, sums and transposes out of it."""
    equation = attribute(node, "equation").replace(" ", "")
    terms, kept = _spelt_out(equation, operands(node))
    plain = []
    for index, (term, x) in enumerate(zip(terms, operands(node))):
        elsewhere = kept + "".join(terms[:index] + terms[index + 1 :])
        plain.append(_reduced(op, x, term, elsewhere))
    scalars, tensors = [x for term, x in plain if not term], [(term, x) for term, x in plain if term]
    kept = "".join(letter for letter in kept if any(letter in term for term, _ in tensors))
    if not kept and len(tensors) == 2 and len(order := tensors[0][0]) > 1:
        # tract's optimizer can give a sum over several axes the wrong rank, when none is left.
        aligned = (op.transpose(x, [term.index(letter) for letter in order]) for term, x in tensors)
        tensors = [(order[0], op.reshape(x, [size(x)])) for x in aligned]
    rewritten = f"{','.join(term for term, _ in tensors)}->{kept}"
    if rewritten == equation and len(tensors) > 1:
        return None
    if len(tensors) > 1:
        scalars.insert(0, op.Einsum(*(x for _, x in tensors), equation=rewritten))
    elif tensors:
        term, x = _reduced(op, tensors[0][1], tensors[0][0], kept)
        scalars.insert(0, op.transpose(x, [term.index(letter) for letter in kept]))
    y = scalars[0]
    for factor in scalars[1:]:
        y = op.Mul(y, factor)
    return op.reshape(y, shape(result(node)))


def _spelt_out(equation: str, values: list[Value]) -> tuple[list[str], str]:
    """The terms and the result, with letters for an ellipsis and the result named."""
    left, arrow, kept = equation.partition("->")
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)
    widths = [rank(x) - len(term) + 3 if "..." in term else 0 for term, x in zip(left.split(","), values)]
    batch = spare[: max(widths)]
    terms = [term.replace("...", batch[len(batch) - width :]) for term, width in zip(left.split(","), widths)]
    once = sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1)
    return terms, kept.replace("...", batch) if arrow else batch + "".join(once)


def _reduced(op: Builder, x: Value, term: str, needed: str) -> tuple[str, Value]:
    """The operand with each letter once, and without axes of size 1 or that only it has."""
    lengths = dict(zip(term, shape(x)))
    if len(lengths) < len(term):
        numbers = np.arange(math.prod(shape(x))).reshape(shape(x))
        x = op.take(op.reshape(x, [-1]), 0, np.einsum(f"{term}->{''.join(lengths)}", numbers))
        x = op.reshape(x, list(lengths.values()))
    if summed := [
        axis for axis, letter in enumerate(lengths) if letter not in needed and lengths[letter] > 1
    ]:
        x = op.ReduceSum(x, summed)
    letters = "".join(letter for letter in lengths if letter in needed and lengths[letter] > 1)
    return letters, op.reshape(x, [lengths[letter] for letter in letters])
