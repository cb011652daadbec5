"""A set of categories takes one step of a walk, and holds the numbers that it holds in onnxruntime."""

import itertools
import warnings

import estimators
import numpy as np
import onnx
import pytest
from classical import after, ml, model_of, weights
from helpers import assert_close, quick, refusal, run, slow, witness

import onnxsurgeon

NAN = float("nan")
STRANGERS = [-1, -0.0, 0.5, 2.5, 31, 32, 33, 64, 65, 1e-40, 2**31, 2**32 + 2**9, 3.4e38, -3.4e38, NAN, NAN]


def chains(trees, copies=False):
    """Each tree is a list of equalities (feature, number, answer for NaN), and gives its target 1 if one holds, else 2.

    With `copies`, each equality leads to a leaf of its own, as in XGBoost's exports.
    """
    rows, leaves, found = [], [], []
    for tree, links in enumerate(trees):
        count = len(links)
        for at, (feature, number, missing) in enumerate(links):
            rows.append(
                (tree, at, "BRANCH_EQ", feature, float(number), count + 1 + at * copies, at + 1, missing)
            )
        for at in range(count, count + 1 + (count if copies else 1)):
            rows.append((tree, at, "LEAF", 0, 0.0, 0, 0, 0))
            leaves.append((tree, at))
            found.append({tree: 2 if at == count else 1})
    names = "treeids nodeids modes featureids values truenodeids falsenodeids missing_value_tracks_true"
    branches = {f"nodes_{name}": list(column) for name, column in zip(names.split(), zip(*rows))}
    own = weights("target", leaves, found.__getitem__)
    return ml("TreeEnsembleRegressor", n_targets=len(trees), **branches, **own)


def of_sets(*sets, copies=False):
    """The sets take the three features in turn, and every other one holds NaN."""
    return chains([[(at % 3, x, at % 2) for x in members] for at, members in enumerate(sets)], copies)


def rows_of(numbers):
    """Each number, its neighbours and the strangers, in every column."""
    numbers = np.float32(numbers)
    pool = [
        numbers,
        *(np.nextafter(numbers, np.float32(side)) for side in (np.inf, -np.inf)),
        np.float32(STRANGERS),
    ]
    rng = np.random.default_rng(0)
    return np.stack([rng.permutation(np.concatenate(pool)) for _ in range(3)], -1)[:, None]


def assert_exact(original, rows):
    expected = [run(original, x=row)[0] for row in rows]
    assert len(np.unique(expected, axis=0)) > 1
    for_tract = quick(original, target="tract").model
    np.testing.assert_array_equal([run(for_tract, x=row)[0] for row in rows], expected)
    circuit = onnxsurgeon.compile(original, data=np.ones((8, 3), rows.dtype))
    np.testing.assert_array_equal([found["y"] for found in circuit.run(rows).outputs], expected)
    return circuit


def steps(original):
    """The comparisons of the fixed model: one for each step of the walk, and a few for each feature."""
    return sum(node.op_type == "LessOrEqual" for node in quick(original, target="tract").model.graph.node)


SETS = [3, 0, 7], [1, 2, 29], [5], [7, 40, 1000, 3], [-2, 0.1, 2**24], [5, 3e38, 1e-35], [3, 0, 7], [2, NAN]


@pytest.mark.parametrize(
    ("kind", "copies"), [(np.float32, False), pytest.param(np.float64, True, marks=pytest.mark.slow)]
)
def test_every_code_is_in_the_same_sets(kind, copies):
    members = np.float32([x for own in SETS for x in own])
    rows = rows_of(members).astype(kind)  # A circuit merges the last bits of a double.
    circuit = assert_exact(model_of(of_sets(*SETS, copies=copies), kind=kind), rows)
    assert not circuit.run(rows[:2], witness=True).refused


