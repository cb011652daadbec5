"""Establishes that a part leaves a dishonest prover no choice. It reads the gates alone, and trusts no gadget.

Bounded: in any assignment that passes the lookups, each cell is congruent to an integer of a known interval, and no
gate wraps round the field. So the gates compute in the integers.
Determined: given the cells before it, each hint has at most one value that passes.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from onnxsurgeon.compiler.constraints.gates import HINTS, SUPPLIED, Gate, Kind, Range, Wiring, flat
from onnxsurgeon.compiler.ir.program import Array
from onnxsurgeon.errors import CannotFix
from onnxsurgeon.field import FIELD

HALF = FIELD // 2


class Unsound(CannotFix):
    def __init__(self, cause: str) -> None:
        super().__init__(
            f"the circuit would not be sound: {cause}.", "This is a fault of onnxsurgeon; please report it."
        )


class Bounds(NamedTuple):
    low: Array  # of Python's integers
    high: Array


@dataclass(frozen=True)
class Lanes:
    """A cell is the sum of lane[i] * 2^(i * bits), where each lane is one of a layer's sums."""

    bits: int
    low: int
    high: int


@dataclass(frozen=True)
class Facts:
    """What is established of some cells."""

    low: Array
    high: Array
    lanes: Array  # Lanes, or None

    def __getitem__(self, cells: Array) -> "Facts":
        return Facts(self.low[cells], self.high[cells], self.lanes[cells])


def check(wiring: Wiring, constants: Array, ranges: Iterable[Range], links: Sequence[Facts] = ()) -> Facts:
    """Raises Unsound, or returns the facts on every cell. Those on its links come from their senders' checks."""
    _check_columns(wiring)
    proof = _Proof(wiring, constants, links)
    for gate in wiring.gates:
        if gate.kind in HINTS and not proof.pins(gate):
            raise Unsound(f"a hint ({gate.kind}) could take several values")
    if any(proof.low[cells].min() < low or proof.high[cells].max() > high for cells, low, high in ranges):
        raise Unsound("a value could leave the range at which the simulator refuses it")
    return Facts(proof.low, proof.high, proof.lanes)


def _check_columns(wiring: Wiring) -> None:
    own = flat([wiring.cells_of(kind) for kind in ("secret", *HINTS)])
    for columns, cells in (
        (wiring.constants, wiring.cells_of("constant")),
        (wiring.received, wiring.cells_of("received")),
        (wiring.sent + wiring.hidden, own),
    ):
        if not np.array_equal(np.sort(flat(columns)), np.sort(cells)):
            raise Unsound("a cell stands in a column that does not bind it")
    if any(cells.max() >= gate.first for gate in wiring.gates for cells in gate.operands):
        raise Unsound("a gate reads a cell that comes after it")


