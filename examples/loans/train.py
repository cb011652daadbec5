"""Invents some loan applications, trains on them, and exports the model with default options.

python examples/loans/train.py    # writes train.csv, test.csv and model.onnx beside itself
"""

from pathlib import Path

import numpy as np
import onnx
import pandas as pd
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

ROWS, TRAINED_ON = 500, 400
NUMBERS = ["income", "debt_ratio", "years_employed"]


def applications() -> pd.DataFrame:
    rng = np.random.default_rng(0)
    income, ratio = rng.lognormal(10.8, 0.5, ROWS).round(-2), rng.beta(2, 5, ROWS).round(3)
    years, home = rng.integers(0, 30, ROWS), rng.choice(["own", "mortgage", "rent"], ROWS)
    score = 2 * np.log(income / 5e4) - 9 * (ratio - 0.3) + years / 10 - (home == "rent") - 0.5
    table = pd.DataFrame(dict(zip(NUMBERS, (income, ratio, years))), dtype=np.float32)
    table.loc[rng.random(ROWS) < 0.1, "years_employed"] = np.nan
    return table.assign(home=home, decision=np.where(score > rng.normal(0, 0.4, ROWS), "approve", "decline"))


if __name__ == "__main__":
    folder, table = Path(__file__).parent, applications()
    table[:TRAINED_ON].to_csv(folder / "train.csv", index=False)
    table[TRAINED_ON:].to_csv(folder / "test.csv", index=False)
    features, decisions = table[:TRAINED_ON].drop(columns="decision"), table["decision"][:TRAINED_ON]
    columns = make_column_transformer(
        (SimpleImputer(), NUMBERS), (OneHotEncoder(handle_unknown="ignore"), ["home"])
    )
    pipeline = make_pipeline(columns, GradientBoostingClassifier(n_estimators=40, random_state=0))
    onnx.save(to_onnx(pipeline.fit(features, decisions), features[:1], name="loans"), folder / "model.onnx")
