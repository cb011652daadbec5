"""One check per backend, for `fix` and `check` alike. Each runs in a child process."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx

from onnxsurgeon.backends import messages, prover
from onnxsurgeon.backends.child import BackendFailure, OutOfTime, call
from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.report import Check
from onnxsurgeon.surgery.checks.compare import Agreement

WITNESS_TOLERANCE = 0.02

Judge = Callable[[Sequence[Tensors]], Agreement]


@dataclass(frozen=True)
class Failure(Check):
    """A check that did not pass, with the node at fault and the cure where those are known."""

    node: str | None = None
    cure: str | None = None
    backend_message: str | None = None  # None where the backend ran, and its result is wrong

    @property
    def passed(self) -> bool:
        """Always false."""
        return False


def matches(name: str, run: Callable[[], Sequence[Tensors]], judge: Judge, detail: str) -> Check:
    """Run a backend and judge its results. `detail` describes the check if it passes."""
    try:
        agreement = judge(run())
    except BackendFailure as failure:
        return refused(name, failure.message)
    if agreement.mismatch:
        return Failure(name, True, agreement.mismatch, agreement.error, cure=messages.FIX)
    return Check(name, True, detail, agreement.error, agreement.same_winner)


def ezkl_parses(skeleton: onnx.ModelProto, scratch: Path) -> Check:
    """Check that ezkl can read the model and knows all of its operators."""
    onnx.save(skeleton, path := scratch / "skeleton.onnx")
    try:
        call(prover.parse, path)
    except BackendFailure as failure:
        return refused("ezkl", failure.message)
    return Check("ezkl", True, "parses it, with no unknown operator")


def skipped(name: str, cause: OutOfTime) -> Check:
    """Record a check that ran out of time, which says nothing about the model."""
    return Check(name, False, f"skipped, as {cause.message}; `onnxsurgeon check` has no time limit")


def refused(name: str, message: str) -> Failure:
    """Record a backend's error, with its cause and cure if the message is a known one."""
    meaning = messages.meaning_of(message) or messages.Meaning(message, "refuses it", messages.FIX)
    return Failure(name, True, meaning.cause, cure=meaning.cure, backend_message=message)