class _Proof:
    def __init__(self, wiring: Wiring, constants: Array, links: Sequence[Facts]) -> None:
        self.low, self.high = (np.full(wiring.cell_count, end, object) for end in (-FIELD, FIELD))
        computed = [gate for gate in wiring.gates if gate.kind not in SUPPLIED]
        self._by_operands = {_key(gate.kind, *gate.operands): gate for gate in computed}
        self._by_cells = {_key(gate.kind, gate.cells): gate for gate in computed}
        self._tighten(wiring.cells_of("constant"), Bounds(constants, constants))
        self._tighten(wiring.zeros, Bounds(np.array(0, object), np.array(0, object)))
        self.lanes = np.full(wiring.cell_count, None, object)
        for cells, known in zip(wiring.received, links, strict=True):
            self._tighten(cells, Bounds(known.low, known.high))
            self.lanes[cells] = known.lanes
        for table, index in (gate.operands for gate in computed if gate.kind == "lookup"):
            self._tighten(index, Bounds(np.array(0, object), np.array(len(table) - 1, object)))
        for gate in reversed(computed):  # a short range is checked after the gates that rely on it
            self._infer_operands(gate)
        waiting = [gate for gate in computed if not self._advance(gate)]  # on a hint that later gates bound
        if not all(map(self._advance, waiting)):
            raise Unsound("a result could wrap in the field")
        if not _fits(Bounds(self.low, self.high)).all():
            raise Unsound("an input or a hint is not held to a range")
        for gate in wiring.gates:
            if gate.kind == "add" and gate.lane_bits:
                self.lanes[gate.run] = self._lanes_of(gate)
            elif gate.kind == "copy":
                self.lanes[gate.run] = self.lanes[np.ravel(gate.operands[0])]

    def pins(self, hint: Gate) -> bool:
        own = hint.cells
        try:
            match hint.kind, hint.operands:
                case "digits", [x, weights]:
                    total = (
                        self._read("dot", own, weights)
                        if len(weights) > 1
                        else self._read("mul", own[..., 0], weights[0])
                    )
                    rest = self._read("sub", x, total)
                    return self._is_positional(rest, own, weights) and self._keeps_lanes_apart(hint, rest)
                case "copy", [x]:
                    return self._is_zero(self._read("sub", x, own))
                case "quotient", [a, b]:  # 0 <= a - qb < b
                    rest = self._read("sub", a, self._read("mul", own, b))
                    return self._at_least(rest, 0) and self._at_least(self._read("sub", b, rest), 1)
                case "root", [x]:  # 0 <= x - rr <= 2r
                    rest = self._read("sub", x, self._read("mul", own, own))
                    room = self._read("sub", self._read("add", own, own), rest)
                    return self._at_least(rest, 0) and self._at_least(room, 0)
                case "maximum", [x]:  # no less than any; and a product of 0 has a factor of 0
                    gaps = self._read("sub", own[..., None], x)
                    return self._at_least(gaps, 0) and self._is_zero(self._read("product", gaps))
        except KeyError:
            pass
        return False

    def _is_positional(self, rest: Array, digits: Array, weights: Array) -> bool:
        """Each weight is more than all that the digits below it can differ by."""
        reach = self._span(rest)
        for at, weight in enumerate(weights):
            if self.low[weight] != self.high[weight] or not np.all(reach < self.low[weight]):
                return False
            reach = reach + self.low[weight] * self._span(digits[..., at])
        return bool(np.all(reach < FIELD))

    def _keeps_lanes_apart(self, hint: Gate, rest: Array) -> bool:
        """The digits give each lane's own sum if no lane of theirs can differ from it by enough to carry."""
        if not (bits := hint.lane_bits):
            return True
        digits, tops = hint.cells, Counter({0: self.high[rest].max()})
        for at, place in enumerate(self.low[hint.operands[1]]):
            lane = (place.bit_length() - 1) // bits
            if place % 2 ** (lane * bits):
                return False
            tops[lane] += (place >> lane * bits) * self.high[digits[..., at]].max()
        return (
            self._at_least(rest, 0)
            and self._at_least(digits, 0)
            and all(
                x is not None and x.bits == bits and max(x.high, max(tops.values()) - x.low) < 2**bits
                for x in set(self.lanes[np.ravel(hint.operands[0])])
            )
        )

    def _lanes_of(self, addition: Gate) -> Lanes | None:
        (total, bias), bits = addition.operands, addition.lane_bits
        product = self._by_cells.get(_key("dot", total)) or self._by_cells[_key("mul", total)]
        x, weights = (cells if product.kind == "dot" else cells[..., None] for cells in product.operands)
        if np.any(self._span(weights)) or np.any(self._span(bias)):
            return None
        least, most, low, high = self.low[x].min(), self.high[x].max(), 0, 0
        remaining = [self.low[weights], self.low[bias]]
        while any(np.any(part) for part in remaining):
            factors, addends = own = [
                (part + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1) for part in remaining
            ]
            gains, losses = (side(factors, 0).sum(-1) for side in (np.maximum, np.minimum))
            low = min(low, (addends + least * gains + most * losses).min())
            high = max(high, (addends + most * gains + least * losses).max())
            remaining = [(part - lane) >> bits for part, lane in zip(remaining, own)]
        return Lanes(bits, low, high)

    def _advance(self, gate: Gate) -> bool:
        """Bound a gate's results by its operands, and say whether that shows that they do not wrap."""
        if gate.kind == "product":  # only ever compared with 0
            return self._is_zero(gate.cells)
        bounds = _image(gate.kind, [self._of(cells) for cells in gate.operands])
        self._tighten(gate.cells, bounds)
        self._infer_operands(gate)
        held = self._of(gate.cells)  # two congruent integers that are less than the field apart are equal
        return bool((_fits(held) & (bounds.high - held.low < FIELD) & (held.high - bounds.low < FIELD)).all())

    def _infer_operands(self, gate: Gate) -> None:
        """A difference and one operand bound the other. A product would not: the field can divide anything."""
        if gate.kind == "sub":
            (a, b), difference = gate.operands, self._of(gate.cells)
            for cells, kind, given in (
                (a, "add", [difference, self._of(b)]),
                (b, "sub", [self._of(a), difference]),
            ):
                improved = self._tighten(np.broadcast_to(cells, gate.shape), _image(kind, given))
                if improved and (maker := self._by_cells.get(_key("sub", cells))):
                    self._infer_operands(maker)

    def _tighten(self, cells: Array, bounds: Bounds) -> bool:
        known, fits = self._of(cells), _fits(bounds)
        low = np.where(fits, np.maximum(known.low, bounds.low), known.low)
        high = np.where(fits, np.minimum(known.high, bounds.high), known.high)
        self.low[np.atleast_1d(cells)], self.high[np.atleast_1d(cells)] = low, high
        return bool((low != known.low).any() or (high != known.high).any())

    def _of(self, cells: Array) -> Bounds:
        return Bounds(self.low[np.atleast_1d(cells)], self.high[np.atleast_1d(cells)])

    def _read(self, kind: Kind, *operands: Array) -> Array:
        return self._by_operands[_key(kind, *operands)].cells

    def _span(self, cells: Array) -> Array:
        low, high = self._of(cells)
        return np.asarray(high - low)

    def _at_least(self, cells: Array, least: int) -> bool:
        return bool((self._of(cells).low >= least).all())

    def _is_zero(self, cells: Array) -> bool:
        return not any(end.any() for end in self._of(cells))


