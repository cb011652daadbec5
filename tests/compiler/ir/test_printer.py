"""The listing of a program."""

import textwrap

from helpers import ROOT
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
    assert textwrap.indent("\n".join(lines[:8]), "    ") in (ROOT / "docs" / "design.md").read_text()
