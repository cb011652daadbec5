"""Writes gates: the hints that stand in for divisions, roots and maxima, each with the checks that pin it."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from onnxsurgeon.compiler.constraints.gates import HINTS, Gate, Kind, flat
from onnxsurgeon.compiler.constraints.noise import SHORTEST_TABLE
from onnxsurgeon.compiler.ir.program import Array, Shape

FEW_ZEROS, MOST_ZEROS = 64, 4096  # that a part publishes; each lengthens its proof


class Gadgets:
    """A range of more than `limb` bits is checked in pieces of that many."""

    def __init__(self, limb: int) -> None:
        assert 2**limb >= SHORTEST_TABLE
        self.limb = limb
        self.gates: list[Gate] = []
        self.constants: list[Callable[[], Array]] = []  # a part is often built only to be measured
        self._ranges: list[tuple[Array, int]] = []
        self._padded_tables: dict[bytes, Array] = {}

    @property
    def cell_count(self) -> int:
        return self.gates[-1].run.stop if self.gates else 0

    @property
    def range_slots(self) -> int:
        return sum(np.size(cells) * (3 if count < SHORTEST_TABLE else 1) for cells, count in self._ranges)

    @property
    def range_tables(self) -> frozenset[int]:
        return frozenset(count if count >= SHORTEST_TABLE else 2**self.limb for _, count in self._ranges)

    def gate(self, kind: Kind, operands: Sequence[Array], shape: Shape, lane_bits: int = 0) -> Array:
        self.gates.append(Gate(kind, tuple(map(np.asarray, operands)), self.cell_count, shape, lane_bits))
        return self.gates[-1].cells

    def constant(self, elements: Array | int) -> Array:
        return self.deferred(np.shape(elements), lambda: np.asarray(elements))

    def deferred(self, shape: Shape, compute: Callable[[], Array]) -> Array:
        self.constants.append(compute)
        return self.gate("constant", [], shape)

    def numbers(self, *elements: int) -> Array:
        """In new cells, even if others hold the same. Chance must not change a part's shape."""
        return self.constant(np.array(elements, object))

    def pair(self, kind: Kind, a: Array, b: Array) -> Array:
        return self.gate(kind, [a, b], np.broadcast_shapes(np.shape(a), np.shape(b)))

    def reduce(self, kind: Kind, *operands: Array) -> Array:
        *shape, terms = np.broadcast_shapes(*(x.shape for x in operands))
        if kind == "dot" and terms == 1:
            return self.pair("mul", *(x[..., 0] for x in operands))
        return self.gate(kind, operands, tuple(shape))

    def lookup(self, table: Array, index: Array, filler: int = 0) -> Array:
        """Constrain 0 <= index < len(table), and return table[index].

        `filler` is a number within the bounds of the table's entries. It pads a table that is not constant.
        """
        if len(table) > 1 and not self._kinds(table) <= {"constant"}:
            return self._lookup_in_secrets(table, index, filler)
        if len(table) < SHORTEST_TABLE:
            self.below(index, len(table))
            if len(table) == 1:
                return np.broadcast_to(table[0], np.shape(index))
            table = np.resize(table, SHORTEST_TABLE)
        return self.gate("lookup", [table, index], np.shape(index))

    def copy(self, x: Array) -> Array:
        """As a hint, which can stand in a committed column, and on which no gate has to wait."""
        twin = self.gate("copy", [x], np.shape(x))
        self._ranges.append((self.pair("sub", x, twin), 1))
        return twin

    def below(self, x: Array, count: int) -> None:
        """0 <= x < count."""
        if count <= 2**self.limb:
            self._ranges.append((x, count))
            return
        self.fields(x, [(0, (count - 1).bit_length())], wanted=False)
        if count & (count - 1):
            self.below(self.pair("sub", self.constant(count - 1), x), 2 ** (count - 1).bit_length())

    def between(self, x: Array, low: int, high: int) -> None:
        self.below(self.pair("sub", x, self.constant(low)) if low else x, high - low + 1)

    def not_negative(self, x: Array, high: int) -> None:
        """For an x that is known to stay at or below `high`. Whole limbs cost no more, and vary less between parts."""
        self.below(x, 2 ** (self.limb * math.ceil(max(high, 1).bit_length() / self.limb)))

    def fields(
        self,
        x: Array,
        spans: Sequence[tuple[int, int]],
        wanted: bool = True,
        rounded_off: int = 0,
        lane_bits: int = 0,
    ) -> Array:
        """The bit fields of x, given by first bit and width, along a new last axis. All other bits must be 0.

        The `rounded_off` bits below each field may be anything. All fields have one width.
        """
        limbs, of_fields = [], []
        for start, width in spans:
            limbs += self._limbs(start - rounded_off, rounded_off)
            own = self._limbs(start, width)
            of_fields.append(range(len(limbs), len(limbs) + len(own)))
            limbs += own
        starts, widths = zip(*limbs)
        if len(limbs) == 1:
            digits = x[..., None]
        else:  # the lowest limb is what the others leave, and needs no hint
            weights = self.numbers(*(2**start for start in starts[1:]))
            hints = self.gate("digits", [x, weights], (*x.shape, len(weights)), lane_bits)
            digits = np.concatenate(
                [self.pair("sub", x, self.reduce("dot", hints, weights))[..., None], hints], -1
            )
        self._ranges += [(digits[..., at], 2**width) for at, width in enumerate(widths)]
        pieces = digits[..., np.array(of_fields)]
        if not wanted or pieces.shape[-1] == 1:
            return pieces[..., 0]
        return self.reduce(
            "dot", pieces, self.numbers(*(2 ** (self.limb * at) for at in range(pieces.shape[-1])))
        )

    def quotient(self, a: Array, b: Array, width: int, highest_divisor: int) -> Array:
        quotient = self.pair("quotient", a, b)
        self.below(quotient, 2**width)
        rest = self.pair("sub", a, self.pair("mul", quotient, b))
        self.not_negative(rest, highest_divisor)
        room = self.pair("sub", b, rest)
        self.not_negative(self.pair("sub", room, self.numbers(1)[0]), highest_divisor)
        return quotient

    def root(self, x: Array, highest: int) -> Array:
        root = self.gate("root", [x], x.shape)
        self.not_negative(root, highest)
        rest = self.pair("sub", x, self.pair("mul", root, root))
        self.not_negative(rest, 2 * highest)
        self.not_negative(self.pair("sub", self.pair("add", root, root), rest), 2 * highest)
        return root

    def maximum(self, x: Array, span: int) -> Array:
        """No gap to it is negative, and their product is 0."""
        top = self.gate("maximum", [x], x.shape[:-1])[..., None]
        gaps = self.pair("sub", top, x)
        self.not_negative(gaps, span)
        self._ranges.append((self.reduce("product", gaps), 1))
        return top

    def is_hint(self, cells: Array) -> bool:
        """Whether the prover supplies them all, and each only once."""
        return self._kinds(cells) <= {"secret", *HINTS} and np.unique(cells).size == np.size(cells)

    def close(self, room: int) -> Array:
        """Look every range up in a table of that many zeros, unless a lookup of the same cell already shows it.

        Cells that must be 0 are published instead, if they are few. A part that needs no lookup at all is proved in
        about half the time, which is worth more of them. Returns those cells; ezkl needs at least one.
        """
        zero, unchecked = self.numbers(0), np.iinfo(np.int64).max
        needed, shown = (np.full(self.cell_count, unchecked) for _ in range(2))
        for cells, count in self._ranges:
            needed[cells] = np.minimum(needed[cells], count)
        for table, index in (gate.operands for gate in self.gates if gate.kind == "lookup"):
            shown[index] = np.minimum(shown[index], len(table))
        has_lookups = (shown != unchecked).any() or ((needed > 1) & (needed != unchecked)).any()
        zeros = np.flatnonzero(needed == 1)
        zeros = zeros if len(zeros) < min(room, FEW_ZEROS if has_lookups else MOST_ZEROS) else zeros[:0]
        needed[shown <= needed], needed[zeros] = unchecked, unchecked
        indices: dict[int, list[Array]] = defaultdict(list)
        short: list[tuple[Array, int]] = []
        for cells, count in self._ranges:
            if (own := np.unique(np.extract(needed[cells] == count, cells))).size:
                needed[own] = unchecked
                if count >= SHORTEST_TABLE:
                    indices[count].append(own)
                else:
                    short.append((own, count))
        if short:  # neither x nor count - 1 - x is negative
            cells, tops = flat([own for own, _ in short]), self.numbers(*(count - 1 for _, count in short))
            mirrored = self.pair("sub", np.repeat(tops, [len(own) for own, _ in short]), cells)
            indices[2**self.limb] += [cells[shown[cells] == unchecked], mirrored]
        for count, pieces in indices.items():
            self.lookup(np.repeat(zero, count), flat(pieces))
        return flat([zero, zeros])

    def _lookup_in_secrets(self, table: Array, index: Array, filler: int) -> Array:
        """A proof can reveal the entries that random lookups read, so constants stand before the secret entries.

        The index is moved past those constants, and is checked not to be negative so that it cannot reach them.
        """
        if (key := table.tobytes()) not in self._padded_tables:  # lookups in one table must stay one operator
            self._padded_tables[key] = flat([np.repeat(self.numbers(filler), SHORTEST_TABLE), table])
        self.not_negative(index, len(table) - 1)
        moved = self.pair(
            "sub", index, self.numbers(-SHORTEST_TABLE)[0]
        )  # the checker follows only differences back
        return self.gate("lookup", [self._padded_tables[key], moved], np.shape(index))

    def _kinds(self, cells: Array) -> set[Kind]:
        owners = np.searchsorted([gate.first for gate in self.gates], np.ravel(cells), "right") - 1
        return {self.gates[owner].kind for owner in np.unique(owners)}

    def _limbs(self, start: int, width: int) -> list[tuple[int, int]]:
        return [(start + at, min(self.limb, width - at)) for at in range(0, width, self.limb)]
