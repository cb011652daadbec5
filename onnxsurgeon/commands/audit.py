"""`audit`: let someone who holds a model vouch that a key is that model's.

The circuit folder comes from whoever made the key. Only its integer program and its recipe are used to vouch, and both
are checked: the program against the model, and the key against the program. docs/security.md gives the argument.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import onnx

from onnxsurgeon.backends.child import require_extra
from onnxsurgeon.backends.system import require_posix
from onnxsurgeon.commands.auditing import keys
from onnxsurgeon.commands.auditing.agreement import Judge, Tally
from onnxsurgeon.commands.auditing.drawing import Drawer
from onnxsurgeon.commands.auditing.exploring import Explorer, Found, group_size
from onnxsurgeon.commands.auditing.model import DO_NOT_VOUCH, HeldModel
from onnxsurgeon.commands.auditing.statement import StatedCircuit
from onnxsurgeon.compiler.ir.verifier import InvalidProgram
from onnxsurgeon.compiler.partition.parts import Recipe
from onnxsurgeon.errors import BadInput, Rejected, listed, share_text
from onnxsurgeon.model.data.datasets import Data, labelled
from onnxsurgeon.model.files.atomic import scratch_folder
from onnxsurgeon.model.files.load import load, path_of
from onnxsurgeon.model.files.save import sha256
from onnxsurgeon.options import Budget, Progress, StrPath, share
from onnxsurgeon.proving.claim import claim
from onnxsurgeon.proving.folder import CircuitFolder, is_circuit
from onnxsurgeon.proving.formats import Key, Source, Terms, read
from onnxsurgeon.surgery.checks.compare import TOLERANCE
from onnxsurgeon.surgery.checks.tolerance import Tolerance, whole_floors

LIMITS = [
    "A circuit that differs from the model only on rare inputs, such as one secret value, passes.",
    "So does one that differs by less than the tolerance.",
    "Nothing here shows that the model is fair or accurate, or that it has no such secret itself.",
]


@dataclass(frozen=True)
class Audit:
    """What an audit that has passed vouches for, and on what evidence."""

    model: str  # the key's digest, as `verify` prints it
    claim: list[str]
    srs: str
    model_digest: str  # the SHA-256 of the file that the circuit was compared with
    parts: int
    tolerance: float
    groups: list[Tally]
    limits: list[str]  # what no audit can find
    warnings: list[str]


def audit(
    circuit: StrPath,
    key: Source,
    against: StrPath | onnx.ModelProto,
    data: Data | None = None,
    *,
    tokenizer: StrPath | None = None,
    label: str | None = None,
    tolerance: float = Budget.tolerance,
    srs: StrPath | None = None,
    trial_srs: bool = False,
    cluster: str | None = None,
    progress: Progress = str,
) -> Audit:
    """Check that the key is that of the circuit, and the circuit that of the model. Raise `Rejected` if not.

    The two are compared on the samples in `data` and on drawn inputs, within the auditor's own `tolerance`.
    `srs` names a copy of the public SRS, which ezkl otherwise downloads. Nothing is written into the circuit's folder.
    """
    require_posix()
    require_extra("ezkl", "ezkl")
    share(tolerance)
    if data is None and (tokenizer or label):
        raise BadInput("--tokenizer and --label go with --data.", "Name a file of samples.")
    stated, folder = read(key, Key), _opened(Path(circuit))
    with scratch_folder() as scratch, _as_hostile(folder):
        terms, recipe = _terms_and_recipe(stated, folder, trial_srs)
        source = load(path_of(against, scratch))
        outputs = list(dict.fromkeys(x.output for x in terms.reveals)) or [y.name for y in stated.outputs]
        progress("reading the model")
        model = HeldModel.of(source, folder.schema, outputs, scratch)
        program = StatedCircuit.of(folder, stated, terms, model)
        given, remarks = (
            ([], []) if data is None else folder.schema.read(labelled(data, label), _text(tokenizer))
        )
        chosen = keys.srs_for(stated, folder, recipe.logrows, Path(srs) if srs else None, scratch)

        progress("comparing the circuit with the model")
        drawer = Drawer(folder, model.inputs)
        groups = Explorer(drawer, program.run, group_size(folder.program)).explore(given)
        floors = folder.tolerance.floors if folder.tolerance else {}
        judge = Judge(model.answers, drawer, terms.reveals, tolerance, floors)
        tallies = judge.tallies(groups, _advice(folder, tolerance))
        if (digest := sha256(source.path)) != folder.manifest.model_digest or source.data_files:
            _require_like_its_original(folder, model, outputs, groups)

        keys.require_key(stated, keys.rebuilt(folder, recipe, scratch, progress), chosen, cluster, progress)
        warnings = [*remarks, *_warnings(stated, folder, model, digest, bool(given))]
    parts = len(stated.parts)
    return Audit(
        stated.digest, claim(stated), stated.srs, digest, parts, tolerance, tallies, LIMITS, warnings
    )


def _opened(path: Path) -> CircuitFolder:
    """A damaged circuit fails its audit, whereas a path that names none is a slip of the auditor's."""
    try:
        return CircuitFolder.open(path)
    except BadInput as error:
        if not is_circuit(path):
            raise
        raise Rejected(error.message, error.advice) from error