def test_known_values():
    circuit = onnxsurgeon.compile(
        model_of(chains([[(0, 3, 0), (0, 0, 0)], [(0, 4, 1)]])), data=np.ones((8, 3))
    )
    codes = np.float32([3, -0.0, 4, NAN, 1, -3, 3.5, 2**32 + 2**9])
    found = [outputs["y"][0].tolist() for outputs in circuit.run(np.tile(codes, (3, 1, 1)).T).outputs]
    assert found == [[1, 2], [1, 2], [2, 1], [2, 1], [2, 2], [2, 2], [2, 2], [2, 2]]


@pytest.mark.parametrize("copies", [False, True])
def test_a_long_chain_takes_no_more_steps_than_a_short_one(copies):
    short, long = (model_of(of_sets(range(0, end, 2), copies=copies)) for end in (4, 200))
    assert steps(long) == steps(short)


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_a_chain_that_disagrees_on_missing_values_follows_onnxruntime(kind):
    numbers = [1, 2, 3], [0, 2, 3], [1, 40, 3], [1.5, 2, 3], [31, 32, 33], [63, 64, 65]
    cases = itertools.product(numbers, itertools.product([0, 1], repeat=3))
    original = model_of(chains([list(zip([0] * 3, *case)) for case in cases]), kind=kind)
    x = np.full((1, 3), NAN, kind)
    np.testing.assert_array_equal(run(quick(original, target="tract").model, x=x), run(original, x=x))


@pytest.mark.slow
def test_a_chain_over_several_features_is_several_sets():
    links = [(0, 1, 0), (0, 2, 0), (1, 1, 0), (1, 3, 0), (0, 4, 1)]
    assert_exact(model_of(chains([links])), rows_of([1, 2, 3, 4]))


