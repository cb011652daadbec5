"""Products in forms whose results ezkl binds at its default settings."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onnxsurgeon.rulekit import (
    Builder,
    DataType,
    Node,
    Product,
    Purpose,
    Replacement,
    Value,
    attribute,
    dtype,
    halvings,
    is_constant,
    is_float,
    is_tied,
    joined_parts,
    made_by,
    operands,
    optional,
    product_of,
    rank,
    result,
    rule,
    shape,
    size,
)

from .._shared.patterns import veiled, with_constant

# onnxruntime and tract hold a repeated factor in memory, at one element per multiplication. A product with more
# multiplications than this takes over half a million rows, so the few more of a Conv decide no ordinary proof.
MOST_REPEATED = 2**20


@rule(
    "Conv",
    "Einsum",
    "Gemm",
    "MatMul",
    purpose=Purpose.FINAL,
    example="(float[2,3] x, float[3,4] w) => (y) { y = MatMul(x, w) }",
    near_misses=[
        {"[2,3]": "[1,3]"},
        "(float[1,2,4] x) => (y) <float[1,2,2] w = {1, 2, 3, 4}> { y = Conv<strides = [1]>(x, w) }",
        "(int64[2,3] a, int64[3,2] b) => (y) { y = Gemm<alpha = 0.5>(a, b) }",
    ],
)
def bind_products(node: Node, op: Builder) -> Replacement:
    """By default ezkl checks a product of matrices by Freivalds' method, which lets a prover forge the result.

    It computes every term where at most one axis belongs to a single factor, so a Gather repeats one factor along
    the other's axis, which takes no rows. A large product becomes a Conv, which other runtimes compute without copies.
    """
    product = product_of(node)
    if product is None or product.is_bound:
        return None
    alpha, beta = attribute(node, "alpha", 1.0), attribute(node, "beta", 1.0)
    if not is_float(result(node)) and (alpha, beta) != (1, 1):
        return None
    factors, bias = list(product.factors), None if node.op_type == "Einsum" else optional(node, 2)
    if node.op_type == "Conv":
        for axis, stride in enumerate(attribute(node, "strides", []), start=2):
            factors[0] = op.take(factors[0], axis, range(0, shape(factors[0])[axis], stride))
        bias = bias and _reshaped(op, bias, [-1] + [1] * (rank(factors[0]) - 2))
    y = _bound(op, replace(product, factors=factors))
    return op.plus(op.times(y, alpha), op.times(bias, beta) if bias and beta else None)


def _bound(op: Builder, product: Product) -> Value:
    """The product's result. Axes that play the same part are joined into one, and axes of size 1 are left out."""
    lengths, plain = product.lengths, _without_unit_axes(op, _with_halvings_apart(product))
    y, order = (_of_matrices if len(plain.factors) == 2 else _of_several)(op, plain)
    y = _reshaped(op, y, [lengths[letter] for letter in order])
    y = op.transpose(y, [order.index(letter) for letter in product.kept if letter in order])
    return _reshaped(op, y, [lengths[letter] for letter in product.kept])


def _with_halvings_apart(product: Product) -> Product:
    """The product with each multiplication of a factor by 2^-k taken out, for `_halved` to put back.

    ezkl does those by raising the scale, and the next node rounds. That is free and exact only if the next node
    is the product itself, so nothing may be moved or repeated in between.
    """
    factors, gains = [], []
    for x in product.factors:
        while (step := made_by(x, "Mul")) and halvings(step) and (pair := with_constant(step)):
            if shape(pair[0]) != shape(x):
                break
            x = pair[0]
            gains.append(2.0 ** -halvings(step))
        factors.append(x)
    return replace(product, factors=factors, gains=gains)


def _halved(op: Builder, product: Product, *factors: Value) -> list[Value]:
    """The finished factors, of which the smallest that is computed takes the product's powers of two."""
    at = min(range(len(factors)), key=lambda at: (is_constant(factors[at]), size(factors[at])))
    return [*factors[:at], functools.reduce(op.times, product.gains, factors[at]), *factors[at + 1 :]]


def _without_unit_axes(op: Builder, product: Product) -> Product:
    terms = [
        "".join(letter for letter, n in zip(term, shape(x)) if n > 1)
        for term, x in zip(product.terms, product.factors)
    ]
    factors = [_reshaped(op, x, [n for n in shape(x) if n > 1]) for x in product.factors]
    return replace(product, factors=factors, terms=terms)


def _of_matrices(op: Builder, product: Product) -> tuple[Value, str]:
    """The product of two factors, and the order of the axes in it."""
    first, second = product.terms
    batch = "".join(letter for letter in first if letter in second and letter in product.kept)
    summed = "".join(letter for letter in first if letter not in product.kept)
    rows, columns = _own_axes(product, 0), _own_axes(product, 1)
    a = _arranged(op, product, 0, [batch, rows, summed])
    b = _arranged(op, product, 1, [batch, summed, columns])
    # Beside a constant, the powers of two would fall to the repeated factor, and double the product's rows.
    is_dear_to_repeat = product.multiplications > MOST_REPEATED or (
        product.gains and any(map(is_constant, (a, b)))
    )
    if not summed:
        y = op.Mul(*_halved(op, product, a, b))
    elif not rows or not columns:
        y = op.MatMul(*_halved(op, product, a, b))
    elif is_dear_to_repeat and dtype(a) == DataType.FLOAT:
        y = _by_conv(op, product, a, b)
    else:
        y = _by_repeating(op, product, a, b)
    return y, batch + rows + columns


