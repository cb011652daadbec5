"""`run` and `prove --sample` on long tables for the loans example, beside pandas and onnxruntime on the same file."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from speed import run
from trials import PROGRAM, show

LOANS = Path(__file__).parents[1] / "examples" / "loans"
PEER = """
import sys, onnxruntime, pandas
table, session = pandas.read_csv(sys.argv[1]), onnxruntime.InferenceSession(sys.argv[2])
feeds = {x.name: table[[x.name]].to_numpy(object if "string" in x.type else "float32") for x in session.get_inputs()}
labels, scores = session.run(None, feeds)
pandas.DataFrame(scores).assign(label=labels).to_csv(sys.argv[3])
"""


def write_table(rows: int, path: Path) -> Path:
    """Draw from the test rows, and vary their numbers so that few are equal."""
    table = pd.read_csv(LOANS / "test.csv").sample(rows, replace=True, random_state=0)
    factors = np.random.default_rng(0).uniform(0.9, 1.1, (rows, 2))
    table[["income", "debt_ratio"]] *= factors
    table.round({"income": 2, "debt_ratio": 4}).to_csv(path, index=False)
    return path


def main(scratch: Path) -> None:
    model, circuit, results = LOANS / "model.onnx", scratch / "circuit", scratch / "results.csv"
    run([PROGRAM, "compile", model, "--data", LOANS / "train.csv", "--label", "decision", "-o", circuit])
    run([PROGRAM, "setup", circuit, "--trial-srs"])
    table = write_table(10**6, scratch / "table.csv")
    words = [PROGRAM, "run", circuit, "--data", table, "--label", "decision", "-o", results]
    ours = show("run on 1,000,000 rows", run(words))
    theirs = show("pandas and onnxruntime alone", run([sys.executable, "-c", PEER, table, model, results]))
    print(
        f"  {ours.seconds / theirs.seconds:.1f} times the time, {ours.mib / theirs.mib:.2f} times the memory"
    )
    for rows in 10, 10**5:
        words = ["--data", write_table(rows, table), "--sample", 5, "-o", scratch / "proof.json"]
        show(f"prove --sample 5 on {rows:,} rows", run([PROGRAM, "prove", circuit, *words]))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
