"""`compile` and `run`: the circuit follows the original, and ezkl's witness follows the interpreter."""

import json
import re

import numpy as np
import pytest
import random_circuits
from circuits import classifier, rows, tagger, tokens
from example_models import OPTIONS, path_of
from helpers import assert_close, cli, model, normal, quick, refusal, run, saved, slow, with_weights

import onnxsurgeon
from onnxsurgeon import BadInput, CannotFix
from onnxsurgeon.model.files.load import load
from onnxsurgeon.surgery.interface import static_interface

FLOATS = {
    "convolution": "c = Conv<pads = [1, 1, 1, 1], strides = [2, 1]>(x, kernels) r = Relu(c) y = MaxPool<kernel_shape = [2, 2]>(r)",
    "softmax": "y = Softmax(x)",
    "layer norm": "y = LayerNormalization(x, gain)",
    "attention": "t = Transpose<perm = [0, 1, 3, 2]>(x) s = MatMul(x, t) p = Softmax(s) y = MatMul(p, x)",
    "gelu": "e = Erf(x) p = Mul(x, e) y = Add(p, x)",
    "ratio": "s = Mul(x, x) d = Add(s, gain) y = Div(x, d)",
    "logarithm": "s = Mul(x, x) d = Add(s, gain) y = Log(d)",
    "extremes": "a = Abs(x) m = ReduceMin(a) y = Max(x, m)",
}


@pytest.mark.parametrize("name", FLOATS)
def test_floats_stay_within_the_tolerance_on_unseen_samples(name):
    original = model(f"(float[1,2,4,4] x) => (y) {{ {FLOATS[name]} }}")
    with_weights(original, kernels=normal(3, 2, 3, 3), gain=1 + abs(normal(4)))
    circuit, unseen = onnxsurgeon.compile(original, data=normal(40, 2, 4, 4)), normal(6, 2, 4, 4, seed=9)
    for x, got in zip(unseen, circuit.run(unseen, witness=True).outputs, strict=True):
        assert_close([got["y"]], run(original, x=x[None]), 0.015)


@pytest.mark.parametrize("name", ["gpt2", *slow("bert", "llama", "resnet", "t5-encoder")])
def test_example_models(name, tmp_path):
    interface = static_interface(
        load(quick(path_of(name), output=tmp_path / "fixed.onnx", **OPTIONS[name]).path)
    )
    samples = [interface.generate(seed, padded=seed % 2) for seed in range(36)]
    circuit = onnxsurgeon.compile(path_of(name), data=samples[:32], **OPTIONS[name])
    done = circuit.run(samples[32:], against=path_of(name), witness=True)
    assert not done.refused
    assert 0 < done.fidelity.error < 0.02


@pytest.mark.parametrize("first", [0, *slow(*range(8, 40, 8))])
def test_the_interpreter_equals_ezkls_witness_on_random_graphs(first):
    found = {seed: random_circuits.judge(seed) for seed in range(first, first + 8)}
    assert {seed: seen for seed, (outcome, seen) in found.items() if outcome == random_circuits.FAULT} == {}
    assert sum(outcome == random_circuits.RIGHT for outcome, _ in found.values()) >= 6


def test_whole_numbers_and_their_comparisons_are_exact():
    original = model("""(int64[3] n) => (q, r, same, first) <int64 k = {1000}, int64 t = {70001}> {
        q = Div(n, k)  r = Mod(n, k)  same = Equal(n, t)  first = ArgMax(n)
    }""")
    rng = np.random.default_rng(0)
    circuit = onnxsurgeon.compile(original, data=rng.integers(-99999, 99999, (32, 3)))
    unseen = np.array([[70001, 70000, 70002], [-1000, -999, 999], [5, 5, 0]])
    for n, got in zip(unseen, circuit.run(unseen, witness=True).outputs, strict=True):
        assert [y.tolist() for y in got.values()] == [y.tolist() for y in run(original, n=n)]


def test_a_mask_over_another_axis_exempts_no_output():
    original = model("""(float[1,2,4] x, int64[1,4] mask) => (y) <float one = {1}, float fill = {-1e9}> {
        shown = Cast<to = 1>(mask)  hidden = Sub(one, shown)  bias = Mul(hidden, fill)  s = Add(x, bias)  y = Softmax(s)
    }""")
    data = {"x": normal(32, 2, 4, scale=30), "mask": np.tile([1, 1, 1, 0], (32, 1))}
    circuit = onnxsurgeon.compile(original, data=data)
    assert not circuit.summary.fidelity.masked
    assert circuit.forecast.logrows <= 12  # the table of Exp leaves out its flat tail


