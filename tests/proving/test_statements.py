"""A dishonest prover against each claim of a proof: its context, its record, its weights and its comparison."""

import base64
import json
from dataclasses import replace

import msgspec
import numpy as np
import pytest
from circuits import classifier, rows, tagger, tokens
from forgeries import rejection
from helpers import refusal, run

import onnxsurgeon
from onnxsurgeon import BadInput, Rejected
from onnxsurgeon.backends import parts as backend
from onnxsurgeon.backends.child import call
from onnxsurgeon.backends.verifier import first_rejected
from onnxsurgeon.compiler.ir.interpreter import encoded, interpret
from onnxsurgeon.field import FIELD, from_element, to_element
from onnxsurgeon.proving import blinding, tasks
from onnxsurgeon.proving.artifacts import TemplateFiles
from onnxsurgeon.proving.checkpoint import Checkpoint
from onnxsurgeon.proving.commitments import context_hash
from onnxsurgeon.proving.folder import CircuitFolder
from onnxsurgeon.proving.formats import Opening, Proof, read
from onnxsurgeon.proving.prover import Binding, Prover

pytestmark = pytest.mark.xdist_group("statements")
COMPARISON = "logits[1] < 0.25"
RECORD, OTHER_RECORD = rows(2, seed=7)[:, None]


@pytest.fixture(scope="module")
def circuit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("statements")
    compiled = onnxsurgeon.compile(
        classifier(), folder, rows(32), reveal=COMPARISON, public="x[2]", commit=True
    )
    compiled.setup(trial_srs=True)
    return compiled


@pytest.fixture(scope="module")
def key(circuit):
    return json.loads(circuit.key_path.read_text())


@pytest.fixture(scope="module")
def committed(key):
    return onnxsurgeon.commit(key, RECORD)


@pytest.fixture(scope="module")
def proofs(circuit, committed):
    return [circuit.prove(RECORD, context="request 17", opening=committed.opening) for _ in range(2)]


def verified(proof, key, **demands):
    return onnxsurgeon.verify(proof, key, trial_srs=True, **demands)


def unchecked_proof(folder, x, binding, proved_folder=None):
    """What a prover gets who skips every check of `prove`, and perhaps runs ezkl on other constants."""
    honest, dishonest = Prover(folder), Prover(proved_folder or folder)
    (trace,) = interpret(folder.program, [encoded(folder.program, [x])], honest.needed_tensors)
    (key, srs), checkpoint = honest.key_and_srs(), Checkpoint()
    list(dishonest.prove(trace, binding, srs, honest.workers(None, None), checkpoint))
    weights = honest._weights_proof(key, checkpoint, binding)
    proof = Proof(2, key.digest, list(checkpoint.parts.values()), binding.context, weights)
    return json.loads(msgspec.json.encode(proof))


def with_public_value(proof, at, change):
    (values,) = proof["parts"][0]["instances"]
    values = list(values)
    values[at] = to_element(change(from_element(bytes.fromhex(values[at])))).hex()
    return proof | {"parts": [proof["parts"][0] | {"instances": [values]}]}


def test_an_honest_proof_shows_all_of_it_and_nothing_else(proofs, key, committed):
    shown = verified(proofs[0], key, context="request 17", commitment="0x" + committed.commitment.upper())
    (logits,) = run(classifier(), x=RECORD)
    assert {name: y.tolist() for name, y in shown.items()} == {COMPARISON: [bool(logits[0, 1] < 0.25)]}
    assert {name: x.tolist() for name, x in shown.inputs.items()} == {"x[2]": [float(RECORD[0, 2])]}
    assert (shown.context, shown.commitment) == ("request 17", committed.commitment)
    (values,), part = proofs[0]["parts"][0]["instances"], key["parts"][0]
    assert len(values) == part["zeros"] + len(["context", "comparison", "column", "digest"])


