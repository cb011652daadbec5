"""CSV files as people save them, their columns of truths, and results as CSV."""

import csv

import numpy as np
import pandas as pd
import pytest
from circuits import classifier, rows
from classical import city_model
from helpers import refusal
from onnx_ir import DataType

import onnxsurgeon
from onnxsurgeon.model.analysis.roles import Input, Role
from onnxsurgeon.model.data.datasets import labelled, read_samples

ROW = [Input("X", DataType.FLOAT, (1, 3), Role.NUMBERS, may_be_missing=True)]
NAMED = [
    Input("net_income", DataType.FLOAT, (1, 1), Role.NUMBERS),
    Input("kids", DataType.INT64, (1, 1), Role.NUMBERS),
    Input("city", DataType.INT64, (1, 1), Role.CATEGORIES, names=("Rome", "Paris, Texas", "NA")),
]
EXPECTED = [[1.5, -2, 30000], [0.25, np.nan, 1.125]]


def read(text, inputs, folder, label=None):
    (path := folder / "rows.CSV").write_bytes(text if isinstance(text, bytes) else text.encode())
    samples = read_samples(labelled(path, label), [inputs])
    return [np.concatenate([x.ravel() for x in sample.values()]) for sample in samples]


@pytest.mark.parametrize(
    "text",
    [
        "a,b,c\n1.5,-2,30000\n0.25,,1.125\n",
        "1.5,-2,30000\n0.25,NaN,1.125",
        "\ufeffa,b,c\r\n1.5,-2,3E+04\r\n0.25,#N/A,1.125\r\n",
        "a;b;c\n1,5;-2;30000\n0,25;;1,125\n",
        "sep=;\na;b;c\n1.5;-2;30000\n0.25;;1.125\n",
        "a\tb\tc\n1,5\t\u22122\t30000\n0,25\t\t1,125\n",
        'a,b,c\n"1,5",-2,30000\n"0,25",,"1,125"\n',
        "Loans, 2026\n\na,b,c\n1.5,-2,30000\n,,\n\n0.25,,1.125\n,,\n",
        "Loans;;;\n;;;\na;b;c;\n1,5;-2;30000;\n0,25;;1,125;\n",
        ",a,b,c\n7,1.5,-2,30000\n3,0.25,,1.125\n",
        "Unnamed: 0,a,b,c\n7,1.5,-2,30000\n3,0.25,,1.125\n",
        ",0,1,2\n0,1.5,-2.0,30000.0\n1,0.25,,1.125\n",
        "a, b, c\n 1.5, -2, 30000 \n0.25, , 1.125\n",
        "x3,x1,x2\n1.5,-2,30000\n0.25,,1.125\n",
    ],
)
def test_ways_to_save_one_table(text, tmp_path):
    np.testing.assert_array_equal(read(text, ROW, tmp_path), EXPECTED)


def test_columns_go_to_inputs_by_name(tmp_path):
    text = 'note,CITY,Net income,kids\nx,"Paris, Texas",2.5,3.0\ny,Lima,1,0\nz,NA ,1,TRUE\n'
    np.testing.assert_array_equal(read(text, NAMED, tmp_path), [[2.5, 3, 1], [1, 0, 3], [1, 1, 2]])


