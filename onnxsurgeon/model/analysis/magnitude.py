"""Estimates how large values are, without running the model.

Rules use it to choose powers of two, so a poor estimate costs precision or rows, never the result.
"""

import math

import numpy as np
from onnx_ir import Node, Value

from onnxsurgeon.model.analysis.transfer import summed_by_einsum
from onnxsurgeon.model.graph.evaluate import array, scalar
from onnxsurgeon.model.graph.values import Fact, attribute, is_float, operands, result, shape, size

SAMPLE_RUNS, RUN_LENGTH = 16, 256  # what is read of a large weight
BOUNDED = {"Cos": 0.7, "Sin": 0.7, "Erf": 1.0, "Tanh": 1.0}
ASSUMED = "assumed magnitude"
SMALLEST, LARGEST = 1e-30, 1e30


@Fact
def magnitude(value: Value) -> float:
    """The root mean square of the elements, taking a float input's as 1."""
    if value.const_value is not None:
        estimate = _sampled(value)
    elif (node := value.producer()) is not None and is_float(value) and node.inputs:
        estimate = _propagated(node, [magnitude(operand) for operand in operands(node)])
    else:
        estimate = value.meta.get(ASSUMED, 1.0)
    return min(max(estimate, SMALLEST), LARGEST) if estimate == estimate else 1.0


def assume_magnitude(value: Value, estimate: float) -> None:
    """Set the estimate for a graph input, which is otherwise taken to be 1."""
    value.meta[ASSUMED] = estimate


def _sampled(value: Value) -> float:
    elements = array(value).reshape(-1)
    if elements.size > SAMPLE_RUNS * RUN_LENGTH:
        starts = np.linspace(0, elements.size - RUN_LENGTH, SAMPLE_RUNS).astype(int)
        elements = np.concatenate([elements[start : start + RUN_LENGTH] for start in starts])
    if elements.dtype == object or not elements.size:
        return 1.0
    return float(np.sqrt(np.mean(np.square(np.clip(elements.astype(np.float64), -LARGEST, LARGEST)))))


def _propagated(node: Node, inputs: list[float]) -> float:
    values = operands(node)
    first = inputs[0]
    match node.op_type:
        case "Add" if values[0] is values[1]:
            return 2 * first
        case "Add" | "Sub":
            return math.hypot(*inputs)
        case "Mul":
            return math.prod(inputs)
        case "Einsum":
            terms = summed_by_einsum(attribute(node, "equation"), [shape(x) for x in values])
            return math.prod(inputs) * math.sqrt(terms)
        case "Div":
            return first / inputs[1]
        case "Reciprocal":
            return 1 / first
        case "Sqrt":
            return math.sqrt(first)
        case "Pow" if (exponent := scalar(values[1])) is not None and abs(exponent) <= 8:
            return float(first**exponent)
        case "MatMul":
            return first * inputs[1] * math.sqrt(shape(values[0])[-1])
        case "Conv" | "ConvTranspose":
            return math.hypot(first * inputs[1] * math.sqrt(math.prod(shape(values[1])[1:])), *inputs[2:])
        case "ReduceSum":
            return first * math.sqrt(size(values[0]) / size(result(node)))
        case "ReduceMean" if (source := values[0].producer()) is None or source.op_type != "Mul":
            return first / math.sqrt(size(values[0]) / size(result(node)))
        case "Concat":
            return math.sqrt(sum(m * m * size(x) for m, x in zip(inputs, values)) / size(result(node)))
        case "Where":
            return max(inputs[1:])
        case "Softmax":
            return 1 / math.sqrt(shape(values[0])[-1])
        case "Exp" | "Log" | "Sigmoid" | "Sign":
            return 0.5
    return min(first, BOUNDED.get(node.op_type, math.inf))
