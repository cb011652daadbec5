"""`tune`: finds ezkl's settings with the lowest scale that meets a tolerance, and the fewest rows at that scale."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from onnxsurgeon.backends import messages, prover, sizing
from onnxsurgeon.backends.child import OUT_OF_MEMORY, BackendFailure, call, require_extra
from onnxsurgeon.backends.runtimes import Tensors, run_onnxruntime
from onnxsurgeon.dataset import Dataset
from onnxsurgeon.errors import CannotFix
from onnxsurgeon.model.data.datasets import Data, files_of, labelled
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

FIRST_SCALE = 10  # where the search begins
SAMPLES = 4  # if the user gives fewer than two samples, random ones make up this number
# The lookup table's margin over the samples' range, and whether to search for a better base than ezkl's.
ATTEMPTS = ((2, True), (4, True), (4, False))


@dataclass(frozen=True)
class Tuned:
    """The settings that `tune` chose, and the error that it measured with them."""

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
    data: Data | Sequence[os.PathLike[str] | Dataset] = (),
    tolerance: float = 0.02,
    visibility: Mapping[str, str] = VISIBILITY,
    progress: Progress = str,
    tokenizer: str | None = None,
    label: str | None = None,
) -> Tuned:
    """Write the cheapest ezkl settings for a static model. `data` is a data set, or a list of paths to some."""
    require_extra("ezkl", "ezkl")
    source = load(Path(model))
    are_paths = isinstance(data, list | tuple) and all(
        isinstance(item, os.PathLike | Dataset) for item in data
    )
    sets = cast(Sequence[Data], data if are_paths else [data])
    refuse_overwriting(Path(output), source.files.union(*map(files_of, sets)), "-o")
    interface = static_interface(source)
    own = [
        interface.feeds(given)
        for each in sets
        for given in interface.read_all(labelled(each, label, source.path), tokenizer)
    ]
    with scratch_folder() as scratch, staged(Path(output)) as draft:
        progress("measuring value ranges in onnxruntime")
        samples, expected = _choose_samples(interface, own)
        extremes = Extremes(interface.model, samples, scratch)
        probe = _with_deciding_values(interface, samples, scratch) or (source.path, expected)
        measured = _Measured(samples, len(own), expected, extremes, *probe)
        return _Tuner(interface, measured, tolerance, visibility, scratch, progress).tune(draft)


@dataclass(frozen=True)
class _Measured:
    """The samples, and what onnxruntime computes for them. The last sample is held out."""

    samples: list[Tensors]
    own_samples: int  # how many of them are the user's
    expected: list[Tensors]
    extremes: Extremes
    probe: Path  # the model, with the floats that decide its labels as further outputs
    probe_expected: list[Tensors]


def _choose_samples(interface: Interface, own: list[Tensors]) -> tuple[list[Tensors], list[Tensors]]:
    """Return at least two samples, the user's first, and onnxruntime's outputs for them."""
    source = interface.surgery.source
    seeds = range(SAMPLES - len(own) if len(own) < 2 else 0)

    def draw(spread: Spread) -> list[Tensors]:
        return own + [interface.feeds(interface.generate(seed, bool(seed % 2), spread)) for seed in seeds]

    def run(samples: list[Tensors]) -> list[Tensors]:
        return call(run_onnxruntime, source.path, samples, source.output_names)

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


def _with_deciding_values(
    interface: Interface, samples: list[Tensors], scratch: Path
) -> tuple[Path, list[Tensors]] | None:
    """Write a model that also outputs the floats behind the labels, if there are any, and run it.

    A few labels can be right by luck, so the trials also hold those floats to the tolerance.
    """
    model = interface.surgery.model
    deciding = {
        f"what {describe(node)} reads": x
        for node in upstream(model.outputs.values(), is_float)
        for x in operands(node)
        if is_float(x) and not is_constant(x)
    }
    if not deciding:
        return None
    path = scratch / "probe.onnx"
    save(export(model.inputs, model.outputs | deciding), path, path.name)
    return path, call(run_onnxruntime, path, samples, [*model.outputs, *deciding])


class _Tuner:
    """The search for a scale. It remembers each trial, since one costs a witness of every sample."""

    def __init__(
        self,
        interface: Interface,
        measured: _Measured,
        tolerance: float,
        visibility: Mapping[str, str],
        scratch: Path,
        progress: Progress,
    ) -> None:
        self._interface = interface
        self._model = interface.surgery.source.path
        self._measured = measured
        self._tolerance = tolerance
        self._visibility = visibility
        self._scratch = scratch
        self._progress = progress
        self._remedies = 0  # how many of those in `_arguments` are in use
        self._lookups: dict[int, list[tuple[int, int]]] = {}  # by scale, the range that each sample takes
        self._trials: dict[int, Agreement] = {}

    def tune(self, settings: Path) -> Tuned:
        """Write the settings. The held-out sample has no say in the lookup table, and must still pass `mock`."""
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
                    held_out = call(
                        prover.witnesses, self._model, settings, self._measured.samples[-1:], True
                    )
                except BackendFailure as error:
                    failure = self._survivable(error)
                    continue
                if (
                    agreement := witness_agreement(held_out, self._measured.expected[-1:], self._tolerance)
                ).mismatch:
                    failure = agreement.mismatch
                    break
                return self._result(content, self._trial(scale), agreement)
            else:
                break
        raise self._blame(failure, scale)

    def _cheapest_scale(self) -> int:
        """Find the lowest scale that passes. Each further bit halves the error, so a trial shows about where to
        look.
        """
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
                call(prover.make_settings, self._measured.probe, settings, self._arguments(scale))
                witnesses = call(
                    prover.witnesses, self._measured.probe, settings, self._measured.samples[:-1]
                )
                self._lookups[scale] = [witness.lookup_range for witness in witnesses]
                self._trials[scale] = witness_agreement(
                    witnesses, self._measured.probe_expected[:-1], self._tolerance
                )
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
        """Return ezkl's arguments for a scale, with the remedies that are in use for a value that outgrew the legs.

        First comes an epsilon that bounds the reciprocal of 0, as in the norm of a padding row. It is no default,
        because a failure is safer than a rough result. Then a leg more, for what ezkl computes within an operator.
        """
        epsilon = {"epsilon": 2.0 ** -(scale + 1)} if self._remedies else {}
        return {
            **prover.precision(scale, self._measured.extremes.legs(scale) + (1 if self._remedies > 1 else 0)),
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
        arguments = content["run_args"]
        count = len(self._measured.samples)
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
            own_samples=self._measured.own_samples,
            embeddings_outside=self._interface.has_embeddings_outside,
            error=max(trial.error, held_out.error),
            held_out_error=held_out.error,
            same_winner=winners,
        )

    def _survivable(self, error: BackendFailure) -> str:
        """Return the failure's message, or raise if ezkl cannot read or hold the model, since no other scale
        would help.
        """
        if OUT_OF_MEMORY in error.message or "Failed to generate settings" in error.message:
            meaning = messages.meaning_of(error.message)
            cure = meaning.cure if meaning else "`onnxsurgeon check` shows the node"
            raise CannotFix(
                f"ezkl cannot take the model: {messages.explained(error.message)}.", f"Next: {cure}."
            ) from None
        return error.message

    def _blame(self, failure: str, scale: int) -> CannotFix:
        self._progress("looking for the node to blame")
        node, span = self._measured.extremes.widest_lookup()
        if span * 2**scale > 2**sizing.HIGHEST_LOGROWS:
            culprit, advice = (
                f"The argument of {node} spans {span:.3g}",
                "Add --enable clamp-every-lookup to fix.",
            )
        else:
            prefixes = Prefixes(self._interface.surgery, self._scratch)
            found = (
                prefixes.first_wrong_in_ezkl(feeds, self._arguments(scale), self._tolerance)
                for feeds in self._measured.samples
            )
            node = next(filter(None, found), self._measured.extremes.largest()[0])
            culprit = f"The witness first parts from onnxruntime at {node}, {self._measured.extremes.describe(node)}"
            advice = "Run fix first if you have not; otherwise raise --tolerance, or scale that node's values nearer to 1."
        return CannotFix(
            f"no setting brings the witness within {self._tolerance:.2g}; at scale {scale}, {messages.explained(failure)}. {culprit}.",
            advice,
        )
