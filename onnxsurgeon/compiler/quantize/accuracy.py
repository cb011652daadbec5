"""Runs an integer program on the samples and the probes, and says how far it is from the static model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.compiler.ir.interpreter import encoded, interpret
from onnxsurgeon.compiler.ir.program import Array
from onnxsurgeon.compiler.quantize.calibration import Calibration
from onnxsurgeon.compiler.quantize.lowering import Lowered
from onnxsurgeon.compiler.quantize.plan import LABEL_BITS
from onnxsurgeon.compiler.quantize.probes import Probe
from onnxsurgeon.model.analysis.ranges import circuit_interval
from onnxsurgeon.model.graph.values import describe, dtype
from onnxsurgeon.surgery.checks import tolerance as tolerances
from onnxsurgeon.surgery.checks.fidelity import Answers, labels
from onnxsurgeon.surgery.checks.reference import nudged
from onnxsurgeon.surgery.checks.tolerance import Error, Tolerance, is_distribution, whole_floors

# Near a decision, a probability moves by a quarter of its score's error and is a half, so the score may be off by twice
# the tolerance. A score far from any decision may be off by the tolerance times an eighth of itself.
SCORE_MAGNITUDE = 2
FAR_SCORE_SHARE = 1 / 8
USUAL_PROBES = 0.98  # This share of the probes must meet the tolerance.
GROSS = 5  # No probe may be off by more than this many tolerances.
TAIL_EXPONENT = 0.82  # For log-normal errors, p99 = p90 * (p90 / p50)^0.82.
MOST_TAIL = 2.0  # Errors of rounding have no heavier tail than this between p90 and p99.


@dataclass(frozen=True)
class Fault:
    """The sample on which a program is furthest off, or has another label."""

    sample: int
    error: Error
    has_other_label: bool


@dataclass(frozen=True)
class Outcome:
    """How one program did on the samples and the probes."""

    results: list[Tensors]  # The outputs, by sample.
    refusals: dict[int, str]  # Why a sample is refused, by its number.
    error: float  # The largest among the samples that were accepted.
    fault: Fault | None  # The worst of those samples, if it misses the tolerance or has another label.
    probe_errors: list[float]  # The error on each probe that was accepted.
    # What is expected of unseen inputs, in tolerances: the 99th percentile of the samples' errors, nearly all probes,
    # the worst probe, the saturating scores and the ranked ones. None should be above 1.
    risks: Array


@dataclass(frozen=True)
class Examiner:
    """Judges the programs that the search tries, all by the same inputs and the same tolerance."""

    calibration: Calibration
    tolerance: Tolerance  # For the outputs, and for the floats that decide a label.
    ignored: Mapping[int, Tensors]  # By sample, marks on the outputs at padded positions.

    @classmethod
    def of(cls, calibration: Calibration, answers: Answers, share: float) -> "Examiner":
        """Make an examiner for a tolerance of `share`, with the magnitudes that the samples show."""
        expected = [x.expected for x in calibration.samples]
        floors = whole_floors(expected) | _channel_floors(calibration, answers, share)
        judged = calibration.outputs.keys() | calibration.judged.deciding.keys()
        tolerance = Tolerance(share, {name: floor for name, floor in floors.items() if name in judged})
        return cls(calibration, tolerance, answers.ignored)

    @property
    def judges_by_channel(self) -> bool:
        """Whether some output's channels differ so much in size that each is judged by its own."""
        return any(floor.size > 1 for floor in self.tolerance.floors.values())

    def outcome(self, lowered: Lowered) -> Outcome:
        """Run the program on all samples and probes, and compare it with the static model."""
        samples, share = self.calibration.samples, self.tolerance.share
        found, refusals = self._run(lowered, [*samples, *self.calibration.probes])
        accepted = [at for at in range(len(samples)) if at not in refusals]
        faults = [self._fault(at, found[at]) for at in accepted]
        worst = max(faults, key=lambda x: (x.error.share > share, x.has_other_label, x.error), default=None)
        probes = ((at, x) for at, x in enumerate(self.calibration.probes, len(samples)) if at not in refusals)
        probe_errors = [self.tolerance.error(found[at], x.expected, {}).share for at, x in probes]
        masked = {at for at, marks in self.ignored.items() if any(mark.any() for mark in marks.values())}
        pairs = [(found[at], samples[at].expected) for at in accepted if at not in masked]
        risks = [
            _percentile_99([x.error.share for x in faults]),
            _quantile(probe_errors, USUAL_PROBES),
            max(probe_errors, default=0) / GROSS,
            _quantile([self._score_error(*pair) for pair in pairs], USUAL_PROBES),
            max((self._ranking_error(*pair) for pair in pairs), default=0) * 2**LABEL_BITS,
        ]
        return Outcome(
            results=[{name: x[name] for name in self.calibration.outputs} for x in found[: len(samples)]],
            refusals={at: why for at, why in refusals.items() if at < len(samples)},
            error=max((x.error.share for x in faults), default=0.0),
            fault=worst if worst and (worst.has_other_label or worst.error.share > share) else None,
            probe_errors=probe_errors,
            risks=np.array(risks) / share,
        )

    def culprit(self, lowered: Lowered, sample: int) -> str | None:
        """Name the first node whose result is beyond the tolerance on that sample, and its worst channel."""
        program, feeds = lowered.program, self.calibration.samples[sample].feeds
        live = set(program.tensors)
        values = {value: x for value, x in lowered.values.items() if x.integers in live and value.producer()}
        keep = {x.integers for x in values.values()}
        (trace,) = interpret(program, [encoded(program, feeds.values())], keep)
        (expected,) = self.calibration.runner.attempts([feeds], {str(at): x for at, x in enumerate(values)})
        assert not isinstance(expected, str)  # It ran on this sample for the statistics.
        for (value, x), reference in zip(values.items(), expected.values()):
            errors = np.atleast_1d(np.abs(x.numbers(trace.values[x.integers]) - reference))
            if errors.max() > self.tolerance.share * np.abs(reference).max() and (node := value.producer()):
                channel = f", in channel {errors.argmax() % errors.shape[-1]}" if errors.shape[-1] > 1 else ""
                return f"the result first parts from the original's at {describe(node)}{channel}"
        return None

    def _run(self, lowered: Lowered, inputs: Sequence[Probe]) -> tuple[list[Tensors], dict[int, str]]:
        """For each input the outputs and the judged inner tensors, and for those that are refused the reason."""
        program, live = lowered.program, set(lowered.program.tensors)
        judged = {name: lowered.values.get(value) for name, value in self.calibration.judged.values.items()}
        inner = {name: x for name, x in judged.items() if x and x.integers in live}
        keep = {*(y for y, _ in lowered.results.values()), *(x.integers for x in inner.values())}
        traces = interpret(program, [encoded(program, x.feeds.values()) for x in inputs], keep)
        kinds = {name: dtype(value).numpy() for name, value in self.calibration.outputs.items()}
        integers = {y: np.stack([x.values[y] for x in traces]) for y in keep}
        stacked = {name: own.decode(integers[y], kinds[name]) for name, (y, own) in lowered.results.items()}
        stacked |= {name: y.numbers(integers[y.integers]) for name, y in inner.items()}
        found = [{name: np.asarray(y[at]) for name, y in stacked.items()} for at in range(len(traces))]
        return found, {at: x.refusal for at, x in enumerate(traces) if x.refusal}

    def _fault(self, sample: int, got: Tensors) -> Fault:
        expected, ignored = self.calibration.samples[sample].expected, self.ignored.get(sample, {})
        outputs = {name: expected[name] for name in self.calibration.outputs}
        differing = [x.output for x in labels(got, outputs, ignored, ()) if x.is_other.any()]
        error = self.tolerance.error(got, expected, ignored)
        if differing and error.share <= self.tolerance.share:
            return Fault(sample, Error(error.share, differing[0]), True)
        return Fault(sample, error, False)

    def _score_error(self, got: Tensors, expected: Tensors) -> float:
        pairs = ((got[name], expected[name]) for name in self.calibration.judged.scores.keys() & got.keys())
        errors = (np.abs(x - y) / np.maximum(SCORE_MAGNITUDE, FAR_SCORE_SHARE * np.abs(y)) for x, y in pairs)
        return max((float(x.max(initial=0, where=np.isfinite(x))) for x in errors), default=0.0)

    def _ranking_error(self, got: Tensors, expected: Tensors) -> float:
        floors = {name: np.zeros(()) for name in self.calibration.judged.ranked}
        return Tolerance(0, floors).error(got, expected, {}).share


