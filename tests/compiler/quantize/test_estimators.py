"""Default exports of scikit-learn, XGBoost and LightGBM, through `fix`, `compile` and `run`."""

import re

import estimators
import numpy as np
import pandas as pd
import pytest
from helpers import run, slow

import onnxsurgeon

MOST_LOGROWS = {"forest": 14, "logistic": 11}
# Each of these has a sibling of the same library and kind, with another number of classes.
VARIANTS = ["logistic-3", "mlp", "svc", "forest-3", "boosting-3", "xgboost-3", "lightgbm"]
ONE_OF_A_KIND = [name for name in estimators.OTHERS | estimators.TREES if name not in VARIANTS]


def answers_of(model, table):
    """From onnxruntime alone, a row at a time."""
    features = table.drop(columns=estimators.LABEL)
    for _, row in features.iterrows():
        if "city" in features:
            kinds = {"city": object, "ward": np.int64}
            feeds = {re.sub(r"\W", "_", k): np.array([[x]], kinds.get(k, np.float32)) for k, x in row.items()}
        else:
            feeds = {"X": row.to_numpy(np.float32)[None]}
        yield run(model, **feeds)[0].item()


@pytest.mark.xdist_group("estimators")  # importing the libraries takes a while
@pytest.mark.parametrize("name", [*ONE_OF_A_KIND, *slow(*VARIANTS)])
def test_a_default_export(name, tmp_path):
    model, train, test = estimators.write(name, tmp_path)
    for target in ("ezkl", "tract"):
        assert all(check.ran for check in onnxsurgeon.fix(model, target=target).report.checks)

    circuit = onnxsurgeon.compile(model, data=train, label=estimators.LABEL)
    done = circuit.run(test, against=model, label=estimators.LABEL)
    ours = [found and next(iter(found.values())).item() for found in done.outputs]
    theirs = list(answers_of(model, pd.read_csv(test)))
    if name == "ridge":
        np.testing.assert_allclose(ours, theirs, rtol=0.01)
    else:
        assert np.mean(np.equal(ours, theirs)) >= (1 if name in estimators.TREES else 0.99)
    assert done.accuracy.circuit == pytest.approx(done.accuracy.original, rel=0.02)
    assert circuit.forecast.parts == 1
    assert circuit.forecast.logrows <= MOST_LOGROWS.get(name, 15)
