"""`inputs`: writes one set of inputs for a model, from text, from a data file or at random."""

import json
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from onnxsurgeon.backends import messages
from onnxsurgeon.backends.child import BackendFailure, call
from onnxsurgeon.backends.prover import input_json
from onnxsurgeon.backends.runtimes import Tensors, run_onnxruntime
from onnxsurgeon.dataset import Dataset
from onnxsurgeon.errors import BadInput, CannotFix
from onnxsurgeon.model.analysis.roles import Input
from onnxsurgeon.model.data.datasets import chosen, labelled, unknown_categories
from onnxsurgeon.model.data.reading import INDICES_COMMENT, INDICES_FIELD
from onnxsurgeon.model.files.atomic import refuse_overwriting, staged
from onnxsurgeon.model.files.load import load
from onnxsurgeon.surgery.checks.drawing import fitting_samples, has_checks
from onnxsurgeon.surgery.interface import Interface, static_interface


def write_inputs(
    model: Path,
    output: Path,
    data: Dataset | None,
    texts: Sequence[str],
    pair: str | None,
    tokenizer: str | None,
    seed: int,
    sample: int | None = None,
    label: str | None = None,
) -> tuple[list[Input], list[str]]:
    """Write the inputs as ezkl's JSON or as .npz. Return the inputs that the model takes, and warnings on the
    values.
    """
    if bool(texts) != bool(tokenizer) or (texts and data) or (pair and not texts):
        raise BadInput(
            "these flags do not go together.", "Give --text with --tokenizer, or --data, or neither."
        )
    source = load(model)
    refuse_overwriting(output, source.files, "-o")
    interface = static_interface(source)
    remarks: list[str] = []
    if tokenizer:
        given, remarks = interface.from_text(texts, pair, tokenizer, seed)
    elif data:
        given = chosen(interface.read_all(labelled(data, label, source.path), None), sample)
        remarks = unknown_categories(given, interface.inputs)
    else:
        given = _generated(interface, seed)
    is_marked = any(x.names or x.may_be_missing for x in interface.inputs)
    _write(interface.feeds(given), output, is_marked)
    return interface.inputs, remarks


def _generated(interface: Interface, seed: int) -> Tensors:
    """Return a random input that meets the checks in the circuit. Only running the model tells whether one does."""
    if not has_checks(interface.model):
        return interface.generate(seed)
    source = interface.surgery.source
    try:
        samples, _ = fitting_samples(
            lambda spread: [interface.generate(seed, spread=spread)],
            lambda given: call(
                run_onnxruntime, source.path, [interface.feeds(given[0])], source.output_names
            ),
        )
    except BackendFailure as failure:
        if messages.is_failed_check(failure.message):
            raise CannotFix(
                "no random input meets the checks in the circuit.", "Give one with --data."
            ) from None
        return interface.generate(seed)  # onnxruntime may lack what ezkl has
    return samples[0]


def _write(feeds: Tensors, path: Path, is_marked: bool) -> None:
    """Write the file. A mark says that it holds indices and flags for missing values, so that it is read back
    as such.
    """
    with staged(path, private=True) as draft:
        if path.suffix.lower() == ".npz":
            # Not np.savez, whose own parameter names an input could have.
            with zipfile.ZipFile(draft, "w") as archive:
                archive.comment = INDICES_COMMENT if is_marked else b""
                for name, values in feeds.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, values)
        else:
            content = json.loads(input_json([feeds])) | (INDICES_FIELD if is_marked else {})
            draft.write_text(json.dumps(content) + "\n")
