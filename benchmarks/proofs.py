"""`compile` beside `fix` and `tune`, at one tolerance and in one run; its labels on unseen digits; classical models.

python benchmarks/proofs.py DIGITS [NAME ...]    # the folder that train_digits.py wrote
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import estimators
import numpy as np
from example_models import OPTIONS, path_of
from speed import BIN, Usage, run

import onnxsurgeon
from onnxsurgeon.backends.prover import input_json
from onnxsurgeon.model.files.load import load
from onnxsurgeon.surgery.interface import static_interface

PROGRAM, TOLERANCE, SAMPLES = BIN / "onnxsurgeon", 0.01, 32
NAMES = ("logistic", "forest", *estimators.CODES, "labels", "gpt2", "bert", "cnn")


def through_tune(folder: Path, samples: list[Any]) -> tuple[Usage, str]:
    """Its proof alone. `prove` of a circuit also computes the witness and verifies its result."""
    tuned = onnxsurgeon.tune(folder / "model.onnx", folder / "settings.json", samples, TOLERANCE)
    (folder / "input.json").write_text(input_json(samples[:1]))
    for stage in ("compile", "witness", "srs", "setup"):
        run([PROGRAM, "ezkl", stage, folder])
    return run(
        [PROGRAM, "ezkl", "prove", folder, "--guessable-input"]
    ), f"{tuned.logrows} | {tuned.error:.2%}"


def race(name: str, model: Path, options: dict[str, Any], images: Any) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        interface = static_interface(load(onnxsurgeon.fix(model, folder / "model.onnx", **options).path))
        if images is None:
            samples = [interface.generate(seed, padded=seed % 2 == 1) for seed in range(SAMPLES)]
        else:
            samples = [{"image": image[None]} for image in images[:SAMPLES]]
        old, settings = through_tune(folder, samples)
        circuit = onnxsurgeon.compile(model, folder / "circuit", samples, tolerance=TOLERANCE, **options)
        circuit.setup(trial_srs=True)
        np.savez(folder / "one.npz", **samples[0])
        new = run([PROGRAM, "prove", circuit.path, "--data", folder / "one.npz", "-o", folder / "ours.json"])
    ahead, error = circuit.forecast, circuit.summary.fidelity.error
    print(f"| {name} | fix and tune | {settings} | {old.seconds:.1f} | {old.mib:,.0f} | | |")
    print(
        f"| {name} | compile | {ahead.logrows} | {error:.2%} | {new.seconds:.1f} | {new.mib:,.0f} "
        f"| {old.seconds / new.seconds:.1f} x as fast, {new.mib / old.mib:.2f} of the memory "
        f"| {ahead.seconds:.1f} s, {ahead.memory / 2**20:,.0f} MiB |",
        flush=True,
    )


def classical(name: str) -> None:
    """On the data of its recipe. Each time is of a whole command."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, proof = Path(scratch, "circuit"), Path(scratch, "proof.json")
        model, train, test = estimators.write(name, Path(scratch))
        commands = {
            "compile": [model, "-o", folder, "--data", train, "--label", estimators.LABEL],
            "setup": [folder, "--trial-srs"],
            "prove": [folder, "--data", test, "--sample", 0, "-o", proof],
            "verify": [proof, "--key", folder / "verifier.key", "--trial-srs"],
        }
        used = {command: run([PROGRAM, command, *words]) for command, words in commands.items()}
        ahead = onnxsurgeon.load(folder).forecast
    times = ", ".join(f"{command} {usage.seconds:.1f} s" for command, usage in used.items())
    print(
        f"{name}: {ahead.parts} part at logrows {ahead.logrows}; {times}; {used['prove'].mib:,.0f} MiB",
        flush=True,
    )


def labels(model: Path) -> None:
    circuit = onnxsurgeon.compile(model, data=model.with_name("known.npz"))
    done = circuit.run(model.with_name("unseen.npz"), against=model)
    assert done.fidelity is not None
    same = done.fidelity.labels - done.fidelity.other_labels
    print(
        f"{model.stem}: of {len(done.outputs)} unseen digits, {same} get the original's label and "
        f"{len(done.refused)} are out of range; error {done.fidelity.error:.2%} at {circuit.summary.bits} bits",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("digits", type=Path)
    parser.add_argument("only", nargs="*", metavar="NAME", help=", ".join(NAMES))
    arguments = parser.parse_args()
    chosen, digits = arguments.only or NAMES, arguments.digits
    for name in [name for name in ("logistic", "forest", *estimators.CODES) if name in chosen]:
        classical(name)
    for name in ("cnn", "lstm") if "labels" in chosen else ():
        labels(digits / f"{name}.onnx")
    print("| model | route | logrows | error | seconds | peak MiB | ratios | predicted |")
    for name in [name for name in ("gpt2", "bert") if name in chosen]:
        race(name, path_of(name), OPTIONS[name], None)
    if "cnn" in chosen:
        race("cnn", digits / "cnn.onnx", {}, np.load(digits / "known.npz")["image"])


if __name__ == "__main__":
    main()