@pytest.mark.parametrize(
    ("text", "inputs", "cause"),
    [
        ("a,b,c\n1,2,3\n\n4,12 kg,6\n", ROW, 'row 4, column b: "12 kg" is not a number'),
        ("1,2x,3\n4,5,6\n", ROW, 'row 1, column 2: "2x" is not a number'),
        ('a,b,c\n"1,234",2,3\n', ROW, "may be a fraction or thousands"),
        ("a;b;c\n1.234;2,5;3\n", ROW, 'column a: "1.234" may be a fraction or thousands'),
        ("a,b,c\n1,2,1e39\n", ROW, "does not fit X"),
        ("a,b,c\n1,2,inf\n", ROW, "is not a number"),
        ("a,b,c\n1,2,3\n4,5\n7,8,9\n", ROW, "row 3 has 2 cells, not 3"),
        ("a,b,c\n1,2,3\n4,5,5,6\n7,8,9\n", ROW, "row 3 has 4 cells, not 3"),
        ('a,b,c\n1,"2,3\n', ROW, "Check the quotes"),
        ("a,b,c,y\n1,2,3,0\n", ROW, "--label"),
        ("a,b,c\n", ROW, "no rows"),
        ("\n,,\n", ROW, "no rows"),
        ("a;b;c\n52.000;40;0\n", ROW, "may be a fraction or thousands"),
        ("a,b,c\n52,000,40,\n", ROW, "may be the thousands of the cell before it"),
        ("a,b,c\n1,2,3\n52,500,40,\n4,5,6\n", ROW, "row 3 has 4 cells"),
        ("0,1,2\n5,6,7\n", ROW, "may be a header or a sample"),
        ("?,?,5\n5,6,7\n", ROW, "row 1, column 1"),
        ("$52000,40y,0.5\n5,6,7\n", ROW, "row 1, column 1"),
        ("net_income_2,kids,city\n1,2,Rome\n", NAMED, "has no column net_income"),
        ("a\n1\n2\n3\n", [Input("x", DataType.FLOAT, (2, 1), Role.NUMBERS)], "a multiple of 2"),
        ("a,b,c\n1,2,3\n".encode("utf-16"), ROW, "not text in UTF-8"),
        ("net_incme,kids,city\n1,2,Rome\n", NAMED, "Did you mean net_incme?"),
        ("net_income,kids,city\n,2,Rome\n", NAMED, 'row 2, column net_income: "" is missing'),
        ("net_income,kids,city\n1,2.5,Rome\n", NAMED, "does not fit kids"),
        ("net_income,kids,city\n1,2,ROME\n", NAMED, 'which has "Rome"'),
        ("net_income,kids,KIDS ,city\n1,2,3,Rome\n".replace("kids", "Kids"), NAMED, "2 columns named kids"),
        ("1,2,Rome\n", NAMED, "no header"),
    ],
)
def test_what_cannot_be_read_is_named(text, inputs, cause, tmp_path):
    assert cause in refusal(onnxsurgeon.BadInput, read, text, inputs, tmp_path)


def test_a_frame_keeps_its_rows():
    values = [[0, 1, 2], [np.nan] * 3, [3, 4, 5]]
    np.testing.assert_array_equal([x["X"][0] for x in read_samples(pd.DataFrame(values), [ROW])], values)


def test_a_wide_input_among_several_has_numbered_columns(tmp_path):
    text = "X_2,kids,x_0,X 1\n3,4,1,2\n"
    np.testing.assert_array_equal(read(text, [*ROW, NAMED[1]], tmp_path), [[1, 2, 3, 4]])


def test_a_circuit_remembers_its_columns():
    table = pd.DataFrame(rows(40), columns=list("abcdef"))
    circuit = onnxsurgeon.compile(classifier(), data=table.assign(truth=1), label="Truth")
    expected = [found["logits"].tolist() for found in circuit.run(rows(40)).outputs]
    shuffled = table[list("fedcba")].rename(columns=str.upper).assign(note="x")
    assert [found["logits"].tolist() for found in circuit.run(shuffled).outputs] == expected
    assert "has no column c" in refusal(onnxsurgeon.BadInput, circuit.run, table.rename(columns={"c": "z"}))

    truths = np.argmax(expected, -1).ravel()
    truths[:10] += 1
    assert circuit.run(table.assign(y=truths), label="y").accuracy.circuit == 0.75
    circuit.run(table.assign(y=["1."] * 39 + ["cat"]), label="y")
    assert circuit.warnings == ["the model gives nothing like these truths: cat"]
    assert "holds cat" in refusal(onnxsurgeon.BadInput, circuit.run, table.assign(y="cat"), label="y")


def test_text_in_results_stays_text(tmp_path):
    circuit = onnxsurgeon.compile(city_model(zeros=0), data={"x": ["Rome", "Oslo"] * 4})
    (data := tmp_path / "data.csv").write_text("x\nRome\nOslo\nLima\n")
    circuit.run(data, output=tmp_path / "results.csv")
    header, *found = csv.reader((tmp_path / "results.csv").read_text().splitlines())
    assert header == ["sample", "y", "p[yes]", "p[=no]", "refused", "mismatch"]
    assert [row[1] for row in found] == ["yes", "'=no", ""]
    assert "encoder knows" in found[2][-2]
    refusal(onnxsurgeon.BadInput, circuit.run, data, output=data)
    assert data.read_text() == "x\nRome\nOslo\nLima\n"
