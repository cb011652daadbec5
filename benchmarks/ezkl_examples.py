"""Holds `fix` to ezkl's own examples: it may refuse or enlarge one only where ezkl's result would be wrong.

    python benchmarks/ezkl_examples.py FOLDER [NAME ...]

FOLDER is examples/onnx in a clone of ezkl's repository.
"""

import argparse
import json
import os
import signal
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import onnxsurgeon
from onnxsurgeon.backends import prover
from onnxsurgeon.backends.child import BackendFailure, call
from onnxsurgeon.backends.runtimes import Tensors, onnxruntime_session
from onnxsurgeon.errors import SurgeonError

SECONDS = 5  # of CPU time for ezkl's settings; a slower example is left out
SCALE, LEGS = 12, 3  # fine enough that an error beyond the tolerance is no rounding
TOLERANCE = 0.02
PROBES = (-2, 100, -20, 1000)
JITTER = 2  # ezkl counts a row more or fewer from run to run
TYPES = {"float": "float32", "double": "float64"}


def rows_of(model: Path) -> int:
    """Without Freivalds' check, which saves rows but binds nothing."""
    signal.setitimer(signal.ITIMER_PROF, SECONDS)  # its signal ends this child, even inside ezkl
    with tempfile.TemporaryDirectory() as folder:
        return int(
            prover.make_settings(model, Path(folder, "settings.json"), {"disable_freivalds": True})[
                "num_rows"
            ]
        )


def samples(model: Path) -> dict[str, Tensors]:
    """The example's own input, and that with one tensor full of a probe."""
    columns = json.loads(model.with_name("input.json").read_text())["input_data"]
    own: Tensors = {}
    for value, column in zip(onnxruntime_session(str(model)).get_inputs(), columns):
        name = value.type.removeprefix("tensor(").removesuffix(")")
        dims = [dim if isinstance(dim, int) else 1 for dim in value.shape]
        own[value.name] = np.resize(column, dims).astype(TYPES.get(name, name))
    floats = [name for name, x in own.items() if x.dtype.kind == "f"]
    own |= {name: np.round(own[name] * 2**SCALE) / 2**SCALE for name in floats}

    def filled(name: str, number: int) -> Tensors:
        return own | {name: np.full_like(own[name], number)}

    return {
        "its own": own,
        **{
            f"`{name}` = {number}": filled(name, number)
            for name, x in own.items()
            if x.dtype.kind in "fi"
            for number in PROBES
        },
    }


def faults(model: Path) -> Iterator[str]:
    session = onnxruntime_session(str(model))
    for label, feeds in samples(model).items():
        try:
            expected = [np.ravel(y).astype(np.float64) for y in session.run(None, feeds)]
        except Exception:  # an index has left its table, so this is no valid input
            continue
        try:
            got = prover.witnesses_at(model, [feeds], prover.precision(SCALE, LEGS))[0].outputs
        except BaseException:  # a panic in Rust is no Exception
            if all(np.isfinite(y).all() for y in expected):
                yield f"{label}: no witness"
            continue
        if fault := next(filter(None, map(difference, got, expected)), ""):
            yield f"{label}: {fault}"


def difference(got: np.ndarray, expected: np.ndarray) -> str:
    if got.size != expected.size:
        return "wrong size"
    worst = np.abs(got - expected).argmax()  # the first NaN, if there is one
    if abs(got[worst] - expected[worst]) <= TOLERANCE * max(np.abs(expected).max(), 0.1) < np.inf:
        return ""
    return f"{got[worst]:.4g} in place of {expected[worst]:.4g}"


def verdict(model: Path) -> str:
    """The first input for which ezkl's witness of the unfixed model is not onnxruntime's result."""
    signal.setitimer(signal.ITIMER_PROF, 4 * SECONDS)
    return next(faults(model), "right")


def cells(model: Path, fixed: Path) -> tuple[str, str, str, str]:
    before = after = None
    try:
        before = call(rows_of, model)
    except BackendFailure as failure:
        if f"signal {signal.SIGPROF.value} " in failure.message:
            return "too slow", "", "", ""
    try:
        cause = ", ".join(rule.name for rule in onnxsurgeon.fix(model, fixed, verify=False).report.rules)
        after = call(rows_of, fixed)
    except SurgeonError as error:
        cause = error.message
    shown = ["refused" if rows is None else f"{rows:,}" for rows in (before, after)]
    if before is None or (after is not None and after <= before + JITTER):
        return shown[0], shown[1], "", cause if after is None else ""
    try:
        return shown[0], shown[1], call(verdict, model), cause
    except BackendFailure as failure:
        return shown[0], shown[1], f"not compared: {failure.message[:80]}", cause


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    arguments = parser.parse_args()
    print("| example | rows as it is | after `fix` | ezkl's witness as it is | rules, or why it is refused |")
    print("| --- | ---: | ---: | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        for model in sorted(arguments.folder.glob("*/network.onnx")):
            if not arguments.names or model.parent.name in arguments.names:
                row = cells(model, Path(folder, "fixed.onnx"))
                print(f"| {model.parent.name} | {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    import ezkl_examples  # a child finds these functions by the module's name

    os.environ["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")])
    ezkl_examples.main()
