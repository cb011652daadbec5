"""Finds the preprocessing that treats each column of a table by itself, such as a logarithm, a PowerTransformer or a
QuantileTransformer, so that it can become one table for each column.

Exporters spell these with powers that overflow, with NaNs that are replaced later, and with searches. No circuit could
follow that operator by operator, and none needs to: the whole is a function of one number. So such a function is set
aside while the rules run, and is put back unchanged for calibration.
"""

import functools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from onnx_ir import Node, Value

from onnxsurgeon.compiler.ir.program import Array, compact
from onnxsurgeon.model.graph import values
from onnxsurgeon.model.graph.builder import Builder, Pool
from onnxsurgeon.model.graph.evaluate import IN_NUMPY, array
from onnxsurgeon.model.graph.export import Names
from onnxsurgeon.model.graph.simplify import simplify
from onnxsurgeon.model.graph.traits import Trait, has
from onnxsurgeon.model.graph.values import dtype, is_constant, is_float, operands, rank, result, shape
from onnxsurgeon.surgery.model import StaticModel

SIGNS = ("detect_negative", "detect_positive")  # The attributes of IsInf.
OPERATIONS: dict[str, Any] = {
    **IN_NUMPY,
    **{"Exp": np.exp, "IsNaN": np.isnan, "Log": np.log, "Tanh": np.tanh},
    **dict.fromkeys(["Cast", "Flatten", "Reshape"], lambda x, *_: x),
    "Clip": np.clip,
    "Div": lambda a, b: a / b,  # Casting the result to an integer type then truncates it, as ONNX does.
    "Gather": lambda table, index: table.take(index, mode="wrap"),
    "IsInf": lambda x, **signs: np.isinf(x) & np.where(x < 0, *(signs.get(sign, 1) for sign in SIGNS)),
    # NumPy's float32 power can be a last digit from onnxruntime's, and (x^p - 1) / p magnifies that where p is tiny.
    "Pow": lambda x, exponent: np.power(x.astype(np.float64) if x.dtype.kind == "f" else x, exponent),
    "Relu": lambda x: np.maximum(x, 0),
}


@dataclass(frozen=True, eq=False)
class _Step:
    """A node that is out of the graph. Each operand is a constant, the argument, or the result of an earlier step."""

    op_type: str
    name: str
    operands: list[Value]
    attributes: dict[str, Any]
    result: Value


@dataclass(frozen=True, eq=False)
class ColumnFunction:
    """Computes each element of a result from the element at the same place in `argument`."""

    argument: Value
    steps: list[_Step]

    @functools.cached_property
    def _constants(self) -> dict[Value, Array]:
        return {x: array(x) for step in self.steps for x in step.operands if is_constant(x)}

    @property
    def columns(self) -> int:
        """How many different functions there are: 1 if all columns are treated alike."""
        read = (x for step in self.steps for x in _elementwise_operands(step.op_type, step.operands))
        return max((compact(self._constants[x]).size for x in read if is_constant(x)), default=1)

    @np.errstate(all="ignore")
    def __call__(self, numbers: Array, columns: Array) -> Array:
        """The result for each number in its column. Each step is computed in its own type, as onnxruntime does."""
        known = {self.argument: numbers.astype(dtype(self.argument).numpy())}
        for step in self.steps:
            known |= {x: self._constants[x] for x in step.operands if is_constant(x)}
            for x in filter(is_constant, _elementwise_operands(step.op_type, step.operands)):
                known[x] = compact(self._constants[x]).take(columns, mode="wrap")
            signs = {name: x.value for name, x in step.attributes.items() if step.op_type == "IsInf"}
            found = OPERATIONS[step.op_type](*map(known.get, step.operands), **signs)
            known[step.result] = np.asarray(found).astype(dtype(step.result).numpy(), copy=False)
        return known[self.steps[-1].result].astype(np.float64)


class Tabulated(NamedTuple):
    """A column function in its final place in the graph."""

    argument: Value
    function: ColumnFunction
    origin: str  # The node that users should look for in their model.


@contextmanager
def set_aside(model: StaticModel, pool: Pool) -> Iterator[dict[Value, Tabulated]]:
    """Within the block, each column function's argument is an output of the model, and its result is an input.

    Afterwards the functions are back in the graph, and the dictionary holds them by their results.
    """
    graph, found, restored = model.graph, _found(model), dict[Value, Tabulated]()
    names = Names([*(str(x.name) for x in graph.inputs), *model.output_names])
    stand_ins = [values.tensor_value(dtype(y), shape(y), names.unique("column function")) for y in found]
    for (y, (function, _)), stand_in in zip(found.items(), stand_ins):
        _replace(y, stand_in)
        graph.inputs.append(stand_in)
        graph.outputs.append(function.argument)
        model.output_names.append(str(stand_in.name))
    if found:
        simplify(graph)
    yield restored
    for (function, origin), stand_in in reversed(list(zip(found.values(), stand_ins))):
        argument, op = graph.outputs[-1], Builder(pool)
        y = _rebuilt(function, argument, op)
        graph.extend(op.nodes)
        _replace(stand_in, y)
        graph.inputs.remove(stand_in)
        graph.outputs.pop()
        model.output_names.pop()
        model.original_inputs = [x for x in model.original_inputs if x.name != stand_in.name]
        restored[y] = Tabulated(argument, function, origin)


