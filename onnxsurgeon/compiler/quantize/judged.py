"""Finds the inner tensors that are compared with the original's, because the outputs alone could hide their error."""

from dataclasses import dataclass

from onnx_ir import Node, Value

from onnxsurgeon.compiler.quantize.primitives import RANKED
from onnxsurgeon.model.graph import values as graph
from onnxsurgeon.model.graph.traits import Trait, has
from onnxsurgeon.model.graph.values import is_constant, is_float, made_by, operands, result, upstream
from onnxsurgeon.surgery.model import StaticModel


@dataclass(frozen=True)
class Judged:
    """Each dictionary is by a description that an error message can use."""

    deciding: dict[str, Value]  # The floats behind a label, since a few labels can be right by luck.
    # What an output's sigmoid or softmax reads, since near 0 or 1 it hides any error.
    scores: dict[str, Value]
    ranked: dict[str, Value]  # The scores by which a TopK chooses, since near ties change the whole choice.

    @classmethod
    def of(cls, model: StaticModel) -> "Judged":
        """Find these tensors by walking back from the outputs."""
        outputs = model.outputs.values()
        labelling = upstream(outputs, lambda value: is_float(value) or is_constant(value))
        deciding = {_read_by(node): x for node in labelling for x in _computed(node) if is_float(x)}
        last = upstream(outputs, lambda y: not is_float(y) or not _follows_saturation(y))
        reached = [*outputs, *(x for node in last for x in _computed(node))]
        saturating = filter(None, (made_by(y, "Exp", "Sigmoid", "Tanh") for y in reached))
        scores = {_read_by(node): operands(node)[0] for node in saturating if _saturates(node)}
        read = (x for node in upstream(outputs, is_constant) for x in _computed(node))
        ranked = {f"what {x.meta[RANKED]} ranks": x for x in read if RANKED in x.meta and is_float(x)}
        return cls(deciding, scores, ranked)

    @property
    def values(self) -> dict[str, Value]:
        """All of them together."""
        return self.deciding | self.scores | self.ranked


def _follows_saturation(y: Value) -> bool:
    """Whether it is made by a step that may stand between a sigmoid or a softmax's Exp and an output."""
    node = y.producer()
    if node is None or is_constant(y):
        return False
    if node.op_type in ("Add", "Sub"):
        return len(_computed(node)) == 1
    if node.op_type == "Mul":
        return len(_computed(node)) == 1 or any(made_by(x, "Reciprocal") for x in operands(node))
    return has(node, Trait.MOVES) or node.op_type in ("Cast", "Concat", "Neg")


def _saturates(node: Node) -> bool:
    """An Exp does so only in a softmax, where it is added up."""
    return node.op_type != "Exp" or any(x.op_type == "ReduceSum" for x in result(node).consumers())


def _computed(node: Node) -> list[Value]:
    return [x for x in operands(node) if not is_constant(x)]


def _read_by(node: Node) -> str:
    return f"what {graph.describe(node)} reads"
