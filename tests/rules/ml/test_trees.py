"""Tree ensembles reach the leaves that onnxruntime reaches, and combine them as it does."""

import numpy as np
import onnx
import pytest
from classical import after, ml, model_of, random_trees, weights
from helpers import assert_close, quick, refusal, run, witness

import onnxsurgeon
from onnxsurgeon.compiler.ir.interpreter import encoded, interpret
from onnxsurgeon.proving.folder import CircuitFolder

MODES = ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"]
THRESHOLDS = np.float32([0, 0.1, -2.5, 3, 1e-35, -1e-35, 81234.57, np.inf, -3e38])


def telltale(seed=0, thresholds=THRESHOLDS, modes=MODES):
    """Each tree has a target of its own, which gets the number of its leaf."""
    branches, leaves = random_trees(seed, thresholds, modes)
    return ml(
        "TreeEnsembleRegressor",
        n_targets=4,
        **branches,
        **weights("target", leaves, lambda at: {leaves[at][0]: at}),
    )


def rows_around(numbers, kind=np.float32, count=400):
    """On each number, a few floats to either side of it, far away, and missing."""
    near = [np.asarray(numbers, kind)[np.isfinite(numbers)]]
    for side in (np.inf, -np.inf):
        near += [
            np.nextafter(near[0], kind(side)),
            np.nextafter(np.nextafter(near[0], kind(side)), kind(side)),
        ]
    pool = np.concatenate([*near, np.array([-0.0, 3.4e38, -3.4e38, 7, np.nan, np.nan, np.nan], kind)])
    return np.random.default_rng(0).choice(pool, (count, 1, 3))


def assert_same_leaves(original, rows):
    expected = np.array([run(original, x=row)[0] for row in rows])
    assert len(np.unique(expected, axis=0)) > 8
    for_tract = quick(original, target="tract").model
    np.testing.assert_array_equal([run(for_tract, x=row)[0] for row in rows], expected)
    circuit = onnxsurgeon.compile(original, data=np.linspace(0, 1, 24).reshape(8, 1, 3))
    np.testing.assert_array_equal([found["y"] for found in circuit.run(rows).outputs], expected)
    return circuit


@pytest.mark.parametrize("seed", range(2))
def test_every_row_reaches_the_same_leaves(seed):
    circuit = assert_same_leaves(model_of(telltale(seed)), rows := rows_around(THRESHOLDS))
    assert not circuit.run(rows[:3], witness=True).refused


def test_doubles_keep_their_digits():
    rows = rows_around(THRESHOLDS, np.float64)
    assert_same_leaves(model_of(telltale(), kind=np.float64), rows)


def test_a_scaler_and_an_imputer_move_into_the_thresholds():
    thresholds, offset, factor = np.float32([0.3, -1.7, 0]), np.float32(5e4), np.float32(-1 / 3e3)
    imputer, scaler = after(
        ml("Imputer", replaced_value_float=np.nan, imputed_value_floats=[4e4, 5e4, 6e4]),
        ml("Scaler", offset=[offset], scale=[factor]),
    )
    original = model_of(imputer, *after(scaler, telltale(1, thresholds)))
    assert_same_leaves(original, rows_around(thresholds / factor + offset))


def test_a_feature_that_is_also_computed_with_is_one_number():
    total = ml("LinearRegressor", coefficients=[1.0, -2.0, 3e-4])
    total.output[0] = "total"
    original = model_of(telltale(0, np.float32([0.1, -0.7])), total)
    rows = rows_around([0.1, -0.7]) * np.float32([1, 1, 1])
    rows = rows[(np.abs(rows) < 1).all((1, 2))]
    circuit = onnxsurgeon.compile(original, data=rows[:40])
    for row, found in zip(rows, circuit.run(rows).outputs):
        leaves, expected = run(original, x=row)
        assert (found["y"] == leaves).all()
        assert found["total"] == pytest.approx(expected, abs=0.01)
    far, missing = np.float32([[[1e9, 0, 0]], [[0, np.nan, 0]]])
    assert not circuit.run(rows[:2], witness=True).refused
    assert "the input x" in circuit.run(far).refused[0]
    assert "missing only where" in circuit.run(missing).refused[0]


