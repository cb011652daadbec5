"""`setup` knows exactly how many slots ezkl must lay out for a part, so it notices a single gate that is dropped."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from helpers import ROOT, refusal

from onnxsurgeon.backends import parts as backend
from onnxsurgeon.backends import prover
from onnxsurgeon.backends.child import BackendFailure, call
from onnxsurgeon.compiler.constraints.emit import emit
from onnxsurgeon.compiler.constraints.gadgets import Gadgets
from onnxsurgeon.compiler.constraints.gates import Wiring, flat, in_columns
from onnxsurgeon.compiler.constraints.layout import INNER_COLUMNS, GateCounts, unpadded_slots
from onnxsurgeon.proving.folder import CircuitFolder

LOGROWS, SALTS, ROOM = 10, 4, 1000
KINDS = ("add", "sub", "mul", "dot", "sum", "product", "lookup")


def wiring_of(steps, seed=0):
    """Each step is a kind of gate, how many there are of it, and the terms of each. Every result is published."""
    rng, gadgets = np.random.default_rng(seed), Gadgets(9)
    table = gadgets.constant(np.arange(512))
    secrets = gadgets.gate("secret", [], (8,))
    results = []
    for kind, count, terms in steps:
        a, b = rng.choice(flat([secrets, *results[-1:]]), (2, count, terms))
        if kind == "lookup":
            results.append(gadgets.lookup(table, a[:, 0], is_public=True))
        elif kind in ("sum", "product"):
            results.append(gadgets.reduce(kind, a))
        elif kind == "dot":
            results.append(gadgets.reduce(kind, a, b))
        else:
            results.append(gadgets.pair(kind, a[:, 0], b[:, 0]))
    return Wiring(gadgets.gates, in_columns(table, ROOM), [], [], [secrets], table[:0], flat(results))


def random_steps(seed):
    rng = np.random.default_rng(seed)
    kinds = rng.choice(KINDS if seed % 2 else KINDS[:-1], rng.integers(1, 9))
    return [(str(kind), rng.choice([1, 2, 7, 100]), rng.choice([2, 3, 5, 31, 61])) for kind in kinds]


def layout_of(wiring, inner_columns):
    layouts = GateCounts.of(wiring).layouts(LOGROWS, len(wiring.columns), SALTS)
    return layouts[INNER_COLUMNS.index(inner_columns)]


def compile_as(wiring, layout, model, folder):
    """Have ezkl compile the model, as `setup` does for a part with that wiring."""
    (path := folder / "part.onnx").write_bytes(model)
    slots = unpadded_slots(wiring, layout)
    call(backend.compile_part, path, folder / "settings.json", folder / "compiled", layout, slots)


def compile_own(wiring, inner_columns, folder):
    layout = layout_of(wiring, inner_columns)
    compile_as(wiring, layout, emit(wiring, layout, SALTS).SerializeToString(), folder)
    return layout


@pytest.mark.parametrize("kind", KINDS)
def test_the_count_is_exact_for_one_gate_and_for_two(kind, tmp_path):
    for count in (1, 2):
        compile_own(wiring_of([(kind, count, 2)]), 1, tmp_path)


@pytest.mark.parametrize("kind", ["add", "sub", "mul"])
def test_the_count_is_exact_for_a_gate_that_reads_one_cell_twice(kind, tmp_path):
    wiring = wiring_of([(kind, 1, 1)])
    *supplied, gate = wiring.gates
    twice = replace(gate, operands=(gate.operands[0], gate.operands[0]))
    compile_own(replace(wiring, gates=[*supplied, twice]), 1, tmp_path)


@pytest.mark.parametrize("inner_columns", INNER_COLUMNS)
def test_the_count_is_exact_for_random_parts(inner_columns, tmp_path):
    seeds = range(40 * inner_columns, 40 * inner_columns + 40)
    layouts = [compile_own(wiring_of(random_steps(seed), seed), inner_columns, tmp_path) for seed in seeds]
    seen = {(layout.blocks > 1, layout.lookups > 0) for layout in layouts}
    assert seen == set(itertools.product([False, True], repeat=2))


@pytest.mark.parametrize("inner_columns", INNER_COLUMNS)
@pytest.mark.parametrize("kind", KINDS)
def test_a_part_that_lacks_one_gate_is_refused(kind, inner_columns, tmp_path):
    """The long dots are padded to whole rows and wrap into further blocks, which leaves room to hide a gate."""

    def summed_up(count):
        """Only one sum is published, of as many terms for any count, so nothing changes but the one gate."""
        wiring = wiring_of([("dot", 100, 31), (kind, count, 2)])
        total = replace(wiring.gates[-1], kind="sum", first=wiring.cell_count, shape=(1,))
        total = replace(total, operands=(np.resize(wiring.published, (1, 110)),))
        return replace(wiring, gates=[*wiring.gates, total], published=total.cells)

    whole, lacking = summed_up(5), summed_up(4)
    layout = compile_own(whole, inner_columns, tmp_path)
    model = emit(lacking, layout, SALTS).SerializeToString()
    slots = unpadded_slots(whole, layout)
    dropped = 2 if kind in ("dot", "sum", "product") else 1
    message = refusal(BackendFailure, compile_as, whole, layout, model, tmp_path)
    assert f"lays out {slots - dropped} slots, where the gates that were checked take {slots}" in message


def test_the_count_is_exact_for_each_part_of_a_split(tmp_path):
    folder = CircuitFolder.open(ROOT / "tests" / "released" / "0.2.1" / "several-parts" / "circuit")
    for template, wiring in zip(folder.manifest.templates, folder.wirings, strict=True):
        model = (folder.path / f"{template.name}.onnx").read_bytes()
        compile_as(wiring, template.layout, model, tmp_path)
        one_more = replace(template.layout, noise=template.layout.noise + 1)
        assert "lays out" in refusal(BackendFailure, compile_as, wiring, one_more, model, tmp_path)


@pytest.mark.parametrize("inner_columns", INNER_COLUMNS)
def test_the_planned_slots_hold_the_padded_layout(inner_columns, tmp_path, monkeypatch):
    """On one thread, ezkl's count does not vary."""
    monkeypatch.setenv("RAYON_NUM_THREADS", "1")
    for seed in range(12):
        layout = compile_own(wiring_of(random_steps(seed), seed), inner_columns, tmp_path)
        arguments = backend.ARGUMENTS | {"logrows": LOGROWS, "num_inner_cols": inner_columns}
        content = call(prover.make_settings, tmp_path / "part.onnx", tmp_path / "real.json", arguments)
        assert content["total_assignments"] - sum(content["module_sizes"]["polycommit"]) <= layout.slots


def test_no_key_is_made_for_a_layout_whose_columns_lack_room_for_the_padding(tmp_path):
    """Without padding these sums would fill less than one block, and with it they take two."""
    wiring = wiring_of([("sum", 480, 3)])
    layout = layout_of(wiring, 2)
    model = emit(wiring, layout, SALTS).SerializeToString()
    call(prover.run, "gen_srs", str(tmp_path / "srs"), LOGROWS)
    setup = "setup", *(str(tmp_path / name) for name in ("compiled", "vk", "pk", "srs"))
    compile_as(wiring, replace(layout, slots=unpadded_slots(wiring, layout)), model, tmp_path)
    refusal(BackendFailure, call, prover.run, *setup)
    compile_as(wiring, layout, model, tmp_path)
    call(prover.run, *setup)
