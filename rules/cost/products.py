"""Products arranged so that ezkl rescales once, or on fewer elements."""

import math
import string

import numpy as np

from onnxsurgeon.rulekit import (
    WORKING_SCALE,
    Array,
    Builder,
    Node,
    Purpose,
    Replacement,
    Value,
    axis_of,
    is_constant,
    joined_parts,
    made_by,
    only_reader,
    operands,
    rank,
    readers,
    result,
    rule,
    scalar,
    scale,
    shape,
    size,
)

from .._shared.patterns import both_orders, veiled

TANH_LINEAR = math.sqrt(2 / math.pi)
TANH_CUBIC = 0.044715


def _tanh_of_cubic(cubic: float = TANH_CUBIC, square: float = 0, offset: float = 0, dims: str = "") -> str:
    """GELU's tanh written out, for near misses."""
    return f"""(float[8] x) => (y)
    <float a = {{{cubic}}}, float b = {{{square}}}, float one = {{1}}, float c = {{{offset}}}, float{dims} d = {{{TANH_LINEAR}}}> {{
        ax = Mul(x, a)
        linear = Add(ax, b)
        squares = Mul(linear, x)
        quadratic = Add(squares, one)
        cubes = Mul(quadratic, x)
        cubic = Add(cubes, c)
        argument = Mul(cubic, d)
        y = Tanh(argument)
    }}"""


@rule(
    "Tanh",
    purpose=Purpose.COST,
    bound=0.005,  # the curves are 4e-4 apart; through real GPT-2 that grows to 0.4% on random tokens
    assumes="GELU's tanh form is replaced by the erf form that it approximates",
    opset=20,
    example='(float[2,8] x) => (y) { y = Gelu<approximate = "tanh">(x) }',
    near_misses=[
        "(float[8] x) => (y) { y = Tanh(x) }",
        _tanh_of_cubic(cubic=0.06),
        _tanh_of_cubic(square=0.3),
        _tanh_of_cubic(offset=0.3),
        _tanh_of_cubic(dims="[1,1]"),
    ],
)
def gelu_tanh_to_erf(node: Node, op: Builder) -> Replacement:
    """tanh(0.798 * (x + 0.0447 * x^3)) stands for erf(x / sqrt(2)), which needs no powers of x."""
    x, terms = _polynomial(operands(node)[0], depth=8)
    if len(terms) != 4 or terms[0] or terms[2]:
        return None
    assert x is not None  # a constant has one term
    if shape(x) != shape(result(node)):
        return None
    if not np.allclose(terms[1::2], [TANH_LINEAR, TANH_LINEAR * TANH_CUBIC], rtol=1e-3, atol=0):
        return None
    return op.Erf(op.Mul(x, math.sqrt(0.5)))


def _polynomial(value: Value, depth: int) -> tuple[Value | None, Array]:
    """The value as a polynomial in one tensor, lowest power first."""
    if (number := scalar(value)) is not None:
        return None, np.array([number])
    node = made_by(value, "Add", "Mul", "Pow") if depth else None
    if node is not None:
        (x, a), (y, b) = (_polynomial(operand, depth - 1) for operand in operands(node))
        if node.op_type == "Pow" and y is None and b[0] == 3:
            return x, np.convolve(np.convolve(a, a), a)
        # x itself may be a sum or a multiple of something else; its cube shows where the polynomial starts.
        if node.op_type != "Pow" and (x is y or x is None or y is None) and max(len(a), len(b)) <= 4:
            terms = np.convolve(a, b) if node.op_type == "Mul" else np.polynomial.polynomial.polyadd(a, b)
            if len(readers(value)) == 1:
                return x or y, terms
    return value, np.array([0.0, 1.0])


@rule(
    "Mul",
    purpose=Purpose.FUSION,
    example="""(float[2,3] a, float[2,1] b, float[3] c) => (y) {
        ab = Mul(a, b)
        y = Mul(ab, c)
    }""",
    near_misses=[{"float[3] c": "float[1] c"}],
)
def triple_product(node: Node, op: Builder) -> Replacement:
    """Multiply three tensors in one Einsum, with one rescale: a norm's gain that no weight can take, or a gated unit."""
    for inner, third in both_orders(node):
        first = made_by(inner, "Mul")
        if first is not None and only_reader(inner) and inner is not third and size(result(node)) > 1:
            factors = [*operands(first), third]
            if all(scale(x) == WORKING_SCALE and size(x) > 1 for x in factors):
                return _einsum(op, factors, shape(result(node)))
    return None


@rule(
    "Add",
    purpose=Purpose.FUSION,
    example="""(float[2,3] a, float[3] cos, float[2,3] b, float[3] sin) => (y) {
        first = Mul(a, cos)
        second = Mul(b, sin)
        y = Add(first, second)
    }""",
    near_misses=[
        {"Mul(b, sin)": "Sub(b, sin)"},
        {"float[3] sin": "bool[3] mask", "second =": "sin = Cast<to = 1>(mask) second ="},
        {"[2,3]": "[1]", "[3]": "[1]"},
    ],
)
def sum_of_products(node: Node, op: Builder) -> Replacement:
    """Add two products before they are rescaled, as in a rotary embedding."""
    products = [product for x in operands(node) if only_reader(x) and (product := made_by(x, "Mul"))]
    dims = shape(result(node))
    if len(products) != 2 or any(
        scale(x) != WORKING_SCALE for product in products for x in operands(product)
    ):
        return None
    pairs = zip(*(sorted(operands(product), key=size) for product in products))
    stacks = [
        op.stack([op.expand(x, np.broadcast_shapes(*map(shape, pair), (1,) * len(dims))) for x in pair], -1)
        for pair in pairs
    ]
    swapped = [op.take(stack, -1, [1, 0]) for stack in stacks]  # or tract would split the product again
    return op.reshape(_einsum(op, swapped, (*dims, 1)), dims) if size(result(node)) > 1 else None