def test_a_public_input_is_shown_to_its_last_bit():
    rows = np.float32([[[0.1, -3e38, 1e-40]], [[0.2, 0.5, 1.0]]])
    circuit = onnxsurgeon.compile(model_of(telltale(modes=["LEQ"])), data=rows, public_input=True)
    key = circuit.setup(trial_srs=True)
    shown = onnxsurgeon.verify(circuit.prove(rows[0]), key, trial_srs=True)
    assert shown.inputs["x"].tobytes() == rows[0].tobytes()
    assert not shown.inputs["x_missing"].any()


def test_ezkl_takes_a_flag_for_a_missing_value():
    original = model_of(telltale(0, np.float32([0, 0.5, -2, 3, -1e-35, np.inf])))
    result = onnxsurgeon.fix(original)
    assert "a missing value is marked in x_missing, in place of NaN" in result.report.changes
    for row in np.float32([[[np.nan, 3, 0]], [[0, np.nan, 0.5]], [[3, -2, np.nan]]]):
        found = witness(result.model, x=np.nan_to_num(row, nan=1), x_missing=np.isnan(row))
        assert_close(found.outputs, run(original, x=row))


def test_a_tree_that_knows_of_no_missing_value_keeps_its_interface():
    tree = telltale(0, np.float32([0.5]), ["LEQ"])
    tree.attribute.remove(next(x for x in tree.attribute if "missing" in x.name))
    assert [x.name for x in quick(model_of(tree)).report.inputs] == ["x"]


def assert_as_in_onnxruntime(original):
    fixed = quick(original, target="tract").model
    x = np.random.default_rng(0).choice(np.float32([-1, 0, 0.5, 1, 2, np.nan]), (40, 3))
    assert_close(run(fixed, x=x), run(original, x=x))


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize(
    ("targets", "transform"),
    [(1, "NONE"), (1, "LOGISTIC"), (3, "SOFTMAX"), (3, "SOFTMAX_ZERO"), (3, "LOGISTIC")],
)
def test_aggregates_and_transforms(aggregate, targets, transform):
    (branches, leaves), rng = random_trees(1, [0, 0.5, 1], MODES), np.random.default_rng(0)
    own = weights("target", leaves, lambda at: {at % targets: rng.normal()})
    options = {
        "aggregate_function": aggregate,
        "post_transform": transform,
        "base_values": [0.5, 0, -1][:targets],
    }
    tree = ml("TreeEnsembleRegressor", n_targets=targets, **branches, **own, **options)
    assert_as_in_onnxruntime(model_of(tree, shape=(40, 3)))


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX"])
@pytest.mark.parametrize("low", [0, -0.3], ids=["shares", "margins"])
@pytest.mark.parametrize(
    ("classes", "weighted", "bases"),
    [(2, ids, bases) for ids in ([0], [1], [0, 1]) for bases in range(3)] + [(3, [0, 1, 2], 3), (3, None, 0)],
)
def test_classifiers(classes, weighted, bases, low, transform):
    (branches, leaves), rng = random_trees(2, [0, 0.5, 1], MODES), np.random.default_rng(0)
    own = weights("class", leaves, lambda at: {c: rng.uniform(low, 0.25) for c in weighted or [at % 3]})
    own |= {"base_values": [0.07, -0.11, 0.2][:bases]} if bases else {}
    tree = ml(
        "TreeEnsembleClassifier",
        2,
        classlabels_int64s=[7, 3, 5][:classes],
        post_transform=transform,
        **branches,
        **own,
    )
    assert_as_in_onnxruntime(model_of(tree, shape=(40, 3)))


