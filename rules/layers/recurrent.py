"""Recurrent layers, unrolled."""

import functools
from collections.abc import Callable

from onnxsurgeon.rulekit import (
    ALL_TARGETS,
    LOOP_TRIPS,
    TRACT,
    Builder,
    Node,
    Replacement,
    Value,
    array,
    attribute,
    interval,
    is_constant,
    operands,
    optional,
    rule,
    shape,
)

ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
# Each activation's parameters, with the values that onnxruntime gives them where the node has none.
PARAMETERS: dict[str, dict[str, float]] = {
    **{name: {} for name in ("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh")},
    "Affine": {"alpha": 0.0, "beta": 0.0},
    "Elu": {"alpha": 1.0},
    "HardSigmoid": {"alpha": 0.2, "beta": 0.5},
    "LeakyRelu": {"alpha": 0.01},
    "ScaledTanh": {"alpha": 0.0, "beta": 0.0},
    "ThresholdedRelu": {"alpha": 0.0},
}
SPELLINGS = {name.lower(): name for name in PARAMETERS}
State = tuple[Value, Value]  # hidden and cell; only LSTM uses the second
EXAMPLE = """(float[3,1,2] x) => (all, last)
    <float[1,4,2] w = {1, -1, 0.5, 2, 0, 1, 0.5, 1}, float[1,4,1] r = {0.5, -1, 1, 0.25}> {
        all, last = LSTM<hidden_size = 1>(x, w, r)
    }"""
WITH_LENGTHS = """(float[3,1,2] x, int32[1] start) => (all)
    <float[1,1,2] w = {1, -1}, float[1,1,1] r = {0.5}, int32 two = {2}> {
        end = Add(start, two)
        lengths = Sub(end, start)
        all = RNN<hidden_size = 1>(x, w, r, "", lengths)
    }"""


@rule(
    *ACTIVATIONS,
    targets=ALL_TARGETS,
    checks="each sequence length of a recurrent layer lies between 0 and the number of steps",
    example=WITH_LENGTHS,
    near_misses=[
        EXAMPLE,
        {
            "Sub(end, start)": "Constant<value = int32[1] {2}>()",
            ", int32[1] start": "",
            "Add(start,": "Add(two,",
        },
        {"[3,1,2]": f"[{LOOP_TRIPS + 1},1,2]"},
    ],
)
def unroll_to_given_lengths(node: Node, op: Builder) -> Replacement:
    """Both targets ignore sequence lengths. Past its length a sequence keeps its state and gives zeros."""
    lengths = optional(node, 4)
    if lengths is None or (interval(lengths).low >= 0 and interval(lengths).high <= _steps(node)):
        return None
    if not _can_unroll(node):
        return None
    within = op.And(op.GreaterOrEqual(lengths, 0), op.LessOrEqual(lengths, _steps(node)))
    return _unrolled(op, node, op.required(lengths, within))


@rule(
    *ACTIVATIONS,
    example=EXAMPLE,
    near_misses=[
        {"[3,1,2]": f"[{LOOP_TRIPS + 1},1,2]"},
        {"= 1>": '= 1, activations = ["Swish", "Tanh", "Tanh"]>'},
    ],
)
def unroll_recurrence(node: Node, op: Builder) -> Replacement:
    """tract makes a loop of these, through which ezkl carries states at the wrong scale."""
    if not _can_unroll(node):
        return None
    return _unrolled(op, node, optional(node, 4))


@rule(
    *ACTIVATIONS,
    targets=[TRACT],
    example=EXAMPLE.replace("= 1>", "= 1, clip = 0.3>"),
    near_misses=[{", clip = 0.3": ""}],
)
def recurrence_for_tract(node: Node, op: Builder) -> Replacement:
    """tract ignores most of a recurrent layer's options, so a layer that uses one is unrolled."""
    is_plain = (
        not any(attribute(node, name) for name in ("clip", "input_forget", "layout"))
        and attribute(node, "direction") != "reverse"
        and _names(node) == ACTIVATIONS[node.op_type] * _sides(node)
        and all(optional(node, index) is None for index in (4, 7))  # lengths and peepholes
    )
    if is_plain:
        return None
    return unroll_recurrence.function(node, op)


def _steps(node: Node) -> int:
    return shape(operands(node)[0])[1 if attribute(node, "layout", 0) else 0]


def _sides(node: Node) -> int:
    return shape(operands(node)[1])[0]


def _names(node: Node) -> list[str]:
    """The activations of one direction after those of the other."""
    defaults = ACTIVATIONS[node.op_type] * _sides(node)
    return [SPELLINGS.get(name.lower(), name) for name in attribute(node, "activations", defaults)][
        : len(defaults)
    ]


def _can_unroll(node: Node) -> bool:
    known = [name for name in _names(node) if name in PARAMETERS]
    return _steps(node) <= LOOP_TRIPS and len(known) == len(ACTIVATIONS[node.op_type]) * _sides(node)


