"""--range, and what the summary and a refusal say of an input's ranges."""

import re

import numpy as np
import pytest
from circuits import classifier, rows, tagger, tokens
from helpers import ROOT, assert_close, cli, model, refusal, run

import onnxsurgeon
from onnxsurgeon import BadInput, CannotFix
from onnxsurgeon.compiler.ir.interpreter import encoded, interpret
from onnxsurgeon.proving.folder import CircuitFolder

LOANS = ROOT / "examples" / "loans"


def is_accepted_by_the_program(circuit, **given):
    """A dishonest prover skips the command's own test of the ranges, so the circuit must hold them."""
    folder = CircuitFolder.open(circuit.path)
    integers = encoded(folder.program, folder.schema.feeds(given).values())
    return interpret(folder.program, [integers], [])[0].refusal is None


def test_a_stated_range_is_accepted_to_its_ends_and_no_further():
    circuit = onnxsurgeon.compile(classifier(), data=rows(40), range={"x[2]": (-5, 300.5)})
    for number, is_inside in ((-5, True), (300.5, True), (-5.1, False), (300.6, False)):
        x = np.float32([[0.1, 0.2, number, 0.3, 0.4, 0.5]])
        assert is_accepted_by_the_program(circuit, x=x) == is_inside
        if is_inside:
            assert_close([circuit.run(x, witness=True).outputs[0]["logits"]], run(classifier(), x=x), 0.01)
    said = refusal(CannotFix, circuit.prove, np.float32([[0, 0, 400, 0, 0, 0]]))
    assert "x[2] holds 400, outside its range of -5 to 300.5" in said and "--range 'x[2]=-5:400'" in said


def test_a_range_holds_whole_numbers_and_numbers_that_are_only_compared():
    original = model("""(int64[2] n, float[1] x) => (sum, high) <float edge = {0.5}> {
        sum = Add(n, n)  high = Greater(x, edge)
    }""")
    data = {"n": np.arange(40).reshape(20, 2), "x": np.linspace(0, 1, 20, dtype=np.float32)}
    circuit = onnxsurgeon.compile(original, data=data, range={"n[1]": (0, 10**6), "x": (0, 1)})
    for n, x, is_inside in ((10**6, 1, True), (10**6 + 1, 1, False), (-1, 1, False), (0, 1.0000001, False)):
        assert is_accepted_by_the_program(circuit, n=np.array([0, n]), x=np.float32([x])) == is_inside


def test_the_summary_shows_the_ranges_and_a_missing_value_is_in_any(tmp_path):
    data = "--data", LOANS / "train.csv", "--label", "decision"
    wanted = "--range", "income = 0:2e6", "--range", "years_employed=\N{MINUS SIGN}1:80"
    shown = " ".join(cli("compile", LOANS / "model.onnx", "-o", tmp_path, *data, *wanted).stdout.split())
    assert "income 0 to 2000000" in shown and "years_employed -1 to 80" in shown
    row = {"income": [2e6], "debt_ratio": [0.2], "years_employed": [np.nan], "home": ["rent"]}
    done = onnxsurgeon.load(tmp_path).run([row, row | {"income": [2.1e6]}])
    assert done.refused == {1: "the input income holds 2100000, outside its range of 0 to 2000000"}


@pytest.mark.parametrize(
    ("wanted", "words"),
    [
        ({"y": (0, 1)}, "no such column"),
        ({"x[6]": (0, 1)}, "no such column"),
        ({"x": (9, -9)}, "lower bound first"),
        ({"x": (0, np.inf)}, "at most 2e18"),
        ({"x": 5}, "a pair of numbers"),
        ({"x[1]": (0, 9)}, "x[1] holds -"),
    ],
)
def test_a_range_that_cannot_hold_is_named(wanted, words):
    assert words in refusal(BadInput, onnxsurgeon.compile, classifier(), data=rows(8), range=wanted)


def test_the_advised_range_takes_a_double():
    original, x = model("(double[1] x) => (y) { y = Neg(x) }"), np.array([100 / 3])
    known = np.linspace(-1, 1, 20)
    said = refusal(CannotFix, onnxsurgeon.compile(original, data=known).prove, x)
    bounds = re.search(r"--range x=(\S+):(\S+)\.$", said).groups()
    assert not onnxsurgeon.compile(original, data=known, range={"x": bounds}).run(x).refused


def test_token_ids_take_no_range():
    said = refusal(BadInput, onnxsurgeon.compile, tagger(), data=tokens(8), range={"input_ids": (0, 9)})
    assert "holds no plain numbers" in said


@pytest.mark.parametrize("flag", ["x=1", "x=1,5:2", "=0:1", "x=0:1:2", "x=0-1"])
def test_a_range_that_cannot_be_read_shows_the_form(flag, tmp_path):
    done = cli("compile", LOANS / "model.onnx", "-o", tmp_path, "--data", "none.csv", "--range", flag, code=2)
    assert "COLUMN=LOW:HIGH" in done.stderr