@contextmanager
def _as_hostile(folder: CircuitFolder) -> Iterator[None]:
    """A folder whose digests hold can still contradict itself, since its maker computes them."""
    try:
        yield
    except (ValueError, LookupError, TypeError, ArithmeticError, InvalidProgram) as error:
        cause = error.cause if isinstance(error, InvalidProgram) else error
        raise Rejected(f"the circuit in {folder.path} is inconsistent: {cause}.", DO_NOT_VOUCH) from error


def _terms_and_recipe(key: Key, folder: CircuitFolder, trial_srs: bool) -> tuple[Terms, Recipe]:
    """Make the checks that cost nothing."""
    manifest, recipe = folder.manifest, folder.recipe
    if recipe is None or manifest.terms is None:
        raise Rejected(
            f"the circuit in {folder.path} is from an earlier release, and does not say how its parts were built.",
            "Have the model compiled again, and audit the new folder and key.",
        )
    if key.srs == "trial" and not trial_srs:
        advice = "Ask for a key from the public SRS, or pass --trial-srs to try things out."
        raise Rejected("the key is from a trial SRS, whose maker can forge proofs.", advice)
    if (key.outputs, key.public_inputs, key.terms) != (
        manifest.outputs,
        manifest.public_inputs,
        manifest.terms,
    ):
        raise Rejected("the key is not that of this circuit: its proofs show other values.", DO_NOT_VOUCH)
    return manifest.terms, recipe


def _require_like_its_original(
    folder: CircuitFolder, model: HeldModel, outputs: list[str], groups: Mapping[str, Found]
) -> None:
    """Refuse a model that the folder's own original differs from, however little.

    That copy can only fail an audit. It tells an honest mix-up of two versions from a file that was merely saved again.
    """
    samples = dict(enumerate(case.sample for found in groups.values() for case in found.cases.values()))
    with scratch_folder() as scratch:
        kept = HeldModel.of(load(folder.path / folder.manifest.original[0]), folder.schema, outputs, scratch)
        theirs, ours = kept.answers(samples), model.answers(samples)
    exact = Tolerance(TOLERANCE, whole_floors(list(ours.expected.values())))
    both = {at: y | theirs.expected.get(at, {}) for at, y in ours.expected.items()}
    for mismatch in ours.compare(both, [], exact).mismatches.values():
        raise Rejected(
            f"the circuit is close to this model, but was compiled from another, in which {mismatch}.",
            f"Ask for the file whose SHA-256 is {folder.manifest.model_digest}.",
        )


def _advice(folder: CircuitFolder, tolerance: float) -> str:
    if folder.tolerance is None or folder.tolerance.share <= tolerance + 2 * TOLERANCE:
        return DO_NOT_VOUCH
    recorded = folder.tolerance.share
    return (
        f"The folder says that it was compiled to within {share_text(recorded)}. "
        f"If that is close enough to vouch for, give --tolerance {recorded:.3g}."
    )


def _warnings(
    key: Key, folder: CircuitFolder, model: HeldModel, digest: str, has_data: bool
) -> Iterator[str]:
    if key.srs == "trial":
        yield "the key is from a trial SRS, whose maker can forge proofs"
    if not has_data:
        yield "only drawn inputs were compared, which may be unlike real ones; give samples of your own with --data"
    if digest != folder.manifest.model_digest:
        yield "the folder says that it was compiled from another file, though one with the same results"
    for name, values in model.pinned.items():
        yield f"the circuit is the model with {name} pinned to {listed(map(str, values.ravel()))}, which the key does not say"
    for x in folder.schema.taken:
        if x.columns and x.columns != (x.name,):
            names = ", ".join(x.columns)
            yield f"the model does not name the columns of {x.name}; check that they are, in this order, {names}"


def _text(path: StrPath | None) -> str | None:
    return str(path) if path else None
