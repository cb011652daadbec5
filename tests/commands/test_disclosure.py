"""--reveal, --public and --commit: what they take, what they refuse, and the integers that they lead to."""

import json
import stat
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from circuits import classifier, rows
from helpers import model, refusal, run, with_weights
from msgspec.structs import replace
from onnx_ir import DataType
from skl2onnx import to_onnx
from sklearn import compose, impute, linear_model, pipeline, preprocessing, tree

import onnxsurgeon
from onnxsurgeon import BadInput
from onnxsurgeon.commands.commit import _fields
from onnxsurgeon.compiler.constraints.gates import flat
from onnxsurgeon.compiler.ir.interpreter import encoded, interpret
from onnxsurgeon.compiler.quantize import disclosure
from onnxsurgeon.encoding import WHOLE_NUMBERS
from onnxsurgeon.model.analysis.roles import Input, Role
from onnxsurgeon.model.data import record
from onnxsurgeon.proving import ports
from onnxsurgeon.proving.folder import CircuitFolder

MODELS = Path(__file__).parents[2] / "examples" / "models"
pytestmark = pytest.mark.xdist_group("disclosure")


def table(count=120):
    rng = np.random.default_rng(0)
    numbers = {"loan amount": rng.integers(2000, 40000, count), "ratio": rng.beta(2, 5, count)}
    found = pd.DataFrame(numbers, dtype="float32").assign(home=rng.choice(["own", "rent"], count))
    found.loc[::7, "ratio"] = np.nan
    return found


def trained(estimator):
    data = table()
    numbers = pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
    categories = preprocessing.OneHotEncoder(handle_unknown="ignore")
    columns = compose.make_column_transformer((numbers, ["loan amount", "ratio"]), (categories, ["home"]))
    truths = np.where(
        data["loan amount"] * data.ratio.fillna(0.2) + 900 * (data.home == "rent") > 6000, "no", "yes"
    )
    return to_onnx(pipeline.make_pipeline(columns, estimator).fit(data, truths), data[:1])


@pytest.fixture(scope="module")
def folders():
    """Two unlike models of one table, which show and commit to it. The tree never reads `home`."""
    estimators = linear_model.LogisticRegression(), tree.DecisionTreeClassifier(max_depth=3, random_state=0)
    public = ["Loan Amount", "ratio", "home"]
    circuits = [onnxsurgeon.compile(trained(x), data=table(), public=public, commit=True) for x in estimators]
    yield [CircuitFolder.open(circuit.path) for circuit in circuits]


def traced(folder, data):
    (sample,), _ = folder.schema.read(data, None)
    program = folder.program
    (trace,) = interpret(program, [encoded(program, folder.schema.feeds(sample).values())], program.results)
    assert trace.refusal is None
    return sample, trace.values


@pytest.mark.parametrize("row", [0, 1])
def test_public_columns_are_exact_and_a_missing_one_is_nan(folders, row):
    data, manifest = table()[row : row + 1], folders[0].manifest
    _, values = traced(folders[0], data)
    integers = flat([values[y] for y in folders[0].program.outputs[len(manifest.outputs) :]])
    shown = ports.spelt(manifest.public_inputs, ports.decoded(manifest.public_inputs, integers))
    assert list(shown) == ["loan_amount", "ratio", "home"]
    for got, expected in zip(shown.values(), data.iloc[0]):
        np.testing.assert_array_equal(got.ravel(), [expected])
    assert not manifest.terms.hides_input


@pytest.mark.parametrize("home", ["rent", "castle"])
def test_one_record_serves_every_circuit_that_reads_it(folders, home):
    data, records = table()[:1].assign(home=home), []
    for folder in folders:
        sample, values = traced(folder, data)
        inside = {bits: values[x].tolist() for bits, x in folder.program.record.items()}
        assert inside == record.integers(_fields(folder.manifest.terms.record), sample)
        records.append((folder.manifest.terms.record.layout, inside))
    assert records[0] == records[1]


def test_a_key_that_reads_one_column_under_anothers_name_is_refused(folders):
    described = folders[0].manifest.terms.record
    first, second, third = described.inputs
    for name in (second.port.name, "other"):
        renamed = replace(first, port=replace(first.port, name=name))
        assert "damaged" in refusal(BadInput, _fields, replace(described, inputs=[renamed, second, third]))


def test_columns_that_differ_only_in_punctuation_keep_their_values():
    def committed(*columns):
        fields = [
            record.Field.of(
                Input("x", DataType.INT64, (1, 2), Role.NUMBERS, columns=columns), WHOLE_NUMBERS, 8
            )
        ]
        return record.layout(fields), record.integers(fields, {"x": np.array([list(map(len, columns))])})

    assert committed("C++", "C#") == committed("C#", "C++") != committed("C+-", "C#")


def test_an_unknown_category_is_unknown_only_to_models_with_the_same_list():
    fewer, more = record.category_codes(["own", "rent"]), record.category_codes(["castle", "own", "rent"])
    assert set(fewer) & set(more) == set(fewer[:2])


