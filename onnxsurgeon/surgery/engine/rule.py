"""Defines a rule, and the decorator that makes one of a function."""

import enum
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import onnx
import onnx.parser
from onnx_ir import Node, Value

from onnxsurgeon.model.files.load import OPSET
from onnxsurgeon.model.graph.builder import Builder

EZKL, TRACT = "ezkl", "tract"
ANY_OPERATOR = "*"

# For the node's output; for each of its outputs; for any values that come after it; or no change.
Replacement = Value | Sequence[Value | None] | Mapping[Value, Value] | None
RuleFunction = Callable[[Node, Builder], Replacement]
NearMiss = Mapping[str, str] | str  # replacements in the text of the example, or a whole graph


class Purpose(enum.Enum):
    """Why a rule exists. Rules are applied in the order of these purposes."""

    NEEDED = "needed"  # without it the target refuses the node or gets it wrong
    TIDY = "tidy"  # one spelling in place of many, so that other rules can match
    ACCURACY = "accuracy"  # keeps values within what fixed point and lookup tables resolve
    PREPARE = "prepare"  # opens the way for cost rules, and is kept only where it adds no rows
    COST = "cost"  # kept only where the cost model predicts fewer rows
    FUSION = "fusion"  # likewise, but later, since other rules cannot see into what it makes
    FINAL = "final"  # ezkl needs it, but it runs last, since it hides products from the other rules


@dataclass(frozen=True)
class Rule:
    """A rewrite with its documentation. The decorator `rule` explains the fields."""

    name: str
    function: RuleFunction
    operators: tuple[str, ...]
    targets: tuple[str, ...]
    purpose: Purpose
    example: str
    opset: int
    assumes: str
    bound: float
    hides_positions: bool
    any_opset: bool
    opt_in: bool
    near_misses: tuple[NearMiss, ...] = field(default=(), compare=False)
    checks: str = ""

    @property
    def description(self) -> str:
        """The function's docstring, which says what the rule does and why."""
        return inspect.getdoc(self.function) or ""

    @property
    def summary(self) -> str:
        """The first line of the description."""
        return self.description.partition("\n")[0]

    @property
    def safety(self) -> str:
        """One of "exact", "conditional" if the rule assumes or checks something, or "approximate"."""
        return "approximate" if self.bound else "conditional" if self.assumes or self.checks else "exact"

    def example_model(self) -> onnx.ModelProto:
        """Parse the example on which the rule must fire."""
        opsets = f'"" : {self.opset}, "com.microsoft" : 1, "ai.onnx.ml" : 1'
        return onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{opsets}]> example {self.example}")


def rule(
    *operators: str,
    example: str,
    targets: Sequence[str] = (EZKL,),
    purpose: Purpose = Purpose.NEEDED,
    assumes: str = "",
    bound: float = 0.0,
    hides_positions: bool = False,
    any_opset: bool = False,
    opt_in: bool = False,
    opset: int = OPSET,
    near_misses: Sequence[NearMiss] = (),
    checks: str = "",
) -> Callable[[RuleFunction], Rule]:
    """Make a rule of a function, which gives it its name and description.

    The function sees each node of the given operators ("com.microsoft.Gelu" for another domain's).
    It builds a replacement with the builder and returns it, or returns None; it never edits the graph.

    example: a graph in ONNX's text syntax, at `opset`, on which the rule fires.
    near_misses: for each guard, a change to the example, such as {"int64": "float"}, that it turns down.
    assumes: what must hold for the result to be exact; for an approximate rule, what it changes.
    checks: what the replacement makes the circuit check, with `op.required`; other inputs have no witness.
    bound: how far an approximate rule may move an output, as a share of its largest magnitude.
    hides_positions: values at positions that a mask hides may change; the result's metadata says so.
    any_opset: it also lowers the operator's later versions, for which the node's outputs have no shape yet.
    opt_in: the rule runs only with --enable.
    """

    def decorate(function: RuleFunction) -> Rule:
        name = function.__name__.replace("_", "-")
        return Rule(
            name,
            function,
            operators,
            tuple(targets),
            purpose,
            example,
            opset,
            assumes,
            bound,
            hides_positions,
            any_opset,
            opt_in,
            tuple(near_misses),
            checks,
        )

    return decorate
