"""Checks the result in ezkl: that it parses and, if the circuit is small, that its witness matches the original."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import onnx

from onnxsurgeon.backends import messages, prover
from onnxsurgeon.backends.attempts import parse_and_witness, witness_attempts
from onnxsurgeon.backends.child import BackendFailure, Job, OutOfTime, call, one_line
from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.errors import CannotFix
from onnxsurgeon.model.data.samples import is_finite
from onnxsurgeon.model.files.load import load
from onnxsurgeon.options import Options
from onnxsurgeon.report import Check
from onnxsurgeon.surgery.checks.backends import WITNESS_TOLERANCE, refused, skipped
from onnxsurgeon.surgery.checks.blame import Prefixes
from onnxsurgeon.surgery.checks.compare import shaped_like
from onnxsurgeon.surgery.checks.reference import Reference, Trial
from onnxsurgeon.surgery.checks.steadiness import steady_trials
from onnxsurgeon.surgery.passes import Surgery, fold
from onnxsurgeon.surgery.target import cost
from onnxsurgeon.surgery.target.scales import HIGHEST_SCALE, REFERENCE_LEGS, REFERENCE_SCALE

MOST_ROWS = 200_000  # ezkl computes about 80,000 a second
ROWS_FOR_SAMPLES = 20_000  # a larger circuit gets one sample
MOST_LEGS = 5
SLACK_STEPS = 8
PARSES = "parses it, with no unknown operator"


class NoWitness(CannotFix):
    """A check inside the circuit may have ruled the sample out, because a value is too small for fixed point.

    Another sample may do.
    """


class EzklCheck:
    """The part of verification that runs ezkl."""

    def __init__(self, surgery: Surgery, reference: Reference, scratch: Path) -> None:
        self._surgery = surgery
        self._reference = reference
        self._scratch = scratch
        self._path = scratch / "circuit.onnx"
        self._rows = cost.total_rows(surgery.model.graph)
        self.warnings: list[str] = []

    def run(
        self, skeleton: onnx.ModelProto, path: Path, trials: Sequence[Trial], seconds: float, may_redraw: bool
    ) -> Check:
        """Parse the model, and compare as many witnesses as is affordable.

        Raise CannotFix for a witness that is wrong at every scale.
        """
        if trials := self._affordable(trials):
            shutil.copyfile(path, self._path)
        else:
            onnx.save(skeleton, self._path)
        arguments = prover.precision(REFERENCE_SCALE, REFERENCE_LEGS)
        try:
            with Job(parse_and_witness, self._path, self._feeds(trials), arguments, self._is_tiny) as job:
                found = dict(zip(trials, job.result(seconds)))
        except OutOfTime as failure:
            return skipped("ezkl", failure)
        except BackendFailure as failure:
            return refused("ezkl", failure.message)
        if not trials:
            return Check("ezkl", True, f"{PARSES}; its witness was skipped, which `check --witness` compares")
        # A probe may lie beyond ezkl's range, and what has no witness has no wrong proof.
        shown = {x: got for x, got in found.items() if not (x.is_probe and isinstance(got, str))}
        faults = {x: fault for x, got in shown.items() if (fault := self._fault(x, got, REFERENCE_SCALE))}
        self._settle(faults, may_redraw)
        if faults and len(faults) == len(shown) and not self.warnings:
            self.warnings.append(
                "ezkl's witness matched on no input, since rounding decides the result of each: "
                f"{next(iter(faults.values()))}. Try your own inputs with `check --witness --data FILE`"
            )
        matching = f"{len(shown) - len(faults)} of {len(found)} input sets"
        return Check("ezkl", True, f"parses it; its witness at scale {REFERENCE_SCALE} matches on {matching}")

    def without_witness(self, path: Path, trials: Sequence[Trial]) -> list[Trial]:
        """Return the trials for which ezkl finds no witness, as for a division by 0."""
        if not trials or self._rows > MOST_ROWS:
            return []
        shutil.copyfile(path, self._path)
        arguments = prover.precision(REFERENCE_SCALE, REFERENCE_LEGS)
        with suppress(BackendFailure):
            found = call(witness_attempts, self._path, self._feeds(trials), arguments, self._is_tiny)
            return [x for x, got in zip(trials, found) if isinstance(got, str)]
        return []

    @property
    def _is_tiny(self) -> bool:
        return 2 * self._rows < ROWS_FOR_SAMPLES

    def _affordable(self, trials: Sequence[Trial]) -> list[Trial]:
        if self._rows > MOST_ROWS:
            return []
        finite = [x for x in trials if is_finite(x.outputs)]
        padded_first = [*finite[1:2], *finite[:1], *finite[2:]]
        return padded_first[: max(ROWS_FOR_SAMPLES // max(self._rows, 1), 1)]

    def _feeds(self, trials: Sequence[Trial]) -> list[Tensors]:
        return [self._surgery.model.feeds(x.feeds) for x in trials]

    def _fault(self, trial: Trial, got: prover.Witness | str, scale: int) -> str | None:
        if isinstance(got, str):
            return f"it fails: {messages.explained(one_line(got))}"
        slack = SLACK_STEPS / 2**scale if trial.is_probe or scale > REFERENCE_SCALE else 0
        shaped = shaped_like([got], [self._reference.expected(trial)])
        return self._reference.compare(shaped, [trial], WITNESS_TOLERANCE, slack).mismatch

    def _settle(self, faults: dict[Trial, str], may_redraw: bool) -> None:
        left = self._still_wrong(self._still_wrong(list(faults), HIGHEST_SCALE), REFERENCE_SCALE)
        step = 2 / 2**HIGHEST_SCALE
        for x in steady_trials(left, self._surgery, self._reference, self._scratch, step, WITNESS_TOLERANCE):
            if may_redraw and messages.INDEX_OUTSIDE in faults[x]:
                raise NoWitness(faults[x])
            node = self._first_wrong_node(x)
            raise CannotFix(
                f"ezkl's witness is not right at any scale{f', first at {node}' if node else ''}: {faults[x]}.",
                "Leave out the outputs that need it with --outputs, or replace the operator with a rule of your "
                "own (--rules). If your inputs are unlike the generated ones, give them with --data.",
            )
        if cured := [fault for x, fault in faults.items() if not x.is_probe and x not in left]:
            self.warnings.append(
                f"ezkl's witness needs more than scale {REFERENCE_SCALE} with {REFERENCE_LEGS} legs, where "
                f"{cured[0]}. `onnxsurgeon tune` finds settings that fit"
            )

    def _still_wrong(self, trials: list[Trial], scale: int) -> list[Trial]:
        if not trials:
            return []
        try:
            arguments = prover.precision(scale, MOST_LEGS)
            found = call(witness_attempts, self._path, self._feeds(trials), arguments, self._is_tiny)
        except BackendFailure:
            return trials
        return [x for x, got in zip(trials, found) if self._fault(x, got, scale)]

    def _first_wrong_node(self, trial: Trial) -> str | None:
        with suppress(CannotFix):
            prefixes = Prefixes(Surgery(load(self._path), Options()).run(until=fold), self._scratch)
            arguments = prover.precision(HIGHEST_SCALE, MOST_LEGS)
            return prefixes.first_wrong_in_ezkl(self._feeds([trial])[0], arguments, WITNESS_TOLERANCE)
        return None
