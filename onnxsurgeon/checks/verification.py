"""Verification: the result against the original in onnxruntime, then in the target's own backends."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import starmap
from pathlib import Path

import numpy as np
import onnx

from onnxsurgeon import limits
from onnxsurgeon.analysis.roles import Role, describe_input
from onnxsurgeon.backends.child import Job, call, is_installed
from onnxsurgeon.backends.runtimes import Tensors, run_onnxruntime, run_tract
from onnxsurgeon.checks.backends import Failure, ezkl_parses, matches
from onnxsurgeon.checks.blame import blame_rule
from onnxsurgeon.checks.compare import Agreement
from onnxsurgeon.checks.original import Original
from onnxsurgeon.checks.piecewise import reference_for
from onnxsurgeon.checks.reference import Reference
from onnxsurgeon.data import embeddings
from onnxsurgeon.data.reading import read_data
from onnxsurgeon.data.samples import Padding, finite_samples, is_finite, sample
from onnxsurgeon.engine.rule import EZKL
from onnxsurgeon.errors import CannotFix
from onnxsurgeon.files.save import SplitModel
from onnxsurgeon.report import Check
from onnxsurgeon.surgery.passes import Surgery

SIDE_BY_SIDE_BYTES = 1 * limits.GIB  # larger models go through the backends one at a time
STEADY = 0.1  # the share of the tolerance that the original's own rounding may use up
REDRAWS = 8


LOCATE = "`fix --no-verify` and then `check` on its result show the node."
REPLACE = "Leave out the outputs that need it with --outputs, or replace the operator with a rule of your own (--rules)."


class Verification:
    def __init__(self, surgery: Surgery, scratch: Path) -> None:
        self._surgery, self._model, self._scratch = surgery, surgery.model, scratch
        original, self.caveat = (
            reference_for(surgery, scratch)
            if surgery.resize
            else (Original(surgery.source, self._model.output_names, scratch), None)
        )
        self._reference = Reference(
            original, self._model.original_inputs, (rule for rule, _ in self._model.firings)
        )
        self._own_data = surgery.options.data and self._read(surgery.options.data)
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
        checks = self._run_backends(model, skeleton, path)
        if (
            any(isinstance(x, Failure) and not x.backend_message for x in checks)
            and self._replace_unsteady_samples()
        ):
            checks = self._run_backends(model, skeleton, path)
        for check in checks:
            if isinstance(check, Failure):
                raise self._error(check)
        return checks

    def _read(self, path: Path) -> Tensors:
        """The file may follow the original's inputs or the result's."""
        model = self._model
        interfaces = [model.original_inputs_in_use, model.original_inputs]
        if model.lookups:
            interfaces.insert(1, [describe_input(value) for value in model.inputs.values()])
        given = embeddings.with_ids(model.lookups, read_data(path, interfaces))
        return {**sample(model.original_inputs, seed=0), **given, **model.pinned}

    def _generated(self, seed: int, padding: Padding) -> Tensors:
        return {**sample(self._model.original_inputs, seed, padding, self._positive), **self._model.pinned}

    @property
    def _paddings(self) -> list[Padding]:
        """On the left, padding leaves causal rows with nothing to see, and the mask rules change those."""
        roles = {x.role for x in self._model.original_inputs_in_use}
        has_blind_rows = self._reference.hides_positions and Role.MASK in roles and Role.CACHE not in roles
        return list(Padding) if has_blind_rows and not self._surgery.resize else [Padding.NONE, Padding.RIGHT]

    def _run_original(self) -> None:
        reference = self._reference

        def draw(positive: bool) -> list[Tensors]:
            self._positive = positive
            return (
                [self._own_data]
                if self._own_data
                else list(starmap(self._generated, enumerate(self._paddings)))
            )

        def run(samples: list[Tensors]) -> list[Tensors]:
            if not all(map(is_finite, reference.run(samples)[2:])):  # the original does not take left padding
                reference.keep(2)
            return reference.outputs

        finite_samples(draw, run)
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
        feeds, names = list(map(self._model.feeds, self._reference.samples)), self._model.output_names
        with ExitStack() as stack:

            def start(backend: Callable[..., list[Tensors]]) -> Callable[[], list[Tensors]]:
                if model.nbytes > SIDE_BY_SIDE_BYTES:
                    return lambda: call(backend, path, feeds, names)
                return stack.enter_context(Job(backend, path, feeds, names)).result

            in_tract, in_onnxruntime = start(run_tract), start(run_onnxruntime)
            first = matches("onnxruntime", in_onnxruntime, self._judge, "")
            if isinstance(first, Failure):
                return [first]
            inputs = "your data" if self._own_data else f"{len(feeds)} input sets"
            first = replace(first, detail=self._reference.description(f" on {inputs}"))
            return [first, *self._ezkl(skeleton), matches("tract", in_tract, self._judge, "runs and matches")]

    def _judge(self, got: Sequence[Tensors]) -> Agreement:
        return self._reference.compare(got, self._model.last_token_outputs)

    def _ezkl(self, skeleton: onnx.ModelProto) -> list[Check]:
        if self._surgery.options.target != EZKL:
            return []
        if not is_installed("ezkl"):
            return [Check("ezkl", False, "not installed; only its known limits were checked")]
        return [ezkl_parses(skeleton, self._scratch)]

    def _error(self, failure: Failure) -> CannotFix:
        said = failure.backend_message
        if failure.name == "onnxruntime":
            cause = f"it does not run: {said}" if said else failure.detail
            return CannotFix(
                f"in onnxruntime the result does not match the original: {cause}.",
                blame_rule(self._surgery, self._reference, self._scratch),
            )
        if failure.name == "ezkl":
            return CannotFix(f"ezkl refuses the result: {said}.", LOCATE)
        if said:
            return CannotFix(f"tract cannot run the result: {said}.", REPLACE)
        return CannotFix(f"tract computes another result than onnxruntime: {failure.detail}.", LOCATE)
