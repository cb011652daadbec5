"""One record gives one category in every data format, or a message that names the ambiguity."""

import csv
import json

import ezkl
import numpy as np
import pandas as pd
import pytest
from classical import ml, model_of
from helpers import cli, refusal, run, saved
from onnx_ir import DataType

import onnxsurgeon
from onnxsurgeon import BadInput
from onnxsurgeon.backends import prover
from onnxsurgeon.model.analysis.roles import Input, Role
from onnxsurgeon.model.data.datasets import read_samples

GRADES, CITIES = ("1", "2", "3"), ("Oslo", "Rome")
COMPOSED, DECOMPOSED = "Z\u00fcrich", "Zu\u0308rich"
UNKNOWN = object()


def index(names, data, **options):
    x = Input("x", DataType.INT64, (1, 1), Role.CATEGORIES, names=names)
    (sample,) = read_samples(data, [[x, Input("age", DataType.FLOAT, (1, 1), Role.NUMBERS)]], **options)
    return sample["x"].item()


def formats(value, folder):
    record = {"x": value, "age": 30}
    with (folder / "rows.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([record, record.values()])
    (folder / "record.json").write_text(json.dumps(record))
    (folder / "records.jsonl").write_text(json.dumps(record) + "\n")
    if isinstance(value, str | float):
        np.savez(folder / "arrays.npz", **record)
    return [
        *folder.iterdir(),
        record,
        [record],
        pd.DataFrame([record]),
        {"x": pd.Series([value], dtype=object), "age": 30},
    ]


@pytest.mark.parametrize(
    ("names", "value", "meant"),
    [
        (GRADES, 1, "1"),
        (GRADES, "1", "1"),
        (GRADES, 2.0, "2"),
        (GRADES, "2.0", "2"),
        (GRADES, 7, UNKNOWN),
        (("1.0", "2.5"), 1, "1.0"),
        (("1.0", "2.5"), 2.5, "2.5"),
        (("01", "1"), "01", "01"),
        (("Bern", COMPOSED), DECOMPOSED, COMPOSED),
        (("Bern", DECOMPOSED), COMPOSED, DECOMPOSED),
        (CITIES, "Rome ", "Rome"),
        (("Oslo", "Rome "), "Rome", "Rome "),
        (("Rome", "Rome ", " Rome"), "Rome ", "Rome "),
        (("Rome", "Rome ", " Rome"), " Rome", " Rome"),
        (CITIES, "Lima", UNKNOWN),
        (CITIES, None, UNKNOWN),
        (("Rome", "nan"), None, "nan"),
        (("Rome", "nan"), np.nan, "nan"),
        (("Rome", "nan"), "N/A", "nan"),
        (("NA", "nan"), "NA", "NA"),
        (("False", "True"), True, "True"),
    ],
)
def test_every_format_gives_the_same_category(names, value, meant, tmp_path):
    for data in formats(value, tmp_path):
        assert [*names, UNKNOWN][index(names, data)] == meant, data


@pytest.mark.parametrize(
    ("names", "value", "words"),
    [
        (("01234", "99501"), 1234, 'which has "01234"'),
        (("01234", "99501"), "1234", 'which has "01234"'),
        (("1234", "99501"), "01234", 'which has "1234"'),
        (("1.1", "1.2"), "1.10", 'which has "1.1"'),
        (("1.5", "2.5"), "1,5", 'which has "1.5"'),
        (CITIES, "ROME", 'which has "Rome"'),
        (CITIES, "Rome.", 'which has "Rome"'),
        (CITIES, "Rome\x1a", 'which has "Rome"'),
        (CITIES, "Ro\u200bme", 'which has "Rome"'),
        (("New York",), "New\u00a0York", 'which has "New York"'),
        ((" Rome", "Rome "), "Rome", '" Rome"'),
        (("EU", "NA"), None, 'which has "NA"'),
    ],
)
def test_every_format_refuses_a_near_miss(names, value, words, tmp_path):
    for data in formats(value, tmp_path):
        assert words in refusal(BadInput, index, names, data), data


def test_a_number_cannot_choose_between_two_spellings_of_itself():
    for data in ({"x": 1, "age": 30}, pd.DataFrame({"x": [1], "age": 30})):
        assert "may be any of" in refusal(BadInput, index, ("01", "1"), data)


def test_a_number_is_an_index_where_no_category_is_a_number(tmp_path):
    assert index(CITIES, {"x": 1, "age": 30}) == index(CITIES, [{"input_data": [[1], [30]]}]) == 1
    assert "not the index" in refusal(BadInput, index, CITIES, {"x": 3, "age": 30})
    (tmp_path / "rows.csv").write_text("x,age\n1,30\n")
    for table in (tmp_path / "rows.csv", pd.read_csv(tmp_path / "rows.csv")):
        assert 'or be the index of the category "Rome"' in refusal(BadInput, index, CITIES, table)


@pytest.mark.parametrize(
    ("data", "options"),
    [
        ([{"input_data": [[1], [30]]}], {}),
        ({"x": np.array([1]), "age": 30}, {}),
        ({"x": 1, "age": 30}, {"takes_indices": True}),
    ],
)
def test_a_number_that_may_be_an_index_is_refused_unless_both_readings_agree(data, options):
    said = refusal(BadInput, index, GRADES, data, **options)
    assert 'may mean the category "1", or be the index of the category "2"' in said
    assert index(("0", "1"), data, **options) == 1


def test_an_index_that_is_no_category_is_not_taken_for_an_unknown_one():
    assert "may mean an unknown category" in refusal(BadInput, index, GRADES, {"x": 0, "age": 30})


def test_files_from_inputs_are_read_back_as_indices(tmp_path):
    encoder = ml("LabelEncoder", keys_strings=GRADES, values_floats=[10.0, 20.0, 30.0])
    original = saved(model_of(encoder, shape=(1, 1), kind=object), tmp_path)
    fixed = onnxsurgeon.fix(original, tmp_path / "fixed.onnx").path
    circuit = onnxsurgeon.compile(original, data={"x": [1, 2, 3] * 3})
    (data := tmp_path / "rows.csv").write_text("x\n2\n")
    for name in ("input.json", "input.npz", "again.json"):
        cli("inputs", fixed, "--data", data, "-o", data := tmp_path / name)
        assert circuit.run(data).outputs[0]["y"].item() == pytest.approx(20, rel=0.01)
        assert onnxsurgeon.fix(original, data=data).report.checks
    (tmp_path / "rows.csv").write_text("x\n7\n")
    done = cli("inputs", fixed, "--data", tmp_path / "rows.csv", "-o", tmp_path / "unknown.json")
    assert "x holds 1 string that the model does not know" in done.stderr
    assert list(np.load(tmp_path / "input.npz")) == ["x"]
    assert run(fixed, **np.load(tmp_path / "input.npz"))[0].item() == 20

    settings, compiled, witness = (tmp_path / name for name in ("settings.json", "compiled", "witness.json"))
    prover.make_settings(fixed, settings, {})
    ezkl.compile_circuit(str(fixed), str(compiled), str(settings))
    ezkl.gen_witness(str(data), str(compiled), str(witness))
    assert prover.read_witness(witness).outputs[0].item() == 20


def test_flags_from_inputs_are_read_back_as_missing_values(tmp_path):
    imputer = ml("Imputer", imputed_value_floats=[5.0], replaced_value_float=np.nan)
    original = saved(model_of(imputer, shape=(1, 2)), tmp_path)
    fixed = onnxsurgeon.fix(original, tmp_path / "fixed.onnx").path
    circuit = onnxsurgeon.compile(original, data=np.float32([[0, 1], [np.nan, 6], [6, np.nan], [1, 0]]))
    (tmp_path / "rows.csv").write_text("a,b\n2,\n")
    for data in (tmp_path / "input.json", tmp_path / "input.npz"):
        cli("inputs", fixed, "--data", tmp_path / "rows.csv", "-o", data)
        (found,) = circuit.run(data).outputs
        assert found["y"].ravel().tolist() == pytest.approx([2, 5], abs=0.06)
        assert "your data" in onnxsurgeon.fix(original, data=data).report.checks[0].detail
    assert len(circuit.run([[2, 3], [0, 1]]).outputs) == 2
