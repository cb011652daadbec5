"""ezkl reads constant positions as float32, so none above 2^24 may reach it."""

import hashlib
import shutil

import numpy as np
import onnx
import pytest
from circuits import classifier, rows
from helpers import ROOT, model, refusal

import onnxsurgeon
from onnxsurgeon import BadInput, CannotFix, limits
from onnxsurgeon.compiler.constraints import cost
from onnxsurgeon.compiler.constraints.checker import Unsound
from onnxsurgeon.compiler.constraints.emit import emit
from onnxsurgeon.compiler.constraints.gates import FREE_ROWS, Gate, Wiring
from onnxsurgeon.compiler.constraints.layout import GateCounts, is_addressable
from onnxsurgeon.compiler.constraints.readback import has_inexact_position, require_same

STORED = ROOT / "tests" / "released" / "0.2.1" / "one-part"


def publishing_the_last_of(count):
    """The wiring, layout and ONNX file of a part that has this many constants and publishes the last two."""
    gate = Gate("constant", (), 0, (count,))
    cells, context = gate.cells, Gate("context", (), count, (1,))
    wiring = Wiring([gate, context], [cells], [], [], [], cells[:0], cells[-2:])
    layout = GateCounts.of(wiring).layouts(25, 1, 0)[0]
    return wiring, layout, emit(wiring, layout, 0)


def positions_in(folder):
    files = [onnx.load(path) for path in folder.glob("*.onnx") if not path.name.startswith("original.")]
    return np.concatenate([onnx.numpy_helper.to_array(x) for file in files for x in file.graph.initializer])


def test_the_largest_part_that_the_planner_allows_has_exact_positions():
    wiring, layout, written = publishing_the_last_of(2**24 - FREE_ROWS - 1)  # the context takes a cell too
    assert is_addressable(wiring, layout, 0) and not has_inexact_position(written)


def test_the_planner_and_the_read_back_refuse_the_first_position_that_is_rounded():
    assert int(np.float32(2**24 + 1)) != 2**24 + 1
    wiring, layout, written = publishing_the_last_of(2**24 + 2 - FREE_ROWS)
    assert not is_addressable(wiring, layout, 0)
    assert "a position that ezkl would round" in refusal(Unsound, require_same, wiring, written)


def test_a_model_with_too_many_cells_for_one_part_is_split_whatever_the_memory(tmp_path, monkeypatch):
    """The limit and the size of a split's parts are scaled down, since a model past the real limit takes minutes."""
    original, data = classifier(features=100, hidden=200), rows(16, 100)
    whole = onnxsurgeon.compile(original, tmp_path / "whole", data)
    assert whole.forecast.parts == 1 and positions_in(whole.path).max() > 8000
    monkeypatch.setattr(limits, "PART_CELLS", 8000)
    monkeypatch.setattr(cost, "MOST_SLOTS", 2**12)
    monkeypatch.setattr(cost, "MOST_COLUMNS", 4)
    split = onnxsurgeon.compile(original, tmp_path / "split", data)
    assert split.forecast.parts > 1 and positions_in(split.path).max() < 8000
    assert "No --memory" in refusal(CannotFix, split.solidity, tmp_path / "contracts")


def test_a_stored_circuit_with_such_a_position_is_neither_set_up_nor_run_in_ezkl(tmp_path):
    folder = shutil.copytree(STORED / "circuit", tmp_path / "circuit", ignore=shutil.ignore_patterns("*.key"))
    (path,) = folder.glob("*.onnx")
    written = onnx.load(path)
    first = written.graph.initializer[0]
    first.raw_data = np.int64(2**24 + 1).tobytes() + first.raw_data[8:]
    content = written.SerializeToString()
    name = hashlib.sha256(content).hexdigest()[:16]
    (folder / f"{name}.onnx").write_bytes(content)
    (folder / "circuit.json").write_text((folder / "circuit.json").read_text().replace(path.stem, name))
    circuit = onnxsurgeon.load(folder)
    assert "`onnxsurgeon compile` again" in refusal(BadInput, circuit.setup, srs=STORED.parent / "trial.srs")
    assert "2^24 cells" in refusal(BadInput, circuit.run, STORED / "data.json", witness=True)
    assert not (folder / "verifier.key").exists()


@pytest.mark.parametrize("operator", ["Gather", "GatherElements"])
def test_fix_refuses_an_index_that_passes_the_limit_once_it_is_counted_from_the_front(operator):
    original = model(f"(float[{2**24 + 4}] x) => (y) <int64[2] at = {{-3, 0}}> {{ y = {operator}(x, at) }}")
    assert "round its integer constant" in refusal(CannotFix, onnxsurgeon.fix, original, verify=False)
