"""`tune`: what its settings cost, and what it says of them."""

import json

import pytest
from example_models import path_of
from helpers import cli, model, normal, quick, saved, with_weights


def test_tune_says_what_a_proof_leaves_open(tmp_path):
    proto = model("(int64[1,2] input_ids) => (y) { rows = Gather(table, input_ids)\n y = Neg(rows) }")
    fixed = quick(
        with_weights(proto, table=normal(20, 2)), output=tmp_path / "f.onnx", embeddings_outside=True
    )
    done = cli("tune", fixed.path, "-o", tmp_path / "s.json", "--input-visibility", "hashed")
    assert "a hashed input can be guessed" in done.stderr
    assert "the embeddings are outside" in done.stderr


def test_tune_holds_the_scores_behind_a_label_to_the_tolerance(tmp_path):
    def scale(last):
        proto = model(f"(float[1,8] x) => (y) {{ scores = MatMul(x, w)\n y = {last} }}")
        fixed = quick(with_weights(proto, w=normal(8, 3)), output=tmp_path / "fixed.onnx").path
        cli("tune", fixed, "-o", tmp_path / "settings.json", "--tolerance", 0.002)
        return json.loads((tmp_path / "settings.json").read_text())["run_args"]["param_scale"]

    assert scale("ArgMax<axis = 1>(scores)") >= scale("Neg(scores)") - 1 > 6


@pytest.mark.slow
def test_tune_pays_for_a_tighter_tolerance_only(tmp_path):
    fixed = quick(path_of("conv-layers"), output=tmp_path / "fixed.onnx", seq=3).path

    def tuned(*flags):
        cli("tune", fixed, "-o", tmp_path / "settings.json", *flags)
        return json.loads((tmp_path / "settings.json").read_text())["run_args"]

    rough, fine = tuned("--tolerance", 0.1), tuned("--tolerance", 0.001, "--input-visibility", "public")
    assert rough["param_scale"] + 4 < fine["param_scale"]
    assert [rough[f"{part}_visibility"] for part in ("input", "param", "output")] == [
        "Private",
        "Fixed",
        "Public",
    ]
    assert fine["input_visibility"] == "Public"


def test_tune_names_the_node_that_no_setting_serves(tmp_path):
    proto = model(
        "(float[4] x) => (float[4] y) <float tiny = {1e-9}> { a = Abs(x)\n lost = Mul(a, tiny)\n y = Neg(lost) }"
    )
    done = cli("tune", saved(proto, tmp_path), "-o", tmp_path / "settings.json", code=1)
    assert "at lost (Mul)" in done.stderr
    assert not (tmp_path / "settings.json").exists()
