"""The ends of integer types. ezkl's numbers have none: nothing wraps, and an input may lie outside its type."""

import numpy as np

from onnxsurgeon.rulekit import (
    ALL_TARGETS,
    ANY_OPERATOR,
    Builder,
    DataType,
    Fact,
    Node,
    Replacement,
    Trait,
    Value,
    dtype,
    has,
    interval,
    is_constant,
    is_float,
    is_integer,
    only_reader,
    operands,
    readers,
    result,
    rule,
    scale,
    unwrapped,
)

from .._shared.patterns import is_only_an_index, with_constant
from .._shared.whole import ENDLESS, FLOAT32_BITS, ends, held, is_held, lies_in, narrowed_to, wide

BYTES = (DataType.INT8, DataType.UINT8)
EXACT_FLOAT = 2**FLOAT32_BITS
FITS = "an integer that may overflow fits its type and 31 bits, or 26 bits where it wraps into 8 or 16"


@rule(
    ANY_OPERATOR,
    checks="an integer input other than int64 lies within its type, a 32-bit one below 2^31 - 128",
    example="(int8[4] x) => (y) { y = Cast<to = 1>(x) }",
    near_misses=[
        {"int8": "int64"},
        {"to = 1": "to = 9"},
        f"""(uint8[4] x) => (y) <uint8[256] all = {{{str(list(range(256)))[1:-1]}}}> {{
            at = Cast<to = 7>(x) y = Gather(all, at)
        }}""",
    ],
)
def hold_input_to_its_type(node: Node, op: Builder) -> Replacement:
    """ezkl takes any number for an integer input, and other rules rely on the range of its type."""
    narrow = [x for x in operands(node) if x.is_graph_input() and _is_narrow(x)]
    if not narrow or _only_tells_apart(node) or _begins_check(node):
        return None
    checked = {x: _within_type(op, x) for x in narrow}
    inputs = [None if x is None else checked.get(x, x) for x in node.inputs]
    return op.emit(node.op_type, inputs, dict(node.attributes), len(node.outputs))


def _is_narrow(x: Value) -> bool:
    if dtype(x) == DataType.INT32:  # token ids and masks have this type, and tighter checks of their own
        return _size_shows(x)
    return is_integer(x) and dtype(x) != DataType.INT64


def _size_shows(x: Value) -> bool:
    """Whether an output can tell a number beyond 32 bits from every number within them."""
    seen: set[Node] = set()
    stack = [x]
    while stack:
        if (value := stack.pop()).is_graph_output():
            return True
        for node in readers(value):
            if node not in seen and not _forgets_size(node, value):
                seen.add(node)
                stack += node.outputs
    return False


def _forgets_size(node: Node, x: Value) -> bool:
    if has(node, Trait.INDEXED):
        return x not in node.inputs[0:3:2]
    if has(node, Trait.COMPARES):
        return any(interval(side).peak < EXACT_FLOAT for side in operands(node) if side is not x)
    return node.op_type == "Softmax" or _only_tells_apart(node) or interval(result(node)).peak < EXACT_FLOAT


def _only_tells_apart(node: Node) -> bool:
    """It takes a number outside the type as it takes some number inside."""
    if node.op_type == "Cast":
        return dtype(result(node)) == DataType.BOOL
    return node.op_type == "Equal" and with_constant(node) is not None


def _begins_check(node: Node) -> bool:
    if node.op_type != "Cast" or dtype(y := result(node)) != DataType.INT64:
        return False
    raised = only_reader(y, "Add")
    lookup = only_reader(result(raised) if raised else y, "Gather")
    return is_held(y) or (lookup is not None and _is_byte_table(operands(lookup)[0], operands(node)[0]))


def _is_byte_table(table: Value, x: Value) -> bool:
    return is_constant(table) and dtype(table) == dtype(x) and dtype(x) in BYTES


def _within_type(op: Builder, x: Value) -> Value:
    (low, high), number = ends(dtype(x)), wide(op, x)
    if dtype(x) in BYTES:  # a lookup takes a tenth of the rows of two comparisons
        return op.Gather(op.const(np.arange(low, high + 1), like=x), op.Add(number, -low) if low else number)
    return op.cast(held(op, number, low, high, distrust=True), x)


@rule(
    *("Abs", "Add", "Mul", "Neg", "ReduceSum", "Sub"),
    checks=FITS,
    example="(uint8[4] x) => (y) <uint8 middle = {128}> { y = Sub(x, middle) }",
    near_misses=[{"uint8": "int64"}, {"uint8": "float"}, {"Sub": "Mul", "128": "0"}],
)
def wrap_bytes(node: Node, op: Builder) -> Replacement:
    """Arithmetic wraps around, and ezkl's does not. Wrap 8 and 16 bits, and check that wider types do not."""
    y = result(node)
    if not is_integer(y) or dtype(y) == DataType.INT64 or _fits(unwrapped(node).low, unwrapped(node).high, y):
        return None
    exact = op.like(node, *(wide(op, x) for x in operands(node)))
    return narrowed_to(op, exact, dtype(y))


