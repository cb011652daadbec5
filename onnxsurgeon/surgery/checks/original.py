"""Runs the original model, in the most literal way that works."""

import signal
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from onnxsurgeon.backends.attempts import Attempt, attempts
from onnxsurgeon.backends.child import OUT_OF_MEMORY, BackendFailure, call, one_line
from onnxsurgeon.backends.runtimes import (
    Loader,
    Tensors,
    load_on_one_thread,
    load_onnxruntime,
    load_reference,
)
from onnxsurgeon.errors import CannotFix
from onnxsurgeon.model.analysis.roles import Input, Role
from onnxsurgeon.model.files.label_map import LabelMap
from onnxsurgeon.model.files.load import Source
from onnxsurgeon.model.files.saturation import saturating_products
from onnxsurgeon.model.files.save import save_repaired
from onnxsurgeon.model.graph.values import Array

LACKING = (
    "NOT_IMPLEMENTED",
    "Type Error",
    "unsupported type",
    "No Op registered",
    "opset",
    "Opset",
    "IR version",
    "are not supported",
)


class Original:
    """Runs the user's file in onnxruntime.

    If that fails, it tries a repaired copy, and then ONNX's reference evaluator. `description` says which
    ran.
    """

    def __init__(self, source: Source, outputs: Sequence[str], scratch: Path) -> None:
        self._source = source
        self._outputs = outputs
        self._scratch = scratch
        self.loader: Loader = load_on_one_thread if source.is_classical else load_onnxruntime
        self._path = source.path
        self._has_run = False
        self.description = "the original"

    def attempts(self, samples: Sequence[Tensors]) -> list[Attempt]:
        """Return the outputs or an error message for each sample.

        Raise DoesNotRun if no sample has ever succeeded.
        """
        if self._path == self._source.path and saturating_products(self._source.model.graph):
            self.use_repaired(self.description)
        while True:
            found = self._surviving(samples)
            failures = [got for got in found if isinstance(got, str)]
            if self._has_run or len(failures) < len(found):
                self._has_run = True
                return found
            self._fall_back(one_line(failures[0]))

    def _surviving(self, samples: Sequence[Tensors]) -> list[Attempt]:
        """Run the samples.

        One can end the whole process, as an integer division by 0 does, so they are then run in halves.
        """
        try:
            return self._in_its_terms(samples)
        except BackendFailure as failure:
            if len(samples) == 1 or f"signal {signal.SIGFPE:d} " not in failure.message:
                return [failure.message] * len(samples)
            half = len(samples) // 2
            return [*self._surviving(samples[:half]), *self._surviving(samples[half:])]

    def _in_its_terms(self, samples: Sequence[Tensors]) -> list[Attempt]:
        """The file itself is given strings, so that their conversion is verified too."""
        label_map = self._source.label_map or LabelMap()
        feeds = list(map(label_map.flagged, samples))
        if self._path != self._source.path or not self._source.has_strings_or_maps:
            return call(attempts, self.loader, self._path, feeds, self._outputs)
        found = call(attempts, self.loader, self._path, list(map(label_map.spelt, feeds)), self._outputs)
        return [got if isinstance(got, str) else label_map.numbered(got) for got in found]

    def prepare(self, feeds: Tensors) -> Tensors:
        """Return the nearest inputs that the original can answer. A subclass for resized models changes them."""
        return feeds

    def unknown_elements(self) -> Tensors:
        """Mark the elements of each output that the original cannot answer. Only a resized model has any."""
        return {}

    def use_repaired(self, description: str) -> None:
        """Run a copy without annotations and misspellings from now on, and describe it so."""
        self._path = self._scratch / "repaired.onnx"
        self.description = description
        save_repaired(self._source, self._path)

    def hidden_elements(
        self, samples: Sequence[Tensors], outputs: Sequence[Tensors], inputs: Sequence[Input]
    ) -> list[Tensors]:
        """The elements of each output that belong to masked positions: those that change with the masked tokens."""
        if not any(_padding(feeds, inputs) for feeds in samples):
            return [{} for _ in samples]
        reruns = self.attempts([_with_other_masked_tokens(feeds, inputs) for feeds in samples])
        return [{} if isinstance(b, str) else _changed_rows(a, b) for a, b in zip(outputs, reruns)]

    def _fall_back(self, cause: str) -> None:
        if self._path == self._source.path and OUT_OF_MEMORY not in cause:
            repaired = "with its spelling repaired" if self._source.repairs else "without its annotations"
            self.use_repaired(f"the original {repaired} (onnxruntime cannot run the file as it is)")
        elif self.loader is not load_reference and any(word in cause for word in LACKING):
            self.loader = load_reference
            self.description = "the original in ONNX's reference evaluator"
        else:
            raise does_not_run(cause)


class DoesNotRun(CannotFix):
    """The original has failed on every input that it was given."""


def does_not_run(cause: str) -> DoesNotRun:
    """Make the error for an original that fails on every input."""
    return DoesNotRun(
        f"the original does not run, so nothing can be verified against it: {cause}.",
        "Check the sizes, or give inputs that the model accepts with --data.",
    )


def _padding(feeds: Tensors, inputs: Sequence[Input]) -> list[Array]:
    """Where each mask hides a token, if any does."""
    masks = [feeds[x.name] == 1 - x.shown for x in inputs if x.role is Role.MASK and len(x.shape) == 2]
    return masks if any(mask.any() for mask in masks) else []


def _with_other_masked_tokens(feeds: Tensors, inputs: Sequence[Input]) -> Tensors:
    masks = _padding(feeds, inputs)
    has_cache = any(x.role is Role.CACHE for x in inputs)
    changed, rng = dict(feeds), np.random.default_rng(0)
    for x in inputs:
        fitting = [
            m for m in masks if len(x.shape) > 1 and m.shape[0] == x.shape[0] and m.shape[1] >= x.shape[1]
        ]
        if x.role is Role.NUMBERS and not has_cache:  # then a longer mask is for another axis
            fitting = [m for m in fitting if m.shape[1] == x.shape[1]]
        if fitting and x.role in (Role.TOKENS, Role.NUMBERS):
            hidden = min(fitting, key=lambda mask: mask.shape[1])[:, -x.shape[1] :]
            other = (feeds[x.name] + 1) % x.limit if x.limit else feeds[x.name] + rng.uniform(1, 2, x.shape)
            changed[x.name] = feeds[x.name].copy()
            changed[x.name][hidden] = other[hidden]
    return changed


def _changed_rows(before: Tensors, after: Tensors) -> Tensors:
    moved = {name: np.asarray(after[name] != value) for name, value in before.items()}
    # A few elements of a masked position can stay equal by chance, and an output that moves whole is not masked.
    rows = {
        name: np.broadcast_to(m.mean(-1, keepdims=True) > 0.9, m.shape) | m
        for name, m in moved.items()
        if m.ndim
    }
    return {name: hidden for name, hidden in rows.items() if not hidden.all()}
