"""How closely a circuit's results follow the original over a data set, sample by sample."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.errors import CannotFix, shape_text, share_text
from onnxsurgeon.model.data.batches import Samples
from onnxsurgeon.model.graph.values import Array
from onnxsurgeon.surgery.checks.reference import Reference
from onnxsurgeon.surgery.checks.tolerance import Tolerance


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

    @property
    def same_label(self) -> float | None:
        return 1 - self.other_labels / self.labels if self.labels else None


@dataclass(frozen=True)
class Comparison:
    """How closely some results follow the original's, overall and sample by sample."""

    fidelity: Fidelity
    mismatches: dict[int, str]  # for each sample with another label or too large an error, what is wrong
    errors: dict[int, float]  # for each sample, the largest error as a share of its output's magnitude


@dataclass(frozen=True)
class Answers:
    """The original's outputs, by the number of the sample."""

    expected: dict[int, Tensors]
    ignored: dict[
        int, Tensors
    ]  # marks on the elements that have no meaning, such as those at padded positions
    failed: list[int]  # the samples on which the original does not run
    # The rows whose labels are counted, by sample and output, where the others only pad a batch.
    real_rows: dict[int, dict[str, int]] = field(default_factory=dict)

    @classmethod
    def of(cls, reference: Reference, samples: Mapping[int, Tensors]) -> "Answers":
        trials = dict(zip(samples, reference.run(list(samples.values())) if samples else []))
        reference.find_padding(reference.trials)
        return cls(
            {at: reference.expected(trial) for at, trial in trials.items() if trial},
            {at: reference.ignored(trial) for at, trial in trials.items() if trial},
            [at for at, trial in trials.items() if trial is None],
        )

    def apart_from_padding(self, samples: Samples) -> "Answers":
        """Return the same answers, of which those to a batch's padding are still compared, but are not counted."""
        return replace(self, real_rows={at: samples.real_rows_of(at, y) for at, y in self.expected.items()})

    def compare(
        self, results: Mapping[int, Tensors], scores: Collection[str], tolerance: Tolerance
    ) -> Comparison:
        """`scores` names the outputs whose largest entry is a label."""
        mismatches = dict.fromkeys(self.failed, "the original fails on this input")
        errors, labels = dict[int, float](), dict[int, dict[str, Array]]()
        for at, expected in self.expected.items():
            _require_same_shapes(results[at], expected)
            error = tolerance.error(results[at], expected, self.ignored[at])
            errors[at] = error.share
            labels[at] = dict(same_labels(results[at], expected, self._uncounted(at), scores))
            shown = same_labels(results[at], expected, self.ignored[at], scores)
            if differing := [name for name, same in shown if not same.all()]:
                noun = "answer" if expected[differing[0]].dtype == bool else "label"
                mismatches[at] = f"{differing[0]} gives another {noun} than the original"
            elif error.share > tolerance.share:
                mismatches[at] = f"{error}, and the tolerance is {share_text(tolerance.share)}"
        every = [(at, name, same) for at, found in labels.items() for name, same in found.items()]
        wrong = [(at, name) for at, name, same in every if not same.all()]
        fidelity = Fidelity(
            error=max(errors.values(), default=0.0),
            worst_sample=max(errors, key=errors.__getitem__, default=None),
            labels=sum(same.size for _, _, same in every),
            other_labels=sum(int((~same).sum()) for _, _, same in every),
            samples_with_other_labels=sorted({at for at, _ in wrong}),
            samples_with_other_integers=sorted({at for at, name in wrong if name not in scores}),
            masked=any(mark.any() for marks in self.ignored.values() for mark in marks.values()),
        )
        return Comparison(fidelity, dict(sorted(mismatches.items())), errors)

    def _uncounted(self, at: int) -> Tensors:
        marks = dict(self.ignored[at])
        for name, rows in self.real_rows.get(at, {}).items():
            marks[name] = np.zeros(self.expected[at][name].shape, bool) | marks.get(name, False)
            marks[name][rows:] = True
        return marks


def same_labels(
    got: Tensors, expected: Tensors, ignored: Mapping[str, Array], scores: Collection[str]
) -> Iterator[tuple[str, Array]]:
    """For each output that holds labels, which of them are the original's."""
    for name, y in expected.items():
        hidden = ignored.get(name, np.zeros(y.shape, bool))
        if name in scores:
            yield name, np.asarray(got[name].argmax(-1) == y.argmax(-1))[~hidden.any(-1)]
        elif y.dtype.kind != "f":
            yield name, np.asarray(got[name] == y)[~hidden]


def _require_same_shapes(got: Tensors, expected: Tensors) -> None:
    for name, y in expected.items():
        if y.shape != got[name].shape:
            raise CannotFix(
                f"the original's {name} is {shape_text(y.shape)}, not {shape_text(got[name].shape)}.",
                "Give the circuit's own model.",
            )
