"""Every format of a table gives the samples that a plain CSV file gives, or says what is wrong."""

import gzip

import numpy as np
import openpyxl
import pandas as pd
import pytest
from helpers import refusal
from onnx_ir import DataType

from onnxsurgeon import BadInput, Dataset
from onnxsurgeon.model.analysis.roles import Input, Role
from onnxsurgeon.model.data.batches import Wanted
from onnxsurgeon.model.data.datasets import read_samples, read_texts
from onnxsurgeon.model.data.truths import truths_of

INPUTS = [
    Input("income", DataType.FLOAT, (1, 1), Role.NUMBERS, may_be_missing=True),
    Input("city", DataType.INT64, (1, 1), Role.NUMBERS, names=("Köln", "Rome")),
]
FRAME = pd.DataFrame(
    {"note": ["a\rb", "", "c"], "income": [1.234, None, 3e6], "city": ["Rome", "Köln", "Oslo"]}
)
RIGHT = np.float32([[1.234, 1], [np.nan, 0], [3e6, 2]])
IDS = [Input("input_ids", DataType.INT64, (1, 3), Role.TOKENS, 6)]


def rows(data, **options):
    return np.float32(
        [[x["income"].item(), x["city"].item()] for x in read_samples(data, [INPUTS], **options)]
    )


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, own in sheets.items():
        sheet = book.create_sheet(name)
        for row in own:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize(
    ("name", "write"), [("a.xlsx", "to_excel"), ("a.parquet", "to_parquet"), ("a.CSV.gz", "to_csv")]
)
def test_what_pandas_writes(name, write, tmp_path):
    getattr(FRAME.drop(columns="note"), write)(tmp_path / name)
    np.testing.assert_array_equal(rows(tmp_path / name), RIGHT)


def test_a_frame_and_its_row():
    np.testing.assert_array_equal(rows(FRAME), RIGHT)
    np.testing.assert_array_equal(rows(FRAME.iloc[2]), RIGHT[2:])
    numbers = read_samples(pd.Series([1.5, 2.5]), [INPUTS[:1]])
    assert [x["income"].item() for x in numbers] == [1.5, 2.5]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_must_be_named(encoding, tmp_path):
    FRAME.drop(columns="note").to_csv(path := tmp_path / "a.csv", encoding=encoding)
    assert "--encoding" in refusal(BadInput, rows, path)
    np.testing.assert_array_equal(rows(Dataset(path, encoding=encoding)), RIGHT)
    assert "no encoding klingon" in refusal(BadInput, rows, Dataset(path, encoding="klingon"))


def test_a_workbook_of_several_sheets_needs_one_named(tmp_path):
    table = [["Applicants"], [], ["income", "city"], [2, "Rome"]]
    path = workbook(tmp_path / "a.xlsx", notes=[["See the other sheet"]], cases=table)
    assert "the sheets notes, cases" in refusal(BadInput, rows, path)
    assert rows(Dataset(path, sheet="cases")).tolist() == [[2, 1]]


def test_a_formula_without_a_result_is_no_missing_value(tmp_path):
    path = workbook(tmp_path / "a.xlsx", cases=[["income", "city"], [1, "Rome"], ["=A2*2", "Rome"]])
    assert 'row 3, column income: "=A2*2"' in refusal(BadInput, rows, path)


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.csv.gz"])
def test_a_cut_file_is_named(name, tmp_path):
    (tmp_path / name).write_bytes(gzip.compress(b"income,city\n1,Rome\n")[:-9])
    assert name in refusal(BadInput, rows, tmp_path / name)


def test_a_bad_row_is_refused_by_itself(tmp_path):
    (path := tmp_path / "a.csv").write_text("income,city\n1,Rome\nlots,Rome\n2,Rome,Italy\n4,Köln\n")
    samples = read_samples(path, [INPUTS], wanted=Wanted(goes_on=True))
    assert {at: x["income"].item() for at, x in samples.present.items()} == {0: 1, 3: 4}
    assert "is not a number" in samples.faults[1].message and "has 3 cells" in samples.faults[2].message
    assert list(read_samples(path, [INPUTS], wanted=Wanted(only=3)).present) == [3]
    assert "row 3" in refusal(BadInput, rows, path)
    assert "row 4" in refusal(BadInput, rows, path, wanted=Wanted(only=2))


