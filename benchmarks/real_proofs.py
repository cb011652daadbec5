"""Trained hub models at 16 tokens, on the sentences in sentences.txt, which a language model wrote.

python benchmarks/real_proofs.py FOLDER [NAME ...]    # as `make bench-real` exports it
"""

import argparse
import json
import os
import secrets
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from generated_models import perceptron, write_chain
from one_part import proved_and_verified
from speed import BIN, Usage, run

import onnxsurgeon
from onnxsurgeon.backends.child import call
from onnxsurgeon.backends.runtimes import run_onnxruntime
from onnxsurgeon.compiler.ir.interpreter import encoded, interpret
from onnxsurgeon.proving import srs
from onnxsurgeon.proving.folder import CircuitFolder
from onnxsurgeon.proving.prover import Binding, Prover
from onnxsurgeon.proving.workers import LocalWorkers

PROGRAM, KNOWN = BIN / "onnxsurgeon", 64
SENTENCES = Path(__file__).with_name("sentences.txt").read_text().splitlines()
# For a cross-encoder: a word as the query, from the sentence itself or from another.
PAIRS = [
    f"{SENTENCES[at * (7 if at % 2 else 1) % len(SENTENCES)].split()[-1][:-1]}\t{text}"
    for at, text in enumerate(SENTENCES)
]


def show(what: str, usage: Usage) -> None:
    print(
        f"  {what}: {usage.seconds:,.1f} s ({usage.cpu_seconds:,.0f} of CPU), {usage.mib:,.0f} MiB",
        flush=True,
    )


class Trial:
    def __init__(self, export: Path, texts: list[str], flags: str, scratch: Path) -> None:
        self.model, self.tokenizer, self.unseen = (
            export / "model.onnx",
            export / "tokenizer.json",
            texts[KNOWN:],
        )
        self.scratch, self.folder = scratch, scratch / "circuit"
        for name, lines in {"known.txt": texts[:KNOWN], "unseen.txt": self.unseen}.items():
            (scratch / name).write_text("\n".join(lines))
        data = "--data", scratch / "known.txt", "--tokenizer", self.tokenizer
        show(
            "compile",
            run([PROGRAM, "compile", self.model, "-o", self.folder, "--seq", 16, *data, *flags.split()]),
        )
        self.circuit = onnxsurgeon.load(self.folder)
        print(f"  {self.circuit.forecast}")
        self.done = self.circuit.run(self.unseen, tokenizer=self.tokenizer, against=self.model)
        print(
            f"  {len(self.unseen)} unseen, {len(self.done.refused)} out of range: {self.done.fidelity}",
            flush=True,
        )
        self.sample = next(at for at in range(len(self.unseen)) if at not in self.done.refused)
        schema = CircuitFolder.open(self.folder).schema
        (self.given,), _ = schema.read([self.unseen[self.sample]], str(self.tokenizer))
        self.feeds = schema.feeds(self.given)

    def prove(self) -> dict[str, list[float]]:
        proof, data = (
            self.scratch / "proof.json",
            ("--data", self.scratch / "unseen.txt", "--tokenizer", self.tokenizer),
        )
        show("setup", run([PROGRAM, "setup", self.folder, "--trial-srs"]))
        show("prove", run([PROGRAM, "prove", self.folder, *data, "--sample", self.sample, "-o", proof]))
        show(
            "verify",
            run(
                verify := [PROGRAM, "verify", proof, "--key", self.circuit.key_path, "--trial-srs", "--json"]
            ),
        )
        sizes = [
            sum(x.stat().st_size for x in self.folder.rglob("*")),
            self.circuit.key_path.stat().st_size,
            proof.stat().st_size,
        ]
        print("  folder {:,.0f} MB, key {:.1f} MB, proof {:.1f} MB".format(*(size / 1e6 for size in sizes)))
        outputs = json.loads(subprocess.check_output(list(map(str, verify)), stderr=subprocess.DEVNULL))[
            "outputs"
        ]
        assert outputs == {name: y.tolist() for name, y in (self.done.outputs[self.sample] or {}).items()}
        return dict(outputs)

    def prove_each_template(self, record: Path) -> None:
        """The commonest first. Each key is deleted after its proof, since all of them could fill the disk.

        The record has the CPU seconds of the templates that are done, by their digests, so a run can be resumed.
        """
        folder = CircuitFolder.open(self.folder)
        prover, program, counts = (
            Prover(folder),
            folder.program,
            Counter(part.template for part in folder.parts),
        )
        artifacts_by_template = prover.artifacts_by_template(
            srs.choose(prover.home, prover.logrows, None, is_trial=True).content
        )
        (trace,) = interpret(program, [encoded(program, self.feeds.values())], prover.needed_tensors)
        chosen = {part.template: at for at, part in enumerate(folder.parts)}
        values = dict(zip(chosen, prover.values(trace, Binding(), secrets.token_bytes(), chosen.values())))
        seconds = json.loads(record.read_text()) if record.exists() else {}
        orders = (
            (at, artifacts_by_template[at], values[at])
            for at, _ in counts.most_common()
            if artifacts_by_template[at].name not in seconds
        )
        for at, taken in LocalWorkers(prover.home, self.circuit.forecast.memory).run(
            proved_and_verified, orders
        ):
            record.write_text(json.dumps(seconds := seconds | {artifacts_by_template[at].name: taken}))
        total = sum(seconds[artifacts_by_template[at].name] * count for at, count in counts.items())
        print(f"  proved and verified one part of each of {len(artifacts_by_template)} templates")
        print(
            f"  by extrapolation, a proof takes {total / 3600:.1f} CPU hours, "
            f"{total / self.circuit.forecast.cpu_seconds:.2f} of the prediction",
            flush=True,
        )


def tinybert(flags: str, real: Path, scratch: Path) -> None:
    Trial(real / "tinybert", PAIRS, flags, scratch).prove()


def minilm(real: Path, scratch: Path) -> None:
    trial = Trial(real / "minilm", SENTENCES, "--embeddings-outside --tolerance 0.02", scratch)
    ((name, proved),), tokens = trial.prove().items(), trial.given["attention_mask"] == 1
    (original,) = call(run_onnxruntime, trial.model, [trial.given], [name])
    ours, theirs = np.array(proved)[tokens], original[name][tokens]
    for what, a, b in (("of the tokens", ours, theirs), ("of their mean", ours.mean(0), theirs.mean(0))):
        print(f"  cosine {what}: {(a * b).sum() / np.linalg.norm(a) / np.linalg.norm(b):.5f}")


def large(name: str, flags: str, real: Path, scratch: Path) -> None:
    Trial(real / name, SENTENCES, flags, scratch).prove_each_template(real / name / "proved.json")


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


RUNS: dict[str, Callable[[Path, Path], None]] = {
    "tinybert": partial(tinybert, ""),
    "tinybert-outside": partial(tinybert, "--embeddings-outside"),
    "minilm": minilm,
    "sst2": partial(large, "sst2", "--tolerance 0.1"),
    "distilgpt2": partial(large, "distilgpt2", "--past 0 --last-token --outputs logits"),
    "over-2gb": over_2gb,
    "layers": layers,
    "workers": workers,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("real", type=Path)
    parser.add_argument("only", nargs="*", metavar="NAME", help=", ".join(RUNS))
    arguments = parser.parse_args()
    for name in arguments.only or RUNS:
        print(name, flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            RUNS[name](arguments.real, Path(scratch))


if __name__ == "__main__":
    main()
