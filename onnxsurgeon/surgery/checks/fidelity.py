"""How closely a circuit's results follow the original over a data set, sample by sample."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.errors import CannotFix, shape_text, share_text
from onnxsurgeon.model.data.batches import Samples
from onnxsurgeon.model.data.stacks import Stack, any_in_each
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
    errors: Array  # for each sample that was compared, the largest error as a share of its output's magnitude


@dataclass(frozen=True)
class Answers:
    """The original's outputs, by the number of the sample."""

    expected: Stack
    ignored: Stack  # marks on the elements that have no meaning, such as those at padded positions
    failed: list[int]  # the samples on which the original does not run
    # The rows whose labels are counted, by sample and output, where the others only pad a batch.
    real_rows: dict[int, dict[str, int]] = field(default_factory=dict)

    @classmethod
    def of(cls, reference: Reference, samples: Mapping[int, Tensors]) -> "Answers":
        """Run the original on each sample by itself. It fails on one whose outputs have other shapes than the first's."""
        trials = dict(zip(samples, reference.run(list(samples.values())) if samples else []))
        reference.find_padding(reference.trials)
        usual = [_shapes(x.outputs) for x in reference.trials[:1]]
        good = {at: x for at, x in trials.items() if x and _shapes(x.outputs) in usual}
        expected = Stack.of({at: reference.expected(x) for at, x in good.items()})
        marks = dict[str, Array]()
        for row, at in enumerate(expected):
            for name, own in reference.ignored(good[at]).items():
                if name not in marks:
                    marks[name] = np.zeros(expected.arrays[name].shape, bool)
                marks[name][row] = own
        return cls(expected, Stack(expected.numbers, marks), [at for at in trials if at not in good])

    def apart_from_padding(self, samples: Samples) -> "Answers":
        """Return the same answers, of which those to a batch's padding are still compared, but are not counted."""
        last = len(samples) - 1
        is_padded = samples.padding and last in self.expected
        return (
            replace(self, real_rows={last: samples.real_rows_of(last, self.expected[last])})
            if is_padded
            else self
        )

    def compare(
        self, results: Mapping[int, Tensors], scores: Collection[str], tolerance: Tolerance
    ) -> Comparison:
        """`scores` names the outputs whose largest entry is a label."""
        expected, numbers = self.expected, self.expected.numbers
        got = Stack.of(results).only(numbers)
        _require_same_shapes(got.arrays, expected.arrays)
        errors = tolerance.shares(got, expected, self.ignored) if expected else np.zeros(0)
        mismatches = dict.fromkeys(self.failed, "the original fails on this input")
        for name, is_other, _ in labels(got.arrays, expected.arrays, self.ignored.arrays, scores):
            noun = "answer" if expected.arrays[name].dtype == bool else "label"
            why = f"{name} gives another {noun} than the original"
            mismatches = dict.fromkeys(numbers[any_in_each(is_other)].tolist(), why) | mismatches
        for at in set(numbers[errors > tolerance.share].tolist()) - mismatches.keys():
            error = tolerance.error(got[at], expected[at], self.ignored[at])
            mismatches[at] = f"{error}, and the tolerance is {share_text(tolerance.share)}"
        counted = list(labels(got.arrays, expected.arrays, self._uncounted(), scores))
        wrong = {name: numbers[any_in_each(is_other)].tolist() for name, is_other, _ in counted}
        fidelity = Fidelity(
            error=float(errors.max(initial=0)),
            worst_sample=int(numbers[errors.argmax()]) if expected else None,
            labels=sum(count for _, _, count in counted),
            other_labels=sum(int(is_other.sum()) for _, is_other, _ in counted),
            samples_with_other_labels=sorted({at for own in wrong.values() for at in own}),
            samples_with_other_integers=sorted({at for name in wrong.keys() - scores for at in wrong[name]}),
            masked=any(marks.any() for marks in self.ignored.arrays.values()),
        )
        return Comparison(fidelity, dict(sorted(mismatches.items())), errors)

    def _uncounted(self) -> Tensors:
        marks = dict(self.ignored.arrays)
        for at, real_rows in self.real_rows.items():
            for name, rows in real_rows.items():
                marks[name] = np.zeros(self.expected.arrays[name].shape, bool) | marks.get(name, False)
                marks[name][self.expected.numbers == at, rows:] = True
        return marks


class Labels(NamedTuple):
    """How the labels in one output compare with the original's. Those that have no meaning are left out."""

    output: str
    is_other: Array
    total: int


def labels(
    got: Tensors, expected: Tensors, ignored: Mapping[str, Array], scores: Collection[str]
) -> Iterator[Labels]:
    """Compare each output that holds labels, in one sample or in the arrays of a stack."""
    for name, y in expected.items():
        is_shown = ~ignored.get(name, np.zeros(y.shape, bool))
        if name in scores:
            is_shown = np.asarray(is_shown.all(-1))
            yield Labels(name, (got[name].argmax(-1) != y.argmax(-1)) & is_shown, int(is_shown.sum()))
        elif y.dtype.kind != "f":
            yield Labels(name, (got[name] != y) & is_shown, int(is_shown.sum()))


def _shapes(outputs: Tensors) -> list[tuple[int, ...]]:
    return [y.shape for y in outputs.values()]


def _require_same_shapes(got: Tensors, expected: Tensors) -> None:
    for name, y in expected.items():
        if y.shape != got[name].shape:
            raise CannotFix(
                f"the original's {name} is {shape_text(y.shape[1:])}, not {shape_text(got[name].shape[1:])}.",
                "Give the circuit's own model.",
            )
