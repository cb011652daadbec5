"""Trained hub models, compiled, proved and verified by the command line, and compared with an earlier release.

python benchmarks/real_proofs.py FOLDER [NAME ...] [--beside PROGRAM]    # as `make bench-real` calls it

Texts have 16 tokens and come from sentences.txt, which a language model wrote.
"""

import argparse
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import photographs
from generated_models import perceptron, write_chain
from speed import run
from trials import PROGRAM, Job, Trial, proof_by_peer, show

import onnxsurgeon

KNOWN = 64
SENTENCES = Path(__file__).with_name("sentences.txt").read_text().splitlines()
# For a cross-encoder: a word as the query, from the sentence itself or from another.
PAIRS = [
    f"{SENTENCES[at * (7 if at % 2 else 1) % len(SENTENCES)].split()[-1][:-1]}\t{text}"
    for at, text in enumerate(SENTENCES)
]
Inputs = Callable[[Path, Path], Job]


def on_texts(name: str, texts: list[str], flags: str, real: Path, scratch: Path) -> Job:
    known, unseen = scratch / "known.txt", scratch / "unseen.txt"
    known.write_text("\n".join(texts[:KNOWN]))
    unseen.write_text("\n".join(texts[KNOWN:]))
    flags_of_model = ["--seq", "16", *flags.split()]
    return Job(real / name / "model.onnx", flags_of_model, known, unseen, real / name / "tokenizer.json")


def on_photographs(side: int, real: Path, scratch: Path) -> Job:
    flags = ["--shape", f"pixel_values=1,3,{side},{side}"]
    return Job(real / "resnet18" / "model.onnx", flags, *photographs.write(side, scratch))


MODELS: dict[str, Inputs] = {
    "tinybert": partial(on_texts, "tinybert", PAIRS, ""),
    "minilm": partial(on_texts, "minilm", SENTENCES, "--embeddings-outside --tolerance 0.02"),
    "distilgpt2": partial(on_texts, "distilgpt2", SENTENCES, "--past 0 --last-token --reveal label"),
    "resnet-64": partial(on_photographs, 64),
    "resnet-224": partial(on_photographs, 224),
}
# What is done with a model whose weights are public, and with one whose weights are secret.
EXTENTS = {
    "tinybert": (Trial.prove, Trial.prove),
    "minilm": (Trial.prove, Trial.prove),
    "distilgpt2": (Trial.prove, None),
    "resnet-64": (Trial.prove, None),
    "resnet-224": (Trial.prove_each_template, None),
}
PROVED_BY_PEER = ("tinybert", "minilm")


def hub_model(name: str, is_public: bool, real: Path, scratch: Path) -> float | None:
    """Return the CPU seconds of a whole proof, or None if there is only a forecast or an extrapolation."""
    trial = Trial(MODELS[name](real, scratch), scratch, is_public)
    extent = EXTENTS[name][not is_public]
    return extent(trial) if extent else None


def over_2gb(_: Path, scratch: Path) -> None:
    """Compiled and run, at one token."""
    model, folder, width = scratch / "chain.onnx", scratch / "circuit", 2048
    write_chain(model, 130, width)
    known, unseen = np.random.default_rng(0).normal(size=(2, 32, 1, 1, width)).astype(np.float32)
    np.savez(data := scratch / "known.npz", x=known)
    print(f"  {model.with_suffix('.data').stat().st_size / 1e9:.2f} GB of weights", flush=True)
    flags = "--seq", 1, "--data", data, "--tolerance", 0.05
    show("compile", run([PROGRAM, "compile", model, "-o", folder, *flags]))
    circuit = onnxsurgeon.load(folder)
    done = circuit.run(unseen, against=model)
    print(f"  {circuit.forecast}\n  {len(unseen)} unseen, {len(done.refused)} out of range: {done.fidelity}")


def layers_of(count: int, tolerance: float, scratch: Path) -> list[object]:
    """The command that proves a perceptron of so many layers."""
    rows = np.random.default_rng(0).normal(size=(16, 8, 64)).astype(np.float32)
    model, folder = perceptron(8, (64,) * (count + 1)), scratch / f"{count} at {tolerance}"
    circuit = onnxsurgeon.compile(model, folder, rows, tolerance=tolerance, memory="200MB")
    circuit.setup(trial_srs=True)
    print(
        f"  {count} layers: {circuit.summary.bits} bits, {circuit.forecast.parts} parts of {circuit.forecast.templates} templates"
    )
    np.savez(scratch / "one.npz", x=rows[0])
    return [PROGRAM, "prove", circuit.path, "--data", scratch / "one.npz", "-o", scratch / "proof.json"]


def layers(_: Path, scratch: Path) -> None:
    """At one tolerance a deeper model needs more bits, so the shallow one is also tried at a tighter one."""
    show("40 layers", many := run(layers_of(40, 0.05, scratch)))
    for tolerance in (0.05, 0.02):
        show(f"4 layers at {tolerance}", few := run(layers_of(4, tolerance, scratch)))
        print(f"  {many.seconds / few.seconds:.1f} times the time, {many.mib / few.mib:.2f} times the memory")


@contextmanager
def cluster(workers: int, scratch: Path) -> Iterator[str]:
    """Each worker, and what it starts, is held to a core of its own."""
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=workers, threads_per_worker=1, dashboard_address=None, local_directory=str(scratch)
    ) as local:
        for core, worker in zip(sorted(os.sched_getaffinity(0)), local.workers.values()):
            for thread in Path(f"/proc/{worker.pid}/task").iterdir():
                os.sched_setaffinity(int(thread.name), {core})
        yield local.scheduler_address


def workers(_: Path, scratch: Path) -> None:
    """Each cluster is new. Its workers make their keys in `setup`, and in `prove` those that they still lack."""
    prove, setups, proofs = layers_of(40, 0.05, scratch), [], []
    for count in (1, 2):
        with cluster(count, scratch) as address:
            setups.append(run([PROGRAM, "setup", prove[2], "--trial-srs", "--cluster", address]).seconds)
            proofs.append(run([*prove, "--cluster", address]).seconds)
    for command, (one, two) in {"setup": setups, "prove": proofs}.items():
        print(f"  {command}: one worker {one:.1f} s, two {two:.1f} s, {one / two:.2f} times as fast")


RUNS: dict[str, Callable[[Path, Path], float | None]] = {
    **{f"{name}-public": partial(hub_model, name, True) for name in MODELS},
    **{name: partial(hub_model, name, False) for name in MODELS},
    "over-2gb": over_2gb,
    "layers": layers,
    "workers": workers,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("real", type=Path)
    parser.add_argument("only", nargs="*", metavar="NAME", help=", ".join(RUNS))
    parser.add_argument(
        "--beside", type=Path, metavar="PROGRAM", help="the onnxsurgeon of an earlier release"
    )
    arguments = parser.parse_args()
    seconds = {}
    for name in arguments.only or RUNS:
        print(name, flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            seconds[name] = RUNS[name](arguments.real, Path(scratch))
    for model in PROVED_BY_PEER if arguments.beside else ():
        if ours := {name: taken for name in (f"{model}-public", model) if (taken := seconds.get(name))}:
            print(f"{model} by {arguments.beside}", flush=True)
            with tempfile.TemporaryDirectory() as scratch:
                job = MODELS[model](arguments.real, Path(scratch))
                theirs = proof_by_peer(arguments.beside, job, Path(scratch))
            for name, taken in ours.items():
                print(f"  {name} is {theirs / taken:.2f} times as fast")


if __name__ == "__main__":
    main()
