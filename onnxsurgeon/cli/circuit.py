"""The commands `run`, `setup` and `prove`, which work on a circuit folder."""

import contextlib
import itertools
import math
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from onnxsurgeon.cli.arguments import Folder, Json, Label, Sample, Samples, Tokenizer
from onnxsurgeon.cli.data_flags import with_data_flags
from onnxsurgeon.cli.terminal import bar, command, print_json, progress, say, section, warn
from onnxsurgeon.cli.wording import (
    accuracy_text,
    duration,
    error_text,
    histogram_lines,
    label_lines,
    outlier_lines,
    percent,
    value_lines,
)
from onnxsurgeon.dataset import Dataset
from onnxsurgeon.errors import byte_text, counted

if TYPE_CHECKING:
    from onnxsurgeon.commands.circuit import Circuit, Run
    from onnxsurgeon.commands.prove_all import Proofs
    from onnxsurgeon.proving.forecast import Forecast, Watcher

SHOWN_SAMPLES = 10

Cluster = Annotated[
    str | None,
    Option(
        metavar="ADDRESS",
        help="Work on the cluster of this Dask scheduler. Its workers see the secret input.",
    ),
]


@with_data_flags(Samples)
def run(
    folder: Folder,
    data: Dataset,
    label: Label = None,
    tokenizer: Tokenizer = None,
    output: Annotated[
        Path | None,
        Option(
            "-o", "--output", metavar="FILE.csv", help="Write the results to this file, one row per sample."
        ),
    ] = None,
    against: Annotated[
        Path | None,
        Option(metavar="MODEL", help="Compare with this model, and exit with 1 if a result differs."),
    ] = None,
    witness: Annotated[
        bool,
        Option(
            "--witness", help="Also have ezkl compute each witness, and check that its outputs are the same."
        ),
    ] = False,
    as_json: Json = False,
) -> None:
    """Compute the circuit's exact results for a data set, without proving them.

    A result that differs from the original model's is marked as a mismatch, which `prove` would refuse.
    The exit code is 1 if a sample is out of range or cannot be read, and with --against also if there is a mismatch.

    \b
    Examples:
      onnxsurgeon run circuit --data test.npz --against model.onnx
      onnxsurgeon run circuit --data test.csv --label price --against model.onnx -o results.csv
    """
    from onnxsurgeon.commands.circuit import load

    with progress() as step:
        circuit = load(folder)
        step("computing")
        done = circuit.run(
            data, tokenizer=tokenizer, against=against, witness=witness, label=label, output=output
        )
    if as_json:
        samples = [
            {"refused": done.refused[at]}
            if found is None
            else {"outputs": {name: y.tolist() for name, y in found.items()}}
            | ({"mismatch": done.mismatches[at]} if at in done.mismatches else {})
            for at, found in enumerate(done.outputs)
        ]
        more = {"against": against and done.fidelity, "accuracy": done.accuracy}
        print_json({"samples": samples} | {name: asdict(x) for name, x in more.items() if x})
    else:
        if output:
            say(f"wrote {output}", "bold green")
        _show(circuit, done, witness, with_samples=not (output or against or done.accuracy))
    _warn(circuit)
    raise typer.Exit(1 if done.refused or (against and done.mismatches) else 0)


def setup(
    folder: Folder,
    srs: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Use this copy of the public structured reference string (SRS) instead of downloading it.",
        ),
    ] = None,
    trial_srs: Annotated[
        bool, Option("--trial-srs", help="Make an SRS here, to try things out. Its maker can forge proofs.")
    ] = False,
    cluster: Cluster = None,
) -> None:
    """Make a circuit's keys, once for any number of proofs. A verifier needs only DIR/verifier.key.

    \b
    Examples:
      onnxsurgeon setup circuit
      onnxsurgeon setup circuit --trial-srs
    """
    from onnxsurgeon.commands.circuit import load
    from onnxsurgeon.proving.formats import Key, read

    circuit = load(folder)
    with _watcher() as watcher:
        key = circuit.setup(srs=srs, trial_srs=trial_srs, cluster=cluster, watcher=watcher)
    say(f"wrote {folder / key.name}", "bold green")
    section("model", [read(key, Key).digest])
    section("next", [command(["onnxsurgeon", "prove", folder, "--data", "FILE", "-o", "proof.json"])])
    _warn(circuit)


