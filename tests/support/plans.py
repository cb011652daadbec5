"""Runs cut programs and the gates of their parts, for the tests of the planner and its passes."""

import numpy as np

import onnxsurgeon
from onnxsurgeon.compiler.constraints.checker import check
from onnxsurgeon.compiler.constraints.gates import flat, solve
from onnxsurgeon.compiler.constraints.layout import salted_columns
from onnxsurgeon.compiler.constraints.packing import in_cells
from onnxsurgeon.compiler.ir.interpreter import encoded, interpret
from onnxsurgeon.encoding import Encoding
from onnxsurgeon.proving.folder import CircuitFolder
from onnxsurgeon.proving.ports import as_field

WHOLE = Encoding(np.array(1.0), np.array(0))


def published(plan, integers):
    """What the gates of the checked parts give, each from what its senders gave."""
    secrets, links, facts, outputs = dict(zip(plan.program.inputs, integers)), {}, {}, []
    (trace,) = interpret(plan.program, [integers], plan.program.tensors)
    for part in plan.parts:
        wiring, constants = part.wiring, part.constants()
        known = check(wiring, constants, part.ranges, [facts[link] for link in part.received], part.matrices)
        received = flat([links[link] for link in part.received])
        own = flat([secrets[x] for x in part.secrets])
        cells = solve(wiring, {"constant": constants, "received": received, "secret": own}, part.matrices)
        assert ((known.low <= cells) & (cells <= known.high)).all()
        assert (
            cells[flat(wiring.sent)].tolist()
            == flat([in_cells(x, trace.values[x]) for x in part.sends]).tolist()
        )
        for link, column in zip(part.sent, wiring.sent):
            links[link], facts[link] = cells[column], known[column]
        outputs += cells[wiring.published].tolist()
    return outputs


def committed(wiring, layout, cells):
    """The columns that ezkl takes for these cells, without salts, and with zeros for the free rows and the noise."""
    columns = [[0] * wiring.free_rows + list(cells[column]) for column in wiring.constants]
    with_noise = np.append(cells, np.zeros(layout.noise, object))
    columns += [with_noise[column] for column in salted_columns(wiring, layout, 0)]
    return list(map(as_field, columns))


def results(program, samples):
    traces = interpret(program, samples, program.outputs)
    return [None if x.refusal else flat([x.values[y] for y in program.outputs]).tolist() for x in traces]


def assert_same_results(program, cut, samples):
    """Also compare on integers drawn from the inputs' whole ranges, of which many are refused."""
    rng = np.random.default_rng(0)
    wild = [[rng.integers(x.low, x.high + 1, x.shape) for x in program.inputs] for _ in range(8)]
    assert results(cut, samples + wild) == results(program, samples + wild)


def assert_same(program, plan, samples):
    """Compare the plan's program, and what its gates publish, with the program that was planned."""
    assert_same_results(program, plan.program, samples)
    assert [published(plan, samples[0])] == results(program, samples[:1])


def lowered(original, samples):
    circuit = onnxsurgeon.compile(original, data=samples)
    folder = CircuitFolder.open(circuit.path)
    feeds = map(folder.schema.feeds, folder.schema.read(samples, None)[0])
    return folder.program, [encoded(folder.program, x.values()) for x in feeds]


def templates(plan):
    def wires(part):
        return tuple(cells.tobytes() for gate in part.wiring.gates for cells in gate.operands)

    return len(set(map(wires, plan.parts)))
