"""Quantized files and those of other precisions, back to float32 inside. ezkl does its own rounding."""

import numpy as np

from onnxsurgeon.rulekit import (
    ALL_TARGETS,
    ANY_OPERATOR,
    TRACT,
    Array,
    Builder,
    DataType,
    Fact,
    Node,
    Replacement,
    Trait,
    Value,
    array,
    attribute,
    dtype,
    has,
    having,
    interval,
    is_constant,
    is_float,
    made_by,
    only_reader,
    operands,
    optional,
    rank,
    readers,
    result,
    rule,
    scalar,
    shape,
    size,
)

from .._shared.patterns import along, both_orders, source

HALVES = (DataType.FLOAT16, DataType.BFLOAT16)
PLAIN_FOR_DOUBLES = ("Add", "MatMul", "Mul", "Neg", "Reshape", "Sub", "Where", *having(Trait.COMPARES))
SELECTING_DOUBLES = ("Concat", "Gather", "Neg", "Reshape", "Slice", "Where", *having(Trait.COMPARES))
LARGEST_PLAIN_REGION = 32  # each of its nodes walks it
QUANTIZATION_BOUND = 0.1
UNROUNDED = "activations are no longer rounded to 8 bits"
INTEGER_PRODUCTS = {"MatMulInteger": "MatMul", "ConvInteger": "Conv"}


@rule(
    ANY_OPERATOR,
    targets=ALL_TARGETS,
    bound=0.02,
    assumes="intermediate results are no longer rounded to 16 bits",
    example="""(float16[2,3] x) => (y) {
        square = Mul(x, x)
        y = Tanh(square)
    }""",
)
def float32_inside(node: Node, op: Builder) -> Replacement:
    """Compute in float32, and convert only at the model's inputs and outputs."""
    return _in_float32(op, node, HALVES)


@rule(
    ANY_OPERATOR,
    example="""(double[2,3] x) => (y) {
        square = Mul(x, x)
        y = Tanh(square)
    }""",
    near_misses=[
        {"Tanh": "Neg"},
        "(double[2,3] x) => (y) { both = Concat<axis = 0>(x, x) minus = Neg(both) y = Less(both, minus) }",
        "(int64[4] i) => (y) <double by = {0.3}> { x = Cast<to = 11>(i) y = Mod<fmod = 1>(x, by) }",
    ],
)
def float32_for_double(node: Node, op: Builder) -> Replacement:
    """The same for doubles: fixed point has fewer digits than either, and tract lacks some operators for them."""
    if _only_selects_or_compares(node) and _ends_in_comparisons(node):  # a tree's thresholds keep every digit
        return None
    if _is_plain_throughout(node):  # the casts would only add rows
        return None
    if node.op_type == "Mod" and _needs_every_digit(*operands(node)):
        return None
    return _in_float32(op, node, (DataType.DOUBLE,))


@rule(
    *("Erf", "IsNaN", "Sigmoid", "Softmax", "Tanh"),
    targets=(TRACT,),
    example="(double[2,3] x) => (y) { y = Sigmoid(x) }",
)
def float32_for_tract(node: Node, op: Builder) -> Replacement:
    """tract lacks these for doubles."""
    return _in_float32(op, node, (DataType.DOUBLE,))


@Fact
def _is_selected(x: Value) -> bool:
    node = x.producer()
    if node is None or is_constant(x) or dtype(x) != DataType.DOUBLE:
        return True
    return _only_selects_or_compares(node) or (node.op_type == "Cast" and not is_float(operands(node)[0]))


def _only_selects_or_compares(node: Node) -> bool:
    return node.op_type in SELECTING_DOUBLES and all(map(_is_selected, operands(node)))


def _ends_in_comparisons(node: Node) -> bool:
    if has(node, Trait.COMPARES):
        return True
    return any(
        other.op_type in SELECTING_DOUBLES and _ends_in_comparisons(other) for other in readers(result(node))
    )


def _needs_every_digit(x: Value, divisor: Value) -> bool:
    """3 mod 0.3 is almost 0 in doubles, and almost 0.3 in float32."""
    if dtype(x) != DataType.DOUBLE or not is_constant(divisor) or not interval(x).whole:
        return False
    return bool((array(divisor).astype(np.float32) != array(divisor)).any())


