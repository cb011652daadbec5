"""A prover has no choice: ezkl refuses any other hint, and the checker misses no check that is left out."""

import os
from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
from helpers import ROOT, refusal, slow
from plans import committed

from onnxsurgeon.backends import parts as backend
from onnxsurgeon.backends import prover
from onnxsurgeon.backends.child import call
from onnxsurgeon.compiler.constraints.assembly import Assembly
from onnxsurgeon.compiler.constraints.checker import Unsound, check
from onnxsurgeon.compiler.constraints.emit import emit
from onnxsurgeon.compiler.constraints.gadgets import Gadgets
from onnxsurgeon.compiler.constraints.gates import CLAIMS, HINTS, SUPPLIED, Computed, Wiring, flat, solve
from onnxsurgeon.compiler.constraints.layout import GateCounts, unpadded_slots
from onnxsurgeon.compiler.constraints.noise import PER_COLUMN, SHORTEST_TABLE, noise_places
from onnxsurgeon.compiler.constraints.readback import require_same
from onnxsurgeon.compiler.ir.builder import ProgramBuilder
from onnxsurgeon.compiler.partition.planner import plan
from onnxsurgeon.encoding import Encoding
from onnxsurgeon.field import FIELD
from onnxsurgeon.proving.ports import as_field

SECRETS = np.array([3, 2000, 77, 2000])


@pytest.fixture(scope="module")
def part():
    """With every kind of hint that gates alone pin. Those that a challenge pins are in test_claims.py."""
    ints = ProgramBuilder()
    x = ints.input((2, 2), 0, 4095, Encoding(np.array(1.0), np.array(0)))
    weights, bias = (
        ints.constant(np.array([[3, -2, 1], [5, 7, -1]])),
        ints.constant(np.array([9, 6000, 3000])),
    )
    y = ints.linear(x, weights, bias, shift=5, width=10)
    table = ints.constant(np.arange(2048) % 11, is_public=True)
    twice = ints.lookup(table, ints.lookup(table, y))
    outputs = [
        ints.quotient(y, ints.plus(ints.root(y), 1), 6),
        ints.maximum(x),
        twice,
        ints.is_not_negative(ints.plus(x, -77)),
    ]
    (found,) = plan(ints.program([x], outputs, []), limb=9, memory=1e9).parts
    assert {gate.kind for gate in found.wiring.gates} >= set(HINTS) - set(CLAIMS)
    return found


@pytest.fixture(autouse=True)
def children_import_this_file(monkeypatch):
    for folder in Path(__file__).parent, ROOT / "tests" / "support":
        monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)


def compiled(folder, model, layout, slots):
    (folder / "part.onnx").write_bytes(model.SerializeToString())
    files = [folder / name for name in ("part.onnx", "settings.json", "compiled")]
    backend.compile_part(*files, layout, slots)
    return files[-1]


def accepted(circuit, zeros, variants):
    """In a child: for each set of columns, whether ezkl has a witness that meets its constraints and publishes the zeros."""

    def has_witness(columns):
        try:
            return backend.outputs(circuit, columns, mock=True)[:zeros] == as_field([0] * zeros)
        except BaseException:  # a Rust panic is no Exception
            return False

    return list(map(has_witness, variants))


