"""Guesses sizes at which a model works, for commands that take no size flags, and finds annotations that are
untrue at those sizes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from onnx_ir import Value

from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.errors import BadInput, CannotFix, listed, shape_text
from onnxsurgeon.model.analysis.roles import Input, Role
from onnxsurgeon.model.data.samples import sample
from onnxsurgeon.model.files.load import Source
from onnxsurgeon.model.files.protos import declared_shape
from onnxsurgeon.model.graph.infer import NeedsConstant
from onnxsurgeon.model.graph.values import shape
from onnxsurgeon.options import Options
from onnxsurgeon.surgery.engine.rule import EZKL
from onnxsurgeon.surgery.passes import Surgery, find_roles
from onnxsurgeon.surgery.sizes import conventions
from onnxsurgeon.surgery.sizes.bind import declared_axes, symbol_flags
from onnxsurgeon.surgery.sizes.expressions import parse
from onnxsurgeon.surgery.sizes.open import OpenSizes

TRIAL_LENGTHS = (
    (16, 8),
    (4, 2),
    (1, 8),
    (1, 1),
    (16000, 0),
)  # new and cached; the last is a second of speech
TRIAL_SIDES = (224, 256, 384, 512, 128, 64, 32, 28, 16, 8, 299, 448, 518, 640, 96, 48, 24, 12, 4, 2)
ENCODER_LENGTH = 12


def at_guessed_sizes(source: Source, base: Options, pin: int = 1) -> Surgery:
    """Make the model static at the first trial sizes that it accepts, wherever `base` leaves a size open.

    An input that must be a constant is pinned to `pin`.
    """
    runnable, failure = None, None
    for options in _trial_lengths(source, base):
        try:
            surgery = _complete(source, options, pin)
        except CannotFix as error:
            failure = failure or error
            continue
        if not any(
            isinstance(declared, int) for _, declared, _ in _false_dimensions(surgery, outputs_only=True)
        ):
            return surgery
        runnable = runnable or surgery
    if runnable is None:
        raise failure or CannotFix("no sizes were found at which the model works.")
    return runnable


def at_sizes_of(
    source: Source, given: Sequence[Input], outputs: Sequence[str], pinned: Tensors | None = None
) -> tuple[list[Input], Tensors]:
    """Bind an original to the sizes of a model that was made from it, and that has the `given` inputs.

    Return the original's inputs at those sizes, and a value for each.
    """
    model = bound_to_sizes_of(source, given, outputs, pinned or {}).model
    return model.original_inputs, sample(model.original_inputs, 0) | model.pinned


def bound_to_sizes_of(
    source: Source, given: Sequence[Input], outputs: Sequence[str], pin: Tensors
) -> Surgery:
    """Make an original static at the sizes of the `given` inputs, and find its inputs' roles."""
    has_cache = any(x.role is Role.CACHE for x in given)
    options = Options(
        shape={x.name: x.shape for x in given},
        outputs=outputs,
        past=None if has_cache else 0,
        pin={name: values.ravel().tolist() for name, values in pin.items()},
    )
    return at_guessed_sizes(source, options, pin=has_cache)


def _trial_lengths(source: Source, base: Options) -> Iterator[Options]:
    flags = set(symbol_flags([a for a in declared_axes(source.inputs) if a.input not in base.shape]).values())
    has_seq = not flags.isdisjoint((conventions.SEQ, conventions.TOTAL))
    for seq, past in TRIAL_LENGTHS if has_seq or conventions.PAST in flags else TRIAL_LENGTHS[:1]:
        yield replace(
            base,
            seq=base.seq or (seq if has_seq else None),
            past=past if conventions.PAST in flags and base.past is None else base.past,
            encoder_seq=base.encoder_seq or (ENCODER_LENGTH if conventions.ENCODER_SEQ in flags else None),
        )


def _complete(source: Source, options: Options, pin: int) -> Surgery:
    try:
        return Surgery(source, options).run(until=find_roles)
    except NeedsConstant as error:
        if not error.inputs:
            raise
        return _complete(
            source, replace(options, pin={**options.pin, **dict.fromkeys(error.inputs, pin)}), pin
        )
    except OpenSizes as error:
        if options.dim:
            raise
        for side in TRIAL_SIDES:
            try:
                return _complete(source, error.closed_with(side, options), pin)
            except CannotFix:
                continue
        raise


def flags_of(options: Options) -> list[str]:
    """Return the command-line flags that give `fix` these sizes, pins and target."""
    words = [word for flag, size in options.size_flags.items() for word in (flag, str(size))]
    assignments = {
        "--dim": options.dim,
        "--shape": {name: shape_text(dims) for name, dims in options.shape.items()},
        "--pin": options.pin,
    }
    words += [
        word
        for flag, values in assignments.items()
        for name, value in values.items()
        for word in (flag, f"{name}={value}")
    ]
    return words if options.target == EZKL else [*words, "--target", options.target]


def false_annotations(surgery: Surgery) -> list[str]:
    """Describe each size that the file declares and that its own graph contradicts."""
    inputs = [
        f"{axis.input} says {axis.name} on axis {axis.index}, and means past + seq"
        for axis in declared_axes(surgery.source.inputs)
        if conventions.is_past_plus_one(axis.name)
    ]
    groups: dict[tuple[int | str, int], list[str]] = {}
    for name, declared, actual in _false_dimensions(surgery, outputs_only=False):
        groups.setdefault((declared, actual), []).append(name)
    return inputs + [
        f"{listed(dict.fromkeys(names), 3)}: {declared} where the graph gives {actual}"
        for (declared, actual), names in groups.items()
    ]


def _false_dimensions(surgery: Surgery, outputs_only: bool) -> Iterator[tuple[str, int | str, int]]:
    graph, solution = surgery.source.model.graph, surgery.solution
    sizes = {name: known.size for name, known in solution.binding.symbols.items()}
    for annotation in graph.output if outputs_only else [*graph.output, *graph.value_info]:
        value, dims = solution.folder.values.get(annotation.name), declared_shape(annotation)
        if (
            isinstance(value, Value)
            and dims is not None
            and len(dims) == len(shape(value))
            and 0 not in shape(value)
        ):
            for declared, actual in zip(dims, shape(value)):
                claimed = _claimed(declared, sizes)
                if declared is not None and claimed not in (None, actual):
                    yield annotation.name, declared, actual


def _claimed(declared: int | str | None, sizes: dict[str, int]) -> int | None:
    try:
        return parse(declared).evaluate(sizes) if isinstance(declared, str) else declared
    except BadInput:  # an annotation that is past the limits claims nothing
        return None
