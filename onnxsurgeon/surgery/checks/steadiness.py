"""Finds the samples on which rounding decides the original's result. A mismatch on one of those shows no fault."""

from collections.abc import Sequence
from pathlib import Path

from onnxsurgeon.backends.attempts import attempts
from onnxsurgeon.backends.child import BackendFailure, call
from onnxsurgeon.backends.runtimes import load_onnxruntime
from onnxsurgeon.model.files.save import SplitModel, save
from onnxsurgeon.surgery.checks.perturbation import perturbed
from onnxsurgeon.surgery.checks.reference import Reference, Trial
from onnxsurgeon.surgery.last_token import cut
from onnxsurgeon.surgery.passes import Surgery, fold

PERTURBED_RUNS = 12


def steady_trials(
    trials: Sequence[Trial],
    surgery: Surgery,
    reference: Reference,
    scratch: Path,
    step: float,
    widened: float = 0,
) -> list[Trial]:
    """Return the trials on which the original still matches itself when its inexact floats are perturbed by
    up to `step`.
    """
    if not trials:
        return []
    unmended = Surgery(surgery.source, surgery.options).run(until=fold).model
    path = scratch / "perturbed.onnx"
    model = unmended.export()
    proto = perturbed(model.proto, step)
    save(SplitModel(proto, model.weights), path, path.name)
    samples = [unmended.feeds(x.feeds) for x in trials for _ in range(PERTURBED_RUNS)]
    try:
        runs = call(attempts, load_onnxruntime, path, samples, [y.name for y in proto.graph.output])
    except BackendFailure:  # nothing then speaks for the result
        return list(trials)

    def is_steady(index: int) -> bool:
        own = runs[index * PERTURBED_RUNS : (index + 1) * PERTURBED_RUNS]
        named = [dict(zip(unmended.output_names, run.values())) for run in own if not isinstance(run, str)]
        got = [cut(run, surgery.model.last_token_outputs) for run in named]
        return (
            len(got) == PERTURBED_RUNS
            and not reference.compare(got, [trials[index]] * PERTURBED_RUNS, widened).mismatch
        )

    return [trial for index, trial in enumerate(trials) if is_steady(index)]
