"""Establishes that a part leaves a dishonest prover no choice. It reads the gates alone, and trusts no gadget.

Take any assignment of field elements to the cells that satisfies the gates, holds the committed constants, and
publishes 0 where it must. The checker shows two things of it:

1. *Bounded.* Each cell is congruent to an integer in a known interval within half of the field, and each gate holds
   for those integers, not only modulo the field. A `product` is only known to be 0. Cells that depend on a blinder or a
   challenge are field elements and have no interval, and no result or link may be among them.
2. *Determined.* Given the cells before it, each hint has at most one value that passes. For a claim, which a challenge
   pins, that holds but for a chance of 2^-128.

By induction over the gates, the secrets and the received cells then determine all others. Whatever the checker cannot
show, it refuses, so it may refuse a sound part but must never accept an unsound one.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, assert_never, cast

import numpy as np

from onnxsurgeon.compiler.constraints.gates import (
    CLAIMS,
    DRAWN,
    HINTS,
    PRIVATE,
    SUPPLIED,
    Computed,
    Gate,
    Hint,
    Range,
    Wiring,
    flat,
)
from onnxsurgeon.compiler.ir.program import Array
from onnxsurgeon.errors import CannotFix
from onnxsurgeon.field import FIELD

HALF = FIELD // 2


class Unsound(CannotFix):
    """A part could not be shown to be sound, so it must not be written."""

    def __init__(self, cause: str) -> None:
        advice = "This is a fault of onnxsurgeon; please report it."
        super().__init__(f"the circuit would not be sound: {cause}.", advice)


class Bounds(NamedTuple):
    """An interval for each of some cells, in Python's integers. Both ends are included."""

    low: Array
    high: Array


@dataclass(frozen=True)
class Lanes:
    """The fact that a cell is the sum of s[i] * 2^(i * bits), where each s[i] is a layer's sum in [low, high]."""

    bits: int
    low: int
    high: int


@dataclass(frozen=True)
class Facts:
    """What has been established of some cells. The facts on a link pass from its sender's check to its receivers'."""

    low: Array
    high: Array
    lanes: Array  # for each cell, its Lanes or None

    def __getitem__(self, cells: Array) -> "Facts":
        return Facts(self.low[cells], self.high[cells], self.lanes[cells])


def check(
    wiring: Wiring,
    constants: Array,
    ranges: Iterable[Range],
    links: Sequence[Facts] = (),
    matrices: Sequence[Array] = (),
) -> Facts:
    """Raise Unsound unless the part is bounded and determined and enforces `ranges`. Return the facts on every cell.

    `links` holds the facts on each column that the part receives, and `matrices` its public matrices.
    """
    _check_columns(wiring)
    _check_drawn(wiring, matrices)
    analysis = _Analysis(wiring, matrices)
    analysis.assume(constants, links)
    analysis.bound_all_cells()
    analysis.find_lanes()
    for gate in wiring.gates:
        if gate.kind in HINTS and not analysis.is_pinned(gate):
            raise Unsound(f"a hint ({gate.kind}) could take several values")
    for cells, low, high in ranges:
        if analysis.low[cells].min() < low or analysis.high[cells].max() > high:
            raise Unsound("a value could leave the range at which the interpreter refuses it")
    return Facts(analysis.low, analysis.high, analysis.lanes)


def _check_columns(wiring: Wiring) -> None:
    """Each supplied cell must stand exactly once in a column of its own kind, and the gates must be in order."""
    for columns, cells in (
        (wiring.constants, wiring.cells_of("constant")),
        (wiring.received, wiring.cells_of("received")),
        (wiring.sent + wiring.hidden, wiring.cells_of(*PRIVATE)),
        (wiring.challenges, wiring.cells_of(*DRAWN)),
    ):
        if not np.array_equal(np.sort(flat(columns)), np.sort(cells)):
            raise Unsound("a cell stands in a column that does not bind it")
    if any(cells.max() >= gate.first for gate in wiring.gates for cells in gate.operands):
        raise Unsound("a gate reads a cell that comes after it")
    if wiring.in_field()[flat([wiring.published, *wiring.sent])].any():
        raise Unsound("a result depends on a field element that the prover may choose")
    if wiring.depending_on(*DRAWN)[flat([wiring.digests, wiring.cells_of(*HINTS)])].any():
        raise Unsound("a hint or a digest depends on a challenge")


