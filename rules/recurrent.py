"""Recurrent layers, unrolled."""

from collections.abc import Callable

from onnxsurgeon.rulekit import (
    LOOP_TRIPS,
    Builder,
    Node,
    Replacement,
    Value,
    array,
    attribute,
    is_constant,
    operands,
    optional,
    rule,
    shape,
)

ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
State = tuple[Value, Value]  # hidden and cell; only LSTM uses the second


@rule(
    *ACTIVATIONS,
    example="""(float[3,1,2] x) => (all, last)
    <float[1,4,2] w = {1, -1, 0.5, 2, 0, 1, 0.5, 1}, float[1,4,1] r = {0.5, -1, 1, 0.25}> {
        all, last = LSTM<hidden_size = 1>(x, w, r)
    }""",
    near_misses=[
        {"] x": "] x, int32[1] lengths", "w, r)": 'w, r, "", lengths)'},
        {"[3,1,2]": f"[{LOOP_TRIPS + 1},1,2]"},
        {"= 1>": '= 1, activations = ["HardSigmoid", "Tanh", "Tanh"], activation_alpha = [0.5]>'},
    ],
)
def unroll_recurrence(node: Node, op: Builder) -> Replacement:
    """tract makes a loop of these, through which ezkl carries states at the wrong scale."""
    x, weights, recurrent = operands(node)[:3]
    batch_first, direction = attribute(node, "layout", 0), attribute(node, "direction", "forward")
    x = op.transpose(x, [1, 0, 2]) if batch_first else x
    steps, batch, _ = shape(x)
    lengths = optional(node, 4)
    ragged = lengths is not None and not (is_constant(lengths) and (array(lengths) == steps).all())
    if ragged or steps > LOOP_TRIPS or {"activation_alpha", "activation_beta"} & node.attributes.keys():
        return None

    runs = []
    for side in range(shape(weights)[0]):
        zeros = op.expand(op.const(0, like=x), [batch, shape(recurrent)[2]])
        hidden, cell = (
            zeros if s is None else op.pick(s, batch_first, side)
            for s in (optional(node, 5), optional(node, 6))
        )
        inputs = op.MatMul(x, op.transpose(op.pick(weights, 0, side), [1, 0]))
        step, outputs = _cell(op, node, side), {}
        for time in range(steps)[:: -1 if side or direction == "reverse" else 1]:
            hidden, cell = step(op.pick(inputs, 0, time), (hidden, cell))
            outputs[time] = hidden
        runs.append((op.stack([outputs[time] for time in range(steps)], batch_first), hidden, cell))
    every, hiddens, cells = zip(*runs)
    return [
        op.stack(every, 2 if batch_first else 1),
        op.stack(hiddens, batch_first),
        op.stack(cells, batch_first),
    ]


def _cell(op: Builder, node: Node, side: int) -> Callable[[Value, State], State]:
    recurrent = op.transpose(op.pick(operands(node)[2], 0, side), [1, 0])
    width, total = shape(recurrent)
    bias, peepholes = (value and op.pick(value, 0, side) for value in (optional(node, 3), optional(node, 7)))
    input_bias, hidden_bias = (bias and op.take(bias, 0, range(at, at + total)) for at in (0, total))
    defaults, clip = ACTIVATIONS[node.op_type], attribute(node, "clip")
    names = attribute(node, "activations", defaults * 2)[side * len(defaults) :]

    def part(x: Value, gate: int) -> Value:
        return op.take(x, -1, range(gate * width, (gate + 1) * width))

    def activate(which: int, x: Value, clipped: bool = True) -> Value:
        return op.emit(names[which], [op.Clip(x, -clip, clip) if clip and clipped else x], {})[0]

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
