"""Has ezkl compile, commit to and prove one part of an integer circuit. Call these functions in a child process.

Secrets reach ezkl as text or through files without a name, so that not even a kill leaves one on the disk.
"""

import json
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any, Protocol

from onnxsurgeon.backends import prover

ARGUMENTS = {
    "input_scale": 0,  # so that ezkl never divides
    "param_scale": 0,
    "input_visibility": "polycommit",
    "ignore_range_check_inputs_outputs": True,  # the part's own lookups bound them
    "disable_freivalds": True,  # which does not bind a product's result; see docs/design.md
}
# The most rows that ezkl can count. It allocates none of them to make settings.
ONE_LONG_COLUMN = {"logrows": 31, "num_inner_cols": 1}
Columns = Sequence[Sequence[str]]  # of field elements, each as 64 hex digits, the lowest byte first


class Planned(Protocol):
    """The fields of the compiler's `Layout` that ezkl's settings must follow."""

    logrows: int
    inner_columns: int
    slots: int
    lookups: int


def compile_part(model: Path, settings: Path, compiled: Path, plan: Planned, unpadded_slots: int) -> None:
    """Write a part's settings and compiled circuit, if ezkl lays out exactly the gates that were checked.

    A gate that ezkl dropped would leave a prover a choice, and a gate of another kind was never checked.

    ezkl's count for the planned layout cannot show that. It includes padding, which can take the place of a missing gate,
    and it varies from run to run, because ezkl's threads race over where a reduction wraps into the next column. So the
    gates are counted first in a single column that is too long to wrap, where nothing is padded or repeated.
    """
    import ezkl

    counted = _slots(prover.make_settings(model, settings, ARGUMENTS | ONE_LONG_COLUMN))
    if counted != unpadded_slots:
        raise RuntimeError(
            f"it lays out {counted} slots, where the gates that were checked take {unpadded_slots}"
        )
    sizes = {"logrows": plan.logrows, "num_inner_cols": plan.inner_columns}
    content = prover.make_settings(model, settings, ARGUMENTS | sizes)
    foreign = content["required_lookups"], content["required_range_checks"], content["num_shuffles"]
    if any(foreign) or content["einsum_params"]["total_einsum_col_size"]:
        raise RuntimeError("it uses gates that the part does not have")
    if (lookups := content["num_dynamic_lookups"]) != plan.lookups:
        raise RuntimeError(f"it has {lookups} lookups, for {plan}")
    # The planned slots replace ezkl's varying count. If they were too few, ezkl would fail to make the keys.
    content |= {"total_assignments": plan.slots, "num_rows": -(-plan.slots // plan.inner_columns)}
    # Only Freivalds' columns go by the equations, and they come in hash order.
    content["einsum_params"]["equations"] = []
    settings.write_text(json.dumps(content))
    ezkl.compile_circuit(str(model), str(compiled), str(settings))


def commitments(model: bytes, columns: Columns, key: Path, settings: Path, srs: Path) -> list[bytes]:
    """Return the KZG commitment of each column, in the bytes with which a proof begins.

    `model` is an ONNX file that takes just those columns. ezkl's `kzg_commit` needs no model, but is wrong for
    an SRS with more rows than the circuit.
    """
    import ezkl

    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model.onnx")).write_bytes(model)
        ezkl.compile_circuit(str(path), compiled := f"{folder}/compiled", str(settings))
        witness = ezkl.gen_witness(json.dumps({"input_data": columns}), compiled, None, str(key), str(srs))
    points = witness["processed_inputs"]["polycommit"]
    return [bytes.fromhex(point.x)[::-1] + bytes.fromhex(point.y)[::-1] for (point,) in points]


def outputs(compiled: Path, columns: Columns, mock: bool = False) -> list[str]:
    """Compute a witness and return its public values. Only with `mock` is it checked against the constraints."""
    import ezkl

    no_srs = str(compiled / "none")  # with one, it would work out commitments that nobody reads
    with tempfile.TemporaryFile() as witness:
        path = _from_start(witness) if mock else None
        content = ezkl.gen_witness(json.dumps({"input_data": columns}), str(compiled), path, None, no_srs)
        if mock:
            prover.run("mock", _from_start(witness), str(compiled))
    return list(content["outputs"][0])


def prove(compiled: Path, columns: Columns, public: Sequence[str], proving_key: Path, srs: Path) -> bytes:
    """Prove that these columns give these public values. If they do not, the proof will not verify.

    ezkl's witness file holds only the inputs and the outputs, and `prove` computes every cell again. So the file is
    written here, which spares `gen_witness` from laying the whole part out.
    """
    import ezkl

    unused = dict.fromkeys(["max_lookup_inputs", "min_lookup_inputs", "max_range_size"], 0)
    content = {"inputs": columns, "outputs": [public], "version": ezkl.__version__, **unused}
    with tempfile.TemporaryFile() as witness, tempfile.TemporaryFile() as written:
        Path(_from_start(witness)).write_text(json.dumps(content))
        ezkl.prove(_from_start(witness), str(compiled), str(proving_key), _from_start(written), str(srs))
        return bytes(json.loads(Path(_from_start(written)).read_bytes())["proof"])


def _slots(settings: dict[str, Any]) -> int:
    """Return the slots of the gates. ezkl also counts one for each input element, which a committed input does
    not take.
    """
    return int(settings["total_assignments"] - sum(settings["module_sizes"]["polycommit"]))


def _from_start(file: IO[bytes]) -> str:
    """Return a path by which a file without a name can be opened once, at its start.

    On macOS, opening that path duplicates the descriptor, and so goes on where the last reader or writer stopped.
    """
    os.lseek(file.fileno(), 0, os.SEEK_SET)
    return f"/dev/fd/{file.fileno()}"