@pytest.mark.parametrize("trees", [10, 14, 100])
def test_a_tied_forest_votes_as_float32_does(trees):
    branches, leaves = random_trees(0, [0.5], ["LEQ"], trees, depth=1)
    own = weights("class", leaves, lambda at: {0: (leaves[at][0] % 2) / trees})
    original = model_of(ml("TreeEnsembleClassifier", 2, classlabels_int64s=[0, 1], **branches, **own))
    x = np.zeros((1, 3), np.float32)
    assert run(quick(original).model, x=x, x_missing=x > 0)[0] == run(original, x=x)[0]


def of_opset_5(false_branch=1):
    def tensor(numbers, kind=np.float32):
        return onnx.numpy_helper.from_array(np.array(numbers, kind))

    tree = ml(
        "TreeEnsemble",
        n_targets=2,
        tree_roots=[0],
        nodes_modes=tensor([1, 6], np.uint8),
        nodes_featureids=[0, 1],
        nodes_splits=tensor([0.5, 0]),
        nodes_missing_value_tracks_true=[0, 1],
        membership_values=tensor([2, 0, 5, np.nan]),
        nodes_truenodeids=[0, 1],
        nodes_trueleafs=[1, 1],
        nodes_falsenodeids=[false_branch, 2],
        nodes_falseleafs=[0, 1],
        leaf_targetids=[0, 1, 0],
        leaf_weights=tensor([1.5, -2, 4]),
    )
    return model_of(tree, shape=(40, 3), version=5)


def test_sets_of_opset_5():
    assert_as_in_onnxruntime(of_opset_5())


def test_a_cycle_is_refused():
    assert "leads back into itself" in refusal(onnxsurgeon.CannotFix, quick, of_opset_5(false_branch=0))


@pytest.mark.parametrize("classes", [2, 3])
def test_split_votes_are_added_as_in_float32(classes):
    (branches, leaves), rng = random_trees(0, [0.5, 1.5, 2.5], ["LEQ"], trees=10), np.random.default_rng(0)
    shares = np.array([[1, 0, 0], [0, 1, 0]] * 3 + [[1 / 3, 2 / 3, 0], [2 / 3, 0, 1 / 3], [0.5, 0.5, 0]])
    own = weights(
        "class", leaves, lambda _: dict(enumerate(rng.choice(shares)[: 1 if classes == 2 else 3] / 10))
    )
    original = model_of(ml("TreeEnsembleClassifier", 2, classlabels_int64s=range(classes), **branches, **own))
    rows = np.indices((4, 4, 4), np.float32).reshape(3, 1, -1).T
    circuit = onnxsurgeon.compile(original, data=rows[:16])
    for row, found in zip(rows, circuit.run(rows).outputs):
        label, scores = run(original, x=row)
        assert (found["y"], found["scores"][0, 1]) == (label, scores[0, 1])
    assert not circuit.run(rows[:2], witness=True).refused


def test_large_integers_are_compared_as_their_floats_are():
    edges = np.float32([1.7e9, 3, 2**24 + 2])
    cast = onnx.helper.make_node("Cast", ["x"], ["y"], to=onnx.TensorProto.FLOAT)
    original = model_of(*after(cast, telltale(0, edges)), kind=np.int64)
    pool = (edges.astype(np.int64)[:, None] + [-65, -64, -1, 0, 1, 2, 64, 65]).ravel()
    rows = np.random.default_rng(0).choice(pool, (200, 1, 3))
    done = onnxsurgeon.compile(original, data=np.ones((8, 3), int)).run(rows)
    np.testing.assert_array_equal([x["y"] for x in done.outputs], [run(original, x=row)[0] for row in rows])


def test_a_public_value_that_is_missing_is_zero():
    circuit = onnxsurgeon.compile(model_of(telltale(modes=["LEQ"])), data=np.ones((8, 3)), public_input=True)
    program, flags = CircuitFolder.open(circuit.path).program, np.array([[False, True, False]])
    samples = [encoded(program, [np.float32([[1, shown, 2]]), flags]) for shown in (0, 119)]
    assert [trace.refusal is None for trace in interpret(program, samples, [])] == [True, False]