def _is_plain_throughout(node: Node) -> bool:
    """Whether the nodes that doubles join to this one are few, and all of them work as they are."""
    region = [node]
    for member in region:
        if member.op_type not in PLAIN_FOR_DOUBLES or len(region) > LARGEST_PLAIN_REGION:
            return False
        for value in (*operands(member), *member.outputs):
            if dtype(value) == DataType.DOUBLE and not is_constant(value):
                neighbours = dict.fromkeys([value.producer(), *readers(value)])
                region += [other for other in neighbours if other is not None and other not in region]
    return True


def _in_float32(op: Builder, node: Node, types: tuple[DataType, ...]) -> Replacement:
    def converted(x: Value) -> Value:
        if dtype(x) not in types:
            return x
        maker = x.producer()
        if (
            maker is not None and maker.op_type == "Transpose" and is_constant(x)
        ):  # so that a tied weight stays tied
            return op.like(maker, converted(operands(maker)[0]))
        return op.cast(source(x, "Cast") or x, DataType.FLOAT)

    values = operands(node)
    if not any(dtype(value) in types for value in values):
        return None
    if node.op_type == "Cast":
        return (earlier := source(values[0], "Cast")) and op.cast(earlier, result(node))
    new = op.emit(
        node.op_type, [x and converted(x) for x in node.inputs], dict(node.attributes), len(node.outputs)
    )
    return [op.cast(value, old) for value, old in zip(new, node.outputs)]


def dequantized(
    op: Builder, x: Value, step: Value | None, zero: Value | None, axis: int, block: int = 0
) -> Value:
    y = _as_float(op, x)
    if zero is not None and not (is_constant(zero) and not array(zero).astype(np.float32).any()):
        y = op.Sub(y, _spread(op, _as_float(op, zero), x, axis, block))
    return y if step is None else op.Mul(y, _spread(op, _as_float(op, step), x, axis, block))


def _as_float(op: Builder, x: Value) -> Value:
    if is_constant(x) and (
        dtype(x).bitwidth < 8 or dtype(x).name.startswith("FLOAT8")
    ):  # opset 18 cannot cast these
        return op.lazy(lambda: array(x).astype(np.float32), DataType.FLOAT, shape(x))
    return op.cast(x, DataType.FLOAT)


