"""Why ezkl cannot take a model once the rules have run. `fix` stops at the first cause, and `inspect` lists all."""

from collections.abc import Iterator, Sequence

from onnxsurgeon import limits
from onnxsurgeon.errors import CannotFix, listed
from onnxsurgeon.model.graph.builder import Pool
from onnxsurgeon.model.graph.values import describe, is_constant, nbytes, operands
from onnxsurgeon.surgery.engine.rewrite import Rewriter
from onnxsurgeon.surgery.engine.rule import Rule
from onnxsurgeon.surgery.model import StaticModel
from onnxsurgeon.surgery.target import support
from onnxsurgeon.surgery.target.products import is_unbound

BINDING_RULE = "bind-products"


class Refusal(CannotFix):
    """A node or a tensor cannot be part of a circuit."""

    def __init__(self, where: str, cause: str, advice: str, verb: str = "go into") -> None:
        super().__init__(f"{where} cannot {verb} a circuit: {cause}.", advice)
        self.where = where
        self.cause = cause


def refusals(
    model: StaticModel, missed: Sequence[Rule], pool: Pool, largest: float = support.LARGEST_CONSTANT
) -> Iterator[Refusal]:
    """Yield a refusal for each node or tensor that ezkl would reject or get wrong.

    `missed` are the indispensable rules that the user has skipped, and `largest` bounds the constants.
    """
    for rule, node in Rewriter(missed, pool).proposals(model.graph):
        yield Refusal(
            describe(node),
            f"without the rule {rule.name}, ezkl would refuse it or get it wrong",
            f"Drop --skip {rule.name}, or mend the node with a rule of your own (--rules FILE.py).",
        )
    for node, cause in support.objections(model.graph, largest):
        yield Refusal(
            describe(node),
            cause,
            "Leave out the outputs that need it with --outputs, express it in other operators with --rules FILE.py, "
            "or use --target tract.",
        )
    for name, value in {**model.inputs, **model.outputs}.items():
        if objection := support.type_objection(value):
            yield Refusal(name, objection, "Export the model in float32.", "enter or leave")


def product_refusals(model: StaticModel) -> Iterator[Refusal]:
    """Yield a refusal for each product that ezkl's defaults would check by Freivalds' method.

    A single one makes the whole circuit unsound.
    """
    for node in filter(is_unbound, model.graph):
        yield Refusal(
            describe(node),
            "ezkl would check this product by Freivalds' method, which lets a prover forge results",
            "Write it as a MatMul with --rules FILE.py, or leave out the outputs that need it with --outputs.",
        )


def file_refusals(model: StaticModel) -> Iterator[Refusal]:
    """Yield a refusal if the file would be too large for ezkl to read. This does not apply to `compile`."""
    constants = {x for node in model.graph for x in operands(node) if is_constant(x)}
    if (
        sum(map(nbytes, constants)) > limits.FILE_BYTES // 2
        and (file := model.export()).nbytes > limits.FILE_BYTES
    ):
        largest = sorted(file.weights, key=lambda name: -file.weights[name].nbytes)
        yield Refusal(
            "the result",
            f"it would take {file.nbytes / 1e9:.1f} GB, and ezkl reads no model over 2 GB. "
            f"Its largest weights are {listed(largest, 3)}",
            "Shrink it with --embeddings-outside or --outputs, or use --target tract.",
        )
