"""The reference that a result is compared with: the original's outputs, and the error that is allowed."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.model.analysis.roles import Input
from onnxsurgeon.surgery.checks.compare import TOLERANCE, Agreement, compare
from onnxsurgeon.surgery.checks.original import Original
from onnxsurgeon.surgery.engine.rule import Rule
from onnxsurgeon.surgery.last_token import cut


@dataclass(eq=False)
class Trial:
    """A sample with the original's outputs. A *probe* is a sample that was aimed at a breakpoint."""

    feeds: Tensors
    outputs: Tensors
    is_probe: bool = False
    padded: Tensors | None = None  # marks each output's padded positions, once they have been looked for


class Reference:
    """Runs the original on samples, and compares other results with its outputs.

    The tolerance grows by the bound of each approximate rule among `rules`, which are those that fired.
    """

    def __init__(
        self, original: Original, inputs: Sequence[Input], rules: Iterable[Rule], last_token: Collection[str]
    ) -> None:
        self.original = original
        self._inputs = inputs
        self._last_token = last_token
        self.tolerance = TOLERANCE + sum({rule.name: rule.bound for rule in rules}.values())
        self.trials: list[Trial] = []

    def run(self, samples: Sequence[Tensors], probes: Sequence[Tensors] = ()) -> list[Trial | None]:
        """Run the original, and return a trial for each sample and each probe, or None where it fails."""
        prepared = [self.original.prepare(feeds) for feeds in [*samples, *probes]]
        found = [
            None if isinstance(outputs, str) else Trial(feeds, outputs, index >= len(samples))
            for index, (feeds, outputs) in enumerate(zip(prepared, self.original.attempts(prepared)))
        ]
        self.trials = list(filter(None, found))
        return found

    def expected(self, trial: Trial) -> Tensors:
        """Return the outputs that the result should give, which --last-token may have shortened."""
        return cut(trial.outputs, self._last_token)

    def ignored(self, trial: Trial) -> Tensors:
        """Marks the elements of each output that have no meaning."""
        unknown = self.original.unknown_elements()
        padded = {name: mark | unknown.get(name, False) for name, mark in (trial.padded or {}).items()}
        return cut(unknown | padded, self._last_token)

    def compare(
        self, got: Sequence[Tensors], trials: Sequence[Trial], widened: float = 0, slack: float = 0
    ) -> Agreement:
        """Compare results with the trials' expected outputs.

        `widened` is added to the tolerance, and `slack` is an absolute difference that is always allowed.
        Padded positions are looked for only after a mismatch, because that takes another run.
        """
        tolerance = self.tolerance + widened
        ignored = list(map(self.ignored, trials))
        usual = self._usual_magnitudes() if any(x.is_probe for x in trials) else {}
        floors = {name: max(usual.get(name, 0), slack / tolerance) for x in trials for name in x.outputs}
        agreement = compare(got, list(map(self.expected, trials)), tolerance, ignored, floors)
        if agreement.mismatch and any(x.padded is None for x in trials):
            self.find_padding([x for x in dict.fromkeys([*trials, *self.trials]) if x.padded is None])
            return self.compare(got, trials, widened, slack)
        return agreement

    def _usual_magnitudes(self) -> dict[str, float]:
        """Return each output's largest magnitude on the ordinary samples.

        A probe may bring an output to 0, where a relative tolerance would allow no rounding at all.
        """
        largest: dict[str, float] = {}
        for name, y in (pair for x in self.trials if not x.is_probe for pair in x.outputs.items()):
            if y.dtype.kind == "f":
                largest[name] = float(np.abs(y[np.isfinite(y)]).max(initial=largest.get(name, 0)))
        return largest

    def find_padding(self, trials: Sequence[Trial]) -> None:
        """Mark in each trial the elements of the outputs that belong to padded positions."""
        samples, outputs = [x.feeds for x in trials], [x.outputs for x in trials]
        for trial, marks in zip(trials, self.original.hidden_elements(samples, outputs, self._inputs)):
            trial.padded = marks

    def unsteadiness(self, samples: Sequence[Tensors]) -> list[float]:
        """How far the original's own outputs move when the last bit of each float input does."""
        prepared = [self.original.prepare(feeds) for feeds in samples]
        runs = self.original.attempts([*prepared, *map(nudged, prepared)])
        return [
            np.inf if isinstance(a, str) or isinstance(b, str) else compare([a], [b], 0).error
            for a, b in zip(runs, runs[len(prepared) :])
        ]

    def description(self, inputs: str = "") -> str:
        """Say what the result was found to match, for the summary."""
        masked = any(mark.any() for x in self.trials for mark in (x.padded or {}).values())
        return f"matches {self.original.description}{inputs}{', masked positions left out' if masked else ''}"


def nudged(feeds: Tensors) -> Tensors:
    """Change the last bit of each float. Whole numbers stay as they are, because masks are made of them."""
    floats = {name: x for name, x in feeds.items() if x.dtype.kind == "f"}
    return feeds | {name: np.where(x % 1, np.nextafter(x, x + 1), x) for name, x in floats.items()}
