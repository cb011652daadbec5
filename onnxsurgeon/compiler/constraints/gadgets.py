"""The gadgets: for each integer operation, the gates that force a prover to compute it.

Gates can add, multiply and look up. They cannot divide, round or compare. For those the prover supplies the result
as a *hint*, and gates check a relation that only the right result satisfies. Each docstring below says what the prover
supplies, what is checked, and why that leaves no choice.

Those arguments are about integers, while gates compute in a field. They hold because no value wraps round the field,
which the checker establishes for every part. It also establishes each argument again, from the gates alone. A gadget
uses a tensor's bounds only to size its range checks, so wrong bounds cannot make a false result provable.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import assert_never

import numpy as np

from onnxsurgeon.compiler.constraints import challenges
from onnxsurgeon.compiler.constraints.gates import flat
from onnxsurgeon.compiler.constraints.noise import PER_COLUMN, SHORTEST_TABLE
from onnxsurgeon.compiler.constraints.packing import Packing, packing_of
from onnxsurgeon.compiler.constraints.writer import GateWriter
from onnxsurgeon.compiler.ir.program import Array, Tensor

# A cell that must be 0 can be published instead of looked up, but each public value lengthens the proof.
FEW_ZEROS = 64  # are worth publishing in a part that has lookups anyway
MOST_ZEROS = 4096  # are worth publishing in a part that then needs no lookup, which about halves its time
ENTRY_SLOTS = (
    1 / 4
)  # A table's entry costs about as much as this many slots, since it may fill a further block.

CellsOf = Callable[[Tensor], Array]  # gives the cells that hold a tensor


class Gadgets(GateWriter):
    """Writes the gadgets of one part. Range checks are collected, and become lookups only in `close`.

    A *limb* is a piece of a number that is short enough to be checked by one lookup. It has at most `limb` bits.
    """

    def __init__(self, limb: int) -> None:
        super().__init__()
        assert 2**limb >= SHORTEST_TABLE
        self.limb = limb
        self._ranges: list[tuple[Array, int]] = []  # cells and a count, for 0 <= cell < count
        self._moved_indices: dict[Hashable, Array] = {}
        self._hosts: dict[int, Array] = {}  # public tables that serve for range checks too, by their lengths
        self._gaps: dict[
            Hashable, Array
        ] = {}  # by a maximum and its operand, which a softmax subtracts again
        self._unchecked_signs: dict[Hashable, tuple[Array, int]] = {}  # gaps, unless a shift has checked them

    def operation(self, y: Tensor, cells_of: CellsOf) -> Array:
        """Constrain a tensor to be the result of its operation, and return its cells."""
        operands = y.operands
        match y.op:
            case "input":
                return self.between(self.gate("secret", [], y.shape), y.low, y.high)
            case "within":
                return self.between(cells_of(operands[0]), y.low, y.high)
            case "constant":
                return self.deferred(y.shape, lambda: y.elements)
            case "take":
                return np.asarray(flat(list(map(cells_of, operands)))[y.elements])
            case "add" | "sub" | "mul":
                a, b = map(cells_of, operands)
                gaps = self._gaps.get(_key(a, b)) if y.op == "sub" else None
                return self.pair(y.op, a, b) if gaps is None else gaps
            case "sum":
                return self.reduce("sum", cells_of(operands[0]))
            case "maximum":
                return self.maximum(cells_of(operands[0]), operands[0].high - operands[0].low)
            case "norm":
                x = cells_of(operands[0])
                return self.root(self.reduce("dot", x, x), y.high)
            case "matmul" if y.is_challenged:
                return self.claimed(
                    *challenges.product(self, cells_of(operands[0]), cells_of(operands[1]), y.shape)
                )
            case "affine":
                return self.challenged_layer(y, cells_of, [(0, 0)])[..., 0]
            case "linear" if y.is_challenged:
                return self.challenged_rounding(y, cells_of)
            case "lookup" if y.is_challenged:
                return self.challenged_rows(operands[0].stored, cells_of(operands[1]))
            case "matmul":
                a, b = map(cells_of, operands)
                return self.reduce("dot", a[..., None, :], b.swapaxes(-1, -2)[..., None, :, :])
            case "linear":
                packing = packing_of(y)
                return self.unpack(y, self.packed_sums(y, cells_of, packing), packing)
            case "sums":
                return self.packed_sums(y, cells_of, packing_of(y))
            case "shift" if operands[0].op == "sums":
                return self.unpack(y, cells_of(operands[0]), packing_of(operands[0]))
            case "shift":
                return self.shift(cells_of(operands[0]), y.shift, y.width, y.least_bits)
            case "lookup" if len(operands[0].shape) == 2:
                return self.lookup_rows(y, cells_of)
            case "lookup":
                return self.lookup(cells_of(operands[0]), cells_of(operands[1]), operands[0].is_public)
            case "quotient":
                return self.quotient(cells_of(operands[0]), cells_of(operands[1]), y.width, operands[1].high)
            case "root":
                return self.root(cells_of(operands[0]), y.high)
        assert_never(y.op)

    # Hints

    def fields(
        self,
        x: Array,
        spans: Sequence[tuple[int, int]],
        wanted: bool = True,
        rounded_off: int = 0,
        lane_bits: int = 0,
    ) -> Array:
        """Split x into bit fields, and return them along a new last axis. Every rounding and comparison ends up here.

        `spans` gives the first bit and the width of each field, and all widths are equal. The `rounded_off` bits below
        each field may be anything, and all other bits of x must be 0. So x >> s, in w bits, is the span (s, w) with s
        bits rounded off. If the fields are not `wanted`, only the checks are written.

        Both the fields and the rounded-off bits are cut into limbs, of which the lowest starts at bit 0.
        The prover supplies each limb d[i] but the lowest. Gates compute that as d[0] = x - sum(d[i] * 2^start[i]).
        The circuit checks 0 <= d[i] < 2^width[i] for every limb, the lowest too.
        The limbs do not overlap, so they are pieces of x's binary representation, and x has only one.
        """
        limbs: list[tuple[int, int]] = []
        limbs_of_fields = []
        for start, width in spans:
            limbs += self._limbs(start - rounded_off, rounded_off)
            own = self._limbs(start, width)
            limbs_of_fields.append(range(len(limbs), len(limbs) + len(own)))
            limbs += own
        starts, widths = zip(*limbs)
        digits = x[..., None]
        if len(limbs) > 1:
            weights = self.numbers(*(2**start for start in starts[1:]))
            hints = self.gate("digits", [x, weights], (*x.shape, len(weights)), lane_bits=lane_bits)
            lowest = self.pair("sub", x, self.reduce("dot", hints, weights))
            digits = np.concatenate([lowest[..., None], hints], -1)
        self._ranges += [(digits[..., at], 2**width) for at, width in enumerate(widths)]
        pieces = digits[..., np.array(limbs_of_fields)]
        return self._joined(pieces) if wanted else pieces[..., 0]

    def shift(self, x: Array, bits: int, width: int, least_bits: int = 0) -> Array:
        """Constrain y = x >> bits, with 0 <= y < 2^width.

        x is first doubled until the bits that are rounded off are whole limbs, and at least `least_bits`. That takes one
        slot, where a short limb takes two more or a table of its own, and it makes the wiring of most roundings alike.
        """
        is_gaps = self._unchecked_signs.pop(_key(x), None) is not None
        padding = max(-bits % self.limb, least_bits - bits)
        if padding or is_gaps:  # A softmax's shift is whole only by chance.
            x = self.pair("mul", x, self.numbers(2**padding)[0])
        return self.fields(x, [(bits + padding, width)], rounded_off=bits + padding)

    def _joined(self, pieces: Array) -> Array:
        """Return the numbers whose limbs lie along the last axis."""
        if pieces.shape[-1] == 1:
            return pieces[..., 0]
        places = self.numbers(*(2 ** (self.limb * at) for at in range(pieces.shape[-1])))
        return self.reduce("dot", pieces, places)

    def quotient(self, a: Array, b: Array, width: int, highest_divisor: int) -> Array:
        """Constrain q = a // b, with b >= 1 and 0 <= q < 2^width.

        The prover supplies q. The circuit checks q's range, and that 0 <= a - q*b <= b - 1.
        That forces b >= 1. Another q would move the remainder by at least b, and so out of its range.
        """
        quotient = self.pair("quotient", a, b)
        self.below(quotient, 2**width)
        rest = self.pair("sub", a, self.pair("mul", quotient, b))
        self.not_negative(rest, highest_divisor)
        room = self.pair("sub", b, rest)
        self.not_negative(self.pair("sub", room, self.numbers(1)[0]), highest_divisor)
        return quotient

    def root(self, x: Array, highest: int) -> Array:
        """Constrain r to be the square root of x, rounded down, where r is known not to exceed `highest`.

        The prover supplies r. The circuit checks r >= 0, and that 0 <= x - r*r <= 2r.
        That says r^2 <= x < (r + 1)^2, which holds for one r if x >= 0, and for none otherwise.
        """
        root = self.gate("root", [x], x.shape)
        self.not_negative(root, highest)
        rest = self.pair("sub", x, self.pair("mul", root, root))
        self.not_negative(rest, 2 * highest)
        self.not_negative(self.pair("sub", self.pair("add", root, root), rest), 2 * highest)
        return root

    def maximum(self, x: Array, span: int) -> Array:
        """Constrain m to be the largest element along the last axis, where no two elements differ by more than `span`.

        The prover supplies m. The circuit checks that no gap m - x[i] is negative, and that the gaps' product is 0.
        So m is at least every element. It also equals one, since in a field a product is 0 only if a factor is.
        """
        top = self.gate("maximum", [x], x.shape[:-1])[..., None]
        gaps = self.pair("sub", top, x)
        self._gaps[_key(top, x)] = gaps
        self._unchecked_signs[_key(gaps)] = gaps, span
        self.below(self.reduce("product", gaps), 1)
        return top

    def copy(self, x: Array) -> Array:
        """Return x in cells that the prover supplies. The circuit checks that the difference is 0.

        Only supplied cells can stand in a committed column. Also, a gate that reads a copy need not wait for x.
        """
        twin = self.gate("copy", [x], np.shape(x))
        self.below(self.pair("sub", x, twin), 1)
        return twin

    # Products with packed weights

    def packed_sums(self, layer: Tensor, cells_of: CellsOf, packing: Packing) -> Array:
        """Compute x @ weights + bias, with the sums of several columns side by side in the lanes of each cell.

        The prover supplies nothing. A constant holds sum(w[j] * 2^(j * bits)) for neighbouring columns j, and the bias
        is packed likewise. By linearity, one dot product then gives sum(s[j] * 2^(j * bits)) for their sums s[j].
        """
        x, weights, bias = layer.operands
        biases = np.broadcast_to(bias.stored, (*bias.shape[:-1], layer.shape[1]))
        factors = self.deferred(packing.shape(weights.shape)[::-1], lambda: packing.packed(weights.stored).T)
        addends = self.deferred(packing.shape(biases.shape), lambda: packing.packed(biases))
        products = self.reduce("dot", cells_of(x)[:, None], factors)
        return self.gate("add", [products, addends], products.shape, lane_bits=packing.bits)

    def unpack(self, y: Tensor, sums: Array, packing: Packing) -> Array:
        """Constrain y = s >> y.shift for each of the packed sums s, with 0 <= y < 2^y.width.

        The prover supplies the limbs of a claimed sum c[j] for each lane, and `fields` checks that they make up the cell.
        So sum((s[j] - c[j]) * 2^(j * bits)) = 0. The lanes are so wide that |s[j] - c[j]| < 2^bits for any x within
        its bounds. Modulo 2^bits, that forces s[0] = c[0], and so on upwards: no lane can borrow from its neighbour.
        """
        spans = [(lane * packing.bits + y.shift, y.width) for lane in range(packing.lanes)]
        lanes = self.fields(sums, spans, rounded_off=y.shift, lane_bits=packing.bits)
        return lanes.reshape(y.shape[0], -1)[:, : y.shape[1]]

    # Challenged products

    def claimed(self, hints: Array, residues: Array) -> Array:
        """Hold the residues of a challenged product to 0, and return its hints. `challenges` has the argument."""
        self.below(residues, 1)
        return hints

    def challenged_layer(self, y: Tensor, cells_of: CellsOf, limbs: list[tuple[int, int]]) -> Array:
        """Return the digits of a layer's sums, at the first bits of these limbs."""
        x, weights, bias = y.operands
        places = [2**start for start, _ in limbs]
        return self.claimed(*challenges.layer(self, cells_of(x), weights.stored, bias.stored, places))

    def challenged_rounding(self, y: Tensor, cells_of: CellsOf) -> Array:
        """Constrain y = (x @ weights + bias) >> y.shift, with 0 <= y < 2^y.width.

        The prover supplies all limbs of each sum, before the challenge. The circuit checks each limb's range, and the
        challenge shows that they make up the sum. So they are its binary digits.
        """
        rounded_off, kept = self._limbs(0, y.shift), self._limbs(y.shift, y.width)
        digits = self.challenged_layer(y, cells_of, rounded_off + kept)
        self._ranges += [(digits[..., at], 2**width) for at, (_, width) in enumerate(rounded_off + kept)]
        return self._joined(digits[..., len(rounded_off) :])

    def challenged_rows(self, table: Array, index: Array) -> Array:
        """Constrain y = table[index] for a public matrix.

        If the folded table is nearly as long as that of a limb, it is repeated to that length and takes its place.
        """
        is_host = 2 ** (self.limb - 1) < len(table) <= 2**self.limb
        rows, residues, entries = challenges.rows(
            self, table, index, 2**self.limb if is_host else max(len(table), SHORTEST_TABLE)
        )
        if len(entries) > len(table):
            self.below(index, len(table))
        if is_host:
            self._hosts[len(entries)] = entries
        return self.claimed(rows, residues)

    # Lookups

    def lookup(self, table: Array, index: Array, is_public: bool) -> Array:
        """Constrain 0 <= index < len(table), and return table[index].

        There is no hint: ezkl's lookup argument shows that the pair of index and result is a row of the table. Random
        lookups need SHORTEST_TABLE entries, so a shorter table is repeated, and its index is range-checked separately.
        A public table of a whole limb serves for the part's range checks too.
        """
        if len(table) > 1 and not is_public:
            return self._lookup_in_secrets(table, index)
        if len(table) < SHORTEST_TABLE:
            self.below(index, len(table))
            if len(table) == 1:
                return np.broadcast_to(table[0], np.shape(index))
            table = np.resize(table, SHORTEST_TABLE)
        elif len(table) == 2**self.limb:
            self._hosts.setdefault(len(table), table)
        return self.gate("lookup", [table, index], np.shape(index))

    def lookup_rows(self, y: Tensor, cells_of: CellsOf) -> Array:
        """Constrain y = table[index], for a constant matrix without negative entries.

        Each row is packed into a few cells, and each of those is looked up with the same index. The prover supplies the
        limbs of the entries, and `fields` checks them. Every entry fits into its lane, so the fields are the entries.
        """
        table, index = y.operands
        bits = max(table.high.bit_length(), 1)
        packing = Packing.of(table.shape[1], bits)
        tables = self.deferred(packing.shape(table.shape)[::-1], lambda: packing.packed(table.stored).T)
        found = np.stack([self.lookup(cells, cells_of(index), table.is_public) for cells in tables], -1)
        lanes = self.fields(found, [(lane * packing.bits, bits) for lane in range(packing.lanes)])
        return lanes.reshape(index.size, -1)[:, : table.shape[1]]

    def _lookup_in_secrets(self, table: Array, index: Array) -> Array:
        """A proof can reveal the entries that random lookups read, so zeros stand before weights and computed entries.

        The index is moved past those zeros, and is checked not to be negative so that it cannot reach them.
        """
        if (key := _key(index)) not in self._moved_indices:
            self.not_negative(index, len(table) - 1)
            # This adds by subtracting, because the checker carries bounds backwards only through differences.
            self._moved_indices[key] = self.pair("sub", index, self.numbers(-SHORTEST_TABLE)[0])
        padded = flat([np.repeat(self.zero, SHORTEST_TABLE), table])
        return self.gate("lookup", [padded, self._moved_indices[key]], np.shape(index))

    # Range checks

    def below(self, x: Array, count: int) -> None:
        """Constrain 0 <= x < count.

        A range of one limb is left to `close`. For a longer one, the prover supplies x's limbs, which shows that
        0 <= x < 2^k for the next power of two. Unless that is `count`, the same is shown for count - 1 - x.
        """
        if count <= 2**self.limb:
            self._ranges.append((x, count))
            return
        self.fields(x, [(0, (count - 1).bit_length())], wanted=False)
        if count & (count - 1):
            self.below(self.pair("sub", self.constant(count - 1), x), 2 ** (count - 1).bit_length())

    def between(self, x: Array, low: int, high: int) -> Array:
        """Constrain low <= x <= high, and return x."""
        self.below(self.pair("sub", x, self.constant(low)) if low else x, high - low + 1)
        return x

    def not_negative(self, x: Array, high: int) -> None:
        """Constrain x >= 0, where an honest x is at most `high`.

        A field has no sign, so this is a range check, and a negative x is a huge element that fails it. The range is
        rounded up to whole limbs, which cost no more, and vary less between parts.
        """
        self.below(x, 2 ** (self.limb * math.ceil(max(high, 1).bit_length() / self.limb)))

    def check_signs(self) -> None:
        """Write the checks that gaps to a maximum are not negative, for those that no later gadget has shown it of."""
        while self._unchecked_signs:
            self.not_negative(*self._unchecked_signs.popitem()[1])

    @property
    def range_slots(self) -> int:
        """The most slots that `close` will take. Without a table of its own, a range takes three for each cell."""
        tables = self.range_tables
        return sum(np.size(cells) * (1 if count in tables else 3) for cells, count in self._ranges)

    @property
    def range_tables(self) -> frozenset[int]:
        """The lengths of the tables that `close` may need, in a part that has a table of a whole limb anyway."""
        sizes = Counter[int]()
        for cells, count in self._ranges:
            sizes[count] += np.size(cells)
        own = (count if _earns_a_table(count, sizes[count]) else 2**self.limb for count in sizes)
        return frozenset([*own, *self._hosts])

    def is_host(self, table: Array) -> bool:
        """Whether these cells are a table that serves for range checks too."""
        return self._hosts.get(len(table)) is table

    def close(self, room: int) -> Array:
        """Write the collected range checks, and return the cells that the verifier must see to be 0.

        To show 0 <= x < count, x is looked up in a table of `count` zeros. If that table would be too short for random
        lookups, or would serve too few cells, x and count - 1 - x are both looked up in the longest such table, so that
        neither is negative. Cells that must be 0 need no random lookups, and are looked up in a table of one entry. They
        are published instead, if there are few enough of them and fewer than `room`.
        """
        self.check_signs()
        zero, unchecked = self.zero, np.iinfo(np.int64).max
        # For each cell, the smallest count that a gadget needs, and the smallest that some lookup already shows.
        needed, shown = (np.full(self.cell_count, unchecked) for _ in range(2))
        for cells, count in self._ranges:
            needed[cells] = np.minimum(needed[cells], count)
        for table, index in (gate.operands for gate in self.gates if gate.kind == "lookup"):
            shown[index] = np.minimum(shown[index], len(table))

        # A count of 1 means that the cell is 0. Published cells, and those that a lookup shows, need nothing more.
        has_lookups = (shown != unchecked).any() or ((needed > 1) & (needed != unchecked)).any()
        zeros = np.flatnonzero(needed == 1)
        zeros = zeros if len(zeros) < min(room, FEW_ZEROS if has_lookups else MOST_ZEROS) else zeros[:0]
        needed[shown <= needed] = needed[zeros] = unchecked

        # Every other cell is looked up once, for its smallest count. The wiring must not depend on which short
        # ranges are equal, so each gadget's range keeps its place and gets a constant of its own.
        sizes = dict(zip(*(x.tolist() for x in np.unique(needed[needed != unchecked], return_counts=True))))
        longest = max([SHORTEST_TABLE, *sizes])
        indices: dict[int, list[Array]] = defaultdict(list)  # by the length of their table
        short: list[tuple[Array, int]] = []
        for cells, count in self._ranges:
            if (own := _distinct(np.extract(needed[cells] == count, cells))).size:
                needed[own] = unchecked
                if count == longest or _earns_a_table(count, sizes[count]):
                    indices[count].append(own)
                else:
                    short.append((own, count))
        if short:
            cells = flat([own for own, _ in short])
            tops = self.numbers(*(count - 1 for _, count in short))
            mirrored = self.pair("sub", np.repeat(tops, [len(own) for own, _ in short]), cells)
            indices[longest] += [cells[shown[cells] == unchecked], mirrored]
        for count, pieces in indices.items():
            table = self._hosts.get(count, np.repeat(zero, count))
            self.gate("lookup", [table, index := flat(pieces)], index.shape)
        return zeros

    def _limbs(self, start: int, width: int) -> list[tuple[int, int]]:
        """Cut a run of bits into limbs, each given by its first bit and its width."""
        return [(start + at, min(self.limb, width - at)) for at in range(0, width, self.limb)]


def _earns_a_table(count: int, cells: int) -> bool:
    """Whether a table of its own costs a range less than two more slots for each of its cells."""
    return count == 1 or (count >= SHORTEST_TABLE and 2 * cells > 2 * PER_COLUMN + ENTRY_SLOTS * count)


def _distinct(cells: Array) -> Array:
    """Return the cells in order and each once. np.unique hashes them, which takes many times as long."""
    ordered = np.sort(cells)
    return np.asarray(ordered[np.diff(ordered, prepend=-1) > 0])


def _key(*arrays: Array) -> Hashable:
    return tuple((np.shape(cells), np.asarray(cells).tobytes()) for cells in arrays)
