"""The checker accepts a challenged product only if the gates hold the whole argument for it."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import refusal
from integer_programs import with_every_claim

from onnxsurgeon.compiler.constraints import challenges
from onnxsurgeon.compiler.constraints.assembly import Assembly
from onnxsurgeon.compiler.constraints.checker import Unsound, check
from onnxsurgeon.compiler.constraints.emit import emit
from onnxsurgeon.compiler.constraints.gates import CLAIMS, SUPPLIED
from onnxsurgeon.compiler.constraints.readback import require_same
from onnxsurgeon.compiler.partition.parts import plans_of_one_part

WEIGHTS, BIAS = np.array([[3, -2], [5, 7], [-1, 4]]), np.array([900, 1000])
UNPINNED, NOT_AS_DRAWN = "could take several values", "not published as the verifier draws it"


@pytest.fixture(scope="module")
def part():
    (found,) = next(plans_of_one_part(with_every_claim()[0], 9)).parts
    assert {gate.kind for gate in found.wiring.gates} >= set(CLAIMS)
    check(found.wiring, found.constants(), found.ranges, matrices=found.matrices)
    return found


def complaint(part, wiring):
    return refusal(Unsound, check, wiring, part.constants(), part.ranges, matrices=part.matrices)


def with_gate(wiring, gate, **changes):
    return replace(wiring, gates=[replace(x, **changes) if x is gate else x for x in wiring.gates])


def check_by_hand(build):
    """Check the gates that `build` writes on a secret matrix of 2 x 3 numbers below 16."""
    assembly = Assembly(9, [])
    gadgets = assembly.gadgets
    build(gadgets, gadgets.between(gadgets.gate("secret", [], (2, 3)), 0, 15))
    return check(assembly.finish([], [], [], [], 1000), assembly.constants(), [], matrices=gadgets.matrices)


def layer(gadgets, x, places=(1,), weights=WEIGHTS):
    return gadgets.claimed(*challenges.layer(gadgets, x, weights, BIAS, list(places)))


def test_each_row_of_each_claim_must_have_its_residue_held_to_zero(part):
    zeros = part.wiring.zeros
    assert len(zeros) == 2 * 4
    for at in range(len(zeros)):
        assert UNPINNED in complaint(part, replace(part.wiring, zeros=np.delete(zeros, at)))


def test_a_residue_that_is_only_small_is_not_enough():
    def build(gadgets, x):
        gadgets.below(challenges.layer(gadgets, x, WEIGHTS, BIAS, [1])[1], 2)

    assert UNPINNED in refusal(Unsound, check_by_hand, build)


def test_no_gate_of_the_argument_may_read_any_other_cell(part):
    wiring, in_field = part.wiring, part.wiring.in_field()
    gates = [x for x in wiring.gates if x.kind in CLAIMS or (x.operands and in_field[x.first])]
    assert len(gates) > 25
    for gate in gates:
        for side, cells in enumerate(gate.operands):
            other = np.where(cells == cells.flat[-1], 1 if cells.flat[-1] == 0 else 0, cells)
            operands = *gate.operands[:side], other, *gate.operands[side + 1 :]
            complaint(part, with_gate(wiring, gate, operands=operands))


@pytest.mark.parametrize("kind", CLAIMS)
def test_an_operand_may_not_depend_on_a_challenge_even_if_it_is_held_to_a_range(kind):
    def build(addend):
        def gates(gadgets, x):
            x = gadgets.between(gadgets.pair("add", x, addend(gadgets)), 0, 15)
            if kind == "layer":
                layer(gadgets, x)
            elif kind == "matmul":
                gadgets.claimed(*challenges.product(gadgets, x, x.T, (2, 2)))
            else:
                gadgets.challenged_rows(np.arange(32).reshape(16, 2), x)

        return gates

    check_by_hand(build(lambda gadgets: gadgets.numbers(0, 0, 0)))
    drawn = build(lambda gadgets: gadgets.gate("challenge", [], (3,)))
    assert "depends on a challenge" in refusal(Unsound, check_by_hand, drawn)


def test_no_result_may_depend_on_a_challenge(part):
    wiring = replace(part.wiring, published=part.wiring.cells_of("folded")[:2])
    assert "a result depends on a field element" in complaint(part, wiring)


def in_digits(places, counts):
    def build(gadgets, x):
        digits = layer(gadgets, x, places)
        for at, count in enumerate(counts):
            if count:
                gadgets.below(digits[..., at], count)

    return build


@pytest.mark.parametrize(
    ("places", "counts", "cause"),
    [
        ([1, 512], [None, 512], "could wrap"),
        ([1, 512], [512, None], "could wrap"),
        ([1, 512, 2**244], [512, 512, 512], "could wrap"),
        ([1, 511], [512, 512], UNPINNED),
        ([1, 512, 2**17], [512, 512, 512], UNPINNED),
        ([0, 512], [512, 512], UNPINNED),
        ([2], [None], "could wrap"),
    ],
)
def test_digits_need_ranges_within_which_they_spell_each_sum_once(places, counts, cause):
    check_by_hand(in_digits([1, 512, 2**243], [512, 512, 512]))
    assert cause in refusal(Unsound, check_by_hand, in_digits(places, counts))


def test_an_exact_layer_has_the_bounds_of_its_sums_and_may_not_wrap():
    def build(depth):
        def gates(gadgets, x):
            for _ in range(depth):
                x = layer(gadgets, x, weights=np.full((x.shape[1], 2), -(2**63)))[..., 0]

        return gates

    facts = check_by_hand(build(1))
    assert {(bias - 45 * 2**63, bias) for bias in BIAS.tolist()} <= set(zip(facts.low, facts.high))
    check_by_hand(build(3))
    assert "could wrap" in refusal(Unsound, check_by_hand, build(4))


def test_an_index_must_stay_within_a_table_whose_folded_rows_repeat():
    def build(entries):
        table = np.arange(2 * entries).reshape(entries, 2)
        return lambda gadgets, x: gadgets.claimed(*challenges.rows(gadgets, table, x, 512)[:2])

    check_by_hand(build(16))
    assert UNPINNED in refusal(Unsound, check_by_hand, build(15))


def test_the_folded_cells_must_be_those_of_the_claims_own_matrices_and_challenge():
    assembly = Assembly(9, [])
    gadgets = assembly.gadgets
    x = gadgets.between(gadgets.gate("secret", [], (2, 3)), 0, 15)
    for weights in WEIGHTS, -WEIGHTS:
        layer(gadgets, x, weights=weights)
    wiring, constants = assembly.finish([], [], [], [], 1000), assembly.constants()
    check(wiring, constants, [], matrices=gadgets.matrices)

    def said(gate, **changes):
        changed = with_gate(wiring, gate, **changes)
        return refusal(Unsound, check, changed, constants, [], matrices=gadgets.matrices)

    first, _, second, _ = (gate for gate in wiring.gates if gate.kind == "folded")
    *_, claim = (gate for gate in wiring.gates if gate.kind == "layer")
    *_, reader = (gate for gate in wiring.gates if gate.kind == "dot" and gate.operands[0] is x)
    assert UNPINNED in said(second, matrices=first.matrices)
    assert UNPINNED in said(claim, matrices=(*first.matrices, claim.matrices[1]))
    assert UNPINNED in said(reader, operands=(x, first.cells))
    assert NOT_AS_DRAWN in said(second, operands=first.operands)


def test_no_challenge_may_stand_between_another_and_its_folded_matrices():
    """The verifier would put the folded weights into the cells of the second challenge."""

    def build(gadgets, x):
        write = gadgets.gate

        def with_a_second_challenge(kind, *arguments, **more):
            cells = write(kind, *arguments, **more)
            if kind == "challenge":
                write(kind, *arguments)
            return cells

        gadgets.gate = with_a_second_challenge
        layer(gadgets, x)

    assert NOT_AS_DRAWN in refusal(Unsound, check_by_hand, build)


@pytest.mark.parametrize("change", [lambda x: x[:-1], lambda x: x[:, :-1], lambda x: x.astype(np.uint8)])
def test_a_matrix_must_be_one_that_the_verifier_reads_as_the_checker_does(change, part):
    matrices = [change(part.matrices[0]), *part.matrices[1:]]
    assert NOT_AS_DRAWN in refusal(Unsound, check, part.wiring, part.constants(), [], matrices=matrices)


def test_a_claim_is_committed_before_the_challenge_and_a_challenge_is_not_the_provers(part):
    wiring = part.wiring
    (hidden,), (drawn,) = wiring.hidden, wiring.challenges
    late = replace(wiring, hidden=[hidden[:-1]], challenges=[drawn, hidden[-1:]])
    chosen = replace(wiring, hidden=[hidden, drawn[:1]], challenges=[drawn[1:]])
    assert all("does not bind it" in complaint(part, moved) for moved in (late, chosen))
    assert NOT_AS_DRAWN in complaint(part, replace(wiring, challenges=[drawn[::-1]]))


def test_a_file_whose_argument_reads_any_other_cell_is_noticed(part):
    wiring, in_field = part.wiring, part.wiring.in_field()
    require_same(wiring, emit(wiring, part.layout, 4))
    for gate in [x for x in wiring.gates if x.kind not in SUPPLIED and in_field[x.first]]:
        *others, cells = gate.operands
        other = np.where(cells == cells.flat[-1], 1 if cells.flat[-1] == 0 else 0, cells)
        written = emit(with_gate(wiring, gate, operands=(*others, other)), part.layout, 4)
        assert "its ONNX file" in refusal(Unsound, require_same, wiring, written)
