"""The gadget of each operation passes the checker, and its honest witness holds what the interpreter computes."""

from typing import get_args

import pytest
from integer_programs import samples, with_every_operation

from onnxsurgeon.compiler.constraints.assembly import Assembly
from onnxsurgeon.compiler.constraints.checker import check
from onnxsurgeon.compiler.constraints.gates import Kind, solve
from onnxsurgeon.compiler.constraints.packing import in_cells
from onnxsurgeon.compiler.ir.interpreter import interpret
from onnxsurgeon.compiler.ir.program import FREE


@pytest.mark.parametrize("limb", [9, 12])
def test_the_gates_compute_what_the_interpreter_does(limb):
    program, _ = with_every_operation()
    computed = [y for y in program.tensors if y.op not in FREE]
    assembly = Assembly(limb, computed)
    assembly.build()
    wiring = assembly.finish([], [assembly.supplied(program.outputs[:1])], program.outputs, [], room=5000)
    assert {gate.kind for gate in wiring.gates} == set(get_args(Kind)) - {"received", "blinder"}
    constants, matrices = assembly.constants(), assembly.gadgets.matrices
    facts = check(wiring, constants, assembly.ranges, matrices=matrices)
    for (x,), trace in zip(samples(5), interpret(program, samples(5), computed), strict=True):
        witness = solve(wiring, {"constant": constants, "secret": x.ravel()}, matrices)
        assert ((facts.low <= witness) & (witness <= facts.high)).all()
        for y in computed:
            assert witness[assembly.cells(y)].tolist() == in_cells(y, trace.values[y]).tolist(), y.op
