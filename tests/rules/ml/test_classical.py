"""The linear models, support vector machines and encoders of ai.onnx.ml, with their strings and maps."""

import json

import numpy as np
import onnx
import pytest
from classical import city_model, ml, model_of, random_trees, weights
from helpers import assert_close, cli, model, normal, quick, refusal, run, saved, with_weights

import onnxsurgeon
from onnxsurgeon.model.files import notes

TRANSFORMS = ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO"]


def numbers(*shape, seed=0):
    return normal(*shape, seed=seed).ravel().tolist()


def assert_as_in_onnxruntime(node, x=None, version=3, share=1e-4):
    x = normal(30, 3, seed=9, scale=1) if x is None else x
    original = model_of(node, shape=x.shape, kind=x.dtype, version=version)
    assert_close(run(quick(original, target="tract").model, x=x), run(original, x=x), share)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("rows", [1, 2, 3])
def test_linear_models(rows, transform):
    own = {"coefficients": numbers(rows, 3), "intercepts": numbers(rows), "post_transform": transform}
    assert_as_in_onnxruntime(ml("LinearRegressor", targets=rows, **own))
    assert_as_in_onnxruntime(ml("LinearClassifier", 2, classlabels_ints=[7, 3, 5][: max(rows, 2)], **own))


def test_probit():
    node = ml("LinearRegressor", coefficients=[0.1, 0.02, -0.05], intercepts=[0.5], post_transform="PROBIT")
    assert_as_in_onnxruntime(node, share=1e-3)