def of_opset_5(sets, kind=np.float32):
    """A tree for each set of the first feature. Every other one holds NaN."""

    def tensor(numbers, kind=kind):
        return onnx.numpy_helper.from_array(np.array(numbers, kind))

    count = len(sets)
    tree = ml(
        "TreeEnsemble",
        n_targets=count,
        tree_roots=range(count),
        nodes_modes=tensor([6] * count, np.uint8),
        nodes_featureids=[0] * count,
        nodes_splits=tensor([0] * count),
        nodes_missing_value_tracks_true=[at % 2 for at in range(count)],
        membership_values=tensor([x for members in sets for x in (*members, NAN)]),
        nodes_truenodeids=range(0, 2 * count, 2),
        nodes_trueleafs=[1] * count,
        nodes_falsenodeids=range(1, 2 * count, 2),
        nodes_falseleafs=[1] * count,
        leaf_targetids=[at // 2 for at in range(2 * count)],
        leaf_weights=tensor([1, 2] * count),
    )
    return model_of(tree, kind=kind, version=5)


@pytest.mark.parametrize("kind", [np.float32, *slow(np.float64)])
def test_a_large_set_of_opset_5_takes_the_whole_part_as_onnxruntime_does(kind):
    sets = (
        [3, 0, 30],
        [3, 31],
        [9, 0.5],
        [0, 2, 70],
        [-1, -7, 3],
        [63],
        [2**24, 2**24 + 2, 1],
        range(30),
        range(31),
    )
    rows = rows_of([-8, -7, -2, -1, 0, 0.5, 1, 2, 3, 4, 9, 30, 31, 32, 63, 70, 71, 2**24, 2**24 + 2])
    assert_exact(of_opset_5(sets, kind), rows.astype(kind))


@pytest.mark.parametrize(
    "build", [of_opset_5, lambda sets: model_of(chains([[(0, x, 1) for x in own] for own in sets]))]
)
def test_sets_with_little_in_common_are_searched(build):
    original = build([[at, -1 - at] for at in range(140)])
    fixed = quick(original, target="tract").model
    assert all(
        x.data_type != onnx.TensorProto.BOOL or np.prod(x.dims) < 1000 for x in fixed.graph.initializer
    )
    for row in rows_of([-141, -140, -2, -1, 0, 1, 77, 139, 140]):
        np.testing.assert_array_equal(run(fixed, x=row), run(original, x=row))


def test_a_scaler_and_an_imputer_move_into_the_sets():
    imputer, scaler = after(
        ml("Imputer", replaced_value_float=NAN, imputed_value_floats=[4.0, 8.0, 5.0]),
        ml("Scaler", offset=[10.0], scale=[-0.5]),
    )
    original = model_of(imputer, *after(scaler, of_sets([3, 0], [1, 2], [5, 1], [4, 5])))
    assert_exact(original, rows_of([0, 2, 4, 6, 8, 10]))


def test_codes_may_be_integers():
    cast = onnx.helper.make_node("Cast", ["x"], ["y"], to=onnx.TensorProto.FLOAT)
    original = model_of(*after(cast, of_sets([3, 0], [1, 2.5], [2**24, -1], [4, 3])), kind=np.int64)
    pool = [-(2**31), -2, -1, 0, 1, 2, 3, 4, 5, 2**24 - 1, 2**24, 2**24 + 1, 2**24 + 2, 2**31 - 1]
    assert_exact(original, np.tile(pool, (3, 1, 1)).T)


def test_ezkl_finds_the_same_sets():
    original = model_of(of_sets([3, 0, 7], [1, 2, 29], [5], [7, 40]))
    fixed = onnxsurgeon.fix(original).model
    for row in np.float32([[[7, 29, 5]], [[NAN, NAN, NAN]], [[0, 1.5, -5]], [[1000, 0, 4]]]):
        found = witness(fixed, x=np.nan_to_num(row, nan=5), x_missing=np.isnan(row))
        assert_close(found.outputs, run(original, x=row))


@pytest.mark.slow
def test_ezkl_takes_several_rows():
    original = model_of(of_sets([3, 0, 7], [1, 2, 29], [5], [7, 40]), shape=(2, 3))
    x = np.float32([[7, NAN, 4], [40, 3, 5]])
    found = witness(quick(original).model, x=np.nan_to_num(x), x_missing=np.isnan(x))
    assert_close(found.outputs, run(original, x=x))


def test_a_chain_that_leads_back_into_itself_is_refused():
    tree = of_sets([1, 2])
    next(x for x in tree.attribute if x.name == "nodes_falsenodeids").ints[1] = 0
    assert "leads back into itself" in refusal(onnxsurgeon.CannotFix, quick, model_of(tree))


@pytest.mark.xdist_group("estimators")  # importing the libraries takes a while
@pytest.mark.parametrize("library", ["lightgbm", *slow("xgboost")])
def test_a_library_s_own_categories(library):
    features, classes = estimators.with_gaps(*estimators.with_codes())
    rows, estimator = features.to_numpy()[:1500], getattr(estimators, library)()
    estimator.set_params(n_estimators=8, max_depth=3)
    if library == "xgboost":
        estimator.set_params(enable_categorical=True, feature_types=list("cccqqqqq"))
    options = estimators.FIT_OPTIONS.get(f"{library}-sets", {})
    with warnings.catch_warnings(action="ignore"):
        original = estimators.exported(estimator.fit(rows, classes[:1500], **options), rows[:1])
    assert b"BRANCH_EQ" in original.SerializeToString()
    assert steps(original) <= 3 + 2 + 2 * 3  # the depth, the numbers, and the three columns of codes
    odd = rows_of(range(30))[:, 0]
    rows = np.concatenate([rows[:100], np.column_stack([odd, rows[: len(odd), 3:]])])[:, None]
    done = onnxsurgeon.compile(original, data=rows[:64]).run(rows)
    for row, found in zip(rows, done.outputs, strict=True):
        label, shares = run(original, X=row)
        assert found["label"] == label
        shares = list(shares[0].values()) if library == "lightgbm" else shares[0]
        assert found["probabilities"][0] == pytest.approx(shares, abs=0.005)


@pytest.mark.slow
def test_sets_cost_less_than_twice_as_much_as_numbers():
    sets, codes = map(estimators.forecast_seconds, estimators.CODES)
    assert sets < 2 * codes