def test_a_proof_holds_for_no_other_context(proofs, key):
    proof = proofs[0]
    assert "not for 'request 18'" in refusal(Rejected, verified, proof, key, context="request 18")
    assert "another context" in rejection(proof | {"context": "request 18"}, key)
    assert "another context" in rejection(proof | {"context": None}, key)
    moved = with_public_value(proof, key["parts"][0]["zeros"], lambda _: context_hash("request 18"))
    assert "weights" in rejection(moved | {"context": "request 18"}, key)
    assert "empty" in refusal(BadInput, verified, proof, key, context="")


def test_not_even_the_owner_of_the_salts_can_move_a_finished_proof_to_another_context(
    circuit, key, committed
):
    """The Schnorr proof is made anew here, so only ezkl's transcript stands in the way."""
    prover, opening = Prover(CircuitFolder.open(circuit.path)), read(committed.opening, Opening)
    program = prover._folder.program
    (trace,) = interpret(program, [encoded(program, [RECORD])], prover.needed_tensors)
    (parsed, srs), checkpoint, binding = prover.key_and_srs(), Checkpoint(), Binding("first", opening)
    list(prover.prove(trace, binding, srs, prover.workers(None, None), checkpoint))
    points, changes = prover._changes(parsed, checkpoint, binding)
    weights = blinding.prove(parsed, context_hash("second"), points, changes)
    forged = json.loads(
        msgspec.json.encode(Proof(2, parsed.digest, [checkpoint.parts[0]], "second", weights))
    )
    forged = with_public_value(forged, key["parts"][0]["zeros"], lambda _: context_hash("second"))
    assert "ezkl rejects" in rejection(forged, key)


def test_another_record_cannot_pass_under_the_commitment(circuit, proofs, key, committed):
    assert "not one of this record" in refusal(
        BadInput, circuit.prove, OTHER_RECORD, opening=committed.opening
    )
    nearly = np.nextafter(RECORD, np.float32(np.inf), where=np.arange(6) == 5, out=RECORD.copy())
    binding = Binding("request 17", read(committed.opening, Opening))
    forged = unchecked_proof(CircuitFolder.open(circuit.path), nearly, binding)
    assert "and not" in refusal(Rejected, verified, forged, key, commitment=committed.commitment)
    honest_digest = from_element(bytes.fromhex(proofs[0]["parts"][0]["instances"][0][-1]))
    assert "ezkl rejects" in rejection(with_public_value(forged, -1, lambda _: honest_digest), key)


def test_a_second_spelling_of_a_digest_is_rejected(proofs, key):
    part = proofs[0]["parts"][0]
    *others, digest = part["instances"][0]
    alias = (int.from_bytes(bytes.fromhex(digest), "little") + FIELD).to_bytes(32, "little").hex()
    assert "no circuit gives" in rejection(
        proofs[0] | {"parts": [part | {"instances": [[*others, alias]]}]}, key
    )


def test_other_weights_do_not_pass_behind_a_valid_link(circuit, key, committed):
    """One weight is off by 1. ezkl accepts that part, and the Schnorr proof is made with the true salts."""
    folder = CircuitFolder.open(circuit.path)
    (part,), (wiring,) = folder.parts, folder.wirings
    layer = next(gate for gate in wiring.gates if gate.kind == "add" and gate.lane_bits)
    constants = part.constants.copy()
    constants[np.searchsorted(wiring.cells_of("constant"), layer.operands[1].flat[0]), 0] ^= 1
    changed = replace(folder, parts=[msgspec.structs.replace(part, constants=constants)])
    forged = unchecked_proof(folder, RECORD, Binding(None, read(committed.opening, Opening)), changed)
    assert "does not have the weights" in rejection(forged, key)
    template = key["shapes"][0]
    files = template["settings"], base64.b64decode(template["key"]), json.dumps(forged["parts"][0]).encode()
    srs = base64.b64decode(key["srs_points"])
    assert call(first_rejected, srs, [files]) is None