@with_data_flags(Samples)
def prove(
    folder: Folder,
    data: Dataset,
    output: Annotated[
        Path,
        Option(
            "-o",
            "--output",
            metavar="PROOF.json",
            help="Write the proof to this file, or with --all the proofs to this folder.",
        ),
    ],
    sample: Sample = None,
    every: Annotated[
        bool,
        Option("--all", help="Prove every sample: sample N to N.json, unless its proof is there already."),
    ] = False,
    tokenizer: Tokenizer = None,
    cluster: Cluster = None,
    calldata: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Also write the proof in hex, as a call of the contract that `solidity` writes.",
        ),
    ] = None,
    context: Annotated[
        str | None,
        Option(metavar="TEXT", help="Make the proof hold for this text alone, such as a request's number."),
    ] = None,
    opening: Annotated[
        Path | None,
        Option(
            metavar="OPENING.json",
            help="The opening that `commit` wrote for this record. With --all, a folder that holds N.json for sample N.",
        ),
    ] = None,
    allow_mismatch: Annotated[
        bool,
        Option(
            "--allow-mismatch",
            help="Prove the result even if its label differs from the original model's, or it misses the tolerance.",
        ),
    ] = False,
) -> None:
    """Prove the circuit's outputs for one input or for all, if they match the original model's.

    After an interruption, the same command resumes with the parts that are not yet proved.
    With --all, a refused sample does not stop the others, and makes the exit code 1.

    \b
    Examples:
      onnxsurgeon prove circuit --data test.npz --sample 0 -o proof.json
      onnxsurgeon prove circuit --data test.csv --all -o proofs
    """
    from onnxsurgeon.commands.circuit import load
    from onnxsurgeon.proving.formats import Key, read

    circuit = load(folder)
    with _watcher() as watcher:
        done = circuit.prove(
            data,
            output,
            sample=sample,
            all=every,
            tokenizer=tokenizer,
            cluster=cluster,
            calldata=calldata,
            context=context,
            opening=opening,
            allow_mismatch=allow_mismatch,
            watcher=watcher,
        )
    if isinstance(done, dict):
        for path in filter(None, [output, calldata]):
            say(f"wrote {path} ({byte_text(path.stat().st_size)})", "bold green")
    else:
        _show_proofs(done, output)
    if isinstance(done, dict) or done.paths:
        flags = ["--trial-srs"] if read(circuit.key_path, Key).srs == "trial" else []
        flags += ["--context", context] if context else []
        section(
            "next",
            [command(["onnxsurgeon", "verify", output, "--key", folder / circuit.key_path.name, *flags])],
        )
    _warn(circuit)
    raise typer.Exit(0 if done else 1)


def _show_proofs(done: "Proofs", output: Path) -> None:
    if new := len(done.paths) - len(done.skipped):
        say(f"wrote {counted(new, 'proof')} to {output}", "bold green")
    section("refused", [f"sample {at}: {why}" for at, why in done.refused.items()], "red")
    counts = f"{new:,} proved now, {len(done.skipped):,} proved earlier, and {len(done.refused):,} refused"
    section("samples", [f"{len(done.paths) + len(done.refused):,}, of which {counts}"])


def _show(circuit: "Circuit", done: "Run", witness: bool, with_samples: bool) -> None:
    from onnxsurgeon.proving.ports import winners

    count = len(done.outputs)
    accepted = count - len(done.refused)
    results = ((at, found) for at, found in enumerate(done.outputs) if found)
    for at, found in itertools.islice(results, SHOWN_SAMPLES if with_samples else 0):
        section(f"sample {at}", value_lines(circuit.outputs, found, winners(circuit.outputs, found)))
    if accepted > SHOWN_SAMPLES and with_samples:
        section("", ["--json or -o FILE.csv gives them all"])
    section("refused", [f"sample {at}: {why}" for at, why in done.refused.items()][:SHOWN_SAMPLES])
    section("mismatch", [f"sample {at}: {why}" for at, why in done.mismatches.items()][:SHOWN_SAMPLES])
    kinds = {"out of range": len(done.refused) - len(done.unreadable)}
    kinds |= {"unreadable": len(done.unreadable)} if done.unreadable else {}
    kinds |= {"unlike the original": len(done.mismatches)} if done.fidelity else {}
    counts = [f"{n:,} {kind}" + (f" ({percent(n / count)})" if n else "") for kind, n in kinds.items()]
    section("samples", [f"{count:,}, of which {', and '.join(counts)}"])
    section("outliers", outlier_lines(done.outliers))
    if done.fidelity and accepted:
        errors = [x for x in done.errors.tolist() if not math.isnan(x)]
        section("error", [error_text(done.fidelity), *histogram_lines(errors, done.tolerance)])
        section("labels", label_lines(done.fidelity))
    if done.accuracy:
        section("accuracy", [accuracy_text(done.accuracy)])
    if witness and accepted:
        section("witness", ["ezkl computes the same integers"])


@contextlib.contextmanager
def _watcher() -> Iterator["Watcher"]:
    """Yield a watcher that prints the forecast when it is first called, and then shows the progress."""
    with contextlib.ExitStack() as stack:
        advance = None

        def watch(ahead: "Forecast", done: int) -> None:
            nonlocal advance
            if advance is None:
                earlier = f" ({done:,} done earlier)" if done else ""
                work = f"{counted(ahead.parts, 'part')}{earlier} on {counted(ahead.workers, 'worker')}"
                needs = f"{byte_text(ahead.memory)} of memory each, and {byte_text(ahead.disk)} of disk"
                section("plan", [f"{work}: about {duration(ahead.seconds)}, {needs}"])
                advance = stack.enter_context(bar())
            advance(done, ahead.parts)

        yield watch


def _warn(circuit: "Circuit") -> None:
    for warning in circuit.warnings:
        warn(warning)
