"""`inputs`, and the tables of --embeddings-outside that it reads."""

import json
from pathlib import Path

import numpy as np
import pytest
from example_models import OPTIONS, path_of
from helpers import assert_close, cli, quick, refusal, run, shapes, witness
from onnx_ir import DataType

import onnxsurgeon
from onnxsurgeon import BadInput
from onnxsurgeon.model.analysis.roles import Input, Role
from onnxsurgeon.model.data.text import from_text, load_tokenizer
from onnxsurgeon.model.files.load import load
from onnxsurgeon.surgery.interface import static_interface


def fixed(name, folder, **options):
    return quick(path_of(name), output=folder / "fixed.onnx", **options or OPTIONS[name])


@pytest.mark.parametrize("name", ["gpt2", "whisper-decoder-merged", "vit"])
def test_json_and_npz_hold_the_same_in_the_models_order(name, tmp_path):
    result = fixed(name, tmp_path)
    cli("inputs", result.path, "-o", tmp_path / "in.npz", "--seed", 3)
    cli("inputs", result.path, "-o", tmp_path / "in.json", "--data", tmp_path / "in.npz")
    feeds = dict(np.load(tmp_path / "in.npz"))
    columns = json.loads((tmp_path / "in.json").read_text())["input_data"]
    assert columns == [feeds[x.name].ravel().tolist() for x in result.report.inputs]
    assert np.isfinite(run(result.path, **feeds)[0]).all()


def test_text_fills_the_new_positions_and_the_cache_is_masked(tokenizer, tmp_path):
    result = fixed("gpt2", tmp_path, seq=4, past=2)
    cli("inputs", result.path, "-o", tmp_path / "in.npz", "--text", "the cat sat", "--tokenizer", tokenizer)
    feeds = dict(np.load(tmp_path / "in.npz"))
    assert feeds["input_ids"].tolist() == [[1, 3, 4, 2]]
    assert feeds["attention_mask"].tolist() == [[0, 0, 1, 1, 1, 0]]

    alone = {"input_ids": [[1, 3, 4]], "attention_mask": [[1, 1, 1]], "position_ids": [[0, 1, 2]]}
    expected = run(quick(path_of("gpt2"), seq=3, past=0).model, **alone)[0]
    assert_close([run(result.path, **feeds)[0][:, :3]], [expected])


def test_with_last_token_the_text_ends_at_the_last_position(tokenizer, tmp_path):
    interface = static_interface(load(fixed("gpt2", tmp_path, seq=4, past=0, last_token=True).path))
    feeds, _ = interface.from_text(["the cat"], None, tokenizer, 0)
    assert [feeds[name].tolist() for name in ("input_ids", "attention_mask", "position_ids")] == [
        [[2, 2, 1, 3]],
        [[0, 0, 1, 1]],
        [[0, 0, 0, 1]],
    ]


def text_inputs(tokenizer, *others):
    described = [("input_ids", (1, 3), Role.TOKENS, 9), ("attention_mask", (1, 3), Role.MASK), *others]
    inputs = {name: Input(name, DataType.INT64, *rest) for name, *rest in described}
    feeds, remarks = from_text(list(inputs.values()), ["the cat"], load_tokenizer(tokenizer), 0, False)
    return {name: values.tolist() for name, values in feeds.items()}, " ".join(remarks)


@pytest.mark.parametrize("where", ["tokenizer.json", "tokenizer_config.json"])
def test_a_tokenizer_may_pad_on_the_left(where, tokenizer):
    padding = {
        "strategy": "BatchLongest",
        "direction": "Left",
        "pad_id": 2,
        "pad_type_id": 0,
        "pad_token": "[PAD]",
    }
    content = {**json.loads(Path(tokenizer).read_text()), "padding": padding, "padding_side": "left"}
    del content["padding_side" if where == "tokenizer.json" else "padding"]
    Path(tokenizer).with_name(where).write_text(json.dumps(content))
    assert text_inputs(tokenizer)[0] == {"input_ids": [[2, 1, 3]], "attention_mask": [[0, 1, 1]]}


@pytest.mark.parametrize("length", [1, 3, 5])
def test_the_text_leaves_a_decoders_mask_alone(length, tokenizer):
    feeds, _ = text_inputs(tokenizer, ("decoder_attention_mask", (1, length), Role.MASK))
    assert (feeds["attention_mask"], feeds["decoder_attention_mask"]) == ([[1, 1, 0]], [[1] * length])


def test_a_cache_without_positions_is_remarked_on(tokenizer):
    cached = ("attention_mask", (1, 5), Role.MASK), ("past", (1, 2, 4), Role.CACHE, 2)
    assert "starting at position 2" in text_inputs(tokenizer, *cached)[1]
    assert not text_inputs(tokenizer, *cached, ("position_ids", (1, 3), Role.POSITIONS, 9))[1]


def test_a_text_that_is_too_long_is_not_truncated(tokenizer, tmp_path):
    interface = static_interface(load(fixed("bert", tmp_path).path))
    text = refusal(BadInput, interface.from_text, ["the cat sat down ?"], None, tokenizer, 0)
    assert "5 tokens, and the model takes 4" in text


def test_a_model_with_symbols_must_be_fixed_first(tmp_path):
    assert "onnxsurgeon fix" in cli("inputs", path_of("bert"), "-o", tmp_path / "in.json", code=1).stderr


def test_embeddings_outside(tokenizer, tmp_path):
    result = onnxsurgeon.fix(path_of("bert"), tmp_path / "fixed.onnx", seq=4, embeddings_outside=True)
    assert shapes(result.report.inputs)["input_ids_embeddings"] == (1, 4, 16)
    constants = {x.name for x in result.model.graph.initializer}
    assert {node.input[1] for node in result.model.graph.node if node.op_type == "Gather"} <= constants
    assert "not that they belong to any tokens" in result.report.warnings[0]

    cli("inputs", result.path, "-o", tmp_path / "in.npz", "--text", "the cat sat", "--tokenizer", tokenizer)
    given = {"input_ids": [[1, 3, 4, 2]], "attention_mask": [[1, 1, 1, 0]], "token_type_ids": [[0] * 4]}
    assert_close(
        witness(result.model, **np.load(tmp_path / "in.npz")).outputs, run(path_of("bert"), **given), 0.02
    )

    (tmp_path / "fixed.embeddings.npz").unlink()
    assert "are missing" in cli("inputs", result.path, "-o", tmp_path / "in.npz", code=2).stderr
