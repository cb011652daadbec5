"""Finds a real check for a resized model, although the original cannot run at the new size."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress, product
from pathlib import Path

import numpy as np
import onnx

from onnxsurgeon.backends.attempts import Attempt
from onnxsurgeon.backends.child import one_line
from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.model.analysis.roles import Role
from onnxsurgeon.model.data.samples import sample
from onnxsurgeon.model.files.load import load
from onnxsurgeon.model.files.save import SplitModel, save, split
from onnxsurgeon.model.graph.evaluate import scalar
from onnxsurgeon.model.graph.values import (
    Array,
    Shape,
    describe,
    is_constant,
    is_float,
    operands,
    result,
    shape,
    upstream,
)
from onnxsurgeon.surgery.checks.compare import TOLERANCE, compare
from onnxsurgeon.surgery.checks.original import Original, does_not_run
from onnxsurgeon.surgery.passes import Surgery, fold

UNVERIFIED = (
    "the resized model's values are unverified: constants were rewritten, and it has no independent rows "
    "and no mask by which to compare it with the original. A constant such as 1/length may still hold the old size"
)


class Piecewise(Original):
    """The original's answer at the new sizes, put together from runs at its own: row by row, and padded."""

    def __init__(self, surgery: Surgery, scratch: Path) -> None:
        super().__init__(surgery.source, surgery.model.output_names, scratch)
        assert surgery.resize is not None
        before, after = surgery.resize.before, surgery.solution
        self._inputs = surgery.model.original_inputs
        self._old = {name: shape(value) for name, value in before.inputs.items()}
        self._results = {
            name: (shape(before.outputs[name]), shape(after.outputs[name]))
            for name in surgery.model.output_names
        }
        changed = [
            (x, axis) for x in self._inputs for axis, n in enumerate(x.shape) if n != self._old[x.name][axis]
        ]
        self._batches = {(self._old[x.name][0], x.shape[0]) for x, axis in changed if axis == 0}
        self.old_sizes = {self._old[x.name][axis] for x, axis in changed}
        self._lengthened = [x for x, axis in changed if axis > 0]

    @property
    def method(self) -> str:
        """How the original is run, in words for the summary."""
        ways = compress(["row by row", "with the shorter run padded"], [self._batches, self._lengthened])
        return f"the original at its own size, {' and '.join(ways)},"

    def is_possible(self) -> bool:
        """Tell whether runs at the old sizes determine the answer: a new length needs a mask, and a new batch
        size independent rows.
        """
        roles = {x.role for x in self._lengthened}
        if roles and (Role.MASK not in roles or Role.CACHE in roles):
            return False
        if not self._batches:
            return True
        if len(self._batches) > 1 or any(self._batch_axis(name) is None for name in self._results):
            return False
        return self._has_independent_rows()

    def prepare(self, feeds: Tensors) -> Tensors:
        """Hide the tokens that the original has no room for."""
        masks = [x for x in self._lengthened if x.role is Role.MASK]
        return {
            **feeds,
            **{
                x.name: _fit(_fit(feeds[x.name], self._common(x.name, x.shape), 0), x.shape, 1 - x.shown)
                for x in masks
            },
        }

    def unknown_elements(self) -> Tensors:
        """Mark the positions of each output that lie beyond the original's length."""
        marks = {}
        for name, (old, new) in self._results.items():
            known = tuple(
                n if axis == self._batch_axis(name) else min(m, n)
                for axis, (m, n) in enumerate(zip(old, new))
            )
            marks[name] = ~_fit(np.ones(known, bool), new, 0)
        return marks

    def attempts(self, samples: Sequence[Tensors]) -> list[Attempt]:
        """Run each row of each sample at the original's sizes, and join the results."""
        rows = max((new for _, new in self._batches), default=1)
        runs = iter(
            self._at_own_size([self._shrunk(feeds, [row]) for feeds in samples for row in range(rows)])
        )
        assembled: list[Attempt] = []
        for _ in samples:
            pieces = [next(runs) for _ in range(rows)]
            assembled.append(
                {
                    name: _fit(self._first_rows(name, pieces), new, 0)
                    for name, (_, new) in self._results.items()
                }
            )
        return assembled

    def _at_own_size(self, samples: Sequence[Tensors]) -> list[Tensors]:
        runs = super().attempts(samples)
        if failures := [got for got in runs if isinstance(got, str)]:
            raise does_not_run(one_line(failures[0]))
        return [got for got in runs if not isinstance(got, str)]

    def _has_independent_rows(self) -> bool:
        """Axis 0 may be a length. It is a batch if the other rows do not matter to the first."""
        first, second = (self._shrunk(sample(self._inputs, seed), [0]) for seed in (0, 1))
        batched = [x.name for x in self._inputs if x.shape[:1] != self._old[x.name][:1]]
        mixed = {**first, **{name: np.concatenate([first[name][:1], second[name][1:]]) for name in batched}}
        alone, among = (
            {n: self._first_rows(n, [run]) for n in run} for run in self._at_own_size([first, mixed])
        )
        return compare([among], [alone], TOLERANCE).mismatch is None

    def _shrunk(self, feeds: Tensors, rows: list[int]) -> Tensors:
        fitted = {}
        for x in self._inputs:
            old = self._old[x.name]
            piece = feeds[x.name][rows * old[0]] if x.shape[:1] != old[:1] else feeds[x.name]
            fitted[x.name] = _fit(piece, old, 1 - x.shown if x.role is Role.MASK else None)
        return fitted

    def _first_rows(self, name: str, runs: list[Tensors]) -> Array:
        axis = self._batch_axis(name)
        return (
            runs[0][name]
            if axis is None
            else np.concatenate([run[name].take([0], axis) for run in runs], axis)
        )

    def _batch_axis(self, output: str) -> int | None:
        return next(
            (axis for axis, pair in enumerate(zip(*self._results[output])) if pair in self._batches), None
        )

    def _common(self, name: str, dims: Shape) -> Shape:
        return (dims[0], *map(min, dims[1:], self._old[name][1:]))


