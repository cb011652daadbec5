"""`tune`: the smallest circuit, at the cheapest scale that meets a tolerance."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from onnxsurgeon.backends import messages, prover, sizing
from onnxsurgeon.backends.child import OUT_OF_MEMORY, BackendFailure, call, require_extra
from onnxsurgeon.backends.runtimes import Tensors, run_onnxruntime
from onnxsurgeon.errors import CannotFix
from onnxsurgeon.model.data.columns import labelled
from onnxsurgeon.model.data.datasets import Data, files_of
from onnxsurgeon.model.data.samples import Spread, is_finite
from onnxsurgeon.model.files.atomic import refuse_overwriting, scratch_folder, staged
from onnxsurgeon.model.files.load import load
from onnxsurgeon.model.files.save import save
from onnxsurgeon.model.graph.export import export
from onnxsurgeon.model.graph.values import describe, is_constant, is_float, operands, upstream
from onnxsurgeon.options import VISIBILITY, Progress, StrPath
from onnxsurgeon.surgery.checks.blame import Prefixes
from onnxsurgeon.surgery.checks.compare import Agreement, witness_agreement
from onnxsurgeon.surgery.checks.drawing import fitting_samples
from onnxsurgeon.surgery.checks.extremes import Extremes
from onnxsurgeon.surgery.interface import Interface, static_interface
from onnxsurgeon.surgery.target import profile
from onnxsurgeon.surgery.target.scales import HIGHEST_SCALE, LOWEST_SCALE

FIRST_SCALE = 10
SAMPLES = 4  # to calibrate on and to hold out, where the user gives fewer than two
# The lookup table's margin over the samples' range, and whether to search for a better base than ezkl's.
ATTEMPTS = ((2, True), (4, True), (4, False))


@dataclass(frozen=True)
class Tuned:
    scale: int
    legs: int
    base: int
    lookup_range: tuple[int, int]
    rows: int
    logrows: int
    proving_bytes: int
    samples: int
    own_samples: int  # the others are random
    embeddings_outside: bool
    error: float  # the worst over all samples, the held-out one included
    held_out_error: float
    same_winner: float | None


def tune(
    model: StrPath,
    output: StrPath,
    data: Data | Sequence[os.PathLike[str]] = (),
    tolerance: float = 0.02,
    visibility: Mapping[str, str] = VISIBILITY,
    progress: Progress = str,
    tokenizer: str | None = None,
    label: str | None = None,
) -> Tuned:
    """Write the cheapest ezkl settings for a static model. `data` is a data set, or a list of paths to some."""
    require_extra("ezkl", "ezkl")
    source = load(Path(model))
    are_paths = isinstance(data, list | tuple) and all(isinstance(item, os.PathLike) for item in data)
    sets = cast(Sequence[Data], data if are_paths else [data])
    refuse_overwriting(Path(output), source.files.union(*map(files_of, sets)), "-o")
    interface = static_interface(source)
    own = [
        interface.feeds(given)
        for each in sets
        for given in interface.read_all(labelled(each, label), tokenizer)
    ]
    with scratch_folder() as scratch, staged(Path(output)) as draft:
        return _Tuner(interface, own, tolerance, visibility, scratch, progress).tune(draft)


class _Tuner:
    def __init__(
        self,
        interface: Interface,
        own: list[Tensors],
        tolerance: float,
        visibility: Mapping[str, str],
        scratch: Path,
        progress: Progress,
    ) -> None:
        self._surgery, self._tolerance, self._visibility = interface.surgery, tolerance, visibility
        self._model, self._scratch, self._progress = self._surgery.source.path, scratch, progress
        progress("measuring value ranges in onnxruntime")
        self._samples, self._expected = self._choose_samples(interface, own)
        self._extremes = Extremes(interface.model, self._samples, scratch)
        self._probe, self._probe_expected = self._with_deciding_values()
        self._own_samples, self._embeddings_outside = len(own), interface.has_embeddings_outside
        self._remedies = 0
        self._lookups: dict[int, list[tuple[int, int]]] = {}  # by scale, the range that each sample takes
        self._trials: dict[int, Agreement] = {}

    def tune(self, settings: Path) -> Tuned:
        """The last sample is held out: it has no say in the lookup table, and must still pass `mock`."""
        failure = ""
        for scale in range(self._cheapest_scale(), HIGHEST_SCALE + 1):
            self._trial(scale)
            if scale not in self._lookups:
                break
            for margin, search in ATTEMPTS:
                try:
                    content = self._size(settings, scale, margin, search)
                    self._progress(
                        f"running mock on the held-out sample at logrows {content['run_args']['logrows']}"
                    )
                    held_out = call(prover.witnesses, self._model, settings, self._samples[-1:], True)
                except BackendFailure as error:
                    failure = self._survivable(error)
                    continue
                if (agreement := witness_agreement(held_out, self._expected[-1:], self._tolerance)).mismatch:
                    failure = agreement.mismatch
                    break
                return self._result(content, self._trial(scale), agreement)
            else:
                break
        raise self._blame(failure, scale)

    def _choose_samples(
        self, interface: Interface, own: list[Tensors]
    ) -> tuple[list[Tensors], list[Tensors]]:
        seeds = range(SAMPLES - len(own) if len(own) < 2 else 0)

        def draw(spread: Spread) -> list[Tensors]:
            return own + [interface.feeds(interface.generate(seed, bool(seed % 2), spread)) for seed in seeds]

        def run(samples: list[Tensors]) -> list[Tensors]:
            return call(run_onnxruntime, self._model, samples, self._surgery.source.output_names)

        try:
            try:
                samples, expected = fitting_samples(draw, run)
            except BackendFailure:
                if len(own) != 1:
                    raise
                samples, expected = own * 2, run(own) * 2  # the model takes no random input
        except BackendFailure as failure:
            raise CannotFix(
                f"onnxruntime cannot run the model: {messages.explained(failure.message)}.",
                "Give valid inputs with --data.",
            ) from None
        if not all(map(is_finite, expected)):
            raise CannotFix(
                "the model gives NaN or infinity on these inputs.", "Give two or more valid ones with --data."
            )
        return samples, expected

    def _with_deciding_values(self) -> tuple[Path, list[Tensors]]:
        """A few labels can be right by luck, so the trials also hold the floats behind them to the tolerance."""
        outputs = self._surgery.model.outputs
        deciding = {
            f"what {describe(node)} reads": x
            for node in upstream(outputs.values(), is_float)
            for x in operands(node)
            if is_float(x) and not is_constant(x)
        }
        if not deciding:
            return self._model, self._expected
        path = self._scratch / "probe.onnx"
        save(export(self._surgery.model.inputs, outputs | deciding), path, path.name)
        return path, call(run_onnxruntime, path, self._samples, [*outputs, *deciding])

    def _cheapest_scale(self) -> int:
        """Each step of scale halves the error, so the first trial shows about where to look."""
        scale = FIRST_SCALE
        while (trial := self._trial(scale)).mismatch:
            if scale == HIGHEST_SCALE:
                best = min(self._trials, key=lambda tried: self._trials[tried].error)
                raise self._blame(str(self._trials[best].mismatch), best)
            steps = (
                math.log2(trial.error / self._tolerance) if self._tolerance < trial.error < math.inf else 2
            )
            scale = min(scale + min(math.ceil(steps), 4), HIGHEST_SCALE)
        while scale > LOWEST_SCALE and not self._trial(scale - 1).mismatch:
            scale -= 1
        return scale

    def _trial(self, scale: int) -> Agreement:
        while scale not in self._trials:
            self._progress(f"trying scale {scale}")
            settings = self._scratch / "trial.json"
            try:
                call(prover.make_settings, self._probe, settings, self._arguments(scale))
                witnesses = call(prover.witnesses, self._probe, settings, self._samples[:-1])
                self._lookups[scale] = [witness.lookup_range for witness in witnesses]
                self._trials[scale] = witness_agreement(witnesses, self._probe_expected[:-1], self._tolerance)
            except BackendFailure as error:
                cause = self._survivable(error)
                if (
                    "too large to be represented" in cause
                    and self._remedies < 2
                    and scale >= FIRST_SCALE
                    and not self._has_passed
                ):
                    self._remedies += 1
                else:
                    self._trials[scale] = Agreement(math.inf, cause, None)
        return self._trials[scale]

    def _arguments(self, scale: int) -> dict[str, Any]:
        """Where a value outgrows the legs, the remedies come in turn.

        First an epsilon that bounds the reciprocal of 0, as in the norm of a padding row. It is no default,
        because a failure is safer than a rough result. Then a leg more, for what ezkl computes within an operator.
        """
        epsilon = {"epsilon": 2.0 ** -(scale + 1)} if self._remedies else {}
        return {
            **prover.precision(scale, self._extremes.legs(scale) + (1 if self._remedies > 1 else 0)),
            **self._visibility,
            **epsilon,
        }

    @property
    def _has_passed(self) -> bool:
        return any(trial.mismatch is None for trial in self._trials.values())

    def _size(self, settings: Path, scale: int, margin: int, search: bool) -> dict[str, Any]:
        self._progress(f"sizing the circuit at scale {scale}")
        arguments = {
            **self._arguments(scale),
            "lookup_range": sizing.rounded_range(self._lookups[scale], margin),
            "disable_freivalds": True,  # with that check, ezkl does not bind a product to its result
        }
        return call(sizing.smallest_settings, self._model, settings, arguments, search)

    def _result(self, content: Mapping[str, Any], trial: Agreement, held_out: Agreement) -> Tuned:
        arguments, count = content["run_args"], len(self._samples)
        winners = (
            None
            if trial.same_winner is None
            else (trial.same_winner * (count - 1) + (held_out.same_winner or 0)) / count
        )
        return Tuned(
            scale=arguments["param_scale"],
            legs=arguments["decomp_legs"],
            base=arguments["decomp_base"],
            lookup_range=tuple(arguments["lookup_range"]),
            rows=content["num_rows"],
            logrows=arguments["logrows"],
            proving_bytes=profile.proving_bytes(arguments["logrows"]),
            samples=count,
            own_samples=self._own_samples,
            embeddings_outside=self._embeddings_outside,
            error=max(trial.error, held_out.error),
            held_out_error=held_out.error,
            same_winner=winners,
        )

    def _survivable(self, error: BackendFailure) -> str:
        """No other scale helps a model that ezkl cannot read or hold."""
        if OUT_OF_MEMORY in error.message or "Failed to generate settings" in error.message:
            meaning = messages.meaning_of(error.message)
            cure = meaning.cure if meaning else "`onnxsurgeon check` shows the node"
            raise CannotFix(
                f"ezkl cannot take the model: {messages.explained(error.message)}.", f"Next: {cure}."
            ) from None
        return error.message

    def _blame(self, failure: str, scale: int) -> CannotFix:
        self._progress("looking for the node to blame")
        node, span = self._extremes.widest_lookup()
        if span * 2**scale > 2**sizing.HIGHEST_LOGROWS:
            culprit, advice = (
                f"The argument of {node} spans {span:.3g}",
                "Add --enable clamp-every-lookup to fix.",
            )
        else:
            prefixes = Prefixes(self._surgery, self._scratch)
            found = (
                prefixes.first_wrong_in_ezkl(feeds, self._arguments(scale), self._tolerance)
                for feeds in self._samples
            )
            node = next(filter(None, found), self._extremes.largest()[0])
            culprit = f"The witness first parts from onnxruntime at {node}, {self._extremes.describe(node)}"
            advice = "Run fix first if you have not; otherwise raise --tolerance, or scale that node's values nearer to 1."
        return CannotFix(
            f"no setting brings the witness within {self._tolerance:.2g}; at scale {scale}, {messages.explained(failure)}. {culprit}.",
            advice,
        )
