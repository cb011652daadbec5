"""Estimators that are trained on scikit-learn's bundled data or on generated rows, and exported with default options.

python benchmarks/estimators.py    # the forecast for categorical splits, beside that for the same codes as numbers
"""

import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pandas as pd
from sklearn import (
    compose,
    datasets,
    ensemble,
    impute,
    linear_model,
    naive_bayes,
    neural_network,
    preprocessing,
    svm,
)
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

import onnxsurgeon

LABEL = "truth"
CATEGORY_COUNTS = (30, 20, 12)


def cancer() -> tuple[Any, Any]:
    """Two classes, and features from 0.001 to 4,000."""
    features, classes = datasets.load_breast_cancer(return_X_y=True, as_frame=True)
    return features.astype(np.float32), classes


def iris() -> tuple[Any, Any]:
    """Three classes with names."""
    data = datasets.load_iris(as_frame=True)
    return data.data.astype(np.float32), data.target.map(dict(enumerate(data.target_names)))


def wine() -> tuple[Any, Any]:
    features, classes = datasets.load_wine(return_X_y=True, as_frame=True)
    return features.astype(np.float32), classes


def prices() -> tuple[Any, Any]:
    """Targets near 500,000."""
    features, progress = datasets.load_diabetes(return_X_y=True, as_frame=True)
    return features.astype(np.float32), progress * 3000


def with_gaps(features: Any, targets: Any) -> tuple[Any, Any]:
    return features.mask(np.random.default_rng(0).random(features.shape) < 0.1), targets


def with_categories() -> tuple[Any, Any]:
    features, classes = with_gaps(*cancer())
    rng, cities = np.random.default_rng(0), np.array(["Rome", "Oslo", "Paris, Texas"])
    more = {
        "city": cities[rng.integers(0, 2, len(classes)) + classes],
        "ward": rng.integers(0, 4, len(classes)),
    }
    return features.iloc[:, :4].assign(**more), classes.map({0: "malignant", 1: "benign"})


def with_codes() -> tuple[Any, Any]:
    """Three columns of codes, whose order means nothing, and five of numbers. The codes decide most of the class."""
    rng, rows = np.random.default_rng(0), 6000
    codes = [rng.integers(0, count, rows) for count in CATEGORY_COUNTS]
    numbers = rng.normal(size=(5, rows))
    score = sum(rng.normal(size=count)[own] for count, own in zip(CATEGORY_COUNTS, codes))
    score += numbers[0] + numbers[1] * numbers[2] + rng.normal(size=rows)
    features = pd.DataFrame(np.transpose([*codes, *numbers]), dtype=np.float32).add_prefix("x")
    return features, pd.Series(score > np.median(score), dtype=np.int64)


def scaled(estimator: Any) -> Any:
    return make_pipeline(preprocessing.StandardScaler(), estimator)


def by_columns(estimator: Any) -> Any:
    numbers = make_pipeline(impute.SimpleImputer(strategy="median"), preprocessing.StandardScaler())
    steps = [("numbers", numbers, slice(4))]
    steps += [
        (name, preprocessing.OneHotEncoder(handle_unknown="ignore"), [name]) for name in ("city", "ward")
    ]
    return make_pipeline(compose.ColumnTransformer(steps), estimator)


def xgboost() -> Any:
    from xgboost import XGBClassifier

    return XGBClassifier(n_jobs=1)


def lightgbm(**options: int) -> Any:
    from lightgbm import LGBMClassifier

    return LGBMClassifier(n_jobs=1, verbose=-1, **options)


Recipe = Callable[[], tuple[Any, tuple[Any, Any]]]
OTHERS: dict[str, Recipe] = {
    "logistic": lambda: (scaled(linear_model.LogisticRegression()), cancer()),
    "logistic-3": lambda: (linear_model.LogisticRegression(), iris()),
    "columns": lambda: (by_columns(linear_model.LogisticRegression()), with_categories()),
    "mlp": lambda: (scaled(neural_network.MLPClassifier(random_state=0)), cancer()),
    "mlp-3": lambda: (neural_network.MLPClassifier(random_state=0), iris()),
    "svc": lambda: (scaled(svm.SVC()), cancer()),
    "svc-3": lambda: (svm.SVC(probability=True, random_state=0), iris()),
    "bayes": lambda: (naive_bayes.GaussianNB(), wine()),
    "ridge": lambda: (linear_model.Ridge(), prices()),
}
TREES: dict[str, Recipe] = {
    "forest": lambda: (ensemble.RandomForestClassifier(random_state=0), cancer()),
    "forest-3": lambda: (scaled(ensemble.RandomForestClassifier(random_state=0)), iris()),
    "boosting": lambda: (ensemble.GradientBoostingClassifier(random_state=0), cancer()),
    "boosting-3": lambda: (ensemble.GradientBoostingClassifier(random_state=0), iris()),
    "xgboost": lambda: (xgboost(), with_gaps(*cancer())),
    "xgboost-3": lambda: (xgboost(), with_gaps(*wine())),
    "lightgbm": lambda: (lightgbm(), cancer()),
    "lightgbm-3": lambda: (lightgbm(), iris()),
}
# One model on the same rows, which splits the codes into sets of categories or at thresholds.
CODES: dict[str, Recipe] = dict.fromkeys(
    ("lightgbm-sets", "lightgbm-codes"), lambda: (lightgbm(n_estimators=300, max_depth=6), with_codes())
)
FIT_OPTIONS = {"lightgbm-sets": {"categorical_feature": list(range(len(CATEGORY_COUNTS)))}}


def write(name: str, folder: Path) -> tuple[Path, Path, Path]:
    """The model, the rows that it was trained on, and the others."""
    estimator, (features, targets) = (OTHERS | TREES | CODES)[name]()
    known, unseen, known_targets, unseen_targets = train_test_split(features, targets, random_state=0)
    paths = folder / "model.onnx", folder / "train.csv", folder / "test.csv"
    with warnings.catch_warnings(action="ignore"):
        rows = known if name == "columns" else known.to_numpy()
        estimator.fit(rows, known_targets, **FIT_OPTIONS.get(name, {}))
        onnx.save(exported(estimator, rows[:1]), paths[0])
    known.assign(**{LABEL: known_targets}).to_csv(paths[1], index=False)
    unseen.assign(**{LABEL: unseen_targets}).to_csv(paths[2], index=False)
    return paths


def exported(estimator: Any, row: Any) -> onnx.ModelProto:
    if (library := type(estimator).__module__.partition(".")[0]) == "sklearn":
        import skl2onnx

        return skl2onnx.to_onnx(estimator, row)
    import onnxmltools
    from onnxmltools.convert.common.data_types import FloatTensorType

    inputs = [("X", FloatTensorType([None, row.shape[1]]))]
    return getattr(onnxmltools, f"convert_{library}")(estimator, initial_types=inputs)


def forecast_seconds(name: str) -> float:
    """The CPU seconds that `compile` predicts for one proof."""
    with tempfile.TemporaryDirectory() as scratch:
        model, train, _ = write(name, Path(scratch))
        return onnxsurgeon.compile(model, data=train, label=LABEL).forecast.cpu_seconds


if __name__ == "__main__":
    sets, codes = map(forecast_seconds, CODES)
    print(f"as sets {sets:.1f} CPU s, as numbers {codes:.1f} CPU s: {sets / codes:.2f} times as much")