def test_a_first_line_that_is_no_sample_never_shifts_the_others(tmp_path):
    x = Input("x", DataType.FLOAT, (1, 3), Role.NUMBERS, columns=("age", "2020", "2021"))
    (path := tmp_path / "a.csv").write_text("2021,2020,age\n3,2,1\n6,5,4\n")
    assert read_samples(path, [[x]], wanted=Wanted(1))[1]["x"].tolist() == [[4, 5, 6]]
    for text in "My data\n0,0,0\n1,1,1\n2,2,2\n", "age,2020,2021\n1,2\n3,4\n5,6,7\n8,9,0\n":
        path.write_text(text)
        assert "cell" in refusal(BadInput, read_samples, path, [[x]], wanted=Wanted(2))


@pytest.mark.parametrize("cell", ["=B2", "#REF!"])
def test_a_broken_cell_is_no_category(cell, tmp_path):
    path = workbook(tmp_path / "a.xlsx", cases=[["income", "city", "note"], [0, "Rome", cell], [2, cell]])
    samples = read_samples(path, [INPUTS], wanted=Wanted(goes_on=True))
    assert list(samples.present) == [0] and "is an error" in samples.faults[1].message


def test_a_cell_that_a_merged_one_covers_is_not_missing(tmp_path):
    rows = [["Applicants"], ["income", "city"], [5, "Rome"], [None, "Köln"], [], [None, "Rome"], [7]]
    book = openpyxl.load_workbook(path := workbook(tmp_path / "a.xlsx", cases=rows))
    for cells in "A1:B1", "A3:A5", "A7:B7":
        book["cases"].merge_cells(cells)
    book.save(path)
    samples = read_samples(path, [INPUTS], wanted=Wanted(goes_on=True))
    np.testing.assert_array_equal([x["income"].item() for x in samples.present.values()], [5, 5, np.nan])
    assert "a merged cell" in samples.faults[3].message


@pytest.mark.parametrize(
    "kind", [DataType.FLOAT, DataType.FLOAT16, DataType.INT8, DataType.INT64, DataType.BOOL]
)
def test_a_whole_column_is_read_as_each_of_its_cells_is(kind, tmp_path):
    cells = "1 0 -0 0.5 1.0 1.234 007 012 +3 1e3 -129 65510 70000 9007199254740993 true NaN inf 1,5 x".split()
    (path := tmp_path / "a.csv").write_text("n,x\n" + "".join(f'2,"{cell}"\n' for cell in cells))
    inputs = [Input("x", kind, (1, 1), Role.NUMBERS)]
    samples = read_samples(path, [inputs], wanted=Wanted(goes_on=True))
    assert len(samples.present) > 3 and len(samples.faults) > 3
    for at in range(len(cells)):
        if at in samples.faults:
            assert samples.faults[at].message in refusal(
                BadInput, read_samples, path, [inputs], wanted=Wanted(at)
            )
        else:
            assert (
                samples[at]["x"].tobytes()
                == read_samples(path, [inputs], wanted=Wanted(at))[at]["x"].tobytes()
            )


def test_texts_come_from_the_named_columns_and_are_cut_on_request(tokenizer):
    frame = pd.DataFrame({"title": ["sat"], "body": ["the cat sat down"]})
    assert "--text-column" in refusal(BadInput, read_texts, frame, IDS, tokenizer, False)
    assert "--truncate" in refusal(
        BadInput, read_texts, Dataset(frame, text_columns=["body"]), IDS, tokenizer, False
    )
    (sample,), _ = read_texts(Dataset(frame, text_columns=["body"], truncate=True), IDS, tokenizer, False)
    assert sample["input_ids"].tolist() == [[1, 3, 4]]


def test_a_truth_means_the_same_whatever_cell_comes_before_it(tmp_path):
    (path := tmp_path / "a.csv").write_text("income,code\n1.5,012\n7,012\n")
    assert truths_of(Dataset(path, "code"), INPUTS[:1]) == [("012", 12)] * 2


def test_an_array_can_hold_the_truths(tmp_path):
    np.savez(path := tmp_path / "a.npz", income=[[1.0], [2.0]], paid=["yes", "7"])
    assert truths_of(Dataset(path, "paid"), INPUTS[:1]) == [("yes", None), ("7", 7)]
    assert "paid" in refusal(BadInput, truths_of, Dataset(path, "pain"), INPUTS[:1])
