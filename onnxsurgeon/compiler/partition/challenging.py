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

    def gains(x: Tensor) -> bool:
        return model.computing(replace(x, is_challenged=True)).size < model.computing(x).size

    return verify(
        program.changed(lambda x: {"is_challenged": True} if can_be_challenged(x) and gains(x) else {})
    )
