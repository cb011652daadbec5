"""How closely results follow the original over a data set, sample by sample."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.checks.compare import compare, floors_of
from onnxsurgeon.checks.reference import Reference
from onnxsurgeon.errors import CannotFix, shape_text


@dataclass(frozen=True)
class Fidelity:
    """Over the samples that have a result. Positions that a mask hides are left out."""

    error: float  # the largest difference in a float output, as a share of that output's largest magnitude
    worst_sample: int | None
    labels: int  # whole-number outputs, and the winners of rows of scores
    other_labels: int
    samples_with_other_labels: list[int]
    samples_with_other_integers: list[int]
    masked: bool

    def mismatch(self, tolerance: float) -> str | None:
        if self.samples_with_other_integers:
            return f"a whole number differs on sample {self.samples_with_other_integers[0]}"
        return f"sample {self.worst_sample} is off by {self.error:.2g}" if self.error > tolerance else None

    @property
    def same_label(self) -> float | None:
        return 1 - self.other_labels / self.labels if self.labels else None


class Answers:
    """The original's, by the sample's number."""

    def __init__(self, reference: Reference, samples: Mapping[int, Tensors]) -> None:
        trials = dict(zip(samples, reference.run(list(samples.values())) if samples else []))
        for at in [at for at, trial in trials.items() if trial is None]:
            raise CannotFix(f"the original fails on sample {at}.", "Leave it out of the data.")
        reference.find_padding(reference.trials)
        self.expected = dict(zip(samples, map(reference.expected, reference.trials)))
        self.ignored = dict(zip(samples, map(reference.ignored, reference.trials)))

    def fidelity(self, results: Mapping[int, Tensors], scores: Collection[str]) -> Fidelity:
        """`scores` names the outputs whose largest entry is a label."""
        floors, agreements, same_labels = floors_of(list(self.expected.values())), {}, {}
        for at, expected in self.expected.items():
            for name in [name for name, y in expected.items() if y.shape != results[at][name].shape]:
                theirs, ours = (shape_text(side[name].shape) for side in (expected, results[at]))
                raise CannotFix(
                    f"the original's {name} is {theirs}, not {ours}.", "Give the circuit's own model."
                )
            agreements[at] = compare([results[at]], [expected], math.inf, [self.ignored[at]], floors)
            same_labels[at] = _same_labels(results[at], expected, self.ignored[at], scores)
        errors = {at: x.error for at, x in agreements.items()}
        return Fidelity(
            error=max(errors.values(), default=0.0),
            worst_sample=max(errors, key=errors.__getitem__, default=None),
            labels=sum(map(len, same_labels.values())),
            other_labels=sum(same.count(False) for same in same_labels.values()),
            samples_with_other_labels=[at for at, same in same_labels.items() if not all(same)],
            samples_with_other_integers=[at for at, x in agreements.items() if x.mismatch],
            masked=any(mark.any() for marks in self.ignored.values() for mark in marks.values()),
        )


def _same_labels(got: Tensors, expected: Tensors, ignored: Tensors, scores: Collection[str]) -> list[bool]:
    same = []
    for name, y in expected.items():
        hidden = ignored.get(name, np.zeros(y.shape, bool))
        if name in scores:
            same += np.asarray(got[name].argmax(-1) == y.argmax(-1))[~hidden.any(-1)].tolist()
        elif y.dtype.kind != "f":
            same += np.asarray(got[name] == y)[~hidden].tolist()
    return same
