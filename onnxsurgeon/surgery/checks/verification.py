"""Verification: the result against the original in onnxruntime, then in the target's own backends."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from onnxsurgeon import limits
from onnxsurgeon.backends import messages
from onnxsurgeon.backends.attempts import Attempt, attempts
from onnxsurgeon.backends.child import BackendFailure, Job, OutOfTime, is_installed, one_line
from onnxsurgeon.backends.runtimes import Loader, Tensors, load_onnxruntime, load_tract
from onnxsurgeon.dataset import Dataset
from onnxsurgeon.errors import CannotFix
from onnxsurgeon.model.analysis.roles import Role, describe_input
from onnxsurgeon.model.data import embeddings
from onnxsurgeon.model.data.batches import batched
from onnxsurgeon.model.data.datasets import labelled, read_samples, read_texts
from onnxsurgeon.model.data.samples import Padding, Spread, is_finite, sample
from onnxsurgeon.model.files.save import SplitModel
from onnxsurgeon.model.graph.values import result, size
from onnxsurgeon.report import Check
from onnxsurgeon.surgery.checks.backends import Failure, matches, refused, skipped
from onnxsurgeon.surgery.checks.blame import blame_rule
from onnxsurgeon.surgery.checks.piecewise import reference_for
from onnxsurgeon.surgery.checks.reference import Reference, Trial
from onnxsurgeon.surgery.checks.sampler import Sampler
from onnxsurgeon.surgery.checks.steadiness import steady_trials
from onnxsurgeon.surgery.checks.witness import EzklCheck, NoWitness
from onnxsurgeon.surgery.engine.rule import EZKL
from onnxsurgeon.surgery.passes import Surgery

SIDE_BY_SIDE_BYTES = 1 * limits.GIB  # larger models go through the backends one at a time
PROBED_BYTES = 16 * limits.MIB
PROBED_ELEMENTS = 2**21
PROBED_NODES = 5000
SECONDS, SECONDS_PER_GIB = 30, 120  # for tract and for ezkl, whose time grows faster than the graph
STEADY = 0.1  # the share of the tolerance that the original's own rounding may use up
FLOAT_STEP = 2.0**-22
REDRAWS = 8
REQUIRED = 2  # samples; a model need not take the third, which is padded on the left

LOCATE = "`fix --no-verify` and then `check` on its result show the node."
REPLACE = "Leave out the outputs that need it with --outputs, or replace the operator with a rule of your own (--rules)."
GIVE_DATA = "Give valid ones with --data."

Runs = Mapping[Trial, Attempt]


class Verification:
    """Verifies one written model.

    `run` does the work, and `warnings` and `caveat` then say what it could not show.
    """

    def __init__(
        self, surgery: Surgery, sampler: Sampler, model: SplitModel, path: Path, scratch: Path
    ) -> None:
        self._surgery = surgery
        self._model = surgery.model
        self._sampler = sampler
        self._written = model
        self._path = path
        self._scratch = scratch
        original, self.caveat = reference_for(surgery, scratch)
        rules = (rule for rule, _ in self._model.firings)
        self._reference = Reference(
            original, self._model.original_inputs, rules, self._model.last_token_outputs
        )
        self._own_data = self._read(surgery.options.data) if surgery.options.data else []
        self._probes = sampler.probes() if self._is_probed() else []
        self._seconds = SECONDS + SECONDS_PER_GIB * model.nbytes / limits.GIB
        self._suspects: Sequence[Trial] = []  # those of the last comparison, for blame
        self.warnings: list[str] = []

    def run(self) -> list[Check]:
        """Return the checks that ran or were skipped. Raise CannotFix if one fails."""
        self._skeleton = self._written.skeleton()
        try:
            onnx.checker.check_model(self._skeleton, full_check=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            raise CannotFix(
                f"the result is not valid at opset 18: {error}", "Export the model at that opset."
            ) from None
        checks, spread = self._first_fitting_draw()
        is_mismatch = any(isinstance(x, Failure) and not x.backend_message for x in checks)
        if is_mismatch and (samples := self._steadier_samples(spread)):
            checks = self._verify(samples, insist=False) or checks
        for check in checks:
            if isinstance(check, Failure):
                raise self._error(check)
        return checks

    def _read(self, given: Dataset) -> list[Tensors]:
        """The file may follow the original's inputs or the result's."""
        model = self._model
        interfaces = [model.original_inputs_in_use, model.original_inputs]
        if model.lookups:
            interfaces.insert(1, [describe_input(value) for value in model.inputs.values()])
        data = labelled(given, self._surgery.options.label, self._surgery.source.path)
        if tokenizer := self._surgery.options.tokenizer:
            samples, _ = read_texts(data, interfaces[0], tokenizer, bool(model.last_token_outputs))
        else:
            is_fixed = not self._surgery.source.has_strings_or_maps
            flags = model.label_map.missing if model.label_map else {}
            samples = read_samples(
                data, [batched(x, self._surgery.options.batch) for x in interfaces], is_fixed, flags
            )
        others = sample(model.original_inputs, seed=0)
        return [others | embeddings.with_ids(model.lookups, own) | model.pinned for own in samples]

    def _is_probed(self) -> bool:
        graph = self._model.graph
        if self._own_data or self._surgery.resize or self._written.nbytes > PROBED_BYTES:
            return False
        values = [*graph.inputs, *map(result, graph)]
        return len(values) <= PROBED_NODES and sum(map(size, values)) <= PROBED_ELEMENTS

    @property
    def _paddings(self) -> list[Padding]:
        """On the left, padding leaves causal rows with nothing to see."""
        roles = {x.role for x in self._model.original_inputs_in_use}
        has_blind_rows = Role.MASK in roles and Role.CACHE not in roles
        return list(Padding) if has_blind_rows and not self._surgery.resize else [Padding.NONE, Padding.RIGHT]

    def _draw(self, spread: Spread) -> list[Tensors]:
        if self._own_data:
            return self._own_data
        return [self._sampler.ordinary(seed, padding, spread) for seed, padding in enumerate(self._paddings)]

    def _first_fitting_draw(self) -> tuple[list[Check], Spread]:
        """Verify on the first spread of samples that the model accepts.

        If there is none, use whichever samples and probes it does accept.
        """
        for spread in [] if self._own_data else Spread:
            if checks := self._verify(self._draw(spread), insist=True):
                return checks, spread
        if checks := self._verify(self._draw(Spread.POSITIVE), insist=False):
            return checks, Spread.POSITIVE
        if not self._reference.trials:
            raise CannotFix("the original gives only NaN on these inputs, which verifies nothing.", GIVE_DATA)
        checked = "; ".join(dict.fromkeys(rule.checks for rule, _ in self._model.firings if rule.checks))
        raise CannotFix(f"these inputs have no witness, since the circuit checks that {checked}.", GIVE_DATA)

    def _steadier_samples(self, spread: Spread) -> list[Tensors]:
        """Replace the samples on which float32's own rounding nearly uses up the tolerance, or return none if
        there are no such samples.

        Random inputs can bring a deep model there, and a mismatch then shows nothing. Only the original is
        consulted, so this cannot hide a fault of the result.
        """
        if self._own_data:
            return []
        reference = self._reference
        samples = self._draw(spread)
        replaced = False
        for index, (noise, padding) in enumerate(zip(reference.unsteadiness(samples), self._paddings)):
            if noise > STEADY * reference.tolerance:
                seeds = range(len(Padding) + index, len(Padding) * (REDRAWS + 1), len(Padding))
                others = [self._sampler.ordinary(seed, padding, spread) for seed in seeds]
                samples[index], replaced = others[int(np.argmin(reference.unsteadiness(others)))], True
        return samples if replaced else []

    def _verify(self, samples: list[Tensors], insist: bool) -> list[Check]:
        """Run all checks on these samples and on the probes.

        Return no checks if NaN or a check inside the circuit rules out every sample. With `insist`, it is
        enough that one of the required samples is ruled out.
        """
        reference = self._reference
        required = reference.run(samples, self._probes)[:REQUIRED]
        reference.trials = [
            x for x in reference.trials if is_finite(x.outputs) or (x in required and _has_numbers(x.outputs))
        ]
        if not reference.trials or (insist and not all(x and is_finite(x.outputs) for x in required)):
            return []
        for_ezkl = self._surgery.options.target == EZKL
        for_tract = [x for x in reference.trials if not (for_ezkl and x.is_probe)] or reference.trials
        with (
            # First, so that it gets the worker that ran the original.
            self._started(load_onnxruntime, reference.trials, None) as in_onnxruntime,
            self._started(load_tract, for_tract, self._seconds) as in_tract,
        ):
            try:
                runs = {x: got for x, got in in_onnxruntime().items() if not _is_ruled_out(got)}
            except BackendFailure as failure:
                self._suspects = reference.trials[:REQUIRED]
                return [refused("onnxruntime", failure.message)]
            if not runs or (insist and not all(x in runs for x in required)):
                return []
            first = self._judge("onnxruntime", runs, "")
            if isinstance(first, Failure):
                return [first]
            first = replace(first, detail=reference.description(self._count(list(runs))))
            try:
                in_ezkl = [self._ezkl(list(runs), may_redraw=insist)] if for_ezkl else []
            except NoWitness:
                return []
            return [first, *in_ezkl, self._tract(in_tract, for_tract, runs)]

    @contextmanager
    def _started(
        self, load: Loader, trials: Sequence[Trial], seconds: float | None
    ) -> Iterator[Callable[[], Runs]]:
        feeds = [self._model.feeds(x.feeds) for x in trials]
        with ExitStack() as stack:

            def start() -> Job[list[Attempt]]:
                return stack.enter_context(Job(attempts, load, self._path, feeds, self._model.output_names))

            early = start() if self._written.nbytes <= SIDE_BY_SIDE_BYTES else None
            yield lambda: dict(zip(trials, (early or start()).result(seconds)))

    def _judge(self, name: str, runs: Runs, detail: str) -> Check:
        """Compare one backend's runs with the original.

        The error that is reported is that of the ordinary samples.
        """

        def check(trials: Sequence[Trial]) -> Check:
            self._suspects = trials
            return matches(
                name,
                lambda: [_ran(runs[x]) for x in trials],
                lambda got: reference.compare(got, trials),
                detail,
            )

        reference = self._reference
        ordinary = check([x for x in runs if not x.is_probe])
        if isinstance(ordinary, Failure):
            return ordinary
        wrong = [x for x in runs if x.is_probe and isinstance(check([x]), Failure)]
        steady = self._steady(wrong)
        unprovable = self._unprovable([x for x in steady if not isinstance(runs[x], str)])
        return next((check([x]) for x in steady if x not in unprovable), ordinary)

    def _unprovable(self, trials: Sequence[Trial]) -> list[Trial]:
        if not trials or self._surgery.options.target != EZKL or not is_installed("ezkl"):
            return []
        return EzklCheck(self._surgery, self._reference, self._scratch).without_witness(self._path, trials)

    def _count(self, trials: Sequence[Trial]) -> str:
        if self._own_data:
            count = len(self._own_data)
            return " on your data" + (f" ({len(trials):,} of {count:,} samples)" if count > 1 else "")
        probes = sum(1 for x in trials if x.is_probe)
        return f" on {len(trials) - probes} input sets" + (f" and {probes} probing ones" if probes else "")

    def _ezkl(self, trials: Sequence[Trial], may_redraw: bool) -> Check:
        if not is_installed("ezkl"):
            return Check("ezkl", False, "not installed; only its known limits were checked")
        ezkl = EzklCheck(self._surgery, self._reference, self._scratch)
        self.warnings = ezkl.warnings
        has_checks = any(rule.checks for rule, _ in self._model.firings)
        return ezkl.run(self._skeleton, self._path, trials, self._seconds, may_redraw and has_checks)

    def _tract(self, finish: Callable[[], Runs], given: Sequence[Trial], admitted: Runs) -> Check:
        try:
            runs = {x: got for x, got in finish().items() if x in admitted}
        except OutOfTime as failure:
            return skipped("tract", failure)
        except BackendFailure as failure:
            # An index outside its axis, as at a failed check, aborts tract with all of its samples.
            safe = [x for x in admitted if not x.is_probe] or list(admitted)
            if safe == list(given):
                return refused("tract", failure.message)
            with self._started(load_tract, safe, self._seconds) as again:
                return self._tract(again, safe, admitted)
        # A probe at which tract stops gives no wrong result.
        shown = {x: got for x, got in runs.items() if not (x.is_probe and isinstance(got, str))}
        check = self._judge("tract", shown, "runs and matches")
        if isinstance(check, Failure) and not check.backend_message and self._is_probed():
            # Its last bit may differ from onnxruntime's, and a step magnifies that.
            steady = self._steady(list(shown))
            return self._judge("tract", {x: shown[x] for x in steady}, "runs, and matches up to rounding")
        return check

    def _steady(self, trials: Sequence[Trial]) -> list[Trial]:
        return steady_trials(trials, self._surgery, self._reference, self._scratch, FLOAT_STEP)

    def _error(self, failure: Failure) -> CannotFix:
        said = failure.backend_message
        if failure.name == "onnxruntime":
            cause = f"it does not run: {said}" if said else failure.detail
            return CannotFix(
                f"in onnxruntime the result does not match the original: {cause}.",
                blame_rule(self._surgery, self._reference, self._suspects, self._scratch),
            )
        if failure.name == "ezkl":
            return CannotFix(f"ezkl refuses the result: {said}.", LOCATE)
        if said:
            return CannotFix(f"tract cannot run the result: {said}.", REPLACE)
        return CannotFix(f"tract computes another result than onnxruntime: {failure.detail}.", LOCATE)


def _has_numbers(outputs: Tensors) -> bool:
    return any(y.dtype.kind != "f" or np.isfinite(y).any() for y in outputs.values())


def _is_ruled_out(got: Attempt) -> bool:
    return isinstance(got, str) and messages.is_failed_check(got)


def _ran(got: Attempt) -> Tensors:
    if isinstance(got, str):
        raise BackendFailure(one_line(got))
    return got