def _fits(low: float, high: float, y: Value) -> bool:
    least, most = ends(dtype(y))
    return (least <= low or least < -ENDLESS) and (high <= most or most >= ENDLESS)


@rule(
    "Cast",
    checks=FITS,
    example="(int64[4] x) => (y) { y = Cast<to = 2>(x) }",
    near_misses=[
        {"to = 2": "to = 1"},
        {"int64": "bool"},
        "(int64[2] i, float[9] x) => (y) { at = Cast<to = 6>(i) y = Gather(x, at) }",
    ],
)
def narrow_by_wrapping(node: Node, op: Builder) -> Replacement:
    """A cast to a narrower type drops the high bits, and ezkl keeps them."""
    x, y = operands(node)[0], result(node)
    if not is_integer(y) or _fits(interval(x).low, interval(x).high, y):
        return None
    if dtype(y) == DataType.INT32 and is_only_an_index(y):
        return None  # it is held to its axis
    return narrowed_to(op, op.cast(x, DataType.INT64), dtype(y))


@rule(
    "Cast",
    checks=f"a whole number that is held in a float32 and then taken exactly is at most 2^{FLOAT32_BITS}",
    example="(int64[4] i) => (y) { x = Cast<to = 1>(i) y = Cast<to = 7>(x) }",
    near_misses=[{"Cast<to = 7>": "Neg"}, {"int64": "int8"}],
)
def hold_to_exact_floats(node: Node, op: Builder) -> Replacement:
    """float32 rounds large whole numbers, and ezkl does not. That shows once they are integers again or compared."""
    x, y = operands(node)[0], result(node)
    enters = is_integer(x) and dtype(y) == DataType.FLOAT and _is_taken_exactly(y)
    leaves = dtype(x) == DataType.FLOAT and is_integer(y) and not scale(x) and not is_held(y)
    if not (enters or leaves) or lies_in(x, -EXACT_FLOAT, EXACT_FLOAT):
        return None
    return op.cast(held(op, op.cast(x, DataType.INT64), -EXACT_FLOAT, EXACT_FLOAT - 1), y)


def _is_taken_exactly(x: Value) -> bool:
    """Whether the last digit can matter to a reader, while it is still a whole number."""
    seen: set[Node] = set()
    stack = [x]
    while stack:
        for node in set(readers(stack.pop())) - seen:
            seen.add(node)
            if node.op_type in ("ArgMax", "ArgMin", "Mod") or (
                node.op_type == "Cast" and is_integer(result(node))
            ):
                return True
            if has(node, Trait.COMPARES) and all(interval(v).peak >= EXACT_FLOAT for v in operands(node)):
                return True
            stack += [y for y in node.outputs if is_float(y) and interval(y).whole]
    return False


@rule(
    "Clip",
    "Max",
    "Min",
    "Relu",
    "Where",
    targets=ALL_TARGETS,
    example="(int16[4] x, int16[4] z) => (y) { y = Max(x, z) }",
    near_misses=[{"int16": "int32"}],
)
def widen_short_integers(node: Node, op: Builder) -> Replacement:
    """onnxruntime, which verifies the result, cannot choose between 16-bit integers."""
    y = result(node)
    if dtype(y) not in (DataType.INT16, DataType.UINT16):
        return None
    widened = (
        op.cast(x, DataType.INT32) if x is not None and dtype(x) == dtype(y) else x for x in node.inputs
    )
    return op.cast(op.like(node, *widened), y)


@Fact
def _is_dimension(x: Value) -> bool:
    """Whether tract may give it the type of dimensions, as it does to every Cast to int64."""
    node = x.producer()
    if node is None or is_constant(x) or dtype(x) != DataType.INT64:
        return False
    return node.op_type == "Cast" or any(map(_is_dimension, operands(node)))


@rule(
    "ArgMax",
    "ArgMin",
    "Pad",
    "ScatterElements",
    "Sign",
    "TopK",
    targets=ALL_TARGETS,
    checks="an int64 that was cast and is then ranked, padded or scattered fits 32 bits",
    example="(bool[2,4] b) => (y) { flags = Cast<to = 7>(b) y = ArgMax<axis = 1>(flags) }",
    near_misses=[{"to = 7": "to = 6"}],
)
def leave_dimension_type(node: Node, op: Builder) -> Replacement:
    """tract takes the result of a Cast to int64 for a dimension, which these operators refuse."""
    x, numbers = operands(node)[0], [v for v in node.inputs[0:3:2] if v is not None]  # the rest are positions
    if not any(map(_is_dimension, numbers)):
        return None
    if node.op_type == "Sign":
        return op.Sub(op.cast(op.Greater(x, 0), x), op.cast(op.Less(x, 0), x))
    inputs = [
        narrowed_to(op, v, DataType.INT32) if v is not None and place in (0, 2) else v
        for place, v in enumerate(node.inputs)
    ]
    found = op.emit(node.op_type, inputs, dict(node.attributes), len(node.outputs))
    return [op.cast(new, old) for new, old in zip(found, node.outputs)]