def _image(kind: str, operands: list[Bounds]) -> Bounds:
    a, b = operands[0], operands[-1]
    match kind:
        case "add":
            return Bounds(a.low + b.low, a.high + b.high)
        case "sub":
            return Bounds(a.low - b.high, a.high - b.low)
        case "mul":
            ends = [b.low] if np.array_equal(*b) else b
            corners = np.stack([x * y for x in a for y in ends])
            return Bounds(corners.min(0), corners.max(0))
        case "sum":
            return Bounds(a.low.sum(-1, keepdims=True)[..., 0], a.high.sum(-1, keepdims=True)[..., 0])
        case "dot" if (
            a.low.shape[-1] == b.low.shape[-1]
            and np.array_equal(*b)
            and all((end == end[..., :1]).all() for end in a)
        ):  # the same, only quicker
            gains, losses = (side(b.low, 0).sum(-1, keepdims=True) for side in (np.maximum, np.minimum))
            low, high = (end[..., :1] for end in a)
            return _image("sum", [Bounds(low * gains + high * losses, high * gains + low * losses)])
        case "dot":
            return _image("sum", [_image("mul", operands)])
    return Bounds(a.low.min(keepdims=True), a.high.max(keepdims=True))


def _fits(bounds: Bounds) -> Array:
    return np.asarray((bounds.low > -HALF) & (bounds.high < HALF))


def _key(kind: str, *operands: Array) -> Hashable:
    return kind, *((np.shape(cells), np.asarray(cells, np.int64).tobytes()) for cells in operands)