def _by_repeating(op: Builder, product: Product, a: Value, b: Value) -> Value:
    """A repeated constant would make the file larger, so it is a computed factor that is repeated."""
    (count, rows, depth), columns = shape(a), shape(b)[2]
    batch, lead = ("b", [count]) if count > 1 else ("", [])
    if is_constant(a):
        a, terms = _reshaped(op, a, [*lead, rows, depth]), f"{batch}mk,{batch}mkn"
        b = op.take(_reshaped(op, b, [*lead, 1, depth, columns]), -3, [0] * rows)
    else:
        a = op.take(_reshaped(op, a, [*lead, rows, 1, depth]), -2, [0] * columns)
        b, terms = _reshaped(op, b, [*lead, depth, columns]), f"{batch}mnk,{batch}kn"
    # ezkl counts rows for all that a Slice reads. So tract must not slice the repeated factor, as it would to
    # multiply by each part of a Concat on its own, or to compute only the results that a later Slice keeps.
    b = veiled(op, b, -2) if joined_parts(b, -2) > 1 else b
    return veiled(op, op.Einsum(*_halved(op, product, a, b), equation=f"{terms}->{batch}mn"), 1)


def _by_conv(op: Builder, product: Product, a: Value, b: Value) -> Value:
    """Each row of a is a kernel that slides over the columns of b. In this way no weight has to be transposed."""
    count, depth, columns = shape(b)
    turned = _before_reshape(b).producer() if is_constant(b) and is_tied(b) else None
    if (
        turned
        and turned.op_type == "Transpose"
        and count == 1
        and shape(operands(turned)[0]) == (columns, depth)
    ):
        # The file holds a tied weight once, here with b's columns as its rows, so the kernels slide down it.
        # A Gather adds the axes. After a Reshape, tract would copy the weight in each pass of its optimizer.
        image = op.Gather(operands(turned)[0], np.arange(columns).reshape(1, 1, -1), axis=0)
        kernels = _reshaped(op, a, [-1, 1, 1, depth])
    else:
        image, kernels = _reshaped(op, b, [1, *shape(b)]), _reshaped(op, a, [-1, 1, depth, 1])
    y = op.Conv(*_halved(op, product, image, kernels), group=count, strides=[1, 1])
    return veiled(op, y, 1)  # for the reasons that the rule keep-conv-apart gives


def _of_several(op: Builder, product: Product) -> tuple[Value, str]:
    """The product of three or more factors, and the order of the axes in it.

    One computed factor is repeated along each other factor's own axes, after which only its own are unshared.
    """
    places = range(len(product.factors))
    own = [_own_axes(product, at) for at in places]
    groups = [
        [*(c for c in term if c not in axes), *filter(None, [axes])] for term, axes in zip(product.terms, own)
    ]
    factors = [_arranged(op, product, at, groups[at]) for at in places]
    repeated = next(at for at in places if not is_constant(factors[at]))
    for axes in filter(None, own[:repeated] + own[repeated + 1 :]):
        x, length = factors[repeated], math.prod(product.lengths[letter] for letter in axes)
        factors[repeated] = op.take(_reshaped(op, x, [1, *shape(x)]), 0, [0] * length)
        groups[repeated].insert(0, axes)
    kept = list(dict.fromkeys(group for term in groups for group in term if group[0] in product.kept))
    *terms, last = ("".join(group[0] for group in term) for term in [*groups, kept])
    y = op.Einsum(*_halved(op, product, *factors), equation=f"{','.join(terms)}->{last}")
    return veiled(op, y, 0), "".join(kept)  # as in `_by_repeating`


def _own_axes(product: Product, at: int) -> str:
    """The axes that no other factor has."""
    every = "".join(product.terms)
    return "".join(letter for letter in product.terms[at] if every.count(letter) == 1)


def _arranged(op: Builder, product: Product, at: int, groups: Sequence[str]) -> Value:
    """A factor with one axis for each group of its letters."""
    x = op.transpose(product.factors[at], [product.terms[at].index(letter) for letter in "".join(groups)])
    return _reshaped(op, x, [math.prod(product.lengths[letter] for letter in group) for group in groups])


def _reshaped(op: Builder, x: Value, dims: Sequence[int]) -> Value:
    return op.reshape(_before_reshape(x), dims)


def _before_reshape(x: Value) -> Value:
    """This also sees through the Reshape of a weight, which the rule plain-reshape would not join to the next."""
    earlier = x.producer()
    return operands(earlier)[0] if earlier and earlier.op_type == "Reshape" else x
