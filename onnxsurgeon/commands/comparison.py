"""Compares a circuit's results with those of a model: the original that its folder keeps, or one that the user names."""

import math
from collections.abc import Mapping, Sequence

import onnx

from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.errors import BadInput, listed
from onnxsurgeon.model.analysis.roles import Input
from onnxsurgeon.model.data.samples import is_finite, sample
from onnxsurgeon.model.files.atomic import scratch_folder
from onnxsurgeon.model.files.label_map import LabelMap
from onnxsurgeon.model.files.load import Source, load, path_of
from onnxsurgeon.options import StrPath
from onnxsurgeon.proving import ports
from onnxsurgeon.proving.folder import CircuitFolder
from onnxsurgeon.reveals import Reveal
from onnxsurgeon.surgery.checks.fidelity import Answers, Comparison
from onnxsurgeon.surgery.checks.original import DoesNotRun, Original
from onnxsurgeon.surgery.checks.reference import Reference
from onnxsurgeon.surgery.checks.tolerance import Tolerance, is_distribution, whole_floors
from onnxsurgeon.surgery.guessing import at_sizes_of


def kept_answers(folder: CircuitFolder, samples: Mapping[int, Tensors]) -> Answers | None:
    """The answers of the original in the folder. A folder of format version 1 keeps none."""
    if not folder.manifest.original:
        return None
    inputs = folder.schema.known
    try:
        return _answers(
            folder, load(folder.path / folder.manifest.original[0]), inputs, sample(inputs, 0), samples
        )
    except DoesNotRun:  # It ran during calibration, so these inputs are to blame.
        return Answers({}, {}, failed=list(samples))


def answers_of(
    model: StrPath | onnx.ModelProto, folder: CircuitFolder, samples: Mapping[int, Tensors]
) -> Answers:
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


def compared(folder: CircuitFolder, results: Mapping[int, Tensors], answers: Answers) -> Comparison:
    """A folder of format version 1 records no tolerance, so only another label is a mismatch for it."""
    tolerance = folder.tolerance or Tolerance(math.inf, whole_floors(list(answers.expected.values())))
    scores = {y.name for y in ports.scored(folder.manifest.outputs)}
    if all(y.type.startswith("float") for y in folder.manifest.outputs):  # No output holds the label itself.
        names = (y.name for y in folder.manifest.outputs if len(y.shape) <= 2)
        scores |= {name for name in names if all(is_distribution(x[name]) for x in answers.expected.values())}
    return answers.compare(results, scores, tolerance)


def _answers(
    folder: CircuitFolder,
    source: Source,
    inputs: Sequence[Input],
    others: Tensors,
    samples: Mapping[int, Tensors],
) -> Answers:
    """`others` has a value for each of the model's inputs, for those that the circuit does not take."""
    with scratch_folder() as scratch:
        original = Original(source, _sources(folder), scratch)
        reference = Reference(original, inputs, [], folder.schema.last_token)
        whole = Answers.of(
            reference, {at: folder.schema.for_original(x, others) for at, x in samples.items()}
        )
    return _revealed(whole, folder.reveals) if folder.reveals else whole


def _sources(folder: CircuitFolder) -> list[str]:
    """The names of the model's outputs from which the circuit's come."""
    return list(dict.fromkeys(x.output for x in folder.reveals)) or [y.name for y in folder.manifest.outputs]


def _revealed(answers: Answers, reveals: Sequence[Reveal]) -> Answers:
    """Return what these reveal of a model's answers. An answer with NaN or infinity reveals nothing."""
    finite = {at: found for at, found in answers.expected.items() if is_finite(found)}
    expected = {at: {x.name: x.of(found[x.output]) for x in reveals} for at, found in finite.items()}
    ignored = {
        at: {x.name: x.ignored(marks[x.output], found[x.output]) for x in reveals if x.output in marks}
        for at, found in finite.items()
        for marks in [answers.ignored[at]]
    }
    return Answers(expected, ignored, [*answers.failed, *(answers.expected.keys() - finite.keys())])