def test_a_large_tensor_is_committed_to_as_the_circuits_integers(monkeypatch):
    monkeypatch.setattr(disclosure, "MOST_EXACT_FLOATS", 5)
    circuit = onnxsurgeon.compile(classifier(), data=rows(32), commit=True)
    folder = CircuitFolder.open(circuit.path)
    sample, values = traced(folder, rows(1, seed=5))
    ((bits, x),) = folder.program.record.items()
    fields = _fields(folder.manifest.terms.record)
    assert bits < 36 and {bits: values[x].tolist()} == record.integers(fields, sample)
    assert "beyond the circuit's range" in refusal(
        BadInput, record.integers, fields, {"x": sample["x"] * 1e6}
    )


def test_commit_keeps_its_opening_private_and_never_overwrites_one(tmp_path):
    circuit = onnxsurgeon.compile(
        model("(float[1,2] x) => (float[1,2] y) { y = Neg(x) }"), data=rows(32, 2), commit=True
    )
    key, path = circuit.setup(trial_srs=True), tmp_path / "opening.json"
    made = onnxsurgeon.commit(key, rows(3, 2), path, sample=1)
    assert json.loads(path.read_text()) == made.opening and stat.S_IMODE(path.stat().st_mode) == 0o600
    assert made.commitment != onnxsurgeon.commit(key, rows(3, 2), sample=1).commitment
    assert "lost for good" in refusal(BadInput, onnxsurgeon.commit, key, rows(1, 2), path)
    assert "need its opening" in refusal(BadInput, circuit.prove, rows(1, 2))
    assert "would overwrite" in refusal(BadInput, circuit.prove, rows(3, 2), path, sample=1, opening=path)


def test_a_tie_goes_to_the_first_and_comparisons_hold_at_their_edges():
    same = model("(float[1,3] x) => (float[1,3] y) { y = Abs(x) }")
    data = np.random.default_rng(0).integers(-4, 5, (64, 3)).astype(np.float32)
    texts = [f"y[1] {relation} 2" for relation in ("<", "<=", ">", ">=")]
    done = onnxsurgeon.compile(same, data=data, reveal=["label", *texts]).run(data)
    assert not done.mismatches and not done.refused
    for found, y in zip(done.outputs, np.abs(data)):
        expected = [y.argmax(), y[1] < 2, y[1] <= 2, y[1] > 2, y[1] >= 2]
        assert {name: own.item() for name, own in found.items()} == dict(zip(["label", *texts], expected))


def test_a_comparison_that_a_rounding_flips_is_a_mismatch():
    x = rows(1, seed=9)
    plain = onnxsurgeon.compile(classifier(), data=rows(32)).run(x).outputs[0]["logits"][0, 0]
    exact = run(classifier(), x=x)[0][0, 0]
    between = f"logits[0] < {max(plain, exact)!s}"
    circuit = onnxsurgeon.compile(classifier(), data=rows(32), reveal=between)
    (found,), mismatches = circuit.run(x).outputs, circuit.run(x).mismatches
    assert bool(mismatches) == (found[between].item() != (exact < max(plain, exact)))


@pytest.mark.parametrize(
    ("name", "positions"), [("gpt2", 1), pytest.param("distilbert-mlm", 4, marks=pytest.mark.slow)]
)
def test_the_label_of_a_decoder_is_its_next_token(name, positions):
    ids = np.random.default_rng(0).integers(3, 50, (8, 4))
    data = {"input_ids": ids, "attention_mask": ids * 0 + 1, "position_ids": ids * 0 + np.arange(4)}
    sizes = {"seq": 4} | ({"past": 0} if name == "gpt2" else {})
    circuit = onnxsurgeon.compile(MODELS / f"{name}.onnx", data=data, reveal="label", **sizes)
    assert [(y.name, y.shape) for y in circuit.outputs] == [("label", [1, positions])]
    assert len(circuit.run(data).mismatches) <= 2


@pytest.mark.parametrize(
    ("wishes", "words"),
    [
        ({"reveal": "logits < 1"}, "as in logits[0]"),
        ({"reveal": "logit[0] < 1"}, "Did you mean logits"),
        ({"reveal": "logits[3] < 1"}, "from 0 to 2"),
        ({"reveal": "logits[0] = 1"}, "cannot read"),
        ({"reveal": "logits[0] < nan"}, "cannot read"),
        ({"reveal": "logits[0] < 1e39"}, "smaller number"),
        ({"public": "x[6]"}, "no such input or column"),
        ({"public": "x", "public_input": True}, "do not go together"),
    ],
)
def test_what_cannot_be_shown_is_refused_with_advice(wishes, words):
    assert words in refusal(BadInput, onnxsurgeon.compile, classifier(), data=rows(4), **wishes)


def test_the_key_holds_no_factor_or_addend_of_the_model():
    text = "(float[1,2] x) => (float[1,2] y) { scaled = Mul(x, w) y = Add(scaled, b) }"
    affine = with_weights(model(text), w=np.float32([0.37, 11.3]), b=np.float32([0.123, -4.56]))
    circuit = onnxsurgeon.compile(affine, data=rows(32, 2))
    (port,) = circuit.outputs
    assert not any(port.zero) and not (np.log2(port.scale) % 1).any()
    assert circuit.run(rows(8, 2, seed=3)).fidelity.error < 0.002