def _found(model: StaticModel) -> dict[Value, tuple[ColumnFunction, str]]:
    """By its result, each function that needs a table, and the first node in it that does."""
    features = {x for x in model.graph.inputs if 1 <= rank(x) <= 2}
    arguments: dict[Value, Value] = {}  # what each value is a function of
    causes: dict[Value, Node] = {}
    for node in values.upstream(model.graph.outputs, is_constant):
        y, computed = result(node), [x for x in operands(node) if not is_constant(x)]
        starts = {arguments.get(x, x) for x in computed}
        cause = next((causes[x] for x in computed if x in causes), None)
        if _passes_features_on(node, features):
            features.add(y)
        elif len(starts) == 1 and (start := starts.pop()) in features and _is_by_column(node, start):
            arguments[y] = start
            if cause or _needs_table(node):
                causes[y] = cause or node
    read_outside = {y for y in causes if any(result(z) not in causes for z in values.readers(y))}
    ends = [y for y in causes if y.is_graph_output() or y in read_outside]
    tests = values.upstream(ends, lambda x: is_float(x) or x not in causes)  # which stay in the graph
    ends += [x for node in tests for x in operands(node) if x in causes]
    results = filter(is_float, dict.fromkeys(ends))
    return {y: (_function(arguments[y], y), values.describe(causes[y])) for y in results}


def _passes_features_on(node: Node, features: set[Value]) -> bool:
    """Whether it only picks, joins or converts an input's columns, or fills in those that are missing."""
    x, *others = operands(node)
    if node.op_type == "Where":
        test = values.made_by(x, "IsNaN")
        return bool(test and test.inputs[0] is others[1] and others[1] in features and is_constant(others[0]))
    if node.op_type == "Concat":
        return all(part in features for part in operands(node))
    is_conversion = node.op_type == "Cast" and is_float(result(node)) and not is_float(x)
    return x in features and all(map(is_constant, others)) and (has(node, Trait.MOVES) or is_conversion)


def _is_by_column(node: Node, argument: Value) -> bool:
    y, given = result(node), operands(node)
    if node.op_type not in OPERATIONS or not is_float(argument) or not rank(y) or None in node.inputs:
        return False
    if node.op_type == "Gather" and not (is_constant(given[0]) and rank(given[0]) == 1):
        return False
    constants = [x for x in _elementwise_operands(node.op_type, given) if is_constant(x)]
    is_alike = (values.size(y), shape(y)[-1:]) == (values.size(argument), shape(argument)[-1:])
    return is_alike and all(not values.is_large(x) and compact(array(x)).ndim <= 1 for x in constants)


def _needs_table(node: Node) -> bool:
    """Whether it is a logarithm, a fractional power, or the slope of an interpolation between stored points."""
    last = operands(node)[-1]
    match node.op_type:
        case "Pow":
            return is_constant(last) and bool((array(last) % 1).any())
        case "Div":
            gap = values.made_by(last, "Sub")
            return bool(is_float(last) and gap and all(values.made_by(x, "Gather") for x in operands(gap)))
    return node.op_type == "Log"


def _elementwise_operands(op_type: str, given: list[Value]) -> list[Value]:
    """All but a Gather's table and a Reshape's shape."""
    return given[1:] if op_type == "Gather" else given[:1] if op_type == "Reshape" else given


def _function(argument: Value, y: Value) -> ColumnFunction:
    nodes = values.upstream([y], lambda x: x is argument or is_constant(x))
    steps = [_Step(x.op_type, str(x.name), operands(x), values.attributes(x), result(x)) for x in nodes]
    return ColumnFunction(argument, steps)


def _rebuilt(function: ColumnFunction, argument: Value, op: Builder) -> Value:
    known: Mapping[Value, Value] = {function.argument: argument}
    for step in function.steps:
        op.name = step.name
        (y,) = op.emit(step.op_type, [known.get(x, x) for x in step.operands], step.attributes)
        known = {**known, step.result: y}
    return y


def _replace(old: Value, new: Value) -> None:
    values.forget_facts(old.consumers())
    old.replace_all_uses_with(new, replace_graph_outputs=True)