def test_features_of_unlike_size_each_count():
    sizes = np.float32([1e5, 1, 1e-3])
    original = with_weights(
        model("(float[1,3] x) => (y) { y = MatMul(x, w) }"), w=normal(3, 4) / sizes[:, None]
    )
    circuit = onnxsurgeon.compile(original, data=rows(40, 3) * sizes)
    x = np.float32([[0, 0, 1e-3]])
    assert_close([circuit.run(x).outputs[0]["y"]], run(original, x=x), 0.03)


def test_the_same_model_and_data_give_the_same_files(tmp_path):
    np.savez(tmp_path / "data.npz", x=rows(32))
    for name in "ab":
        cli("compile", saved(classifier(), tmp_path), "-o", tmp_path / name, "--data", tmp_path / "data.npz")
    first, second = ({file.name: file.read_bytes() for file in (tmp_path / name).iterdir()} for name in "ab")
    assert first == second != {}


def test_a_slow_proof_is_forecast_before_the_writing_and_public_weights_are_advised(tmp_path):
    text = "(float[1,16,512] x) => (y) { wide = MatMul(x, w) active = Relu(wide) y = MatMul(active, v) }"
    network = with_weights(model(text), w=normal(512, 1024, scale=0.05), v=normal(1024, 4, seed=1))
    np.savez(data := tmp_path / "data.npz", x=normal(8, 1, 16, 512, seed=2))
    flags = "--data", data, "--memory", "2GB", "--tolerance", 0.05
    before, _, _ = cli("compile", saved(network, tmp_path), "-o", tmp_path / "c", *flags).stdout.partition(
        "wrote"
    )
    assert before.startswith("plan") and "by kind   weights" in before and "with --public-weights" in before


def test_the_summary_gives_error_labels_and_cost_and_warns_of_few_samples(tmp_path):
    np.savez(tmp_path / "data.npz", x=rows(8))
    (tmp_path / "config.json").write_text(
        json.dumps({"id2label": {"0": "cat", "1": "\x1b[2Jdog", "2": "eel"}})
    )
    done = cli(
        "compile", saved(classifier(), tmp_path), "-o", tmp_path / "c", "--data", tmp_path / "data.npz"
    )
    for words in (
        "8, of which 2 were held out",
        "at most 0.",
        "in 8 of 8 (100%)",
        "of CPU",
        "MB per worker",
        "by kind",
        r"cat, \x1b[2Jdog",
    ):
        assert words in done.stdout
    assert "only 8 samples" in done.stderr


@pytest.mark.slow  # test_accuracy.py has this model with other data
def test_a_tolerance_out_of_reach_names_the_node():
    original = model("""(float[4] x) => (y) <float k = {1e9}> { [wild] s = Mul(x, k)  [wave] y = Sin(s) }""")
    assert "wave (Sin)" in refusal(CannotFix, onnxsurgeon.compile, original, data=rows(8, 4))


def test_run_says_which_value_left_which_range_and_goes_on(tmp_path):
    onnxsurgeon.compile(classifier(), tmp_path / "c", rows(32))
    np.savez(tmp_path / "data.npz", x=rows(3) * np.float32([[1], [1e6], [1]]))
    words = "run", tmp_path / "c", "--data", tmp_path / "data.npz"
    first, refused, last = json.loads(cli(*words, "--json", code=1).stdout)["samples"]
    assert re.fullmatch(r"the input x(\[0\])? holds \S+, outside its range of \S+ to \S+", refused["refused"])
    assert np.shape(first["outputs"]["logits"]) == np.shape(last["outputs"]["logits"]) == (1, 3)
    assert "3, of which 1 out of range" in cli(*words, code=1).stdout


def test_a_failed_check_is_told_in_the_models_terms():
    circuit = onnxsurgeon.compile(model("(float[1,6] x) => (y) { [root] y = Sqrt(x) }"), data=abs(rows(32)))
    refused = circuit.run(np.full((2, 6), [[-1], [1e30]])).refused
    assert (
        "at root: that the argument of a root" in refused[0] and "holds 1.0000000150474662e+30" in refused[1]
    )


