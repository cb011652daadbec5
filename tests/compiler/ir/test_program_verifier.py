"""The verifier rejects each kind of broken program, wherever a program is made or read."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import ROOT, refusal
from integer_programs import PLAIN, with_every_operation

from onnxsurgeon.compiler.ir.builder import ProgramBuilder
from onnxsurgeon.compiler.ir.program import Program, Tensor
from onnxsurgeon.compiler.ir.verifier import InvalidProgram, verify
from onnxsurgeon.errors import BadInput, CannotFix
from onnxsurgeon.proving import folder

PROGRAM, BY_OP = with_every_operation()
X, SUMS = BY_OP["input"], BY_OP["sums"]
_, WEIGHTS, BIAS = SUMS.operands
HUGE = Tensor("within", (X,), X.shape, 0, 2**61)
SCALAR = Tensor("constant", (), (), 1, 1, data=np.array(1))

# The operation, the fields that are changed, and the complaint.
BROKEN = [
    ("add", {"operands": (X, replace(X))}, "does not come before it"),
    ("add", {"operands": (X,)}, "wrong number of operands"),
    ("take", {"operands": ()}, "wrong number of operands"),
    ("add", {"shape": (3, 2)}, "shape does not follow"),
    ("add", {"operands": (X, WEIGHTS)}, "broadcast"),
    ("sum", {"operands": (SCALAR,)}, "has no axis"),
    ("matmul", {"operands": (X, X)}, "cannot be multiplied"),
    ("linear", {"operands": (X, WEIGHTS, BY_OP["sum"])}, "not both constants"),
    ("lookup", {"operands": (WEIGHTS, X)}, "its table is no vector"),
    ("root", {"operands": (SUMS,), "shape": SUMS.shape}, "reads packed sums"),
    ("shift", {"shift": -1}, "shift is negative"),
    ("constant", {"data": None}, "no array of signed integers"),
    ("constant", {"data": np.array(0.5)}, "no array of signed integers"),
    ("take", {"operands": (X,), "data": np.array([6]), "shape": (1,)}, "position lies outside"),
    ("take", {"operands": (X,), "data": np.array([-1]), "shape": (1,)}, "position lies outside"),
    ("take", {"operands": (BY_OP["take"],), "data": np.array([0]), "shape": (1,)}, "reads another take"),
    ("take", {"high": 5}, "bounds are not those"),
    ("constant", {"high": 999}, "bounds are not those"),
    ("shift", {"low": 1}, "bounds are not those"),
    ("quotient", {"high": 1000}, "bounds are not those"),
    ("within", {"low": 61}, "bounds are not those"),
    ("sum", {"low": 151, "high": 200}, "bounds contradict"),
    ("mul", {"low": 5, "high": 4}, "bounds contradict"),
    ("mul", {"high": 2**62}, "62 bits"),
    ("linear", {"operands": (HUGE, WEIGHTS, BIAS)}, "62 bits"),
]


@pytest.mark.parametrize(("op", "changes", "complaint"), BROKEN)
def test_a_broken_tensor_is_named(op, changes, complaint):
    tensors = [*PROGRAM.tensors, HUGE, SCALAR]
    verify(replace(PROGRAM, tensors=tensors))
    broken = replace(PROGRAM, tensors=[*tensors, replace(BY_OP[op], **changes)])
    message = refusal(InvalidProgram, verify, broken)
    assert f"%{len(tensors)} ({op}, from a node)" in message and complaint in message


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"tensors": PROGRAM.tensors[::-1]}, "does not come before it"),
        ({"tensors": [*PROGRAM.tensors, X]}, "listed twice"),
        ({"inputs": []}, "list of inputs"),
        ({"inputs": [X, X]}, "list of inputs"),
        ({"inputs": [BY_OP["add"]]}, "list of inputs"),
        ({"outputs": [HUGE]}, "an output"),
        ({"outputs": [SUMS]}, "an output"),
    ],
)
def test_broken_lists_are_rejected(changes, complaint):
    assert complaint in refusal(InvalidProgram, verify, replace(PROGRAM, **changes))


def test_the_builder_verifies_what_a_pass_appends():
    ints = ProgramBuilder()
    x = ints.input((4,), 0, 9, PLAIN)
    y = ints.append(Tensor("root", (x,), (2,), 0, 3))
    assert "a fault of onnxsurgeon" in refusal(InvalidProgram, ints.program, [x], [y], [])


def test_the_search_cannot_take_a_fault_for_a_precision_that_does_not_fit():
    assert not issubclass(InvalidProgram, CannotFix)


def test_a_folder_with_a_broken_program_is_damaged(monkeypatch):
    monkeypatch.setattr(
        folder, "Program", lambda tensors, *rest, **named: Program(tensors[1:], *rest, **named)
    )
    message = refusal(BadInput, folder.CircuitFolder.open, ROOT / "tests/released/0.2.1/one-part/circuit")
    assert "is damaged: in %2 (linear" in message and "fault of onnxsurgeon" not in message
