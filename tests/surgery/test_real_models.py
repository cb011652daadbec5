"""Trained models from the hub. `make test-real` exports them and runs these."""

import os
from pathlib import Path

import numpy as np
import pytest
import tokenizers
from helpers import run

import onnxsurgeon
from onnxsurgeon.backends import prover
from onnxsurgeon.backends.child import call
from onnxsurgeon.model.files.load import load
from onnxsurgeon.surgery.interface import static_interface

pytestmark = pytest.mark.real

FOLDER = Path(os.environ.get("REAL_MODELS", "build/real"))
MINILM = "Xenova/all-MiniLM-L6-v2"
TEXT = (
    "The lighthouse keeper climbed the stairs every evening, counting each of the hundred and twelve steps. "
    "From the top he could see the fishing boats come home, and beyond them the grey line where the sea met "
    "the sky. In thirty years the lamp had never once gone out, and he meant to keep it that way for good."
)
STEP = {"seq": 1, "past": 8}
VERIFIED = {
    "distilgpt2/model.onnx": {"seq": 64, "past": 64},
    "gpt2/model.onnx": {"seq": 64, "past": 64},
    "smol/model.onnx": {"seq": 16, "past": 16},
    "t5/encoder_model.onnx": {"seq": 16},
    "t5/decoder_model.onnx": {"seq": 8, "encoder_seq": 16},
    "t5/decoder_with_past_model.onnx": {**STEP, "encoder_seq": 16},
    "t5/decoder_model_merged.onnx": {**STEP, "encoder_seq": 16, "pin": {"use_cache_branch": 1}},
    "whisper/encoder_model.onnx": {"shape": {"input_features": (1, 80, 3000)}},
    "whisper/decoder_model.onnx": {"seq": 4, "encoder_seq": 1500},
    "whisper/decoder_with_past_model.onnx": {**STEP, "encoder_seq": 1500},
    "whisper/decoder_model_merged.onnx": {**STEP, "encoder_seq": 1500, "pin": {"use_cache_branch": 1}},
    "onnx/model.onnx": {"seq": 64},
    "onnx/model_quantized.onnx": {"seq": 64},
}


def path_of(name):
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(MINILM, name)) if name.startswith("onnx/") else FOLDER / name


@pytest.mark.parametrize("name", VERIFIED)
def test_verifies_and_ezkl_parses_it(name, tmp_path):
    report = onnxsurgeon.fix(path_of(name), tmp_path / "fixed.onnx", **VERIFIED[name]).report
    print(f"\n{name}: error {report.checks[0].error:.2g}, {report.rows}")
    assert [check.name for check in report.checks if check.ran] == ["onnxruntime", "ezkl", "tract"]
    (tmp_path / "fixed.onnx").unlink()


@pytest.mark.parametrize(
    ("name", "layers", "exact"), [("gpt2", 12, False), ("gpt2", 12, True), ("distilgpt2", 6, False)]
)
def test_logits_on_text_with_any_padding(name, layers, exact, tmp_path):
    ids = tokenizers.Tokenizer.from_file(FOLDER / name / "tokenizer.json").compile().encode(TEXT).ids[:60]
    assert len(ids) == 60
    original, fixed = FOLDER / name / "model.onnx", tmp_path / "fixed.onnx"
    cache = {
        f"past_key_values.{layer}.{part}": np.zeros((1, 12, 0, 64), np.float32)
        for layer in range(layers)
        for part in ("key", "value")
    }
    for padding in ((0, 0), (0, 4), (4, 0)):
        onnxsurgeon.fix(original, fixed, seq=60 + sum(padding), past=0, exact=exact, verify=False)
        rows = {"input_ids": ids, "attention_mask": [1] * 60, "position_ids": range(60)}
        feeds = {key: np.pad(row, padding)[None] for key, row in rows.items()}
        real = feeds["attention_mask"] == 1
        got, expected = run(fixed, **feeds)[0][real], run(original, **feeds, **cache)[0][real]
        error = np.abs(got - expected).max() / np.abs(expected).max()
        same = np.mean(got.argmax(-1) == expected.argmax(-1))
        print(f"\n{name}, exact {exact}, padding {padding}: error {error:.2g}, same token {same:.0%}")
        assert error < (1e-4 if exact else 2e-3)
        assert same == 1 or (name == "gpt2" and not exact)
    fixed.unlink()


def test_minilm_gives_a_witness(tmp_path):
    original, fixed, settings = (
        path_of("onnx/model.onnx"),
        tmp_path / "fixed.onnx",
        tmp_path / "settings.json",
    )
    onnxsurgeon.fix(original, fixed, seq=4, embeddings_outside=True)
    interface = static_interface(load(fixed))
    given, _ = interface.from_text(["hello world"], None, MINILM, 0)
    rows = call(prover.make_settings, fixed, settings, prover.precision(12, 3))["num_rows"]
    (got,) = call(prover.witnesses, fixed, settings, [interface.feeds(given)])[0].outputs
    expected = run(original, **given)[0].ravel()
    cosine = got @ expected / np.linalg.norm(got) / np.linalg.norm(expected)
    print(f"\nMiniLM: {rows:,} rows at scale 12 with 3 legs, cosine {cosine:.6f}")
    assert cosine >= 0.999
    assert rows < 32_630_000