def reference_for(surgery: Surgery, scratch: Path) -> tuple[Original, str | None]:
    """Return the original to verify against, and a warning if that comparison cannot vouch for a resizing."""
    if surgery.resize is None:
        return Original(surgery.source, surgery.model.output_names, scratch), None
    piecewise = Piecewise(surgery, scratch)
    if surgery.resize.rewritten and piecewise.is_possible():
        piecewise.description = piecewise.method
        return piecewise, _lingering_size(surgery, piecewise.old_sizes)
    if not surgery.resize.rewritten:
        relaxed = onnx.ModelProto.FromString(surgery.source.model.SerializeToString())
        for value in [value for value in relaxed.graph.input if value.name in surgery.options.shape]:
            value.type.tensor_type.ClearField("shape")
        original = Original(replace(surgery.source, model=relaxed), surgery.model.output_names, scratch)
        original.use_repaired("the original with its inputs' sizes left open")
        return original, _lingering_size(surgery, piecewise.old_sizes)
    save(original_at_its_sizes(surgery), path := scratch / "resized.onnx", path.name)
    original = Original(load(path), surgery.model.output_names, scratch)
    original.description = "the resized graph as it was before any rule"
    return original, UNVERIFIED


def original_at_its_sizes(surgery: Surgery) -> SplitModel:
    """The original as it was loaded. If it was resized, it cannot run, so this is its resized graph before any rule."""
    if surgery.resize is None:
        return split(surgery.source.model, surgery.source.weights)
    unmended = Surgery(surgery.source, surgery.options).run(until=fold)
    return unmended.model.export(unmended.solution.inputs)


def _lingering_size(surgery: Surgery, old_sizes: set[int]) -> str | None:
    """Warn of a factor that equals an old size or its reciprocal.

    Both sides of the comparison use it, so verification cannot tell whether it is wrong.
    """
    assert surgery.resize is not None
    for node in upstream(surgery.resize.before.outputs.values(), is_constant):
        if node.op_type in ("Div", "Mul") and is_float(result(node)):
            factors = filter(None, map(scalar, operands(node)))
            for old, factor in product(sorted(old_sizes - {1, 2}), factors):  # halves are everywhere
                if math.isclose(max(factor, 1 / factor), old, rel_tol=1e-3):
                    return (
                        f"{describe(node)} scales by {factor:.4g}, and the old size is {old}. If it stands for that "
                        "size, as in a mean, the resized model is wrong; this is unverified"
                    )
    return None


def _fit(x: Array, dims: Shape, fill: int | None) -> Array:
    """Cut or padded at the end of each axis, with the fill or else with the last entry."""
    cut = x[tuple(slice(n) for n in dims)]
    widths = [(0, n - have) for n, have in zip(dims, cut.shape)]
    if not any(after for _, after in widths):
        return np.asarray(cut)
    return np.pad(cut, widths, "edge") if fill is None else np.pad(cut, widths, constant_values=fill)