def _check_drawn(wiring: Wiring, matrices: Sequence[Array]) -> None:
    """The last columns must hold what the verifier computes: each r in turn, followed by whole matrices times that r."""
    is_as_drawn = np.array_equal(flat(wiring.challenges), wiring.cells_of(*DRAWN))
    r = flat([])
    for gate in wiring.gates:
        if gate.kind == "challenge":
            r = gate.cells.ravel()
            is_as_drawn &= gate.shape == r.shape
        elif gate.kind == "folded":
            own = [(matrices[at].shape, matrices[at].dtype.kind) for at in gate.matrices]
            is_as_drawn &= np.array_equal(gate.operands, [r]) and own == [((*gate.shape, len(r)), "i")]
    if not is_as_drawn:
        raise Unsound("a challenge is not published as the verifier draws it")


class _Analysis:
    """An interval analysis of one part. A cell of which nothing is known yet has the interval [-FIELD, FIELD]."""

    def __init__(self, wiring: Wiring, matrices: Sequence[Array]) -> None:
        self._matrices = matrices
        self.low = np.full(wiring.cell_count, -FIELD, object)
        self.high = np.full(wiring.cell_count, FIELD, object)
        self.lanes = np.full(wiring.cell_count, None, object)
        self._wiring = wiring
        self._in_field = wiring.in_field()
        self._computed = [gate for gate in wiring.gates if gate.kind not in SUPPLIED]
        self._by_operands = {_key(gate.kind, *gate.operands): gate for gate in self._computed}
        foldings = (gate for gate in wiring.gates if gate.kind == "folded")
        self._foldings = {(_key("folded", *gate.operands), *gate.matrices): gate.cells for gate in foldings}
        self._by_cells = {_key(gate.kind, gate.cells): gate for gate in self._computed}

    # Bounded

    def assume(self, constants: Array, links: Sequence[Facts]) -> None:
        """Start from what the proof system and the verifier enforce. These four facts are the only axioms."""
        zero = np.array(0, object)
        self._tighten(self._wiring.cells_of("constant"), Bounds(constants, constants))
        self._tighten(self._wiring.zeros, Bounds(zero, zero))
        for cells, known in zip(self._wiring.received, links, strict=True):
            self._tighten(cells, Bounds(known.low, known.high))
            self.lanes[cells] = known.lanes
        for table, index in (gate.operands for gate in self._computed if gate.kind == "lookup"):
            self._tighten(index, Bounds(zero, np.array(len(table) - 1, object)))

    def bound_all_cells(self) -> None:
        """Spread the intervals through the gates, and raise Unsound unless they show that nothing wraps."""
        # Backwards first, since a range check comes after the gates that rely on it.
        for gate in reversed(self._computed):
            self._bound_operands(gate)
        # A gate that reads a hint which only later gates bound gets a second turn.
        results = (x for x in self._wiring.gates if x.kind not in SUPPLIED or x.kind in (*CLAIMS, "maximum"))
        in_integers = (gate for gate in results if not self._in_field[gate.first])
        waiting = [gate for gate in in_integers if not self._bound_result(gate)]
        if not all(map(self._bound_result, waiting)):
            raise Unsound("a result could wrap in the field")
        if not (_fits(Bounds(self.low, self.high)) | self._in_field).all():
            raise Unsound("an input or a hint is not held to a range")

    def _bound_result(self, gate: Gate) -> bool:
        """Bound a gate's result by its operands, and return whether the gate is shown to hold in the integers.

        The cell's integer and the gate's exact result are congruent. If their intervals put them less than the field
        apart, they are equal.
        """
        if gate.kind in CLAIMS:
            return self._bound_claim(gate)
        if gate.kind == "maximum":
            return self._bound_maximum(gate)
        if gate.kind == "product":  # it may wrap, but is only ever compared with 0
            return self._is_zero(gate.cells)
        exact = _image(cast(Computed, gate.kind), [self._of(cells) for cells in gate.operands])
        self._tighten(gate.cells, exact)
        self._bound_operands(gate)
        held = self._of(gate.cells)
        return bool((_fits(held) & (exact.high - held.low < FIELD) & (held.high - exact.low < FIELD)).all())

    def _bound_maximum(self, hint: Gate) -> bool:
        """Bound a maximum by its row if the product of its gaps is 0, for it then equals one of the row's elements."""
        (x,) = hint.operands
        with suppress(KeyError):
            if self._is_zero(self._result("product", self._result("sub", hint.cells[..., None], x))):
                low, high = self._of(x)
                self._tighten(
                    hint.cells,
                    Bounds(low.min(-1, keepdims=True)[..., 0], high.max(-1, keepdims=True)[..., 0]),
                )
        return bool(_fits(self._of(hint.cells)).all())

    def _bound_operands(self, gate: Gate) -> None:
        """For d = a - b, bound a by d + b, and b by a - d. For d = a * b with a constant b > 0, bound a by d / b.

        In a field every division succeeds, so a small product bounds its factor only if it is known not to wrap.
        """
        if gate.kind == "mul" and not self._in_field[gate.first]:
            self._bound_factor(gate)
        elif gate.kind == "sub":
            a, b = gate.operands
            d = self._of(gate.cells)
            for cells, bounds in (a, _image("add", [d, self._of(b)])), (b, _image("sub", [self._of(a), d])):
                has_improved = self._tighten(np.broadcast_to(cells, gate.shape), bounds)
                maker = self._by_cells.get(_key("sub", cells)) or self._by_cells.get(_key("mul", cells))
                if has_improved and maker:
                    self._bound_operands(maker)

    def _bound_factor(self, product: Gate) -> None:
        cells, factor = product.operands
        if np.size(factor) > 1 or np.any(self._span(factor)) or not self._at_least(factor, 1):
            return
        a, b, d = map(self._of, (cells, factor, product.cells))
        if (_fits(a) & _fits(_image("mul", [a, b]))).all():
            self._tighten(np.broadcast_to(cells, product.shape), Bounds(-(-d.low // b.low), d.high // b.low))

    def _tighten(self, cells: Array, bounds: Bounds) -> bool:
        """Intersect the cells' intervals with these, and return whether any got smaller.

        Only intervals within half of the field count. A field element has one integer there, so two such intervals
        speak of the same integer.
        """
        known = self._of(cells)
        fits = _fits(bounds)
        low = np.where(fits, np.maximum(known.low, bounds.low), known.low)
        high = np.where(fits, np.minimum(known.high, bounds.high), known.high)
        self.low[np.atleast_1d(cells)], self.high[np.atleast_1d(cells)] = low, high
        return bool((low != known.low).any() or (high != known.high).any())

    # Claims

    def _bound_claim(self, claim: Gate) -> bool:
        """Return whether a claim equals its true value in the integers, given that the two are congruent.

        `_residues` establishes that they are. A claim of one cell for each result takes its interval from the true
        value's. Digits have theirs from range checks, and must not spell a number that is a whole field away.
        """
        true = self._true_value(claim)
        if claim.kind != "layer":
            return self._equate(claim.cells, true)
        places = self._of(claim.operands[1])
        if np.any(places.low != places.high):
            return False
        if places.low.tolist() == [1]:
            return self._equate(claim.cells[..., 0], true)
        spelt = _image("sum", [_image("mul", [self._of(claim.cells), places])])
        return bool((_fits(spelt) & _fits(true)).all())

    def _equate(self, cells: Array, true: Bounds) -> bool:
        self._tighten(cells, true)
        return bool(_fits(true).all())

    def _true_value(self, claim: Gate) -> Bounds:
        """Bound the product or the rows that a claim is about."""
        first, last = (self._extremes(claim.operands[at]) for at in (0, -1))
        matrices = [self._matrices[at] for at in claim.matrices]
        if claim.kind == "rows":
            return Bounds(*(np.array([int(end)], object) for end in (matrices[0].min(), matrices[0].max())))
        if claim.kind == "matmul":
            return Bounds(*(end * claim.operands[0].shape[-1] for end in _image("mul", [first, last])))
        weights, bias = matrices
        if len(weights) * max(-int(weights.min()), int(weights.max())) >= 2**63:
            weights = weights.astype(object)
        kind = np.result_type(weights, np.int64)
        gains, losses = (side(weights, 0).sum(0, kind).astype(object) for side in (np.maximum, np.minimum))
        low, high = first.low * gains + first.high * losses, first.high * gains + first.low * losses
        return Bounds(low + bias.astype(object), high + bias.astype(object))

    def _is_challenged(self, claim: Gate) -> bool:
        """Return whether the residues of some challenge are 0, which makes the claim congruent to its true value.

        The claim stands in a column that is committed before the challenge, and its operands depend on no challenge. So
        each row's error is fixed first, and its product with a random r is 0 by a chance of at most 2^-128.
        """
        for challenge in (gate for gate in self._wiring.gates if gate.kind == "challenge"):
            with suppress(KeyError):
                return self._is_zero(self._residues(claim, challenge.cells))
        return False

    def _residues(self, claim: Gate, r: Array) -> Array:
        """Find the cells that hold (claim - true value) . r for each row. Raise KeyError if the part has none."""
        x, folded = claim.operands[0], [self._foldings[_key("folded", r), at] for at in claim.matrices]
        if claim.kind == "layer":
            claimed = self._dot(self._dot(claim.cells.swapaxes(1, 2), r), claim.operands[1])
            true = self._result("add", self._dot(x, folded[0]), folded[1])
        elif claim.kind == "matmul":
            claimed, true = (
                self._dot(claim.cells, r),
                self._dot(x, self._dot(claim.operands[1], r)[..., None, :]),
            )
        else:
            claimed, true = self._dot(claim.cells, r), self._entry(folded[0], x)
        if claimed.shape != true.shape:
            raise KeyError(claim.kind)
        return self._result("sub", claimed, true)

    # Packed sums

    def find_lanes(self) -> None:
        """Work out the lanes of each cell that claims to hold packed sums. A copy has the lanes of its original."""
        for gate in self._wiring.gates:
            if gate.kind == "add" and gate.lane_bits:
                self.lanes[gate.run] = self._lanes_of(gate)
            elif gate.kind == "copy":
                self.lanes[gate.run] = self.lanes[np.ravel(gate.operands[0])]

    def _lanes_of(self, addition: Gate) -> Lanes | None:
        """Bound the lanes of dot(x, weights) + bias, or return None unless the weights and the bias are constants.

        The constants are taken apart again into signed lanes, the lowest first. A lane's sum is largest where x is at its
        most for each positive weight and at its least for each negative one, and smallest the other way round.
        """
        total, bias = addition.operands
        bits = addition.lane_bits
        half = 2 ** (bits - 1)
        product = self._by_cells.get(_key("dot", total)) or self._by_cells[_key("mul", total)]
        x, weights = (cells if product.kind == "dot" else cells[..., None] for cells in product.operands)
        if np.any(self._span(weights)) or np.any(self._span(bias)):
            return None
        least, most = self.low[x].min(), self.high[x].max()
        low = high = 0
        remaining = [self.low[weights], self.low[bias]]
        while any(np.any(packed) for packed in remaining):
            factors, addends = ((packed + half) % 2**bits - half for packed in remaining)
            gains, losses = (side(factors, 0).sum(-1) for side in (np.maximum, np.minimum))
            low = min(low, (addends + least * gains + most * losses).min())
            high = max(high, (addends + most * gains + least * losses).max())
            remaining = [(packed - lane) >> bits for packed, lane in zip(remaining, (factors, addends))]
        return Lanes(bits, low, high)

    def _keeps_lanes_apart(self, hint: Gate, rest: Array) -> bool:
        """Return whether digits that unpack sums must give each lane's own sum.

        The digits within a lane spell a claim between 0 and that lane's top. The claims and the true sums make up the
        same cell. If no claim can differ from its sum by 2^bits or more, each equals its sum, from the lowest lane up.
        """
        if not (bits := hint.lane_bits):
            return True
        digits = hint.cells
        tops = Counter({0: self.high[rest].max()})
        for at, weight in enumerate(self.low[hint.operands[1]]):
            lane = (weight.bit_length() - 1) // bits
            if weight % 2 ** (lane * bits):
                return False
            tops[lane] += (weight >> lane * bits) * self.high[digits[..., at]].max()
        cannot_carry = all(
            x is not None and x.bits == bits and max(x.high, max(tops.values()) - x.low) < 2**bits
            for x in set(self.lanes[np.ravel(hint.operands[0])])
        )
        return cannot_carry and self._at_least(rest, 0) and self._at_least(digits, 0)

    # Determined

    def is_pinned(self, hint: Gate) -> bool:
        """Return whether the part has gates and intervals that leave this hint at most one value."""
        try:
            return self._has_checks(cast(Hint, hint.kind), hint)
        except KeyError:  # a gate that the argument needs is missing
            return False

    def _has_checks(self, kind: Hint, hint: Gate) -> bool:
        own = hint.cells
        if self._in_field[hint.first] and kind != "copy":  # the other arguments are about integers
            return False
        x = hint.operands[0]
        match kind:
            case "digits":  # x = rest + sum(digit * weight), in a positional system
                weights = hint.operands[1]
                if len(weights) > 1:
                    rest = self._result("sub", x, self._result("dot", own, weights))
                else:
                    rest = self._result("sub", x, self._result("mul", own[..., 0], weights[0]))
                return self._is_positional(rest, own, weights) and self._keeps_lanes_apart(hint, rest)
            case "copy":  # x - copy = 0
                return self._is_zero(self._result("sub", x, own))
            case "quotient":  # 0 <= x - q*b < b
                divisor = hint.operands[1]
                rest = self._result("sub", x, self._result("mul", own, divisor))
                return self._at_least(rest, 0) and self._at_least(self._result("sub", divisor, rest), 1)
            case "root":  # 0 <= x - r*r <= 2r
                rest = self._result("sub", x, self._result("mul", own, own))
                room = self._result("sub", self._result("add", own, own), rest)
                return self._at_least(rest, 0) and self._at_least(room, 0)
            case "maximum":  # no gap is negative, and one is 0 since their product is
                gaps = self._result("sub", own[..., None], x)
                return self._at_least(gaps, 0) and self._is_zero(self._result("product", gaps))
            case "layer":  # the challenge gives the sum, and several digits are in a positional system
                digits, places = hint.cells, hint.operands[1]
                is_unique = self.low[places[0]] == 1 and self._is_positional(
                    digits[..., 0], digits[..., 1:], places[1:]
                )
                return is_unique and self._is_challenged(hint)
            case "rows":  # the lookup may be in a longer table, in which the folded rows repeat
                is_inside = (self._of(x).high < len(self._matrices[hint.matrices[0]])).all()
                return bool(is_inside) and self._is_challenged(hint)
            case "matmul":
                return self._is_challenged(hint)
        assert_never(kind)

    def _is_positional(self, rest: Array, digits: Array, weights: Array) -> bool:
        """Return whether each weight is a constant that exceeds all that the digits below it can differ by.

        Then two sets of digits for one number cannot differ: the highest digit that did would outweigh all below it.
        """
        reach = self._span(rest)
        for at, weight in enumerate(weights):
            if self.low[weight] != self.high[weight] or not np.all(reach < self.low[weight]):
                return False
            reach = reach + self.low[weight] * self._span(digits[..., at])
        return bool(np.all(reach < FIELD))

    # Questions about cells

    def _of(self, cells: Array) -> Bounds:
        return Bounds(self.low[np.atleast_1d(cells)], self.high[np.atleast_1d(cells)])

    def _result(self, kind: Computed, *operands: Array) -> Array:
        """Return the cells of the gate of this kind on exactly these operands. Raise KeyError if there is none."""
        return self._by_operands[_key(kind, *operands)].cells

    def _dot(self, a: Array, b: Array) -> Array:
        """Do the same for a dot product, which is a `mul` if it has one term."""
        if a.shape[-1] != b.shape[-1]:
            raise KeyError("dot")
        return self._result("dot", a, b) if a.shape[-1] > 1 else self._result("mul", a[..., 0], b[..., 0])

    def _entry(self, entries: Array, index: Array) -> Array:
        """Do the same for a lookup in these entries, which may be repeated in a longer table."""
        lengths = (len(gate.operands[0]) for gate in self._computed if gate.kind == "lookup")
        for length in sorted(n for n in set(lengths) if n >= len(entries)):
            with suppress(KeyError):
                return self._result("lookup", np.resize(entries, length), index)
        raise KeyError("lookup")

    def _extremes(self, cells: Array) -> Bounds:
        """Return one interval that holds all of these cells."""
        low, high = self._of(np.flatnonzero(np.bincount(np.ravel(cells))))
        return Bounds(low.min(keepdims=True), high.max(keepdims=True))

    def _span(self, cells: Array) -> Array:
        low, high = self._of(cells)
        return np.asarray(high - low)

    def _at_least(self, cells: Array, least: int) -> bool:
        return bool((self._of(cells).low >= least).all())

    def _is_zero(self, cells: Array) -> bool:
        return not any(end.any() for end in self._of(cells))


def _image(kind: Computed, operands: list[Bounds]) -> Bounds:
    """Return the interval of a gate's exact result in the integers, given those of its operands."""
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
        case "dot" if _is_layer(a, b):  # the same as the next case, only quicker
            gains, losses = (side(b.low, 0).sum(-1, keepdims=True) for side in (np.maximum, np.minimum))
            low, high = (end[..., :1] for end in a)
            return _image("sum", [Bounds(low * gains + high * losses, high * gains + low * losses)])
        case "dot":
            return _image("sum", [_image("mul", operands)])
        case "lookup":  # any entry that the index can reach
            reached = slice(b.low.min(), b.high.max() + 1)
            return Bounds(a.low[reached].min(keepdims=True), a.high[reached].max(keepdims=True))
        case "product":
            raise Unsound("a product of many cells has no bounds")
    assert_never(kind)


def _is_layer(a: Bounds, b: Bounds) -> bool:
    """Return whether b is constant, and all terms of a row of a have one interval."""
    is_constant = a.low.shape[-1] == b.low.shape[-1] and np.array_equal(*b)
    return is_constant and all((end == end[..., :1]).all() for end in a)


def _fits(bounds: Bounds) -> Array:
    return np.asarray((bounds.low > -HALF) & (bounds.high < HALF))


def _key(kind: str, *operands: Array) -> Hashable:
    return kind, *((np.shape(cells), np.asarray(cells, np.int64).tobytes()) for cells in operands)
