"""ezkl's own row count and witness error for every example model, with the cost rules off and on."""

import tempfile
from pathlib import Path
from typing import Any

from example_models import OPTIONS, path_of

import onnxsurgeon
from onnxsurgeon.backends import prover
from onnxsurgeon.backends.child import call
from onnxsurgeon.backends.runtimes import run_onnxruntime
from onnxsurgeon.model.files.load import load
from onnxsurgeon.surgery.catalogue import all_rules
from onnxsurgeon.surgery.checks.compare import witness_agreement
from onnxsurgeon.surgery.engine.rule import Purpose
from onnxsurgeon.surgery.interface import static_interface

COST_RULES = [r.name for r in all_rules() if r.purpose in (Purpose.PREPARE, Purpose.COST, Purpose.FUSION)]
CASES = {
    **{name: (name, options) for name, options in sorted(OPTIONS.items())},
    "gpt2, 16 tokens, last only": ("gpt2", {"seq": 16, "past": 0, "last_token": True, "outputs": "logits"}),
    "the same, mask pinned": (
        "gpt2",
        {"seq": 16, "past": 0, "last_token": True, "outputs": "logits", "pin": {"attention_mask": 1}},
    ),
}


def measure(name: str, options: dict[str, Any], folder: Path) -> tuple[int, int, float]:
    """Rows by ezkl and as predicted, and the witness's error at scale 12 against onnxruntime."""
    fixed = folder / "fixed.onnx"
    report = onnxsurgeon.fix(path_of(name), fixed, **options).report
    assert report.rows is not None
    rows = call(prover.make_settings, fixed, folder / "settings.json", {})["num_rows"]
    feeds = static_interface(load(fixed)).generate(seed=1, padded=True)
    expected = call(run_onnxruntime, fixed, [feeds], [output.name for output in report.outputs])
    witnesses = call(prover.witnesses_at, fixed, [feeds], prover.precision(12, 3))
    return rows, report.rows.after_cost_rules, witness_agreement(witnesses, expected, 1).error


def main() -> None:
    print("| model | rows, cost rules off | on | ratio | prediction off by | witness error, off | on |")
    print("| --- | ---: | ---: | ---: | ---: | ---: | ---: |")
    with tempfile.TemporaryDirectory() as folder:
        for label, (name, options) in CASES.items():
            plain, _, plain_error = measure(name, {**options, "skip": COST_RULES}, Path(folder))
            rows, predicted, error = measure(name, options, Path(folder))
            cells = (
                f"{plain:,}",
                f"{rows:,}",
                f"{plain / rows:.2f}",
                f"{predicted / rows - 1:+.1%}",
                f"{plain_error:.2%}",
                f"{error:.2%}",
            )
            print(f"| {label} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
