"""Texts for a tokenizer, from every data format. A table is never read as lines."""

import json
import re
import shlex

import numpy as np
import pandas as pd
import pytest
from helpers import cli, model, normal, refusal, saved, with_weights

import onnxsurgeon
from onnxsurgeon import BadInput
from onnxsurgeon.model.data.corpus import read_corpus
from onnxsurgeon.model.data.datasets import labelled

TEXTS = ["the cat, sat", "down"]
PAIRS = [("the cat", "sat"), ("down", "the")]


def texts(data, label=None):
    found = read_corpus(labelled(data, label)).texts
    for fault in (text.fault for text in found if text.fault):
        raise fault
    return [text.content for text in found]


def written(folder, name, content):
    (folder / name).write_text(content)
    return folder / name


@pytest.mark.parametrize(
    ("name", "content", "label"),
    [
        ("a.csv", 'text\n"the cat, sat"\ndown\n', None),
        ("a.csv", 'id,Review,label\n7,"the cat, sat",good\n8,down,bad\n', None),
        ("a.csv", 'stars,words\n5,"the cat, sat"\n1, down \n', None),
        ("a.csv", "words;mood\nthe cat, sat;good\ndown;bad\n", "mood"),
        ("a.tsv", "text\tmood\nthe cat, sat\tgood\ndown\tbad\n", None),
        ("a.json", json.dumps(TEXTS), None),
        ("a.json", json.dumps({"text": TEXTS, "label": [0, 1]}), None),
        ("a.jsonl", "".join(json.dumps({"body": text, "id": "a"}) + "\n" for text in TEXTS), None),
        ("a.txt", "the cat, sat\ndown\n", None),
    ],
)
def test_each_file_gives_the_same_texts(name, content, label, tmp_path):
    assert texts(written(tmp_path, name, content), label) == TEXTS


def test_arrays_and_frames_give_the_same_texts(tmp_path):
    np.savez(tmp_path / "named.npz", words=TEXTS, label=[0, 1])
    np.savez(tmp_path / "unnamed.npz", TEXTS)
    np.save(tmp_path / "array.npy", TEXTS)
    frames = [pd.DataFrame({"words": TEXTS, "stars": [5, 1]}), pd.DataFrame(TEXTS), pd.Series(TEXTS)]
    for data in [*tmp_path.iterdir(), *frames, TEXTS, np.array(TEXTS), {"text": TEXTS}]:
        assert texts(data) == TEXTS, data


@pytest.mark.parametrize(
    "names",
    [("text", "text_pair"), ("sentence1", "sentence2"), ("text_a", "text_b"), ("premise", "hypothesis")],
)
def test_a_pair_goes_by_its_names_and_not_by_their_order(names, tmp_path):
    frame = pd.DataFrame(PAIRS, columns=names)[list(names[::-1])].assign(mood="good")
    frame.to_csv(tmp_path / "pairs.csv")
    assert texts(frame, "mood") == texts(tmp_path / "pairs.csv", "mood") == PAIRS


def test_pairs_in_lists_and_lines(tmp_path):
    assert texts(PAIRS) == texts(np.array(PAIRS)) == PAIRS
    assert texts(written(tmp_path, "a.txt", "the cat \t sat\ndown\tthe\n")) == PAIRS


def test_a_cell_is_one_text_whatever_it_holds():
    assert texts(pd.DataFrame({"text": ["a\tb\r\nc"]})) == ["a\tb\r\nc"]


def test_words_that_are_not_read_are_named():
    corpus = read_corpus(labelled(pd.DataFrame({"title": ["a"], "text": ["b"]})))
    assert corpus.remarks == ["the model reads text, and not title"]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.csv", "the cat\nsat down\n", "may be a header or a sample"),
        ("a.csv", "the cat,1\nsat down,0\n", "may be a header or a sample"),
        ("a.tsv", "the cat\tsat\ndown\tthe\n", "may be a header or a sample"),
        ("a.csv", "text\nthe cat, sat\ndown, the\n", "may be a header or a sample"),
        ("a.csv", "stars,author,words\n5,Ann,the cat\n", "which of the columns author"),
        ("a.csv", "stars,text,text_2\n5,sat,the cat\n", "which of the columns text"),
        ("a.csv", "text,stars\nthe cat,5\n,1\n", 'row 3, column text: "" is missing'),
        ("a.csv", "a,b\n1,2\n", "no column of texts"),
        ("a.json", '{"input_ids": [[1, 2]]}', "leave out --tokenizer"),
        ("a.json", '{"input_data": [[1, 2]]}', "leave out --tokenizer"),
        ("a.json", '{"text": "the", "text": "cat"}', "gives text more than once"),
        ("a.json", '{"text": ["the", "cat"], "text_pair": ["sat"]}', "differ in length"),
    ],
)
def test_what_is_ambiguous_is_named(name, content, words, tmp_path):
    assert words in refusal(BadInput, texts, written(tmp_path, name, content))


@pytest.fixture
def original(tmp_path):
    text = """(int64[1,3] input_ids) => (logits) <int64[1] axes = {1}> {
        rows = Gather(table, input_ids)
        logits = ReduceSum<keepdims = 0>(rows, axes)
    }"""
    return saved(with_weights(model(text), table=normal(9, 2)), tmp_path)


def test_the_next_step_that_compile_prints_reads_the_texts_alike(original, tokenizer, tmp_path):
    (table := tmp_path / "rows.csv").write_text("café,other\nthe cat sat down,the\nsat down,cat\n", "cp1252")
    flags = "--tokenizer", tokenizer, "--text-column", "café", "--truncate", "--encoding", "cp1252"
    printed = cli("compile", original, "-o", folder := tmp_path / "circuit", "--data", table, *flags).stdout
    cli(
        *shlex.split(re.search("try other samples: onnxsurgeon (.*)", printed)[1].replace("FILE", str(table)))
    )
    assert "--tokenizer" in cli("run", folder, "--data", table, "--encoding", "cp1252", code=2).stderr


def test_the_commands_take_a_table_of_texts_with_its_truths(original, tokenizer, tmp_path):
    lines = ["the cat", "sat down", "the cat sat", "down"]
    circuit = onnxsurgeon.compile(original, data=lines, tokenizer=tokenizer)
    winners = [found["logits"].argmax() for found in circuit.run(lines, tokenizer=tokenizer).outputs]
    pd.DataFrame({"words": lines, "truth": winners}).to_csv(table := tmp_path / "rows.csv", index=False)
    assert circuit.run(table, tokenizer=tokenizer, label="truth").accuracy.circuit == 1
    checks = onnxsurgeon.fix(original, data=table, tokenizer=tokenizer, label="truth").report.checks
    assert "4 of 4 samples" in checks[0].detail