def test_a_link_serves_no_other_proof(proofs, key):
    first, second = proofs
    assert "does not have the weights" in rejection(first | {"weights": second["weights"]}, key)
    assert "does not have the weights" in rejection(first | {"weights": None}, key)
    responses = first["weights"]["responses"]
    for changed in (responses[::-1], responses[:-1], [*responses, responses[0]]):
        forged = first | {"weights": first["weights"] | {"responses": changed}}
        assert "does not have the weights" in rejection(forged, key)
    assert "format version" in rejection(first | {"format_version": 1}, key)


def test_a_comparison_cannot_be_flipped(circuit, proofs, key):
    flipped = with_public_value(proofs[0], key["parts"][0]["zeros"] + 1, lambda bit: 1 - bit)
    assert "ezkl rejects" in rejection(flipped, key)

    # Nor does a witness with the other bit satisfy the gates.
    folder = CircuitFolder.open(circuit.path)
    prover, (wiring,) = Prover(folder), folder.wirings
    (trace,) = interpret(folder.program, [encoded(folder.program, [RECORD])], prover.needed_tensors)
    (artifacts,), (values,) = prover.artifacts_by_template(b""), prover.values(trace, Binding(), b"", [0])
    columns, compiled = (
        tasks._columns(artifacts, values, tasks._cells(artifacts, values)),
        TemplateFiles(prover.home, artifacts.name, b"").compiled,
    )
    call(backend.outputs, compiled, columns, mock=True)
    ((column, (row,)),) = (
        (at, np.flatnonzero(cells == wiring.published[0]))
        for at, cells in enumerate(wiring.columns)
        if wiring.published[0] in cells
    )
    columns[column][row] = to_element(1 - from_element(bytes.fromhex(columns[column][row]))).hex()
    with pytest.raises(onnxsurgeon.CannotFix):
        call(backend.outputs, compiled, columns, mock=True)


def words(proof):
    content = bytes(proof["parts"][0]["proof"])
    schnorr = [proof["weights"]["nonce"], *proof["weights"]["responses"]]
    content += b"".join(map(base64.b64decode, schnorr))
    return {content[at : at + 32] for at in range(0, len(content), 32)} - {bytes(32)}


def test_two_proofs_and_the_key_share_no_value_that_depends_on_the_weights(proofs, key):
    first, second = map(words, proofs)
    listed = b"".join(map(base64.b64decode, key["parts"][0]["constants"]))
    assert not {listed[at : at + 32] for at in range(0, len(listed), 32)} & (first | second)
    # Only a column that ezkl leaves empty has the same commitment twice, and that is no column of ours.
    opening = bytes(proofs[0]["parts"][0]["proof"])[
        : 64 * len(json.loads(key["shapes"][0]["settings"])["module_sizes"]["polycommit"])
    ]
    assert len(first & second) <= 2
    assert not any(word in opening for word in first & second)


def test_the_keys_salts_come_from_the_model_and_the_data(circuit):
    def seed(model, data):
        compiled = onnxsurgeon.compile(model, data=data, reveal=COMPARISON)
        return CircuitFolder.open(compiled.path).manifest.key_seed

    own = CircuitFolder.open(circuit.path).manifest.key_seed
    assert seed(classifier(), rows(32)) == own
    assert len({own, seed(classifier(), rows(33)), seed(classifier(seed=1), rows(32))}) == 3
    assert own not in circuit.key_path.read_text()


@pytest.mark.slow
def test_several_parts_keep_every_claim(tmp_path):
    circuit = onnxsurgeon.compile(tagger(), tmp_path, tokens(32), reveal="label", commit=True, memory="130MB")
    key = json.loads(circuit.setup(trial_srs=True).read_text())
    assert len(key["parts"]) >= 3
    made = onnxsurgeon.commit(key, tokens(1))
    first, second = (circuit.prove(tokens(1), context="both", opening=made.opening) for _ in range(2))
    assert verified(first, key, context="both", commitment=made.commitment)["label"].shape == (1, 4)
    for at in range(len(key["parts"])):
        parts = [*first["parts"][:at], second["parts"][at], *first["parts"][at + 1 :]]
        rejection(first | {"parts": parts}, key)
        rejection(second | {"parts": parts}, key)