def machine(classes, kernel, **more):
    return ml(
        "SVMClassifier",
        2,
        classlabels_ints=[7, 3, 5, 9][:classes],
        kernel_type=kernel,
        kernel_params=[0.7, 0.2, 3.0],
        vectors_per_class=[2, 1, 3, 2][:classes],
        support_vectors=numbers(count := sum([2, 1, 3, 2][:classes]), 3),
        coefficients=numbers(classes - 1, count, seed=1),
        rho=numbers(classes * (classes - 1) // 2, seed=2),
        **more,
    )


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
@pytest.mark.parametrize("classes", [2, 3, 4])
def test_support_vector_classifiers(classes, kernel):
    for transform in TRANSFORMS:
        assert_as_in_onnxruntime(machine(classes, kernel, post_transform=transform))
    pairs = classes * (classes - 1) // 2
    assert_as_in_onnxruntime(
        machine(classes, kernel, prob_a=[-4.0] * pairs, prob_b=numbers(pairs)), share=0.01
    )


@pytest.mark.parametrize(("classes", "rho"), [(2, [0.1]), (3, [0.1]), (3, [0.1, 0.2, 0.3])])
def test_a_classifier_without_support_vectors(classes, rho):
    own = {"classlabels_ints": [7, 3, 5][:classes], "kernel_params": [0.0, 0.0, 0.0], "rho": rho}
    assert_as_in_onnxruntime(ml("SVMClassifier", 2, coefficients=numbers(classes, 3), **own))


@pytest.mark.parametrize("one_class", [0, 1])
@pytest.mark.parametrize(("count", "spread"), [(0, 1), (4, 1), (4, 300)])
def test_support_vector_regressors(count, spread, one_class):
    vectors = normal(4, 3) * spread
    own = {"n_supports": count, "support_vectors": vectors.ravel().tolist()} if count else {}
    own |= {"kernel_type": "RBF", "kernel_params": [0.7, 0.0, 0.0], "rho": [0.02], "one_class": one_class}
    near = np.repeat(vectors, 5, 0) + normal(20, 3)
    assert_as_in_onnxruntime(ml("SVMRegressor", coefficients=numbers(count or 3), **own), near)


@pytest.mark.parametrize(
    ("node", "x"),
    [
        *(
            (ml("Normalizer", norm=norm), np.float32([[1, -4, 2], [0, 0, 0], [-1, -2, -3]]))
            for norm in ("MAX", "L1", "L2")
        ),
        (ml("Normalizer", norm="L2"), np.int64([3, 4])),
        (ml("Scaler", offset=[1e9], scale=[0.5]), np.float64([[1e9 + 3]])),
        (
            ml("Imputer", replaced_value_float=np.nan, imputed_value_floats=[1.0, 2.0]),
            np.float32([[np.nan, np.nan]]),
        ),
        (ml("Imputer", replaced_value_float=np.inf, imputed_value_floats=[1.0]), np.float32([[np.inf, 3]])),
        (ml("Imputer", replaced_value_int64=-1, imputed_value_int64s=[5]), np.int64([[-1, 2]])),
        (ml("OneHotEncoder", cats_int64s=[0, 2, -1], zeros=1), np.float32([[2.7, -0.5, -1.5, 9]])),
        (ml("LabelEncoder", keys_int64s=[4, 2, 4], values_int64s=[7, 8, 9]), np.int64([4, 2, 3])),
        (
            ml("LabelEncoder", keys_floats=[0.5, np.nan], values_floats=[7.0, 8.0]),
            np.float32([0.5, np.nan, 2]),
        ),
        (ml("FeatureVectorizer", inputdimensions=[3]), np.int64([[1, 2], [3, 4]])),
    ],
    ids=lambda given: getattr(given, "op_type", ""),
)
def test_preprocessing(node, x):
    assert_as_in_onnxruntime(node, x, version=4)


def test_a_string_is_its_index_and_a_map_a_tensor(tmp_path):
    original = saved(city_model(), tmp_path)
    said = cli("fix", original, "-o", fixed := tmp_path / "fixed.onnx").stdout
    assert "x holds a string's index, from 0: Rome, Oslo; any other is 2" in said
    assert "p is a tensor, not a map, with the classes yes, =no" in said
    (tmp_path / "rows.csv").write_text("X\nOslo\nLima\nRome\n")
    for sample, city in enumerate(["Oslo", "Lima", "Rome"]):
        cli("inputs", fixed, "--data", tmp_path / "rows.csv", "--sample", sample, "-o", tmp_path / "x.npz")
        (label,), scores = run(fixed, **np.load(tmp_path / "x.npz"))
        (expected,), (shares,) = run(original, x=np.array([[city]], object))
        assert ["yes", "=no"][label] == expected
        assert scores.tolist() == [pytest.approx([shares["yes"], shares["=no"]])]
    assert all(check.passed for check in onnxsurgeon.check(fixed, against=original))
    assert quick(fixed).model == onnx.load(fixed)


def test_the_key_binds_the_strings():
    circuit = onnxsurgeon.compile(city_model(), data={"x": ["Rome", "Oslo"] * 4}, public_input=True)
    key = json.loads(circuit.setup(trial_srs=True).read_text())
    proof = circuit.prove({"x": ["Lima"]})
    assert circuit.warnings == ["x holds 1 string that the model does not know"]
    shown = onnxsurgeon.verify(proof, key, trial_srs=True)
    assert (shown["y"].tolist(), shown.inputs["x"].tolist()) == (["=no"], [["(unknown)"]])
    key["outputs"][0]["names"].reverse()
    assert "another key" in refusal(onnxsurgeon.Rejected, onnxsurgeon.verify, proof, key, True)


def test_an_unknown_category_has_no_proof_where_the_original_fails():
    original = city_model(zeros=0)
    assert onnxsurgeon.fix(original).report.checks
    done = onnxsurgeon.compile(original, data={"x": ["Rome", "Oslo"] * 4}).run({"x": ["Oslo", "Lima"]})
    assert list(done.refused) == [1]
    assert "one that its encoder knows" in done.refused[1]


@pytest.mark.parametrize(
    ("node", "kind", "version"),
    [
        (ml("CategoryMapper", cats_strings=["a", "b"], cats_int64s=[5, 3], default_int64=9), object, 1),
        (ml("CategoryMapper", cats_strings=["a", "b"], cats_int64s=[5, 3], default_string="c"), np.int64, 1),
        (ml("LabelEncoder", classes_strings=["b", "a"]), object, 1),
        (ml("LabelEncoder", keys_strings=["a", "b"], values_strings=["x", "a"]), object, 2),
    ],
)
def test_encoders_of_strings_are_verified_against_the_file_itself(node, kind, version):
    checks = onnxsurgeon.fix(model_of(node, shape=(6,), kind=kind, version=version)).report.checks
    assert checks[0].detail.startswith("matches the original on")


def test_a_string_that_passes_through_is_refused():
    original = city_model()
    original.graph.node.append(onnx.helper.make_node("Identity", ["x"], ["echo"]))
    original.graph.output.append(onnx.helper.make_tensor_value_info("echo", onnx.TensorProto.STRING, [1, 1]))
    assert "OneHotEncoder" in refusal(onnxsurgeon.CannotFix, quick, original)


@pytest.mark.parametrize(("text", "cause"), [('{"format_version": 2}', "later release"), ("[", "damaged")])
def test_a_label_map_that_cannot_be_read(text, cause):
    fixed = quick(city_model()).model
    onnx.helper.set_model_props(fixed, {notes.LABEL_MAP: text})
    assert cause in refusal(onnxsurgeon.BadInput, quick, fixed)


def test_inspect_lists_every_obstacle(tmp_path):
    original = city_model()
    original.graph.node[1].op_type, original.graph.node[1].domain = "Shuffle", "local"
    original.graph.node[0].op_type = "CastMap"
    found = {x.what: x.cure for x in onnxsurgeon.inspect(saved(original, tmp_path)).obstacles}
    assert found["ezkl lacks ai.onnx.ml.LinearClassifier"] == "rule linear-classifier"
    assert (
        found["ezkl lacks local.Shuffle"]
        == found["ezkl lacks ai.onnx.ml.CastMap"]
        == "no rule; fix refuses it"
    )
    assert {"strings", "maps"} < found.keys()


@pytest.mark.parametrize(
    ("factors", "bias", "warning"),
    [
        ([1e-5, 3], 0, "x[0] is near 1e+05, and x[1] near 0.33"),
        ([1, 3], 5e5, "y reaches about 500,000"),
        ([1, 3], 2, ""),
    ],
)
def test_fix_tells_when_one_scale_will_not_do(factors, bias, warning):
    text = "(float[1,2] x) => (float[1,1] y) { product = MatMul(x, w) y = Add(product, b) }"
    original = with_weights(model(text), w=np.float32(factors)[:, None], b=np.float32([bias]))
    said = " ".join(quick(original).report.warnings)
    assert warning in said
    assert ("onnxsurgeon compile" in said) == bool(warning)


@pytest.mark.parametrize("other", ["Neg", "ArgMax"])
def test_a_missing_value_that_the_model_passes_on_has_no_result(other):
    imputer = ml("Imputer", replaced_value_float=np.nan, imputed_value_floats=[1.0])
    original = model_of(imputer, onnx.helper.make_node(other, ["x"], ["z"]), shape=(3,))
    circuit = onnxsurgeon.compile(original, data=normal(16, 3))
    (refused,) = circuit.run(np.float32([[0.1, 0.2, 0.3], [0.1, np.nan, 0.3]])).refused.items()
    assert refused[0] == 1
    assert "missing only where" in refused[1]


def emptied(node, name, kind=onnx.AttributeProto.STRINGS):
    node.attribute.append(onnx.helper.make_attribute(name, [], attr_type=kind))
    return node


def test_a_classifier_without_classes_is_refused_by_every_command(tmp_path):
    """CatBoost exports a regressor with several outputs so."""
    branches, leaves = random_trees(0, [0.5], ["GT"])
    votes = weights("class", leaves, lambda at: {0: at, 1: -at})
    node = emptied(ml("TreeEnsembleClassifier", 2, **branches, **votes), "classlabels_strings")
    path = saved(model_of(node), tmp_path)
    for action, options in [
        (quick, {}),
        (onnxsurgeon.inspect, {}),
        (onnxsurgeon.compile, {"data": normal(8, 3)}),
    ]:
        said = refusal(onnxsurgeon.BadInput, action, path, **options)
        assert "(TreeEnsembleClassifier) names no classes" in said and "CatBoost" in said


@pytest.mark.parametrize(
    ("node", "lacking"),
    [
        (emptied(ml("OneHotEncoder"), "cats_strings"), "cats"),
        (emptied(ml("LabelEncoder", values_int64s=[1]), "keys_strings"), "keys"),
        (ml("LinearRegressor", intercepts=[1.0]), "coefficients"),
        (ml("SVMRegressor", coefficients=[1.0], rho=[0.0], n_supports=1), "support_vectors"),
        (ml("TreeEnsembleRegressor", n_targets=1), "nodes_treeids"),
    ],
)
def test_a_lacking_attribute_is_named(node, lacking):
    assert f"({node.op_type}) has no {lacking}" in refusal(onnxsurgeon.BadInput, quick, model_of(node))


def test_an_empty_list_counts_as_no_attribute():
    node = ml("LinearClassifier", 2, classlabels_ints=[4, 7], coefficients=numbers(6), intercepts=numbers(2))
    assert_as_in_onnxruntime(emptied(node, "classlabels_strings"))
