"""Verification: the result against the original in onnxruntime, then in the target's own backends."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import onnx

from onnxsurgeon import limits
from onnxsurgeon.backends import prover
from onnxsurgeon.backends.child import BackendFailure, Job, call, is_installed
from onnxsurgeon.backends.runtimes import Tensors, run_onnxruntime, run_tract
from onnxsurgeon.engine.catalogue import is_indispensable
from onnxsurgeon.engine.rule import EZKL
from onnxsurgeon.errors import CannotFix
from onnxsurgeon.files.save import SplitModel, save
from onnxsurgeon.pipeline import Operation, operate
from onnxsurgeon.report import Check
from onnxsurgeon.verify.compare import TOLERANCE, Agreement, compare, is_finite
from onnxsurgeon.verify.data import read_data
from onnxsurgeon.verify.original import Original
from onnxsurgeon.verify.resized import reference_for
from onnxsurgeon.verify.samples import sample

SIDE_BY_SIDE_BYTES = 1 * limits.GIB  # larger models go through the backends one at a time


class Verification:
    def __init__(self, operation: Operation, scratch: Path) -> None:
        self._operation, self._scratch = operation, scratch
        self._original, self.caveat = (
            reference_for(operation, scratch)
            if operation.resize
            else (Original(operation.source, operation.output_names, scratch), None)
        )
        self._tolerance = TOLERANCE + sum({rule.name: rule.bound for rule in operation.rules_used}.values())
        self._hidden: list[Tensors] = []
        self._samples = self._own_data() or self._generated()

    def run(self, model: SplitModel, path: Path) -> list[Check]:
        operation, skeleton = self._operation, model.skeleton()
        try:
            onnx.checker.check_model(skeleton, full_check=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            raise CannotFix(
                f"the result is not valid at opset 18: {error}", "Export the model at that opset."
            ) from None
        self._run_original(self._samples)
        if operation.options.data is None and not all(map(is_finite, self._raw)):
            self._run_original(self._generated(positive=True))
        if not all(any(np.isfinite(x).any() for x in results.values()) for results in self._raw):
            raise CannotFix(
                "the original gives only NaN on these inputs, which verifies nothing.",
                "Give valid ones with --data.",
            )
        feeds = [operation.feeds(sample) for sample in self._samples]
        with ExitStack() as stack:

            def start(
                backend: Callable[[Path, Sequence[Tensors], Sequence[str]], list[Tensors]],
            ) -> Callable[[], list[Tensors]]:
                if model.nbytes > SIDE_BY_SIDE_BYTES:
                    return lambda: call(backend, path, feeds, operation.output_names)
                return stack.enter_context(Job(backend, path, feeds, operation.output_names)).result

            in_tract, in_onnxruntime = start(run_tract), start(run_onnxruntime)
            return [self._onnxruntime(in_onnxruntime), *self._ezkl(skeleton), self._tract(in_tract)]

    def _run_original(self, samples: list[Tensors]) -> None:
        self._samples = [self._original.prepare(feeds) for feeds in samples]
        self._raw = self._original.run(self._samples)

    def _own_data(self) -> list[Tensors]:
        operation, path = self._operation, self._operation.options.data
        if path is None:
            return []
        given = read_data(path, [operation.original_inputs_in_use, operation.original_inputs])
        return [{**sample(operation.original_inputs, seed=0), **given, **operation.pinned}]

    def _generated(self, positive: bool = False) -> list[Tensors]:
        inputs, pinned = self._operation.original_inputs, self._operation.pinned
        return [{**sample(inputs, seed, padded=bool(seed), positive=positive), **pinned} for seed in (0, 1)]

    def _compare(self, got: list[Tensors]) -> Agreement:
        operation = self._operation
        expected = [operation.results(raw) for raw in self._raw]
        unknown = self._original.unknown_elements()
        marks = [
            {**unknown, **{k: v | unknown.get(k, False) for k, v in hidden.items()}}
            for hidden in self._hidden
        ]
        ignored = [operation.results(mark) for mark in marks or [unknown] * len(got)]
        agreement = compare(got, expected, self._tolerance, ignored)
        if (
            agreement.mismatch
            and not self._hidden
            and any(rule.hides_positions for rule in operation.rules_used)
        ):
            self._hidden = [
                self._original.hidden_elements(*pair, operation.original_inputs)
                for pair in zip(self._samples, self._raw)
            ]
            return self._compare(got)
        return agreement

    def _onnxruntime(self, results: Callable[[], list[Tensors]]) -> Check:
        try:
            agreement = self._compare(results())
        except BackendFailure as failure:
            agreement = Agreement(math.inf, f"it does not run: {failure.message}", None)
        if agreement.mismatch:
            raise CannotFix(
                f"in onnxruntime the result does not match the original: {agreement.mismatch}.", self._blame()
            )
        inputs = "your data" if self._operation.options.data else "2 input sets"
        masked = (
            ", masked positions left out"
            if any(x.any() for marks in self._hidden for x in marks.values())
            else ""
        )
        detail = f"matches {self._original.description} on {inputs}{masked}"
        return Check("onnxruntime", True, detail, agreement.error, agreement.same_winner)

    def _tract(self, results: Callable[[], list[Tensors]]) -> Check:
        advice = "Keep only what comes before it with --outputs, or replace the operator with a rule of your own (--rules)."
        try:
            agreement = self._compare(results())
        except BackendFailure as failure:
            raise CannotFix(f"tract cannot run the result: {failure.message}.", advice) from None
        if agreement.mismatch:
            raise CannotFix(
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
                    [partial.feeds(feeds) for feeds in self._samples],
                    partial.output_names,
                )
            except BackendFailure:
                return True
            return self._compare(got).mismatch is not None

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
