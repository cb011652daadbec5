"""Fits the rates in onnxsurgeon/compiler/constraints/cost.py, by proving perceptrons of several sizes in many layouts."""

import argparse
import random
import secrets
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from generated_models import perceptron
from one_part import timed

from onnxsurgeon.backends import pool
from onnxsurgeon.backends.child import call
from onnxsurgeon.compiler.constraints.cost import SECONDS, Rates
from onnxsurgeon.compiler.constraints.layout import Layout
from onnxsurgeon.compiler.ir.interpreter import encoded, interpret
from onnxsurgeon.compiler.partition.parts import plans_of_one_part
from onnxsurgeon.compiler.quantize.calibration import calibrate, observe
from onnxsurgeon.compiler.quantize.lowering import lower
from onnxsurgeon.compiler.quantize.parameters import Precision
from onnxsurgeon.compiler.quantize.preparation import prepare
from onnxsurgeon.model.data.schema import InputSchema
from onnxsurgeon.model.files.label_map import LabelMap
from onnxsurgeon.model.files.load import load
from onnxsurgeon.options import Options
from onnxsurgeon.proving import srs, tasks, writing
from onnxsurgeon.proving.folder import CircuitFolder
from onnxsurgeon.proving.formats import Terms
from onnxsurgeon.proving.prover import Binding, Prover
from onnxsurgeon.surgery.checks.piecewise import original_at_its_sizes
from onnxsurgeon.surgery.checks.tolerance import Tolerance

# Rows of the input, the layers' widths, and the bits of a limb.
MODELS = [
    (1, (8, 8, 4), 9),
    (1, (16, 32, 10), 9),
    (2, (32, 64, 10), 9),
    (4, (32, 64, 32), 10),
    (8, (32, 64, 32), 11),
    (1, (256, 256, 10), 12),
    (16, (64, 96, 16), 12),
    (16, (128, 192), 13),
    (16, (128, 384), 14),
]


@dataclass(frozen=True)
class Measured:
    """The costs of one layout, each under the name of the rates that predict it."""

    layout: Layout
    SECONDS: float
    BYTES: float
    KEY_SECONDS: float
    KEY_BYTES: float
    COMMIT_SECONDS: float


def afresh(task: Callable[..., Any], *arguments: Any) -> tuple[float, int]:
    """Run a task in a new worker, and return its CPU seconds and peak bytes."""
    pool.end_idle()
    return call(timed, task, *arguments)


def circuits(
    rows: int, widths: tuple[int, ...], limb: int, count: int, scratch: Path
) -> Iterator[tuple[writing.Contents, Any]]:
    """Yield one perceptron in `count` of its quicker layouts, each with the trace of one input."""
    (path := scratch / "model.onnx").write_bytes(perceptron(rows, widths).SerializeToString())
    samples = [
        {"x": x} for x in np.random.default_rng(0).normal(size=(8, rows, widths[0])).astype(np.float32)
    ]
    prepared = prepare(load(path), Options())
    calibration = calibrate(prepared, samples, [], observe(prepared.surgery.model, samples, []), {}, scratch)
    program = lower(calibration.lowering_plan(True), Precision(max(limb, 10), limb)).program
    (trace,) = interpret(program, [encoded(program, samples[0].values())], program.inputs)
    every = list(plans_of_one_part(program, limb))
    usable = [plan for plan in every if plan.seconds < 1.8 * min(other.seconds for other in every)]
    schema = InputSchema([], [], [], [], {}, [], LabelMap())
    original = original_at_its_sizes(prepared.surgery)
    for plan in random.Random(0).sample(usable, min(count, len(usable))):
        yield (
            writing.Contents(plan, schema, [], [], {}, original, Tolerance(1, {}), Terms(True), "", [], ""),
            trace,
        )


def measure(contents: writing.Contents, trace: Any, strings: Path) -> Measured:
    """Make the key of a circuit of one part and prove it, each in a new process."""
    inputs = [trace.values[x] for x in contents.plan.program.inputs]
    with tempfile.TemporaryDirectory() as scratch:
        writing.write(Path(scratch), contents, lambda _: None, str)
        folder = CircuitFolder.open(Path(scratch))
        prover = Prover(folder)
        trace.values.update(zip(folder.program.inputs, inputs))
        (artifacts,) = prover.artifacts_by_template(srs.choose(strings, prover.logrows, None, True).content)
        (values,) = prover.values(trace, Binding(), secrets.token_bytes(), [0])
        salted = values.constants, values.free_rows
        with_keys, _ = afresh(tasks.commit, prover.home, artifacts, salted)
        alone, _ = afresh(tasks.commit, prover.home, artifacts, salted)
        seconds, peak = afresh(tasks.prove, prover.home, artifacts, values)
        disk = sum(file.stat().st_size for file in prover.home.rglob("*"))
        return Measured(artifacts.layout, seconds, peak, with_keys - alone, disk, alone)


def fitted(layouts: list[Layout], values: list[float]) -> Rates:
    """Fit rates by least squares on the relative errors, leaving out the terms whose rates would be negative."""
    terms = np.array([(1, *layout.terms) for layout in layouts]) / np.array(values)[:, None]
    used, rates = np.ones(terms.shape[1], bool), np.full(terms.shape[1], -1.0)
    while rates.min() < 0:
        rates[:] = 0
        sizes = terms[:, used].mean(0)
        rates[used] = np.linalg.lstsq(terms[:, used] / sizes, np.ones(len(terms)))[0] / sizes
        used[(rates * terms.mean(0)).argmin()] &= rates.min() >= 0
    return Rates(*(float(f"{rate:.3g}") for rate in rates))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layouts", type=int, default=4, help="per model")
    count, found = parser.parse_args().layouts, []
    with tempfile.TemporaryDirectory() as scratch:
        for model in MODELS:
            for contents, trace in circuits(*model, count, Path(scratch)):
                found.append(measure(contents, trace, Path(scratch)))
                print(f"{found[-1]} predicted {SECONDS.of(found[-1].layout):.1f} s", flush=True)
    for name in [name for name in vars(found[0]) if name.isupper()]:
        rates = fitted([x.layout for x in found], [getattr(x, name) for x in found])
        errors = [abs(rates.of(x.layout) / getattr(x, name) - 1) for x in found]
        print(
            f"{name} = Rates{tuple(vars(rates).values())}  # off by {np.mean(errors):.0%}, at most {max(errors):.0%}"
        )


if __name__ == "__main__":
    main()