def test_against_another_model_run_counts_the_labels_that_differ(tmp_path):
    circuit, other, data = onnxsurgeon.compile(classifier(), data=rows(32)), classifier(seed=5), rows(20)
    pairs = [(run(classifier(), x=x[None])[0], run(other, x=x[None])[0]) for x in data]
    found = circuit.run(data, against=saved(other, tmp_path)).fidelity
    assert (
        found.samples_with_other_labels
        == [at for at, (a, b) in enumerate(pairs) if a.argmax() != b.argmax()]
        != []
    )
    assert found.worst_sample == np.argmax([abs(a - b).max() / abs(b).max() for a, b in pairs])
    assert "has no x" in refusal(BadInput, circuit.run, data, against=saved(tagger(), tmp_path))


def test_an_id_outside_the_table_is_refused():
    circuit = onnxsurgeon.compile(tagger(), data=tokens(32))
    for id in (-1, 300, 2**40):
        assert "input_ids holds" in circuit.run(np.array([[1, id, 2, 3]])).refused[0]


def test_embeddings_outside_still_take_ids_from_an_export_or_a_fixed_model(tmp_path):
    export = saved(tagger(), tmp_path)
    fixed = onnxsurgeon.fix(export, tmp_path / "fixed.onnx", embeddings_outside=True).path
    for source, options in ((export, {"embeddings_outside": True}), (fixed, {})):
        circuit = onnxsurgeon.compile(source, data=tokens(32), **options)
        assert "not that they belong to any tokens" in " ".join(circuit.summary.warnings)
        for original in (export, fixed):
            assert circuit.run(tokens(5, seed=1), against=original).fidelity.error < 0.02


def test_a_budget_too_small_is_refused_with_the_least_that_would_do():
    text = refusal(CannotFix, onnxsurgeon.compile, tagger(), data=tokens(8), memory="1MB")
    least = re.search(r"--memory (\d+)MB", text)[1]
    ahead = onnxsurgeon.compile(tagger(), data=tokens(8), memory=f"{least}MB").forecast
    assert ahead.parts > 2 and ahead.memory <= int(least) * 10**6
    refusal(CannotFix, onnxsurgeon.compile, tagger(), data=tokens(8), memory=f"{int(least) * 0.85}MB")


@pytest.mark.parametrize("memory", ["4", "lots", "-1GB", "1,5GB", ""])
def test_a_memory_that_could_mean_anything_is_refused(memory):
    assert "such as 4GB" in refusal(BadInput, onnxsurgeon.compile, classifier(), data=rows(4), memory=memory)


def test_outputs_past_the_verifiers_limit_are_refused_at_once():
    original = model("(float[1,6] x) => (y) <int64[2] rows = {3000000, 6}> { y = Expand(x, rows) }")
    assert "18,000,000 values" in refusal(CannotFix, onnxsurgeon.compile, original, data=rows(4))


def test_a_damaged_folder_is_named(tmp_path):
    assert "is no circuit folder" in refusal(BadInput, onnxsurgeon.load, tmp_path)
    onnxsurgeon.compile(classifier(), tmp_path, rows(8))
    for file in list(tmp_path.iterdir()):
        content = file.read_bytes()
        file.write_bytes(content[:-9])
        assert "is damaged" in refusal(BadInput, onnxsurgeon.load, tmp_path)
        file.write_bytes(content)


def test_any_changed_digit_in_the_manifest_is_noticed(tmp_path):
    onnxsurgeon.compile(classifier(), tmp_path, rows(8))
    content = (path := tmp_path / "circuit.json").read_text()
    digits = [found.start() for found in re.finditer(r"[1-8]", content)]
    for at in [digits[0], *digits[1 :: len(digits) // 40]]:
        path.write_text(content[:at] + str(int(content[at]) % 8 + 1) + content[at + 1 :])
        assert re.search("is damaged|another release", refusal(BadInput, onnxsurgeon.load, tmp_path))
    path.write_text(content.replace('"format_version":2', '"format_version":1'))
    assert "is damaged" in refusal(BadInput, onnxsurgeon.load, tmp_path)


def test_a_failed_compile_leaves_the_earlier_circuit(tmp_path):
    before = onnxsurgeon.compile(classifier(), tmp_path, rows(8)).run(rows(1)).outputs[0]["logits"]
    refusal(CannotFix, onnxsurgeon.compile, classifier(seed=3), tmp_path, rows(8), memory="1MB")
    assert (onnxsurgeon.load(tmp_path).run(rows(1)).outputs[0]["logits"] == before).all()
