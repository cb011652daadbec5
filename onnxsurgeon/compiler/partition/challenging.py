"""The pass that chooses which products are checked by a challenge, and not computed by gates."""

from dataclasses import replace

from onnxsurgeon.compiler.constraints.cost import CostModel
from onnxsurgeon.compiler.ir.operations import can_be_challenged
from onnxsurgeon.compiler.ir.program import Program, Tensor
from onnxsurgeon.compiler.ir.verifier import verify


def challenge(program: Program, model: CostModel) -> Program:
    """Mark each product for which a challenge is allowed, and takes less of a part than the gates would.

    Ensures: the result gives the same outputs and refuses the same inputs, since only the way of proving changes.
    """
    new: dict[Tensor, Tensor] = {}
    for old in program.tensors:
        new[old] = replace(old, operands=tuple(new[x] for x in old.operands))
        if can_be_challenged(old):
            challenged = replace(new[old], is_challenged=True)
            if model.computing(challenged).size < model.computing(old).size:
                new[old] = challenged
    inputs, outputs = ([new[x] for x in tensors] for tensors in (program.inputs, program.outputs))
    record = {bits: new[x] for bits, x in program.record.items()}
    return verify(Program(list(new.values()), inputs, outputs, record=record))