@rule(
    "ReduceSum",
    purpose=Purpose.FUSION,
    example="""(float[2,6] a, float[2,6] b) => (y) <int64[1] axes = {1}> {
        product = Mul(a, b)
        y = ReduceSum(product, axes)
    }""",
    near_misses=[
        {"Mul": "Add"},
        {"float[2,6] b": "bool[2,6] mask", "product =": "b = Cast<to = 1>(mask) product ="},
        {"float[2,6] b": "float[2,1] b"},
    ],
)
def dot_product(node: Node, op: Builder) -> Replacement:
    """Sum a product before it is rescaled."""
    x = operands(node)[0]
    product = made_by(x, "Mul")
    if product is None or any(scale(factor) != WORKING_SCALE for factor in operands(product)):
        return None
    summed = [axis for axis in range(rank(x)) if shape(result(node))[axis] != shape(x)[axis]]
    if any(
        shape(op.with_rank(factor, rank(x)))[axis] == 1 for factor in operands(product) for axis in summed
    ):
        return None
    return _einsum(op, operands(product), shape(result(node)))


def _einsum(op: Builder, factors: list[Value], dims: tuple[int, ...]) -> Value:
    """The product of tensors that broadcast, summed over the axes on which `dims` is 1."""

    def letters(lengths: tuple[int, ...]) -> str:
        return "".join(
            letter for letter, n in zip(string.ascii_letters[len(dims) - len(lengths) :], lengths) if n > 1
        )

    equation = f"{','.join(letters(shape(x)) for x in factors)}->{letters(dims)}"
    squeezed = [op.reshape(x, [n for n in shape(x) if n > 1]) for x in factors]
    return op.reshape(op.Einsum(*squeezed, equation=equation), dims)


@rule(
    "MatMul",
    purpose=Purpose.COST,
    example="""(float[2,8] scores, float[8,2] v) => (y) {
        p = Softmax(scores)
        y = MatMul(p, v)
    }""",
    near_misses=[
        {"Softmax": "Softmax<axis = 0>"},
        {"Softmax(scores)": "Mul(scores, factor)", "float[8,2] v": "float[8,2] v, float[8] factor"},
        "(float[2,8] x, float[2,1] factor) => (y) <float[8,1] w = {1, 2, 3, 4, 5, 6, 7, 8}> { p = Mul(x, factor) y = MatMul(p, w) }",
        {"Softmax(scores)": "Mul(scores, factor)", "(y)": "(y) <float[2,1] factor = {0.3, 0.7}>"},
        "(float[8] row, float[2,1] factor, float[8,2] v) => (y) { p = Mul(row, factor) y = MatMul(p, v) }",
    ],
)
def scale_rows_afterwards(node: Node, op: Builder) -> Replacement:
    """Divide by a softmax's total after the MatMul that follows it, where rows are shorter there."""
    a, b = operands(node)
    if (softmax := made_by(a, "Softmax")) and axis_of(softmax, -1) == rank(a) - 1:
        scores, axes = operands(softmax)[0], [rank(a) - 1]
        weights = op.Exp(op.Sub(scores, op.ReduceMax(scores, axes)))
        return op.Mul(op.MatMul(weights, b), op.Reciprocal(op.ReduceSum(weights, axes)))
    for rows, factor in both_orders(made_by(a, "Mul")):
        if (
            shape(factor)[-1:] == (1,)
            and shape(rows) == shape(a)
            and not is_constant(factor)
            and not is_constant(b)
        ):
            return op.Mul(op.MatMul(rows, b), factor)
    return None


@rule(purpose=Purpose.FUSION, example="")
def pair_single_row(node: Node, op: Builder) -> Replacement:
    """Does nothing, and stays so that --skip accepts its name. Pairing rows saves only under Freivalds' check."""
    return None


@rule(
    "MatMul",
    purpose=Purpose.FUSION,
    example="""(float[1,5] p, float[3,4] cached, float[2,4] new) => (y) {
        values = Concat<axis = 0>(cached, new)
        y = MatMul(p, values)
    }""",
    near_misses=[{"Concat<axis = 0>": "Concat<axis = 1>", "[3,4]": "[5,3]", "[2,4]": "[5,2]"}],
)
def keep_product_whole(node: Node, op: Builder) -> Replacement:
    """tract splits a product over a Concat, such as a cache, and each part is rescaled. It cannot see through a Gather."""
    a, b = operands(node)

    def whole(x: Value, axis: int) -> Value:
        return veiled(op, x, axis) if joined_parts(x, axis) > 1 else x

    return op.MatMul(whole(a, -1), whole(b, -2 if rank(b) > 1 else -1))