def test_changing_any_one_hint_leaves_no_witness(part, tmp_path):
    wiring = part.wiring
    circuit = call(
        compiled, tmp_path, emit(wiring, part.layout, 0), part.layout, unpadded_slots(wiring, part.layout)
    )
    honest = solve(wiring, {"constant": part.constants(), "secret": SECRETS})

    def columns(cell=0, change=0):
        values = honest.copy()
        values[cell] += change
        return committed(wiring, part.layout, values)

    hints = [cell for kind in HINTS for cell in wiring.cells_of(kind)]
    changed = [columns(cell, change) for cell in hints for change in (1, -1, FIELD // 2)]
    wide = [columns(cell, change) for cell in wiring.cells_of("secret") for change in (4096, -4096, 2**128)]
    assert call(accepted, circuit, len(wiring.zeros), [columns(), *changed, *wide]) == [True] + [False] * (
        len(changed) + len(wide)
    )


def verifying_keys(folder, models, layout, slots):
    """In a child."""
    prover.run("gen_srs", srs := str(folder / "srs"), layout.logrows)
    for content in models:
        prover.run(
            "setup",
            str(compiled(folder, content, layout, slots)),
            str(folder / "vk"),
            str(folder / "pk"),
            srs,
        )
        yield (folder / "vk").read_bytes()


def distinct_keys(*arguments):
    return len(set(verifying_keys(*arguments)))


def one_gate_of_each_kind():
    """A wiring and its layout, in the fewest rows, since each variant of it needs a key."""
    gadgets = Gadgets(9)
    table, secrets = gadgets.constant(np.arange(SHORTEST_TABLE)), gadgets.gate("secret", [], (2, 2, 3))
    a, b = secrets
    results = [
        *(gadgets.pair(kind, a, b) for kind in ("add", "sub", "mul")),
        *(gadgets.reduce(kind, a) for kind in ("sum", "product")),
        gadgets.reduce("dot", a, b),
        gadgets.lookup(table, a, is_public=True),
    ]
    assert {gate.kind for gate in gadgets.gates} >= set(get_args(Computed))
    wiring = Wiring(gadgets.gates, [table], [], [], [secrets.ravel()], table[:0], flat(results))
    return wiring, GateCounts.of(wiring).layouts(10, len(wiring.columns), 0)[0]


@pytest.mark.parametrize("is_planned", [False, *slow(True)])
def test_the_key_binds_each_operand_of_each_kind_of_gate(is_planned, part, tmp_path):
    """If ezkl did not tie a gate to the cell that it reads, reading another would give the same key."""
    wiring, layout = (part.wiring, part.layout) if is_planned else one_gate_of_each_kind()
    models = [emit(wiring, layout, 0)]
    for gate in {gate.kind: gate for gate in wiring.gates[::-1] if gate.kind not in SUPPLIED}.values():
        for side, cells in enumerate(gate.operands):
            other = np.where(cells == cells.flat[0], 1 if cells.flat[0] == 0 else 0, cells)
            changed = replace(gate, operands=(*gate.operands[:side], other, *gate.operands[side + 1 :]))
            variant = replace(wiring, gates=[changed if x is gate else x for x in wiring.gates])
            if GateCounts.of(variant) == GateCounts.of(wiring):
                models.append(emit(variant, layout, 0))
    slots = unpadded_slots(wiring, layout)
    assert call(distinct_keys, tmp_path, models, layout, slots) == len(models) > 10


def test_the_checkers_bounds_hold_the_honest_values(part):
    facts = check(part.wiring, part.constants(), part.ranges)
    values = solve(part.wiring, {"constant": part.constants(), "secret": SECRETS})
    assert (facts.low <= values).all() and (values <= facts.high).all()


def without_check_of(wiring, gate, cell):
    """That lookup reads a constant in the cell's place."""
    table, index = gate.operands
    blind = replace(gate, operands=(table, np.where(index == cell, table[0], index)))
    return replace(wiring, gates=[blind if x is gate else x for x in wiring.gates])


def test_the_checker_misses_no_range_check_that_a_hint_needs(part):
    wiring, constants = part.wiring, part.constants()
    ranges = [gate for gate in wiring.gates if gate.kind == "lookup" and len(set(gate.operands[0])) == 1]
    survivors = []
    for gate in ranges:
        for cell in gate.operands[1]:
            try:
                check(without_check_of(wiring, gate, cell), constants, part.ranges)
            except Unsound:
                continue
            survivors.append(cell)
    assert sum(len(gate.operands[1]) for gate in ranges) > 100
    assert survivors == []


def test_the_checker_refuses_lanes_that_can_carry(part):
    constants, wiring = part.constants().copy(), part.wiring
    product = next(gate for gate in wiring.gates if gate.kind == "dot" and gate.operands[1].ndim == 2)
    lane_bits = max(gate.lane_bits for gate in wiring.gates)
    constants[np.searchsorted(wiring.cells_of("constant"), product.operands[1].flat[0])] += 2 ** (
        lane_bits - 7
    )
    assert "could take several values" in refusal(Unsound, check, wiring, constants, part.ranges)


def test_the_checker_refuses_a_weight_among_the_secrets(part):
    wiring = part.wiring
    first, *others = wiring.constants
    moved = replace(wiring, constants=[first[:-1], *others], hidden=[*wiring.hidden, first[-1:]])
    assert "does not bind it" in refusal(Unsound, check, moved, part.constants(), part.ranges)


@pytest.mark.parametrize(("lookups", "inner"), [(1, 1), (810, 1), (811, 1), (5000, 2), (9999, 3)])
def test_each_column_with_a_lookup_has_enough_noise_wherever_the_lookups_begin(lookups, inner):
    rows = 1018
    is_noise = np.insert(np.zeros(lookups, bool), noise_places(SHORTEST_TABLE, lookups, rows, inner), True)
    for start in range(rows * inner):
        slots = start + np.arange(len(is_noise))
        columns = slots // (rows * inner) * inner + slots % inner
        counts = np.bincount(columns, is_noise)
        assert counts[columns[~is_noise]].min() >= PER_COLUMN


def test_a_file_that_reads_any_other_cell_is_noticed(part):
    wiring = part.wiring
    require_same(wiring, emit(wiring, part.layout, 3))
    for gate in [gate for gate in wiring.gates if gate.kind not in SUPPLIED]:
        for side, cells in enumerate(gate.operands):
            other = np.where(cells == cells.flat[-1], 1 if cells.flat[-1] == 0 else 0, cells)
            changed = replace(gate, operands=(*gate.operands[:side], other, *gate.operands[side + 1 :]))
            variant = replace(wiring, gates=[changed if x is gate else x for x in wiring.gates])
            layout = GateCounts.of(variant).layouts(part.layout.logrows, len(wiring.columns), 3)[0]
            assert "its ONNX file" in refusal(Unsound, require_same, wiring, emit(variant, layout, 3))


def test_a_packed_sum_near_half_of_the_field_can_be_sent():
    ints = ProgramBuilder()
    x = ints.input((1, 2), 0, 4095, Encoding(np.array(1.0), np.array(0)))
    sums = ints.sums(
        x, ints.constant(np.tile([[60000], [-60000]], 9)), ints.constant(np.zeros(9)), lane_bits=28
    )
    assembly = Assembly(9, [x, sums])
    assembly.build()
    wiring = assembly.finish([], [assembly.supplied([sums])], [], [], room=1000)
    assert check(wiring, assembly.constants(), assembly.ranges).high[wiring.sent[0]].max() > FIELD // 4
