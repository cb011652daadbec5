"""How far a circuit's values reach, and checks that they stay short of a large constant."""

import math

from onnxsurgeon.rulekit import (
    Builder,
    DataType,
    Trait,
    Value,
    circuit_interval,
    dtype,
    has,
    is_constant,
    is_float,
    made_by,
    operands,
    rank,
    readers,
    shape,
    size,
)

BEYOND = 2.0**70  # five legs of ezkl's range checks, at scale 0
COMPARABLE = 2.0**14  # a comparison with a larger constant would need more legs than the model does
SHRINK = 0.7  # no power of two, so that ezkl rescales the product and its integer gets smaller
LARGEST_GROUP = 1024
NEVER_ZERO = "never zero"  # marks a divisor that a rule has built so, where its interval cannot tell


def checked(op: Builder, x: Value, holds: Value | None) -> Value:
    """`op.required`, where there may be no condition."""
    return x if holds is None else op.required(x, holds)


def below(op: Builder, x: Value, limit: float) -> Value | None:
    """A condition that implies x < limit, or None if that needs no check. It asks no more than x < 2^28."""
    if limit >= BEYOND or circuit_interval(x).high < limit:
        return None
    if not is_float(x):
        return op.Less(x, int(limit))
    if limit <= COMPARABLE:
        return op.Less(x, limit)
    limit = min(0.9 * limit, COMPARABLE**2)  # the factor is rounded
    fraction = 2.0 ** -max(math.ceil(math.log2(limit / COMPARABLE)), 1)
    return op.Less(op.Mul(op.Mul(x, fraction), SHRINK), limit * fraction * SHRINK)


def below_in_groups(op: Builder, x: Value, limit: float) -> Value | None:
    """The same by a mean of squares, which asks more of x but costs one comparison for many elements.

    It bounds the length of each row too.
    """
    axes = [rank(x) - 1]
    while axes[0] and math.prod(shape(x)[axes[0] - 1 :]) <= LARGEST_GROUP:
        axes.insert(0, axes[0] - 1)
    mean = op.ReduceMean(op.Mul(x, x), axes)
    return below(op, mean, min(limit, COMPARABLE**2) ** 2 * size(mean) / size(x))


def keeping(op: Builder, answer: Value, x: Value, always: bool = False) -> Value:
    """An answer that holds of any x in a circuit, so x must stay in the circuit, and its checks with it."""
    others = [n for n in readers(x) if n.op_type not in ("IsInf", "IsNaN") and not has(n, Trait.COMPARES)]
    if x.producer() is None or is_constant(x) or (not always and (others or x.is_graph_output())):
        return answer
    test = x if dtype(x) == DataType.BOOL else op.Less(x, 0)  # which also holds x to ezkl's range
    return checked(op, answer, op.Or(test, op.Not(test)))


def only_keeps(test: Value) -> bool:
    """Whether it is the test by which `keeping` holds a value in the circuit."""
    ors = [operands(node) for node in readers(test) if node.op_type == "Or"]
    return any((negation := made_by(other, "Not")) and negation.inputs[0] is test for _, other in ors)
