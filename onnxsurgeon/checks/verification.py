"""Verification: the result against the original in onnxruntime, then in the target's own backends."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from itertools import starmap
from pathlib import Path

import numpy as np
import onnx

from onnxsurgeon import limits
from onnxsurgeon.analysis.roles import Role, describe_input
from onnxsurgeon.backends import prover
from onnxsurgeon.backends.child import BackendFailure, Job, call, is_installed
from onnxsurgeon.backends.runtimes import Tensors, run_onnxruntime, run_tract
from onnxsurgeon.checks.compare import Agreement, is_finite
from onnxsurgeon.checks.original import Original
from onnxsurgeon.checks.piecewise import reference_for
from onnxsurgeon.checks.reference import Reference
from onnxsurgeon.data import embeddings
from onnxsurgeon.data.reading import read_data
from onnxsurgeon.data.samples import Padding, sample
from onnxsurgeon.engine.rule import EZKL
from onnxsurgeon.errors import CannotFix
from onnxsurgeon.files.save import SplitModel, save
from onnxsurgeon.report import Check
from onnxsurgeon.surgery.catalogue import is_indispensable
from onnxsurgeon.surgery.passes import Operation, operate

SIDE_BY_SIDE_BYTES = 1 * limits.GIB  # larger models go through the backends one at a time
STEADY = 0.1  # the share of the tolerance that the original's own rounding may use up
REDRAWS = 8


class _Mismatch(CannotFix):
    """Without advice, the rule to blame is still to be found."""


class Verification:
    def __init__(self, operation: Operation, scratch: Path) -> None:
        self._operation, self._scratch = operation, scratch
        original, self.caveat = (
            reference_for(operation, scratch)
            if operation.resize
            else (Original(operation.source, operation.output_names, scratch), None)
        )
        self._reference = Reference(
            original, operation.original_inputs, operation.rules_used, operation.results
        )
        self._own_data = operation.options.data and self._read(operation.options.data)
        self._positive = False

    def run(self, model: SplitModel, path: Path) -> list[Check]:
        skeleton = model.skeleton()
        try:
            onnx.checker.check_model(skeleton, full_check=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            raise CannotFix(
                f"the result is not valid at opset 18: {error}", "Export the model at that opset."
            ) from None
        self._run_original()
        try:
            try:
                return self._run_backends(model, skeleton, path)
            except _Mismatch:
                if not self._replace_unsteady_samples():
                    raise
            return self._run_backends(model, skeleton, path)
        except _Mismatch as mismatch:
            raise CannotFix(mismatch.message, mismatch.advice or self._blame()) from None

    def _read(self, path: Path) -> Tensors:
        """The file may follow the original's inputs or the result's."""
        operation = self._operation
        interfaces = [operation.original_inputs_in_use, operation.original_inputs]
        if operation.lookups:
            interfaces.insert(1, [describe_input(value) for value in operation.inputs])
        given = embeddings.with_ids(operation.lookups, read_data(path, interfaces))
        return {**sample(operation.original_inputs, seed=0), **given, **operation.pinned}

    def _generated(self, seed: int, padding: Padding) -> Tensors:
        return {
            **sample(self._operation.original_inputs, seed, padding, self._positive),
            **self._operation.pinned,
        }

    @property
    def _paddings(self) -> list[Padding]:
        """On the left, padding leaves causal rows with nothing to see, and the mask rules change those."""
        operation, roles = self._operation, {x.role for x in self._operation.original_inputs_in_use}
        left = (
            self._reference.hides_positions
            and Role.MASK in roles
            and Role.CACHE not in roles
            and not operation.resize
        )
        return [Padding.NONE, Padding.RIGHT, *[Padding.LEFT] * left]

    def _run_original(self) -> None:
        reference = self._reference
        for self._positive in (False, True):
            reference.run(
                [self._own_data]
                if self._own_data
                else list(starmap(self._generated, enumerate(self._paddings)))
            )
            if not all(map(is_finite, reference.outputs[2:])):  # the original does not take left padding
                reference.keep(2)
            if self._own_data or all(map(is_finite, reference.outputs)):
                break
        if not all(any(np.isfinite(x).any() for x in results.values()) for results in reference.outputs):
            raise CannotFix(
                "the original gives only NaN on these inputs, which verifies nothing.",
                "Give valid ones with --data.",
            )

    def _replace_unsteady_samples(self) -> bool:
        """Random inputs can bring a deep model to where float32's own rounding exceeds the tolerance.

        Such a sample shows nothing. Only the original is asked which are, and which take their place.
        """
        reference, replaced = self._reference, False
        if self._own_data:
            return False
        samples = list(reference.samples)
        for index, (noise, padding) in enumerate(zip(reference.unsteadiness(samples), self._paddings)):
            if noise > STEADY * reference.tolerance:
                others = [
                    self._generated(len(Padding) * draw + index, padding) for draw in range(1, REDRAWS + 1)
                ]
                samples[index], replaced = others[int(np.argmin(reference.unsteadiness(others)))], True
        if replaced:
            reference.run(samples)
        return replaced

    def _run_backends(self, model: SplitModel, skeleton: onnx.ModelProto, path: Path) -> list[Check]:
        feeds, names = list(map(self._operation.feeds, self._reference.samples)), self._operation.output_names
        with ExitStack() as stack:

            def start(
                backend: Callable[[Path, Sequence[Tensors], Sequence[str]], list[Tensors]],
            ) -> Callable[[], list[Tensors]]:
                if model.nbytes > SIDE_BY_SIDE_BYTES:
                    return lambda: call(backend, path, feeds, names)
                return stack.enter_context(Job(backend, path, feeds, names)).result

            in_tract, in_onnxruntime = start(run_tract), start(run_onnxruntime)
            return [self._onnxruntime(in_onnxruntime), *self._ezkl(skeleton), self._tract(in_tract)]

    def _onnxruntime(self, results: Callable[[], list[Tensors]]) -> Check:
        try:
            agreement = self._reference.compare(results())
        except BackendFailure as failure:
            agreement = Agreement(math.inf, f"it does not run: {failure.message}", None)
        if agreement.mismatch:
            raise _Mismatch(
                f"in onnxruntime the result does not match the original: {agreement.mismatch}.", ""
            )
        inputs = "your data" if self._own_data else f"{len(self._reference.samples)} input sets"
        detail = self._reference.description(f" on {inputs}")
        return Check("onnxruntime", True, detail, agreement.error, agreement.same_winner)

    def _tract(self, results: Callable[[], list[Tensors]]) -> Check:
        advice = "Leave out the outputs that need it with --outputs, or replace the operator with a rule of your own (--rules)."
        try:
            agreement = self._reference.compare(results())
        except BackendFailure as failure:
            raise CannotFix(f"tract cannot run the result: {failure.message}.", advice) from None
        if agreement.mismatch:
            raise _Mismatch(
                f"tract computes another result than onnxruntime: {agreement.mismatch}.",
                "`fix --no-verify` and then `check` on its result show the node at which they part.",
            )
        return Check("tract", True, "runs and matches", agreement.error, agreement.same_winner)

    def _ezkl(self, skeleton: onnx.ModelProto) -> list[Check]:
        if self._operation.options.target != EZKL:
            return []
        if not is_installed("ezkl"):
            return [Check("ezkl", False, "not installed; only its known limits were checked")]
        path = self._scratch / "skeleton.onnx"
        onnx.save(skeleton, path)
        advice = "`fix --no-verify` and then `check` on its result show the node."
        try:
            call(prover.parse, path)
        except BackendFailure as failure:
            raise CannotFix(f"ezkl refuses the result: {failure.message}.", advice) from None
        return [Check("ezkl", True, "parses it, with no unknown operator")]

    def _blame(self) -> str:
        """Bisect the rules' firings. The steps are deterministic, so a rerun with less fuel is an earlier state."""
        operation = self._operation

        def is_wrong_after(firings: int) -> bool:
            partial, path = (
                operate(operation.source, operation.options, fuel=firings),
                self._scratch / "partial.onnx",
            )
            save(partial.export(), path, path.name)
            try:
                got = call(
                    run_onnxruntime,
                    path,
                    [partial.feeds(feeds) for feeds in self._reference.samples],
                    partial.output_names,
                )
            except BackendFailure:
                return True
            return self._reference.compare(got).mismatch is not None

        right, wrong = -1, len(operation.fired)
        while wrong - right > 1:
            middle = (right + wrong) // 2
            right, wrong = (right, middle) if is_wrong_after(middle) else (middle, wrong)
        if wrong > 0:
            rule, node = operation.fired[wrong - 1]
            stand_in = ", and mend the node with a rule of your own (--rules FILE.py)" * is_indispensable(
                rule
            )
            return f"The results first differ after the rule {rule.name}, at {node}. Leave it out with --skip {rule.name}{stand_in}."
        if operation.resize:
            return "Resizing changed what the model computes. Export it again at the new size, or with a dynamic one."
        if suspects := list(dict.fromkeys(rule.name for rule, _ in operation.lowered_on_load)):
            return f"They differ as soon as the model is read, by {', '.join(suspects)}. --skip {suspects[0]} lets a rule of your own take its place."
        return "They differ before any rule has run. If the model draws random numbers, export it in evaluation mode."
