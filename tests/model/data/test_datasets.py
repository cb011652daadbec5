"""Many samples in one file, for every command that takes --data."""

import json

import numpy as np
import pytest
from circuits import classifier, rows, tagger
from helpers import cli, refusal, saved
from onnx_ir import DataType

import onnxsurgeon
from onnxsurgeon import BadInput
from onnxsurgeon.model.analysis.roles import Input, Role
from onnxsurgeon.model.data.datasets import read_samples, read_texts

INPUTS = [Input("x", DataType.FLOAT, (1, 2), Role.NUMBERS), Input("n", DataType.INT64, (), Role.NUMBERS)]
TEXT_INPUTS = [Input("input_ids", DataType.INT64, (1, 3), Role.TOKENS, 9)]
X, N = [[1, 2], [3, 4], [5, 6]], [7, 8, 9]


@pytest.mark.parametrize(
    "content",
    [
        {"x": X, "n": N},
        {"n": N, "x": [[row] for row in X]},
        {"input_data": [X, N]},
        {"input_data": [[1, 2, 3, 4, 5, 6], N]},
        [{"x": x, "n": n} for x, n in zip(X, N)],
        [{"input_data": [x, [n]]} for x, n in zip(X, N)],
    ],
)
def test_each_layout_gives_the_same_samples(content, tmp_path):
    (tmp_path / "data.json").write_text(json.dumps(content))
    samples = read_samples(tmp_path / "data.json", [INPUTS])
    assert [(feeds["x"].tolist(), feeds["n"].tolist()) for feeds in samples] == [
        ([x], n) for x, n in zip(X, N)
    ]


def test_files_as_numpy_and_json_lines_save_them(tmp_path):
    np.save(tmp_path / "x.npy", X)
    np.savez(tmp_path / "unnamed.npz", X)
    np.savez(tmp_path / "labelled.npz", x=X, y=N)
    (tmp_path / "lines.jsonl").write_text("".join(json.dumps({"x": x, "label": "cat"}) + "\r\n\n" for x in X))
    for path in tmp_path.iterdir():
        assert [feeds["x"][0].tolist() for feeds in read_samples(path, [INPUTS[:1]])] == X


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ({"x": X, "n": N[:2]}, "different numbers of samples"),
        ({"x": X, "n": [7, 8.5, 9]}, "sample 1 of the data, the input n holds 8.5"),
        ({"x": np.transpose(X), "n": N}, "the input x has 6 values"),
        ({"x": np.zeros((0, 2)), "n": []}, "the input x has 0 values"),
        ({"x": [[1, 2], [3]], "n": N[:2]}, "rows of different lengths"),
    ],
)
def test_a_wrong_set_names_the_input(content, words):
    assert words in refusal(BadInput, read_samples, content, [INPUTS])


@pytest.mark.parametrize(
    "text", ["the cat\nsat down", "\ufeffthe cat\r\n\r\n  sat down \r\n\r\n", "the cat\rsat down\r"]
)
def test_text_as_people_save_it(text, tokenizer, tmp_path):
    (tmp_path / "texts.txt").write_bytes(text.encode())
    samples, _ = read_texts(tmp_path / "texts.txt", TEXT_INPUTS, tokenizer, False)
    assert [feeds["input_ids"].tolist() for feeds in samples] == [[[1, 3, 2]], [[4, 5, 2]]]


def test_a_text_that_is_too_long_is_named_by_its_line(tokenizer):
    text = refusal(BadInput, read_texts, ["the cat", "", "the cat sat down"], TEXT_INPUTS, tokenizer, False)
    assert "line 3: the text has 4 tokens" in text


def test_fix_check_and_tune_take_a_set(tmp_path):
    np.savez(data := tmp_path / "data.npz", x=rows(5))
    result = onnxsurgeon.fix(classifier(), tmp_path / "fixed.onnx", data=data)
    assert "5 of 5 samples" in result.report.checks[0].detail
    assert [x.passed for x in onnxsurgeon.check(str(result.path), data=rows(5))] == [True] * 3
    assert onnxsurgeon.tune(str(result.path), str(tmp_path / "settings.json"), str(data)).own_samples == 5
    assert onnxsurgeon.inspect(str(result.path)).obstacles == []
    assert (
        "holds 5 samples"
        in cli("inputs", result.path, "--data", data, "-o", tmp_path / "x.json", code=2).stderr
    )


def test_the_commands_take_text(tokenizer, tmp_path):
    (texts := tmp_path / "texts.txt").write_text("the cat\nsat down\nthe cat sat down\n")
    export, flags = saved(tagger(), tmp_path), ["--data", texts, "--tokenizer", tokenizer]
    assert "3 of 3 samples" in cli("fix", export, *flags).stdout
    cli("check", tmp_path / "model.fixed.onnx", "--against", export, *flags)
    cli("compile", export, "-o", tmp_path / "c", *flags)
    from_text = json.loads(cli("run", tmp_path / "c", *flags, "--json").stdout)["samples"][2]["outputs"]
    from_ids = onnxsurgeon.load(tmp_path / "c").run(np.array([[1, 3, 4, 5]])).outputs[0]
    assert from_text["logits"] == from_ids["logits"].tolist()
    assert "--tokenizer" in cli("run", tmp_path / "c", "--data", texts, code=2).stderr
