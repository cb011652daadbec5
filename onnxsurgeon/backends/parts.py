"""ezkl on one part of an integer circuit. Call these in a child process.

Secrets reach ezkl as text or through files without a name, so that not even a kill leaves one behind.
"""

import json
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from onnxsurgeon.backends import prover

ARGUMENTS = {
    "input_scale": 0,  # so that ezkl never divides
    "param_scale": 0,
    "input_visibility": "polycommit",
    "ignore_range_check_inputs_outputs": True,  # the part's own lookups bound them
    "disable_freivalds": True,  # which does not bind a product's result; see docs/backends.md
}
Columns = Sequence[Sequence[str]]  # of field elements, each as 64 hex digits, the lowest byte first


def compile_part(
    model: Path, settings: Path, compiled: Path, arguments: dict[str, int], slots: int, lookups: int
) -> None:
    """Fails unless ezkl lays out the gates that were checked, and nothing else."""
    import ezkl

    content = prover.make_settings(model, settings, ARGUMENTS | arguments)
    # It counts a slot for each input, which a committed one does not take.
    counted = content["total_assignments"] - sum(content["module_sizes"]["polycommit"])
    foreign = content["required_lookups"], content["required_range_checks"], content["num_shuffles"]
    if any(foreign) or content["einsum_params"]["total_einsum_col_size"]:
        raise RuntimeError("it uses gates that the part does not have")
    if content["num_dynamic_lookups"] != lookups or counted > slots:
        raise RuntimeError(
            f"it has {content['num_dynamic_lookups']} lookups and {counted} slots, not {lookups} and {slots}"
        )
    content |= {
        "total_assignments": slots,
        "num_rows": -(-slots // arguments["num_inner_cols"]),
    }
    content["einsum_params"][
        "equations"
    ] = []  # only Freivalds' columns go by them, and they are in hash order
    settings.write_text(json.dumps(content))
    ezkl.compile_circuit(str(model), str(compiled), str(settings))


def commitments(model: bytes, columns: Columns, key: Path, settings: Path, srs: Path) -> list[bytes]:
    """As they stand at the start of a proof. The model takes just those columns.

    ezkl's `kzg_commit` needs no model, but is wrong for an SRS with more rows than the circuit.
    """
    import ezkl

    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model.onnx")).write_bytes(model)
        ezkl.compile_circuit(str(path), compiled := f"{folder}/compiled", str(settings))
        witness = ezkl.gen_witness(json.dumps({"input_data": columns}), compiled, None, str(key), str(srs))
    points = witness["processed_inputs"]["polycommit"]
    return [bytes.fromhex(point.x)[::-1] + bytes.fromhex(point.y)[::-1] for (point,) in points]


def outputs(compiled: Path, columns: Columns, mock: bool = False) -> list[str]:
    """A witness alone does not show that the constraints hold; `mock` does."""
    with _nameless_file() as witness:
        content = _witness(compiled, columns, witness if mock else None)
        if mock:
            prover.run("mock", witness, str(compiled))
    return list(content["outputs"][0])


def prove(compiled: Path, columns: Columns, proving_key: Path, srs: Path) -> tuple[list[str], bytes]:
    """The public values and the proof."""
    import ezkl

    with _nameless_file() as witness, _nameless_file() as written:
        _witness(compiled, columns, witness)
        ezkl.prove(witness, str(compiled), str(proving_key), written, str(srs))
        proof = json.loads(Path(written).read_bytes())
    return proof["instances"][0], bytes(proof["proof"])


def first_rejected(srs: bytes, parts: Iterable[tuple[str, bytes, bytes]]) -> tuple[int, str] | None:
    """Of parts given as settings, verifying key and proof file: the first that ezkl does not verify, and why."""
    import ezkl

    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, name) for name in ("proof", "settings", "key", "srs")]
        for number, (settings, key, proof) in enumerate(parts):
            for path, content in zip(paths, (proof, settings.encode(), key, srs)):
                path.write_bytes(content)
            try:
                if ezkl.verify(*map(str, paths), True) is not True:
                    return number, "it returned False"
            except RuntimeError as error:
                return number, str(error)
    return None


def _witness(compiled: Path, columns: Columns, output: str | None) -> Any:
    import ezkl

    no_srs = str(compiled / "none")  # with one, it would work out commitments that nobody reads
    return ezkl.gen_witness(json.dumps({"input_data": columns}), str(compiled), output, None, no_srs)


@contextmanager
def _nameless_file() -> Iterator[str]:
    with tempfile.TemporaryFile() as file:
        yield f"/dev/fd/{file.fileno()}"