def _unrolled(op: Builder, node: Node, lengths: Value | None) -> list[Value]:
    x, weights, recurrent = operands(node)[:3]
    batch_first, direction = attribute(node, "layout", 0), attribute(node, "direction", "forward")
    x = op.transpose(x, [1, 0, 2]) if batch_first else x
    steps, batch, _ = shape(x)
    zeros = op.expand(op.const(0, like=x), [batch, shape(recurrent)[2]])

    def while_running(time: int, value: Value, otherwise: Value) -> Value:
        if lengths is None:
            return value
        running = op.Greater(op.reshape(lengths, [batch, 1]), time)
        if is_constant(running) and array(running).all():
            return value
        return op.Where(running, value, otherwise)

    runs = []
    for side in range(_sides(node)):
        hidden, cell = (
            zeros if s is None else while_running(0, op.pick(s, batch_first, side), zeros)
            for s in (optional(node, 5), optional(node, 6))
        )
        inputs = op.MatMul(x, op.transpose(op.pick(weights, 0, side), [1, 0]))
        step, outputs = _cell(op, node, side), {}
        for time in range(steps)[:: -1 if side or direction == "reverse" else 1]:
            next_hidden, next_cell = step(op.pick(inputs, 0, time), (hidden, cell))
            outputs[time] = while_running(time, next_hidden, zeros)
            hidden, cell = while_running(time, next_hidden, hidden), while_running(time, next_cell, cell)
        runs.append((op.stack([outputs[time] for time in range(steps)], batch_first), hidden, cell))
    every, hiddens, cells = zip(*runs)
    return [
        op.stack(every, 2 if batch_first else 1),
        op.stack(hiddens, batch_first),
        op.stack(cells, batch_first),
    ]


def _activations(op: Builder, node: Node) -> list[Callable[[Value], Value]]:
    """Each takes the next alpha and beta only if it has such a parameter."""
    given = {key: iter(attribute(node, f"activation_{key}", [])) for key in ("alpha", "beta")}
    return [
        functools.partial(
            _activated,
            op,
            name,
            {key: next(given[key], default) for key, default in PARAMETERS[name].items()},
        )
        for name in _names(node)
    ]


def _activated(op: Builder, name: str, parameters: dict[str, float], x: Value) -> Value:
    if name == "Affine":
        return op.Add(op.times(x, parameters["alpha"]), parameters["beta"])
    if name == "ScaledTanh":
        return op.times(op.Tanh(op.times(x, parameters["beta"])), parameters["alpha"])
    return op.emit(name, [x], parameters)[0]


def _cell(op: Builder, node: Node, side: int) -> Callable[[Value, State], State]:
    recurrent = op.transpose(op.pick(operands(node)[2], 0, side), [1, 0])
    width, total = shape(recurrent)
    bias, peepholes = (value and op.pick(value, 0, side) for value in (optional(node, 3), optional(node, 7)))
    input_bias, hidden_bias = (bias and op.take(bias, 0, range(at, at + total)) for at in (0, total))
    functions = _activations(op, node)[side * len(ACTIVATIONS[node.op_type]) :]
    clip = attribute(node, "clip")

    def part(x: Value, gate: int) -> Value:
        return op.take(x, -1, range(gate * width, (gate + 1) * width))

    def activate(which: int, x: Value, clipped: bool = True) -> Value:
        return functions[which](op.Clip(x, -clip, clip) if clip and clipped else x)

    def step(projected: Value, state: State) -> State:
        hidden, cell = state

        def from_input(gate: int) -> Value:
            return op.plus(part(projected, gate), input_bias and part(input_bias, gate))

        def from_hidden(gate: int, h: Value = hidden) -> Value:
            return op.plus(op.MatMul(h, part(recurrent, gate)), hidden_bias and part(hidden_bias, gate))

        def gate(index: int, peeked: Value | None = None) -> Value:
            peek = op.Mul(peeked, part(peepholes, index)) if peeked and peepholes else None
            return activate(0, op.plus(op.Add(from_input(index), from_hidden(index)), peek))

        if node.op_type == "RNN":
            return gate(0), cell
        if node.op_type == "GRU":
            after = attribute(node, "linear_before_reset", 0)
            recalled = op.Mul(gate(1), from_hidden(2)) if after else from_hidden(2, op.Mul(gate(1), hidden))
            candidate = activate(1, op.Add(from_input(2), recalled))
            return op.Add(candidate, op.Mul(gate(0), op.Sub(hidden, candidate))), cell
        admit = gate(0, cell)
        forget = op.Sub(1, admit) if attribute(node, "input_forget", 0) else gate(2, cell)
        cell = op.Add(op.Mul(forget, cell), op.Mul(admit, activate(1, op.Add(from_input(3), from_hidden(3)))))
        return op.Mul(gate(1, cell), activate(2, cell, clipped=False)), cell

    return step
