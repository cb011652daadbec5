"""Compares a circuit's results with those of a model: the original that its folder keeps, or one that the user names."""

import functools
import math
from collections.abc import Sequence

import numpy as np
import onnx

from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.errors import BadInput, listed
from onnxsurgeon.model.analysis.roles import Input, Role
from onnxsurgeon.model.data.samples import sample
from onnxsurgeon.model.data.stacks import Stack, any_in_each
from onnxsurgeon.model.files.atomic import scratch_folder
from onnxsurgeon.model.files.label_map import LabelMap
from onnxsurgeon.model.files.load import Source, load, path_of
from onnxsurgeon.options import StrPath
from onnxsurgeon.proving import ports
from onnxsurgeon.proving.folder import CircuitFolder
from onnxsurgeon.reveals import Reveal
from onnxsurgeon.surgery.checks.bulk import has_only_plain_operators, in_bulk
from onnxsurgeon.surgery.checks.fidelity import Answers, Comparison
from onnxsurgeon.surgery.checks.original import DoesNotRun, Original
from onnxsurgeon.surgery.checks.reference import Reference
from onnxsurgeon.surgery.checks.tolerance import Tolerance, is_distribution, whole_floors
from onnxsurgeon.surgery.guessing import at_sizes_of


def kept_answers(folder: CircuitFolder, samples: Stack, one_by_one: bool = False) -> Answers | None:
    """The answers of the original in the folder. A folder of format version 1 keeps none.

    With `one_by_one`, the original is never given several samples at once, however many there are.
    """
    if not folder.manifest.original:
        return None
    inputs = folder.schema.known
    try:
        source = load(folder.path / folder.manifest.original[0])
        return _answers(folder, source, inputs, sample(inputs, 0), samples, one_by_one)
    except DoesNotRun:  # It ran during calibration, so these inputs are to blame.
        return Answers(Stack.of({}), Stack.of({}), failed=list(samples))


def answers_of(model: StrPath | onnx.ModelProto, folder: CircuitFolder, samples: Stack) -> Answers:
    """The answers of an export, or of a fixed model, from which the circuit could have been compiled."""
    schema = folder.schema
    with scratch_folder() as scratch:
        source, names = load(path_of(model, scratch)), _sources(folder)
        theirs = {value.name for value in source.inputs}
        given = schema.inputs_among(theirs)
        ours = [*(x.name for x in given), *names]
        if strangers := listed(name for name in ours if name not in (*theirs, *source.output_names)):
            raise BadInput(f"{source.path} has no {strangers}.", "Give the circuit's own model.")
        if (source.label_map or LabelMap()).strings != schema.label_map.strings:
            raise BadInput(f"{source.path} has other categories or classes.", "Give the circuit's own model.")
        pinned = {name: values for name, values in schema.pinned.items() if name in theirs}
        return _answers(folder, source, *at_sizes_of(source, given, names, pinned), samples)


def compared(folder: CircuitFolder, results: Stack, answers: Answers) -> Comparison:
    """A folder of format version 1 records no tolerance, so only another label is a mismatch for it."""
    tolerance = folder.tolerance or Tolerance(math.inf, whole_floors(list(answers.expected.values())))
    scores = {y.name for y in ports.scored(folder.manifest.outputs)}
    if all(y.type.startswith("float") for y in folder.manifest.outputs):  # No output holds the label itself.
        rows = {y.name for y in folder.manifest.outputs if len(y.shape) in (1, 2)}
        scores |= {
            name
            for name, y in answers.expected.arrays.items()
            if name in rows and y.size and is_distribution(y)
        }
    return answers.compare(results, scores, tolerance)


def _answers(
    folder: CircuitFolder,
    source: Source,
    inputs: Sequence[Input],
    others: Tensors,
    samples: Stack,
    one_by_one: bool = False,
) -> Answers:
    """`others` has a value for each of the model's inputs, for those that the circuit does not take."""
    with scratch_folder() as scratch:
        original = Original(source, _sources(folder), scratch)
        as_feeds = functools.partial(folder.schema.for_original, others=others)
        has_positions = folder.schema.last_token or any(x.role is Role.MASK for x in inputs)
        may_batch = not (one_by_one or has_positions) and has_only_plain_operators(source)
        if may_batch and (found := in_bulk(original, samples, as_feeds)):
            whole = Answers(found, Stack(found.numbers, {}), [])
        else:
            reference = Reference(original, inputs, [], folder.schema.last_token)
            whole = Answers.of(reference, {at: as_feeds(x) for at, x in samples.items()})
    return _revealed(whole, folder.reveals) if folder.reveals and whole.expected else whole


def _sources(folder: CircuitFolder) -> list[str]:
    """The names of the model's outputs from which the circuit's come."""
    return list(dict.fromkeys(x.output for x in folder.reveals)) or [y.name for y in folder.manifest.outputs]


def _revealed(answers: Answers, reveals: Sequence[Reveal]) -> Answers:
    """Return what these reveal of a model's answers. An answer with NaN or infinity reveals nothing."""
    every, marks = answers.expected.arrays, answers.ignored.arrays
    one = next(iter(answers.expected.values()))
    shapes = {x.name: (-1, *x.of(one[x.output]).shape) for x in reveals}
    expected = {x.name: x.of(every[x.output]).reshape(shapes[x.name]) for x in reveals}
    ignored = {
        x.name: x.ignored(marks[x.output], every[x.output]).reshape(shapes[x.name])
        for x in reveals
        if x.output in marks
    }
    numbers = answers.expected.numbers
    is_lost = np.any([any_in_each(~np.isfinite(y)) for y in every.values()], 0)
    shown, hidden = (Stack(numbers, arrays).rows(~is_lost) for arrays in (expected, ignored))
    return Answers(shown, hidden, [*answers.failed, *numbers[is_lost].tolist()])
