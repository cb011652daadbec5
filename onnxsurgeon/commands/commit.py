"""`commit`: commit to one record with the verifier's key alone. `prove` checks an opening with the same code."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
from onnx_ir import DataType

from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.errors import BadInput
from onnxsurgeon.model.analysis.roles import Input, Role
from onnxsurgeon.model.data import record
from onnxsurgeon.model.data.batches import Wanted
from onnxsurgeon.model.data.datasets import Data, chosen, labelled
from onnxsurgeon.model.data.schema import InputSchema
from onnxsurgeon.model.files.atomic import staged
from onnxsurgeon.model.files.label_map import LabelMap
from onnxsurgeon.options import StrPath
from onnxsurgeon.proving import commitments, ports
from onnxsurgeon.proving.formats import Key, Opening, RecordInput, RecordKey, Source, read


@dataclass(frozen=True)
class Committed:
    """A commitment, which is public, and its opening as parsed JSON, which is for the prover alone."""

    commitment: str
    model: str  # the digest of the key that said how the data is read
    opening: dict[str, object]
    warnings: list[str]


def commit(
    key: Source,
    data: Data,
    output: StrPath | None = None,
    *,
    sample: int | None = None,
    tokenizer: StrPath | None = None,
    label: str | None = None,
) -> Committed:
    """Commit to one record, for the circuits that read the same record as this key's does.

    With `output`, the opening is written to a file that only its owner can read. An earlier opening is never
    overwritten, since nothing can be proved about its commitment without it.
    """
    trusted = read(key, Key)
    if trusted.terms is None or (described := trusted.terms.record) is None:
        raise BadInput(
            "the key's proofs show no commitment.", "Ask for a circuit that was compiled with --commit."
        )
    if output is not None and Path(output).exists():
        advice = "Choose another name, or delete the file if it is no longer needed."
        raise BadInput(f"{output} exists, and an opening that is overwritten is lost for good.", advice)
    fields = _fields(described)
    inputs = [field.input for field in fields]
    answering = [x.name for x in inputs if described.answers_last]
    schema = InputSchema(inputs, inputs, [], [], {}, answering, LabelMap())
    samples, warnings = schema.read(
        labelled(data, label), str(tokenizer) if tokenizer else None, lenient=True, wanted=Wanted(sample)
    )
    opening = commitments.commit(described.layout, record.integers(fields, chosen(samples, sample)))
    if output is not None:
        with staged(Path(output), private=True) as draft:
            draft.write_bytes(msgspec.json.format(msgspec.json.encode(opening)) + b"\n")
    return Committed(opening.commitment, trusted.digest, msgspec.to_builtins(opening), warnings)


def record_key(fields: Sequence[record.Field], answers_last: bool) -> RecordKey:
    """Describe a record for the verifier's key."""
    inputs = []
    for x, encoding, lane_bits in fields:
        port = ports.described(ports.port(x.name, x.type.numpy(), x.shape, encoding), [], x.names)
        reading = x.role.value, x.limit, x.shown, x.may_be_missing, x.is_batched
        inputs.append(RecordInput(port, lane_bits, [*x.columns], *reading))
    return RecordKey(record.layout(fields), inputs, answers_last)


def checked_opening(source: Source | None, described: RecordKey | None, sample: Tensors) -> Opening | None:
    """Read the opening for a proof of this sample. Refuse one that is missing, needless, or for another record."""
    if described is None and source is not None:
        raise BadInput(
            "this circuit's proofs show no commitment.", "Leave out --opening, or compile with --commit."
        )
    if described is None:
        return None
    if source is None:
        advice = "Give the file that `onnxsurgeon commit` wrote with --opening."
        raise BadInput("this circuit's proofs show a commitment, so they need its opening.", advice)
    if (
        isinstance(source, str | Path)
        and re.fullmatch("[0-9a-f]{64}", str(source))
        and not Path(source).exists()
    ):
        raise BadInput(
            "--opening takes a file, and not the commitment.", "Name the file that `commit` wrote."
        )
    opening = read(source, Opening)
    if not commitments.opens(opening, described.layout, record.integers(_fields(described), sample)):
        raise BadInput(
            "the opening is not one of this record.",
            "Check --data and --sample. Every value must be as it was for `commit`, and the key that was used "
            "there must read the same columns.",
        )
    return opening


def _fields(described: RecordKey) -> list[record.Field]:
    """Restore the fields. The key may be hostile, so they must have the layout that its proofs are checked by."""
    try:
        fields = [record.Field(_input(x), ports.encoding(x.port), x.lane_bits) for x in described.inputs]
        for field in fields:
            record.category_codes(field.input.names)
        if record.layout(fields) == described.layout and record.is_named_alike(fields):
            return fields
    except ValueError:
        pass
    raise BadInput("the key's description of its record is damaged.", "Get the key again.")


def _input(x: RecordInput) -> Input:
    kind = DataType.from_numpy(np.dtype(x.port.type))
    return Input(
        x.port.name,
        kind,
        tuple(x.port.shape),
        Role(x.role),
        x.limit,
        x.shown,
        tuple(x.port.names),
        may_be_missing=x.may_be_missing,
        columns=tuple(x.columns),
        is_batched=x.is_batched,
    )
