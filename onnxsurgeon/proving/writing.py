"""Checks each part of a plan, and writes the circuit folder.

No part is written before the independent checker has shown that its gates leave a prover no choice, and no ONNX
file before it has been read back and compared with those gates. The soundness of a key rests on both.
"""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import Raw

from onnxsurgeon.compiler.constraints.checker import Facts, check
from onnxsurgeon.compiler.constraints.emit import emit
from onnxsurgeon.compiler.constraints.gates import Wiring
from onnxsurgeon.compiler.constraints.readback import require_same
from onnxsurgeon.compiler.ir.program import Program, Tensor
from onnxsurgeon.compiler.partition.parts import Part, Plan
from onnxsurgeon.compiler.quantize.input_ranges import InputRange
from onnxsurgeon.errors import BadInput
from onnxsurgeon.field import ELEMENT_BYTES, to_element
from onnxsurgeon.model.data.schema import InputSchema
from onnxsurgeon.model.files.atomic import staged
from onnxsurgeon.model.files.save import SplitModel, save
from onnxsurgeon.options import Progress
from onnxsurgeon.proving import folder
from onnxsurgeon.proving.arrays import ArrayReader, ArrayWriter
from onnxsurgeon.proving.folder import KEY, KEYS, MANIFEST, StoredPart, StoredTemplate, StoredTensor
from onnxsurgeon.proving.formats import Port, Terms
from onnxsurgeon.surgery.checks.tolerance import Tolerance


def require_writable(path: Path) -> None:
    """Fail early if no folder can be written at this path."""
    if path.exists() and not path.is_dir():
        raise BadInput(f"cannot write the circuit to {path}: it is a file.", "Name a folder.")


@dataclass(frozen=True)
class Contents:
    """What goes into a circuit folder."""

    plan: Plan
    schema: InputSchema
    outputs: list[Port]
    public_inputs: list[Port]
    ranges: dict[str, InputRange]
    original: SplitModel
    tolerance: Tolerance
    terms: Terms
    model_digest: str
    flags: list[str]
    key_seed: str


def write(
    path: Path, contents: Contents, check_program: Callable[[Program], None], progress: Progress
) -> None:
    """Check the parts and write the folder. `check_program` gets the program as it is read back from the new files.

    Files are named by their content and the manifest comes last, so an earlier circuit stays whole until this
    one is. After that, the earlier circuit's files and proving keys are deleted, and its verifier's key is set
    aside.
    """
    plan = contents.plan
    try:
        earlier = folder.read_manifest(path)
    except (OSError, ValueError, BadInput):
        earlier = None
    numbers = {tensor: at for at, tensor in enumerate(plan.program.tensors)}
    with staged(path / MANIFEST) as draft:
        with (arrays := draft.with_name("arrays")).open("wb") as file:
            writer = ArrayWriter(file)
            templates, parts = write_parts(plan, numbers, writer, draft.parent, progress)
            tensors = [_stored(x, numbers) for x in numbers]
            stored = writer.stored(contents.schema.stored()), writer.stored(tensors)
            tolerance, ranges = writer.stored(contents.tolerance), writer.stored(contents.ranges)
        name = arrays.rename(arrays.with_name(f"{folder.name_of(arrays)}.arrays")).name
        manifest = folder.Manifest(
            folder.FORMAT_VERSION,
            name,
            contents.outputs,
            contents.public_inputs,
            plan.salts,
            *stored,
            input_tensors=[numbers[x] for x in plan.program.inputs],
            output_tensors=[numbers[y] for y in plan.program.outputs],
            templates=templates,
            parts=parts,
            original=_write_original(contents.original, draft.parent),
            tolerance=tolerance,
            ranges=ranges,
            terms=contents.terms,
            record_tensors={lane_bits: numbers[x] for lane_bits, x in plan.program.record.items()},
            recipe=Raw(msgspec.json.encode(plan.recipe)),
            model_digest=contents.model_digest,
            flags=contents.flags,
            key_seed=contents.key_seed,
        )
        progress("running the circuit as it is written")
        manifest = folder.sealed(manifest)
        check_program(folder.read_program(manifest, ArrayReader(draft.with_name(name))))
        draft.write_bytes(msgspec.json.encode(manifest))
        if manifest != earlier and (path / KEY).exists():
            folder.set_key_aside(path)
    if earlier is not None and manifest != earlier:
        for name in earlier.files - manifest.files:
            (path / Path(name).name).unlink(missing_ok=True)
        for name in {x.name for x in earlier.templates} - {x.name for x in templates}:
            shutil.rmtree(path / KEYS / Path(name).name, ignore_errors=True)


def write_parts(
    plan: Plan, numbers: dict[Tensor, int], writer: ArrayWriter, directory: Path, progress: Progress
) -> tuple[list[StoredTemplate], list[Raw]]:
    """Check and store each part, and write an ONNX file for each template.

    A part receives only from earlier ones. So the bounds that the checker establishes for a link in its sender
    are known by the time that it checks a receiver.
    """
    templates: dict[Wiring, StoredTemplate] = {}  # Parts with equal wiring share one object.
    parts: list[Raw] = []
    links: dict[int, Facts] = {}
    for part in plan.parts:
        progress(f"checking part {len(parts) + 1} of {len(plan.parts)}")
        constants = part.constants()
        facts = check(
            part.wiring, constants, part.ranges, [links[link] for link in part.received], part.matrices
        )
        links |= {link: facts[cells] for link, cells in zip(part.sent, part.wiring.sent, strict=True)}
        if (wiring := part.wiring) not in templates:
            name = _write_model(part, plan.salts, directory)
            templates[wiring] = StoredTemplate(name, part.layout, writer.stored(wiring))
        elements = np.frombuffer(b"".join(map(to_element, constants)), np.uint8).reshape(-1, ELEMENT_BYTES)
        secrets, sends = ([numbers[x] for x in tensors] for tensors in (part.secrets, part.sends))
        stored = StoredPart(
            list(templates).index(wiring), elements, secrets, sends, part.received, part.sent, part.matrices
        )
        parts.append(writer.stored(stored))
    return list(templates.values()), parts


def _write_model(part: Part, salts: int, directory: Path) -> str:
    """Write the ONNX file of the part's template, and return its name: a digest, which covers the layout too."""
    model = emit(part.wiring, part.layout, salts)
    require_same(part.wiring, model)
    model.doc_string = str(part.layout)
    (draft := directory / "template").write_bytes(model.SerializeToString(deterministic=True))
    return draft.replace(directory / f"{folder.name_of(draft)}.onnx").stem


def _write_original(model: SplitModel, directory: Path) -> list[str]:
    """Write the original model, and return the names of its files, the model's first. Each holds a digest."""
    save(model, draft := directory / "original", draft.name)
    path = draft.rename(directory / f"original.{folder.name_of(draft)}.onnx")
    return [path.name, *(weights.name for weights in directory.glob("original.*.data"))]


def _stored(x: Tensor, numbers: dict[Tensor, int]) -> StoredTensor:
    fields: dict[str, Any] = vars(x) | {"operands": [numbers[y] for y in x.operands]}
    return StoredTensor(**fields)
