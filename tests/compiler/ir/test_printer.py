"""The listing of a program, and `inspect` on a circuit folder."""

import json
import shutil
import textwrap

from helpers import ROOT, cli, model, saved
from integer_programs import PLAIN

import onnxsurgeon
from onnxsurgeon.compiler.ir.builder import ProgramBuilder
from onnxsurgeon.compiler.ir.printer import listing

RELEASED = ROOT / "tests" / "released" / "0.2.1"


def test_a_models_text_cannot_forge_a_line_or_steer_a_terminal():
    ints = ProgramBuilder("x\nreturn \x1b[2J\u202e")
    x = ints.input((2, 3), -1, 5, PLAIN)
    assert list(listing(ints.program([x], [x], []))) == [
        r"%0 = input() : 2x3 in [-1, 5] checked  # 'x\nreturn \x1b[2J\u202e'",
        "return %0",
    ]


def test_the_docs_show_a_real_listing():
    lines = onnxsurgeon.inspect(RELEASED / "one-part" / "circuit").program
    assert textwrap.indent("\n".join(lines[:8]), "    ") in (ROOT / "docs" / "ir.md").read_text()


def test_inspect_shows_a_circuits_program_and_parts():
    circuit = RELEASED / "several-parts" / "circuit"
    found, text = json.loads(cli("inspect", circuit, "--json").stdout), cli("inspect", circuit).stdout
    assert found["program"][-1] == "return %26" and found["parts"][0]["secrets"] == [0]
    sent, received = ({link for part in found["parts"] for link in part[key]} for key in ("sent", "received"))
    assert sent == received != set()
    assert all(line in text for line in [*found["program"], *(part["template"] for part in found["parts"])])


def test_a_model_beside_another_tools_circuit_file_is_still_inspected(tmp_path):
    saved(model("(float[2] x) => (float[2] y) { y = Relu(x) }"), tmp_path)
    shutil.copy(RELEASED / "one-part" / "data.json", tmp_path / "circuit.json")
    assert onnxsurgeon.inspect(tmp_path).operators == {"Relu": 1}
