"""What a result is held to: the original's outputs, and how far from them it may be."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np

from onnxsurgeon.analysis.roles import Input
from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.checks.compare import TOLERANCE, Agreement, compare
from onnxsurgeon.checks.original import Original
from onnxsurgeon.engine.rule import Rule
from onnxsurgeon.surgery.last_token import cut


class Reference:
    """`rules` are those that made the result."""

    def __init__(self, original: Original, inputs: Sequence[Input], rules: Iterable[Rule]) -> None:
        self.original, self._inputs = original, inputs
        distinct = {rule.name: rule for rule in rules}.values()
        self.tolerance = TOLERANCE + sum(rule.bound for rule in distinct)
        self.hides_positions = any(rule.hides_positions for rule in distinct)
        self.samples: list[Tensors] = []
        self.outputs: list[Tensors] = []
        self._hidden: list[Tensors] = []

    def run(self, samples: Sequence[Tensors]) -> list[Tensors]:
        self.samples = [self.original.prepare(feeds) for feeds in samples]
        self.outputs, self._hidden = self.original.run(self.samples), []
        return self.outputs

    def keep(self, count: int) -> None:
        del self.samples[count:], self.outputs[count:]

    def compare(self, got: Sequence[Tensors], last_token: Collection[str]) -> Agreement:
        """Masked positions are looked for only after a mismatch, since that takes another run."""
        unknown = self.original.unknown_elements()
        marks = [
            {**unknown, **{name: mark | unknown.get(name, False) for name, mark in hidden.items()}}
            for hidden in self._hidden or [{}] * len(got)
        ]
        expected, ignored = ([cut(x, last_token) for x in each] for each in (self.outputs, marks))
        agreement = compare(got, expected, self.tolerance, ignored)
        if agreement.mismatch and self.hides_positions and not self._hidden:
            self._hidden = self.original.hidden_elements(self.samples, self.outputs, self._inputs)
            return self.compare(got, last_token)
        return agreement

    def unsteadiness(self, samples: Sequence[Tensors]) -> list[float]:
        """How far the original's own outputs move when the last bit of each float input does."""

        def nudged(feeds: Tensors) -> Tensors:
            floats = {name: x for name, x in feeds.items() if x.dtype.kind == "f"}
            # Whole numbers stay, as masks are made of them.
            return {
                **feeds,
                **{name: np.where(x % 1, np.nextafter(x, x + 1), x) for name, x in floats.items()},
            }

        prepared = [self.original.prepare(feeds) for feeds in samples]
        runs = self.original.run([*prepared, *map(nudged, prepared)])
        return [compare([a], [b], 0).error for a, b in zip(runs, runs[len(prepared) :])]

    def description(self, inputs: str = "") -> str:
        masked = any(mark.any() for marks in self._hidden for mark in marks.values())
        return f"matches {self.original.description}{inputs}{', masked positions left out' if masked else ''}"