def _spread(op: Builder, parameter: Value, x: Value, axis: int, block: int) -> Value:
    """A parameter per tensor, per entry of an axis or per block, shaped to broadcast over x."""
    if block:
        return op.take(parameter, axis, np.arange(shape(x)[axis]) // block)
    if size(parameter) == 1:
        return op.reshape(parameter, [])
    return along(op, parameter, axis, x) if rank(parameter) == 1 else parameter


@rule(
    "DynamicQuantizeLinear",
    targets=ALL_TARGETS,
    bound=QUANTIZATION_BOUND,
    assumes=UNROUNDED,
    example="""(float[2,3] x) => (y) <int8[3,2] w = {100, -20, 30, 127, -90, 5}, float w_step = {0.01}> {
        q, step, zero = DynamicQuantizeLinear(x)
        sums = MatMulInteger(q, w, zero)
        floats = Cast<to = 1>(sums)
        both_steps = Mul(step, w_step)
        y = Mul(floats, both_steps)
    }""",
    near_misses=[
        {"y = Mul": "y = Add"},
        {"Mul(step, w_step)": "Add(step, w_step)"},
        {"[2,3] x": "[2,2] x", "int8": "uint8", "-": "", "(q, w, zero)": '(w, q, "", zero)'},
    ],
)
def drop_dynamic_quantization(node: Node, op: Builder) -> Replacement:
    """Multiply the float activations by the dequantized weights."""
    x, (rounded, step, _) = operands(node)[0], node.outputs
    swaps = {}
    for product in readers(rounded):
        cast = (
            only_reader(result(product), "Cast")
            if product.op_type in ("MatMulInteger", "ConvInteger")
            else None
        )
        scaling = cast and only_reader(result(cast), "Mul")
        steps = [made_by(other, "Mul") for own, other in both_orders(scaling) if cast and own is result(cast)]
        weight_steps = [other for own, other in both_orders(steps[0] if steps else None) if own is step]
        if scaling is None or not weight_steps or product.inputs[0] is not rounded:
            return None
        is_conv = product.op_type == "ConvInteger"
        weight_step = op.reshape(weight_steps[0], [-1]) if is_conv else weight_steps[0]
        weights = dequantized(
            op, operands(product)[1], weight_step, optional(product, 3), 0 if is_conv else -1
        )
        swaps[result(scaling)] = op.emit(
            INTEGER_PRODUCTS[product.op_type], [x, weights], dict(product.attributes)
        )[0]
    return swaps


@rule(
    "QuantizeLinear",
    targets=ALL_TARGETS,
    bound=QUANTIZATION_BOUND,
    assumes=UNROUNDED,
    example="""(float[6] x) => (y) <float step = {0.005}, uint8 zero = {20}> {
        q = QuantizeLinear(x, step, zero)
        y = DequantizeLinear(q, step, zero)
    }""",
    near_misses=[
        {
            "[6]": "[3,2]",
            "float step = {0.005}": "float[2] step = {0.005, 0.5}",
            "uint8 zero = {20}": "uint8[2] zero = {20, 0}",
        }
    ],
)
def drop_quantization_pair(node: Node, op: Builder) -> Replacement:
    """Of quantizing and dequantizing keep only the clipping, into which quantizers fold Relu.

    What only moves or selects the integers in between does so with the floats.
    """
    x, step, zero = operands(node)[0], operands(node)[1], optional(node, 2)
    if size(step) != 1:
        return None
    limits = np.iinfo(dtype(result(node)).numpy())
    low, high = (
        dequantized(op, op.const(end, like=result(node)), step, zero, 0) for end in (limits.min, limits.max)
    )
    swaps, pending = {}, [(result(node), op.Clip(op.cast(x, DataType.FLOAT), low, high))]
    while pending:
        rounded, floats = pending.pop()
        for reader in (reader for reader in readers(rounded) if reader.inputs[0] is rounded):
            if reader.op_type == "DequantizeLinear" and _grid(reader) == _grid(node):
                swaps[result(reader)] = op.cast(floats, result(reader))
            else:
                pending += zip(reader.outputs, _on_floats(op, reader, floats, step, zero))
    return swaps


def _grid(node: Node) -> list[Value | float | None]:
    """The step and the zero point, by number where they are constant."""
    parameters = operands(node)[1], optional(node, 2)
    return [0.0 if x is None else x if scalar(x) is None else scalar(x) for x in parameters]


def _on_floats(op: Builder, node: Node, floats: Value, step: Value, zero: Value | None) -> list[Value]:
    """The results of a node that quantizers run on the integers themselves, from the floats that those stand for."""
    others = list(node.inputs[1:])
    if node.op_type == "Pad":
        fill = optional(node, 2)
        fill = fill if fill and size(fill) else op.const(0, like=result(node))
        others[1:2] = [dequantized(op, fill, step, zero, 0)]
    elif node.op_type == "Resize":
        crops = attribute(node, "coordinate_transformation_mode") == "tf_crop_and_resize"
        if crops or attribute(node, "mode") == "cubic":  # these can leave the integers' range
            return []
    elif not has(node, Trait.MOVES) and node.op_type not in ("MaxPool", "ReduceMax", "ReduceMin"):
        return []
    outputs = len(node.outputs) if node.op_type == "Split" else 1
    return op.emit(node.op_type, [floats, *others], dict(node.attributes), outputs)


@rule(
    "QuantizeLinear",
    any_opset=True,
    example="(float[6] x) => (y) <float step = {0.0625}, uint8 zero = {8}> { y = QuantizeLinear(x, step, zero) }",
    opset=21,
    near_misses=[{"uint8": "uint4"}, {"uint8": "float8e4m3fn", "{8}": "{0}"}],
)
def quantize(node: Node, op: Builder) -> Replacement:
    """ezkl takes QuantizeLinear for a no-op."""
    x, step, zero = operands(node)[0], operands(node)[1], optional(node, 2)
    to = dtype(zero) if zero is not None else DataType(attribute(node, "output_dtype", 0) or DataType.UINT8)
    if not to.is_integer() or to.bitwidth < 8:
        return None
    place, limits = (attribute(node, "axis", 1), attribute(node, "block_size", 0)), np.iinfo(to.numpy())
    y = op.Round(op.Div(_as_float(op, x), _spread(op, _as_float(op, step), x, *place)))
    y = op.plus(y, zero and _spread(op, _as_float(op, zero), x, *place))
    return op.cast(op.Clip(y, limits.min, limits.max), to)


@rule(
    "DequantizeLinear",
    targets=ALL_TARGETS,
    any_opset=True,
    example="""(int64[2] ids) => (y) <uint8[3,2] table = {0, 255, 100, 30, 7, 128}, float step = {0.01}, uint8 zero = {128}> {
        rows = Gather(table, ids)
        y = DequantizeLinear(rows, step, zero)
    }""",
)
def dequantize(node: Node, op: Builder) -> Replacement:
    """ezkl takes DequantizeLinear for a no-op. A quantized table is dequantized whole, ahead of its lookup."""
    x, step, zero = operands(node)[0], operands(node)[1], optional(node, 2)
    to = DataType(attribute(node, "output_dtype", 0) or dtype(step))
    lookup = made_by(x, "Gather")
    if lookup is not None and is_constant(table := operands(lookup)[0]) and size(step) == 1:
        return op.cast(op.like(lookup, dequantized(op, table, step, zero, 0), lookup.inputs[1]), to)
    return op.cast(
        dequantized(op, x, step, zero, attribute(node, "axis", 1), attribute(node, "block_size", 0)), to
    )


@rule(
    "MatMulInteger",
    "ConvInteger",
    example="""(uint8[2,3] x) => (y) <uint8[3,2] w = {1, 2, 30, 4, 5, 60}, uint8 zero = {2}> {
        y = MatMulInteger(x, w, zero)
    }""",
)
def integer_product(node: Node, op: Builder) -> Replacement:
    """ezkl has no integer MatMul or Conv."""
    is_conv = node.op_type == "ConvInteger"
    a = dequantized(op, operands(node)[0], None, optional(node, 2), -2)
    b = dequantized(op, operands(node)[1], None, optional(node, 3), 0 if is_conv else -1)
    return op.cast(op.emit(INTEGER_PRODUCTS[node.op_type], [a, b], dict(node.attributes))[0], DataType.INT32)


@rule(
    "com.microsoft.MatMulNBits",
    targets=ALL_TARGETS,
    example="""(float[2,16] x) => (y) <uint8[1,1,8] w = {1, 35, 69, 103, 137, 171, 205, 239}, float[1] step = {0.125}> {
        y = com.microsoft.MatMulNBits<K = 16, N = 1, bits = 4, block_size = 16>(x, w, step)
    }""",
    near_misses=[
        {"] x": "] x, int32[16] groups", "w, step)": 'w, step, "", groups)'},
        {"bits = 4": "bits = 3", "1,1,8": "1,1,6", ", 205, 239": ""},
        {"] x": "] x, float[1] steps", "w, step)": "w, steps)"},
    ],
)
def unpack_weights(node: Node, op: Builder) -> Replacement:
    """Unpack weights that are stored as blocks of 2, 4 or 8 bits."""
    x, packed, steps = operands(node)[:3]
    zeros, bits, block = optional(node, 3), attribute(node, "bits", 4), attribute(node, "block_size")
    depth, width = attribute(node, "K"), attribute(node, "N")
    if optional(node, 4) or 8 % bits or not all(map(is_constant, operands(node)[1:])):
        return None

    def unpacked(value: Value) -> Array:
        data = array(value).reshape(width, -1, 1)
        return (
            data if is_float(value) else data >> np.arange(0, 8, bits, dtype=np.uint8) & 2**bits - 1
        ).reshape(width, -1)

    def weights() -> Array:
        blocks = np.arange(depth) // block
        middle = 2 ** (bits - 1) if zeros is None else unpacked(zeros)[:, blocks]
        centred = unpacked(packed)[:, :depth].astype(np.float32) - middle
        return np.asarray((centred * array(steps).reshape(width, -1)[:, blocks]).T, dtype(x).numpy())

    return op.plus(op.MatMul(x, op.lazy(weights, dtype(x), [depth, width])), optional(node, 5))
