"""The last step of lowering: the integers that a proof shows, and those that it commits to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from onnxsurgeon.compiler.ir.builder import ProgramBuilder
from onnxsurgeon.compiler.ir.program import Array, Tensor, numbered
from onnxsurgeon.compiler.quantize.fixed import Arithmetic, Fixed
from onnxsurgeon.encoding import DROPPED_BITS, Encoding
from onnxsurgeon.model.analysis.roles import Input
from onnxsurgeon.model.data import record
from onnxsurgeon.reveals import Reveal

# An input of up to so many floats is shown and committed to exactly. That takes about 60 slots for each.
MOST_EXACT_FLOATS = 1024


class Selection(NamedTuple):
    """What one --public names: an input, or one of its columns."""

    name: str
    input: Input
    column: int | None = None
    columns: int = 1

    def of(self, elements: Array) -> Array:
        """Select from any array that broadcasts to the input's shape."""
        whole = np.broadcast_to(elements, self.input.shape)
        return whole if self.column is None else whole.reshape(-1, self.columns)[:, self.column]


@dataclass(frozen=True)
class Disclosure:
    """What the proofs of a circuit are to show."""

    reveals: Sequence[Reveal] = ()  # If there are any, they take the place of the model's outputs.
    public_input: bool = False  # Whether all inputs follow the outputs, as the circuit takes them.
    public: Sequence[Selection] = ()  # Otherwise these follow, as they were given.
    committed: Sequence[Input] = ()  # All inputs, if proofs commit to them.
    public_weights: bool = False

    @property
    def as_given(self) -> dict[str, Input]:
        """The inputs that are needed as they were given, by name."""
        return {x.name: x for x in (*self.committed, *(selection.input for selection in self.public))}

    def needs_ordinals(self, name: str) -> bool:
        """Whether this input must enter as ordinals, which lose nothing of a float."""
        if (x := self.as_given.get(name)) is None or x.type.numpy().name not in DROPPED_BITS:
            return False
        return x.may_be_missing or bool(np.prod(x.shape) <= MOST_EXACT_FLOATS)


def revealed(arithmetic: Arithmetic, reveal: Reveal, y: Fixed, kind: np.dtype[np.generic]) -> Tensor:
    """Return the label or the comparison, from the model's output of this type."""
    if reveal.relation is None:
        found = arithmetic.first_largest(y) if kind.kind == "f" else y
        shape = reveal.of(np.zeros(y.shape, kind)).shape
        return arithmetic.builder.reshape(arithmetic.whole(found), shape)
    side, is_strict = (1 if ">" in reveal.relation else -1), "=" not in reveal.relation
    edge = reveal.threshold
    if (
        kind.kind == "f"
    ):  # The output is rounded to its type before it is compared, so the edge lies between two floats.
        toward = np.inf * side * (1 if is_strict else -1)
        edge = (edge + float(np.nextafter(np.array(edge, kind), np.array(toward, kind)))) / 2
    gap = arithmetic.affine(arithmetic.moved([y], reveal.compared), side, -side * edge)
    return arithmetic.is_not_negative(gap, strictly=is_strict)


def as_given(builder: ProgramBuilder, x: Tensor, is_missing: Tensor | None) -> Tensor:
    """Return an input with a mark added to each missing value. No two choices of a number and its flag give one result."""
    if is_missing is None or x.encoding is None:
        return x
    return builder.add(x, builder.times(is_missing, x.encoding.missing))


def selected(builder: ProgramBuilder, selection: Selection, given: Tensor) -> Tensor:
    """Return the integers that a --public shows."""
    return builder.take([given], selection.of(numbered(given.shape)))


def fields(committed: Sequence[Input], entered: Mapping[str, Tensor]) -> list[record.Field]:
    """Describe the record of these inputs, given the tensors in which they enter the program."""
    return [record.Field.of(x, encoding_of(entered[x.name]), entered[x.name].width) for x in committed]


def recorded(
    builder: ProgramBuilder, described: Sequence[record.Field], given: Mapping[str, Tensor]
) -> dict[int, Tensor]:
    """Return the integers of the record, as `record.integers` computes them outside the circuit."""
    pieces = []
    for x in (field.input for field in described):
        codes = builder.constant(record.category_codes(x.names), is_public=True) if x.names else None
        pieces.append(builder.lookup(codes, given[x.name]) if codes else given[x.name])
    return {bits: builder.take(pieces, own) for bits, own in record.positions(described).items()}


def encoding_of(x: Tensor) -> Encoding:
    """Return the encoding of an input tensor."""
    assert x.encoding is not None
    return x.encoding
