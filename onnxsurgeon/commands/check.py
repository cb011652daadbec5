"""`check`: the real backends on any ONNX file."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx

from onnxsurgeon.analysis.roles import Role
from onnxsurgeon.backends import messages, prover
from onnxsurgeon.backends.child import BackendFailure, call, require_extra
from onnxsurgeon.backends.runtimes import Tensors, run_onnxruntime, run_tract
from onnxsurgeon.checks.blame import Prefixes
from onnxsurgeon.checks.compare import TOLERANCE, compare, is_finite, witness_agreement
from onnxsurgeon.checks.original import Original
from onnxsurgeon.checks.reference import Reference
from onnxsurgeon.data.samples import sample
from onnxsurgeon.engine.rule import EZKL
from onnxsurgeon.errors import CannotFix, listed
from onnxsurgeon.files import notes
from onnxsurgeon.files.load import Source
from onnxsurgeon.files.save import split
from onnxsurgeon.graph.evaluate import scalar
from onnxsurgeon.graph.values import is_float, operands
from onnxsurgeon.options import Options
from onnxsurgeon.surgery import last_token
from onnxsurgeon.surgery import trial as survey
from onnxsurgeon.surgery.catalogue import all_rules
from onnxsurgeon.surgery.interface import Interface

WITNESS_SCALE, WITNESS_LEGS, WITNESS_TOLERANCE = 12, 3, 0.02


@dataclass(frozen=True)
class Verdict:
    check: str
    passed: bool
    detail: str
    node: str | None = None
    cure: str | None = None
    backend_message: str | None = None
    error: float | None = None
    same_winner: float | None = None


class Checker:
    def __init__(self, source: Source, target: str, data: Path | None, scratch: Path) -> None:
        if target == EZKL:
            require_extra("ezkl", "ezkl")
        self._source, self._target, self._scratch, self._data = source, target, scratch, data
        self._names = source.output_names

    def verdicts(
        self, against: Source | None, witness: bool, progress: Callable[[str], object]
    ) -> Iterator[Verdict]:
        source = self._source
        if symbols := listed(survey.symbolic_sizes(source)):
            yield Verdict(
                "sizes",
                False,
                f"a circuit needs numbers where the inputs have {symbols}",
                cure="`onnxsurgeon inspect` suggests a fix command",
            )
        try:
            self._operation = survey.trial(source, Options(target=self._target))
        except CannotFix as error:
            yield Verdict("graph", False, error.message, cure=error.advice)
            return
        self._interface, self._prefixes = Interface(self._operation), Prefixes(self._operation, self._scratch)
        try:
            progress("running onnxruntime")
            self._run_samples()
        except BackendFailure as failure:
            yield Verdict("onnxruntime", False, f"does not run it: {failure.message}", cure=messages.FIX)
            return
        yield Verdict("onnxruntime", True, "runs it")
        if against is not None:
            yield self._against(against)
        progress("running tract")
        yield self._tract()
        if self._target == EZKL:
            progress("running ezkl")
            yield (parsed := self._ezkl())
            if witness and parsed.passed:
                progress("computing ezkl's witness")
                yield self._witness()

    def _run_samples(self) -> None:
        for positive in (False, True):
            self._given = [self._interface.read(self._data)] if self._data else self._generated(positive)
            self._feeds = [self._interface.feeds(given) for given in self._given]
            self._results = call(run_onnxruntime, self._source.path, self._feeds, self._names)
            if self._data or all(map(is_finite, self._results)):
                return

    def _generated(self, positive: bool) -> list[Tensors]:
        """On ezkl's own grid, so that a step function sees the same input on both sides."""
        samples = [self._interface.generate(seed, bool(seed), positive) for seed in (0, 1)]
        tested = [
            scalar(x)
            for node in self._operation.graph
            if node.op_type == "Equal"
            for x in operands(node)
            if is_float(x)
        ]
        numbers = [number for number in tested if number is not None and abs(number) < 2**WITNESS_SCALE]
        for x in self._interface.inputs:
            if x.type.is_floating_point() and x.role is not Role.MASK:
                for feeds in samples:
                    steps = np.round(feeds[x.name].astype(np.float64) * 2**WITNESS_SCALE)
                    feeds[x.name] = np.asarray(steps / 2**WITNESS_SCALE, x.type.numpy())
                samples[1][x.name].flat[: len(numbers)] = numbers  # no random float would equal them
        return samples

    def _against(self, original: Source) -> Verdict:
        own = {x.name: x.shape for x in self._interface.inputs}
        theirs = [value.name for value in original.inputs]
        if strangers := [
            name for name in [*own, *self._names] if name not in [*theirs, *original.output_names]
        ]:
            return Verdict("original", False, f"it has no {listed(strangers)}")
        model = self._source.model
        declared = [rule for rule in all_rules() if rule.name in notes.read(model, notes.INEXACT_RULES)]
        has_cache = any(x.role is Role.CACHE for x in self._interface.inputs)
        try:
            bound = survey.trial(
                original,
                Options(shape=own, outputs=self._names, past=None if has_cache else 0),
                pin=has_cache,
            )
            reference = Reference(
                Original(original, self._names, self._scratch),
                bound.original_inputs,
                declared,
                lambda outputs: last_token.cut(outputs, notes.read(model, notes.LAST_TOKEN)),
            )
            reference.run(
                [{**sample(bound.original_inputs, 0), **bound.pinned, **given} for given in self._given]
            )
        except CannotFix as error:
            return Verdict("original", False, error.message, cure=error.advice)
        agreement = reference.compare(self._results)
        approximate = listed(rule.name for rule in declared if rule.bound)
        detail = agreement.mismatch or reference.description(approximate and f", allowing for {approximate}")
        return Verdict(
            "original",
            not agreement.mismatch,
            detail,
            error=agreement.error,
            same_winner=agreement.same_winner,
        )

    def _tract(self) -> Verdict:
        try:
            agreement = compare(
                call(run_tract, self._source.path, self._feeds, self._names),
                self._results,
                self._float_tolerance,
            )
        except BackendFailure as failure:
            return self._refusal(
                "tract", failure.message, lambda: self._prefixes.first_wrong_in_tract(self._feeds[0])
            )
        if agreement.mismatch is None:
            return Verdict("tract", True, "runs it and agrees with onnxruntime", error=agreement.error)
        node = next(filter(None, map(self._prefixes.first_wrong_in_tract, self._feeds)), None)
        return Verdict("tract", False, agreement.mismatch, node, messages.FIX, error=agreement.error)

    @property
    def _float_tolerance(self) -> float:
        """A few units in the last place, for outputs in half precision."""
        return max(
            [
                TOLERANCE,
                *(8 * float(np.finfo(y.dtype).eps) for y in self._results[0].values() if y.dtype.kind == "f"),
            ]
        )

    def _ezkl(self) -> Verdict:
        if self._source.data_files:
            return Verdict(
                "ezkl", False, "the weights are in an external file, and ezkl reads none", cure=messages.FIX
            )
        skeleton = self._scratch / "skeleton.onnx"
        onnx.save(split(self._source.model, self._source.weights).skeleton(), skeleton)
        try:
            call(prover.parse, skeleton)
        except BackendFailure as failure:
            return self._refusal(
                "ezkl",
                failure.message,
                lambda: self._prefixes.first_refused(lambda path: call(prover.parse, path)),
            )
        return Verdict("ezkl", True, "parses it, with no unknown operator")

    def _witness(self) -> Verdict:
        arguments = prover.precision(WITNESS_SCALE, WITNESS_LEGS)
        worst = Verdict("witness", True, f"matches onnxruntime at scale {WITNESS_SCALE}", error=0.0)
        for feeds, results in zip(self._feeds, self._results):

            def locate(feeds: Tensors = feeds) -> str | None:
                return self._prefixes.first_wrong_in_ezkl(feeds, arguments, WITNESS_TOLERANCE)

            try:
                witness = call(prover.witness_at, self._source.path, feeds, arguments)
            except BackendFailure as failure:
                return self._refusal("witness", failure.message, locate)
            agreement = witness_agreement([witness], [results], WITNESS_TOLERANCE)
            if agreement.mismatch:
                cure = f"{messages.FIX}; if that is done, `onnxsurgeon tune` finds a finer scale"
                return Verdict("witness", False, agreement.mismatch, locate(), cure, error=agreement.error)
            if agreement.error >= (worst.error or 0):
                worst = replace(worst, error=agreement.error, same_winner=agreement.same_winner)
        return worst

    def _refusal(self, check: str, message: str, locate: Callable[[], str | None]) -> Verdict:
        meaning, named = messages.meaning_of(message), messages.node_named_in(message)
        own = [node for node in self._source.model.graph.node if named and named in (node.name, *node.output)]
        node = f"{named} ({own[0].op_type})" if own else None if "memory" in message else locate()
        return Verdict(
            check,
            False,
            meaning.cause if meaning else "refuses it",
            node,
            meaning.cure if meaning else messages.FIX,
            message,
        )
