"""Takes one model from `compile` to `verify`, and prints what each step took. `real_proofs.py` chooses the models."""

import json
import secrets
import subprocess
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from one_part import proved_and_verified
from speed import BIN, Usage, run

import onnxsurgeon
from onnxsurgeon.compiler.constraints.cost import SECONDS
from onnxsurgeon.compiler.ir.interpreter import encoded, interpret
from onnxsurgeon.proving import srs
from onnxsurgeon.proving.folder import CircuitFolder
from onnxsurgeon.proving.prover import Binding, Prover
from onnxsurgeon.proving.workers import LocalWorkers

PROGRAM = BIN / "onnxsurgeon"


def show(what: str, usage: Usage) -> Usage:
    print(
        f"  {what}: {usage.seconds:,.1f} s ({usage.cpu_seconds:,.1f} of CPU), {usage.mib:,.0f} MiB",
        flush=True,
    )
    return usage


@dataclass(frozen=True)
class Job:
    """A model with its flags for `compile`, the samples to calibrate on, and others."""

    model: Path
    flags: list[str]
    known: Path
    unseen: Path
    tokenizer: Path | None = None

    def data(self, file: Path) -> list[object]:
        return ["--data", file, *(["--tokenizer", self.tokenizer] if self.tokenizer else [])]

    def compile(self, program: Path, folder: Path, *more: str) -> None:
        words = [self.model, "-o", folder, *self.data(self.known), *self.flags, *more]
        show("compile", run([program, "compile", *words]))

    def prove(self, program: Path, folder: Path, sample: int, proof: Path) -> float:
        """Make the keys, prove an unseen sample and verify that. Return the CPU seconds of `prove`."""
        show("setup", run([program, "setup", folder, "--trial-srs"]))
        words = [folder, *self.data(self.unseen), "--sample", sample, "-o", proof]
        usage = show("prove", run([program, "prove", *words]))
        show("verify", run([program, "verify", proof, "--key", folder / "verifier.key", "--trial-srs"]))
        keys = sum(file.stat().st_size for file in (folder / "keys").rglob("*"))
        key_size, proof_size = ((file.stat().st_size / 1e6) for file in (folder / "verifier.key", proof))
        print(
            f"  proving keys {keys / 1e9:.2f} GB, verifier's key {key_size:.1f} MB, proof {proof_size:.1f} MB"
        )
        return usage.cpu_seconds


def proof_by_peer(program: Path, job: Job, scratch: Path) -> float:
    """Return the CPU seconds in which another release proves the first unseen sample."""
    job.compile(program, scratch / "circuit")
    return job.prove(program, scratch / "circuit", 0, scratch / "proof.json")


class Trial:
    """A job that this release has compiled, and run on the unseen samples."""

    def __init__(self, job: Job, scratch: Path, is_public: bool) -> None:
        self.job, self.proof = job, scratch / "proof.json"
        job.compile(PROGRAM, scratch / "circuit", *["--public-weights"] * is_public)
        self.circuit, self.folder = (
            onnxsurgeon.load(scratch / "circuit"),
            CircuitFolder.open(scratch / "circuit"),
        )
        print(f"  {self.circuit.forecast}\n  {self._floor()}", flush=True)
        self.done = self.circuit.run(job.unseen, tokenizer=job.tokenizer, against=job.model)
        self.sample = next(at for at in range(len(self.done.outputs)) if at not in self.done.refused)
        count, refused = len(self.done.outputs), len(self.done.refused)
        print(f"  {count} unseen, {refused} out of range: {self.done.fidelity}", flush=True)

    def _floor(self) -> str:
        """What ezkl would take for the slots and the committed cells alone, in full columns and with no lookup."""
        layouts = self.folder.layouts()
        slots = sum(layout.slots for layout in layouts)
        cells = sum(layout.commitments * 2**layout.logrows for layout in layouts)
        seconds = slots * SECONDS.per_column + cells * SECONDS.per_commitment
        return f"{slots:,} slots and {cells:,} committed cells, whose floor is {seconds:,.0f} CPU s"

    def prove(self) -> float:
        """Prove the whole model, and return the CPU seconds."""
        seconds = self.job.prove(PROGRAM, self.circuit.path, self.sample, self.proof)
        verify = [PROGRAM, "verify", self.proof, "--key", self.circuit.key_path, "--trial-srs", "--json"]
        outputs = json.loads(subprocess.check_output(verify, stderr=subprocess.DEVNULL))["outputs"]
        assert outputs == {name: y.tolist() for name, y in (self.done.outputs[self.sample] or {}).items()}
        print(f"  the forecast was {self.circuit.forecast.cpu_seconds / seconds:.2f} of that", flush=True)
        return seconds

    def prove_each_template(self) -> None:
        """Prove and verify one part of each template, the commonest first. Each key is then deleted, to spare the disk."""
        folder, prover = self.folder, Prover(self.folder)
        tokenizer = self.job.tokenizer and str(self.job.tokenizer)
        feeds = folder.schema.feeds(folder.schema.read(self.job.unseen, tokenizer)[0][self.sample])
        (trace,) = interpret(folder.program, [encoded(folder.program, feeds.values())], prover.needed_tensors)
        templates = [part.template for part in folder.parts]
        counts = dict(Counter(templates).most_common())
        chosen = {template: templates.index(template) for template in counts}
        values = prover.values(trace, Binding(), secrets.token_bytes(), chosen.values())
        content = srs.choose(prover.home, prover.logrows, None, is_trial=True).content
        artifacts = prover.artifacts_by_template(content)
        orders = ((at, artifacts[at], inputs) for at, inputs in zip(chosen, values))
        total, workers = 0.0, LocalWorkers(prover.home, self.circuit.forecast.memory)
        for at, seconds in workers.run(proved_and_verified, orders):
            total += seconds * counts[at]
            ahead = SECONDS.of(artifacts[at].layout)
            print(
                f"  template {at}, of {counts[at]} parts: {seconds:.1f} CPU s, forecast {ahead:.1f}",
                flush=True,
            )
        print(f"  proved and verified one part of each of {len(counts)} templates")
        print(f"  by extrapolation, a proof takes {total:,.0f} CPU s")
        print(f"  the forecast was {self.circuit.forecast.cpu_seconds / total:.2f} of that", flush=True)