def _channel_floors(calibration: Calibration, answers: Answers, share: float) -> dict[str, Array]:
    """The floors of the outputs whose channels differ so much in size that each is judged by its own."""
    unlike = {}
    for name, value in calibration.outputs.items():
        found = [x.expected[name] for x in calibration.samples]
        if found[0].dtype.kind != "f" or _is_comparable(name, circuit_interval(value).peak, found):
            continue
        if (axis := tolerances.unlike_axis(found)) is not None:
            unlike[name] = found, axis
    if not unlike:
        return {}
    inputs = [nudged(x.feeds) for x in calibration.samples]
    reruns = calibration.runner.attempts(inputs, {name: calibration.outputs[name] for name in unlike})
    floors = {}
    for name, (found, axis) in unlike.items():
        noise = []
        for at, (y, rerun) in enumerate(zip(found, reruns)):
            when_nudged = 0 if isinstance(rerun, str) else np.abs(y - rerun[name])
            noise.append(np.maximum(np.abs(y - answers.expected[at][name]), when_nudged))
        for at, marks in answers.ignored.items():
            noise[at] = np.where(marks.get(name, False), 0, noise[at])
        floors[name] = tolerances.channel_floors(found, noise, axis, share)
    return floors


def _is_comparable(name: str, peak: float, samples: Sequence[Array]) -> bool:
    """Whether it holds probabilities or logits. Those mean something only beside each other, so all share one size."""
    return "logit" in name.lower() or peak <= 1.001 or all(map(is_distribution, samples))


def _percentile_99(errors: Sequence[float]) -> float:
    """An estimate for unseen samples, from the median and the 90th percentile of those that were seen."""
    median, high = _quantile(errors, 0.5), _quantile(errors, 0.9)
    return high * min((high / median) ** TAIL_EXPONENT, MOST_TAIL) if 0 < median < np.inf else high


def _quantile(errors: Sequence[float], share: float) -> float:
    return float(np.quantile(errors, share, method="nearest")) if errors else 0.0
