"""Trains scikit-learn pipelines on generated tables, and holds their circuits to onnxruntime on unseen rows.

python tests/support/random_tables.py FIRST COUNT
"""

import sys
import warnings

import numpy as np
import skl2onnx
from helpers import least_magnitude, run
from sklearn import linear_model, neural_network, preprocessing
from sklearn.pipeline import make_pipeline

import onnxsurgeon

TRAINED, CALIBRATED, UNSEEN = 1200, 150, 200
KINDS = {
    "price": lambda rng, n: np.round(np.exp(rng.normal(rng.uniform(8, 14), rng.uniform(0.2, 1.1), n)), -1),
    "debt": lambda rng, n: np.where(rng.random(n) < 0.45, 0, rng.gamma(2, 4000, n)).round(2),
    "children": lambda rng, n: rng.binomial(6, rng.uniform(0.05, 0.4), n),
    "member": lambda rng, n: rng.integers(0, 2, n),
    "defaulted": lambda rng, n: rng.random(n) < 0.03,
    "share": lambda rng, n: rng.random(n) ** 2,
    "built": lambda rng, n: rng.integers(1950, 2025, n),
    "dose": lambda rng, n: rng.gamma(3, 10 ** rng.uniform(-5, -1), n),
    "balance": lambda rng, n: rng.laplace(0, 10 ** rng.uniform(0, 4), n),
    "kelvin": lambda rng, n: rng.normal(293, 4, n),
}
SCALERS = [
    preprocessing.StandardScaler,
    preprocessing.PowerTransformer,
    preprocessing.MinMaxScaler,
    lambda: preprocessing.QuantileTransformer(n_quantiles=50),
    preprocessing.MaxAbsScaler,
]
ESTIMATORS = [
    lambda score: (linear_model.LogisticRegression(), (score > 0) * 1),
    lambda score: (linear_model.LinearRegression(), 5e4 + 4e3 * score),
    lambda score: (neural_network.MLPClassifier((12,), max_iter=40, random_state=0), (score > 0.5) * 1),
    lambda score: (linear_model.LogisticRegression(), np.digitize(score, [-1.5, 0, 1.5])),
]


def generate(seed):
    """A model, its calibration rows, unseen rows like them, and rows in which someone has defaulted.

    Every column matters to the target. No one in the calibration rows has defaulted.
    """
    rng, scaler = np.random.default_rng(seed), SCALERS[seed % len(SCALERS)]()
    is_power = isinstance(scaler, preprocessing.PowerTransformer)  # whose powers of large offsets overflow
    others = [
        kind for kind in KINDS if kind != "defaulted" and not (is_power and kind in ("built", "kelvin"))
    ]
    kinds = ["defaulted", "price", *rng.choice(others, rng.integers(1, 7))]
    x = np.stack([KINDS[kind](rng, TRAINED + 2 * UNSEEN) for kind in kinds], 1).astype(np.float32)
    score = preprocessing.scale(x.astype(float)) @ rng.choice([-1.2, -0.7, 0.7, 1.2], len(kinds))
    estimator, y = ESTIMATORS[seed % len(ESTIMATORS)](score + rng.logistic(0, 0.5, len(x)))
    with warnings.catch_warnings(action="ignore"):
        model = skl2onnx.to_onnx(make_pipeline(scaler, estimator).fit(x[:TRAINED], y[:TRAINED]), x[:1])
    usual = x[x[:, 0] == 0]
    return model, usual[:CALIBRATED], usual[-UNSEEN:], x[x[:, 0] == 1]


def outputs_of(model, rows):
    """The labels of a classifier, and then the numbers as a matrix."""
    *labels, numbers = run(model, X=rows)
    return *labels, np.array([list(row.values()) for row in numbers] if labels else numbers)


def faults(seed):
    """What is wrong with the circuit of that table."""
    model, known, unseen, defaulted = generate(seed)
    circuit = onnxsurgeon.compile(model, data=known)
    least = least_magnitude(outputs_of(model, known)[-1])
    for rows, most_given_up in ((unseen, 0.02), (defaulted, 1)):
        done = circuit.run(rows)
        if len(done.refused) + len(done.mismatches) > most_given_up * len(rows):
            yield f"it gives up on {done.refused | done.mismatches}"
        *labels, numbers = outputs_of(model, rows)
        for at, found in ((at, list(found.values())) for at, found in enumerate(done.outputs) if found):
            error = np.abs(found[-1] - numbers[at]).max() / max(np.abs(numbers[at]).max(), least)
            is_wrong = error > 0.0102 or (labels and found[0].item() != labels[0][at])
            if error > 0.05 or (is_wrong and at not in done.mismatches):
                yield f"row {rows[at]} gives {found}, not {numbers[at]}"


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    found = {seed: list(faults(seed)) for seed in range(first, first + count)}
    print(*(f"{seed}: {own[0]}" for seed, own in found.items() if own), sep="\n")
    print(f"{sum(not own for own in found.values())} of {count} tables are right")
    sys.exit(any(found.values()))
