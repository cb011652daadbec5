"""`check`: runs the real backends on any ONNX file, and finds the node at which one fails."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from onnxsurgeon.backends import messages, prover
from onnxsurgeon.backends.child import BackendFailure, call, require_extra
from onnxsurgeon.backends.runtimes import Tensors, run_onnxruntime, run_tract
from onnxsurgeon.errors import BadInput, CannotFix, listed
from onnxsurgeon.model.analysis.roles import Role
from onnxsurgeon.model.data.datasets import Data, labelled
from onnxsurgeon.model.data.samples import Spread
from onnxsurgeon.model.files import notes
from onnxsurgeon.model.files.atomic import scratch_folder
from onnxsurgeon.model.files.load import Source, load
from onnxsurgeon.model.files.save import split
from onnxsurgeon.model.graph.evaluate import scalar
from onnxsurgeon.model.graph.values import is_float, operands
from onnxsurgeon.options import Options, Progress, StrPath
from onnxsurgeon.report import Check
from onnxsurgeon.surgery.catalogue import all_rules
from onnxsurgeon.surgery.checks.backends import WITNESS_TOLERANCE, Failure, ezkl_parses, matches
from onnxsurgeon.surgery.checks.blame import Prefixes
from onnxsurgeon.surgery.checks.compare import TOLERANCE, compare, shaped_like
from onnxsurgeon.surgery.checks.drawing import fitting_samples
from onnxsurgeon.surgery.checks.original import Original
from onnxsurgeon.surgery.checks.reference import Reference
from onnxsurgeon.surgery.engine.rule import EZKL
from onnxsurgeon.surgery.guessing import at_guessed_sizes, at_sizes_of
from onnxsurgeon.surgery.interface import Interface
from onnxsurgeon.surgery.sizes.bind import symbolic_sizes
from onnxsurgeon.surgery.target.scales import REFERENCE_LEGS, REFERENCE_SCALE


def check(
    model: StrPath,
    against: StrPath | None = None,
    target: str = EZKL,
    data: Data | None = None,
    witness: bool = False,
    progress: Progress = str,
    tokenizer: str | None = None,
    label: str | None = None,
) -> list[Check]:
    """Run the real backends on a model. Each result says whether it `passed`."""
    if witness and target != EZKL:
        raise BadInput("--witness needs --target ezkl.", "Leave out one of the two.")
    if target == EZKL:
        require_extra("ezkl", "ezkl")
    with scratch_folder() as scratch:
        source = load(Path(model))
        checker = _Checker(
            source, None if data is None else labelled(data, label, source.path), tokenizer, scratch
        )
        return list(checker.checks(load(Path(against)) if against else None, target, witness, progress))


class _Checker:
    """Runs the checks in order. Each later one uses the samples and the results that onnxruntime gave."""

    def __init__(self, source: Source, data: Data | None, tokenizer: str | None, scratch: Path) -> None:
        self._source = source
        self._data = data
        self._tokenizer = tokenizer
        self._scratch = scratch

    def checks(
        self, against: Source | None, target: str, witness: bool, progress: Progress
    ) -> Iterator[Check]:
        """Yield each check's outcome, and stop after a failure that leaves nothing to check."""
        if symbols := listed(symbolic_sizes(self._source.inputs)):
            detail = f"a circuit needs numbers where the inputs have {symbols}"
            yield Failure("sizes", True, detail, cure="`onnxsurgeon inspect` suggests a fix command")
        if self._source.has_strings_or_maps:
            yield Failure("types", True, "it takes or gives strings or maps", cure=messages.FIX)
            return
        try:
            surgery = at_guessed_sizes(self._source, Options(target=target))
        except CannotFix as error:
            yield Failure("graph", True, error.message, cure=error.advice)
            return
        self._interface = Interface(surgery)
        self._prefixes = Prefixes(surgery, self._scratch)
        progress("running onnxruntime")
        try:
            self._given, self._results = fitting_samples(
                self._draw, functools.partial(self._run, run_onnxruntime)
            )
        except BackendFailure as failure:
            if messages.is_failed_check(failure.message):
                yield Failure("onnxruntime", True, messages.BROKEN_CHECK, cure=messages.VALID_DATA)
            else:
                yield Failure("onnxruntime", True, f"does not run it: {failure.message}", cure=messages.FIX)
            return
        yield Check("onnxruntime", True, "runs it")
        if against is not None:
            yield self._against(against)
        progress("running tract")
        yield self._tract()
        if target == EZKL:
            progress("running ezkl")
            yield (parsed := self._ezkl())
            if witness and not isinstance(parsed, Failure):
                progress("computing ezkl's witness")
                yield self._witness()

    def _run(self, backend: Callable[..., list[Tensors]], given: list[Tensors]) -> list[Tensors]:
        return call(
            backend, self._source.path, list(map(self._interface.feeds, given)), self._source.output_names
        )

    def _draw(self, spread: Spread) -> list[Tensors]:
        """Return the user's samples, or random ones that are exact at ezkl's scale, so that both sides see the
        same input.
        """
        if self._data is not None:
            return list(self._interface.read_all(self._data, self._tokenizer))
        samples = [self._interface.generate(seed, bool(seed), spread) for seed in (0, 1)]
        equalities = [node for node in self._interface.model.graph if node.op_type == "Equal"]
        tested = [scalar(x) for node in equalities for x in operands(node) if is_float(x)]
        numbers = [number for number in tested if number is not None and abs(number) < 2**REFERENCE_SCALE]
        for x in self._interface.inputs:
            if x.type.is_floating_point() and x.role is not Role.MASK:
                for feeds in samples:
                    steps = np.round(feeds[x.name].astype(np.float64) * 2**REFERENCE_SCALE)
                    feeds[x.name] = np.asarray(steps / 2**REFERENCE_SCALE, x.type.numpy())
                samples[1][x.name].flat[: len(numbers)] = numbers  # no random float would equal them
        return samples

    def _against(self, original: Source) -> Check:
        own = [x.name for x in self._interface.inputs]
        names = self._source.output_names
        theirs = [*(value.name for value in original.inputs), *original.output_names]
        if strangers := [name for name in [*own, *names] if name not in theirs]:
            return Failure("original", True, f"it has no {listed(strangers)}")
        model = self._source.model
        declared = [rule for rule in all_rules() if rule.name in notes.read(model, notes.INEXACT_RULES)]
        try:
            inputs, others = at_sizes_of(original, self._interface.inputs, names)
            runner = Original(original, names, self._scratch)
            reference = Reference(runner, inputs, declared, notes.read(model, notes.LAST_TOKEN))
            if not all(reference.run([others | given for given in self._given])):
                return Failure("original", True, "it fails on inputs that this model takes")
        except CannotFix as error:
            return Failure("original", True, error.message, cure=error.advice)
        approximate = listed(rule.name for rule in declared if rule.bound)
        agreement = reference.compare(self._results, reference.trials)
        detail = agreement.mismatch or reference.description(approximate and f", allowing for {approximate}")
        return (Failure if agreement.mismatch else Check)(
            "original", True, detail, agreement.error, agreement.same_winner
        )

    def _tract(self) -> Check:
        # Outputs in half precision may be a few units in the last place apart.
        steps = [float(np.finfo(y.dtype).eps) for y in self._results[0].values() if y.dtype.kind == "f"]
        found = matches(
            "tract",
            lambda: self._run(run_tract, self._given),
            lambda got: compare(got, self._results, max(TOLERANCE, 8 * max(steps, default=0))),
            "runs it and agrees with onnxruntime",
        )
        return self._located(found, self._prefixes.first_wrong_in_tract)

    def _ezkl(self) -> Check:
        if self._source.data_files:
            detail = "the weights are in an external file, and ezkl reads none"
            return Failure("ezkl", True, detail, cure=messages.FIX)
        found = ezkl_parses(split(self._source.model, self._source.weights).skeleton(), self._scratch)
        return self._located(found, lambda _: self._prefixes.first_refused_by_ezkl())

    def _witness(self) -> Check:
        arguments = prover.precision(REFERENCE_SCALE, REFERENCE_LEGS)
        feeds = list(map(self._interface.feeds, self._given))
        found = matches(
            "witness",
            lambda: shaped_like(
                call(prover.witnesses_at, self._source.path, feeds, arguments), self._results
            ),
            lambda got: compare(got, self._results, WITNESS_TOLERANCE),
            f"matches onnxruntime at scale {REFERENCE_SCALE}",
        )
        if isinstance(found, Failure) and not found.backend_message:
            found = replace(
                found, cure=f"{found.cure}; if that is done, `onnxsurgeon tune` finds a finer scale"
            )
        return self._located(
            found, lambda x: self._prefixes.first_wrong_in_ezkl(x, arguments, WITNESS_TOLERANCE)
        )

    def _located(self, found: Check, locate: Callable[[Tensors], str | None]) -> Check:
        """Add to a failure the node that the backend names, or else the one that a search finds."""
        if not isinstance(found, Failure) or "memory" in (message := found.backend_message or ""):
            return found
        named = messages.node_named_in(message)
        for node in self._source.model.graph.node:
            if named and named in (node.name, *node.output):
                return replace(found, node=f"{named} ({node.op_type})")
        return replace(
            found, node=next(filter(None, map(locate, map(self._interface.feeds, self._given))), None)
        )
