"""A proof with a context, a commitment, a revealed label and public columns, in the contracts and in the example."""

import json
import os
import shutil

import chain
import msgspec
import pytest
from chain import arguments
from helpers import ROOT, refusal

import onnxsurgeon
from onnxsurgeon import Rejected
from onnxsurgeon.field import FIELD
from onnxsurgeon.proving import blinding
from onnxsurgeon.proving.ceremony import BASE_FIELD
from onnxsurgeon.proving.commitments import context_hash
from onnxsurgeon.proving.formats import Key, Proof, WeightsProof, read

pytestmark = [
    pytest.mark.xdist_group("loan-desk"),
    pytest.mark.skipif(not shutil.which("npm") and not os.environ.get("CI"), reason="solc comes from npm"),
]
LOANS = ROOT / "examples" / "loans"
DECLINED, APPROVED = 0, 1  # rows of test.csv; the second has no years_employed
BUREAU, BORROWER, THIEF = ("0x" + byte * 20 for byte in ("b0", "0a", "ee"))
REQUEST = 70


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("desk")


@pytest.fixture(scope="module")
def circuit(home):
    statement = {"reveal": "label", "public": ["years_employed", "home"], "commit": True}
    compiled = onnxsurgeon.compile(
        LOANS / "model.onnx", home / "circuit", LOANS / "train.csv", label="decision", **statement
    )
    compiled.setup(trial_srs=True)
    return compiled


@pytest.fixture(scope="module")
def key(circuit):
    return read(circuit.key_path, Key)


@pytest.fixture(scope="module")
def contracts(circuit, home):
    circuit.solidity(home)
    shutil.copy(ROOT / "examples" / "contracts" / "LoanDesk.sol", home)
    return chain.compiled(home)


@pytest.fixture
def model(contracts):
    return chain.Contract(contracts)


@pytest.fixture
def desk(model):
    """Each test has a fresh chain, on which the desk gets the same address."""
    return desk_for(model)


def desk_for(model):
    return chain.Contract(model.contracts, "LoanDesk", model.address, BUREAU, beside=model)


def proved(circuit, contracts, row, calldata=None):
    """A proof for the borrower's request, and the bureau's commitment."""
    committed = onnxsurgeon.commit(circuit.key_path, LOANS / "test.csv", sample=row, label="decision")
    (context,) = desk_for(chain.Contract(contracts)).call("context", REQUEST, BORROWER)
    proof = circuit.prove(
        LOANS / "test.csv", sample=row, context=context, opening=committed.opening, calldata=calldata
    )
    return proof, bytes.fromhex(committed.commitment)


@pytest.fixture(scope="module")
def approval(circuit, contracts, home):
    return proved(circuit, contracts, APPROVED, home / "call.hex")


@pytest.fixture(scope="module")
def denial(circuit, contracts):
    return proved(circuit, contracts, DECLINED)


def reason(model, content, instances, context):
    return refusal(chain.Reverted, model.call, "verifyInContext", content, instances, context)


def claim(desk, proof, request=REQUEST, sender=BORROWER):
    return desk.call("claim", request, *arguments(proof), sender=sender)


def test_the_calldata_gives_the_label_the_columns_and_the_commitment(model, approval, home):
    proof, commitment = approval
    outputs, inputs, shown = model.verify(home / "call.hex")
    assert model.gas < 1_500_000
    assert (list(outputs), outputs["label"]["labels"], shown) == (["label"], ["approve"], commitment)
    assert inputs["home"]["labels"] == ["own"]
    missing = inputs["years_employed"]
    assert (missing["integers"], missing["values"]) == ([2**32], [])
    call = model.calldata("verifyInContext", *arguments(proof), *model.call("contextHash", proof["context"]))
    assert (home / "call.hex").read_text() == f"0x{call.hex()}\n"


def test_a_public_number_has_its_value(model, denial):
    _, inputs, _ = model.call("verifyInContext", *arguments(denial[0]), context_hash(denial[0]["context"]))
    assert {x["name"]: x["values"] for x in inputs}["years_employed"] == [17 * 10**18]


def test_a_proof_holds_for_its_own_context_alone(model, key, approval):
    (content, instances), own = arguments(approval[0]), context_hash(approval[0]["context"])
    assert refusal(chain.Reverted, model.call, "verify", content, instances) == "WrongContext"
    for other, error in ((0, "WrongWeights"), (own ^ 1, "WrongWeights"), (own + FIELD, "WrongContext")):
        assert reason(model, content, instances, other) == "WrongContext"
        edited = [other if at == key.parts[0].zeros else x for at, x in enumerate(instances)]
        assert reason(model, content, edited, other) == error


def test_an_edited_digest_label_or_column_is_rejected(model, key, approval):
    (content, instances), context = arguments(approval[0]), context_hash(approval[0]["context"])

    def with_value(at, value):
        return reason(model, content, [*instances[:at], value, *instances[at + 1 :]], context)

    assert key.parts[0].digests
    for at in range(key.parts[0].zeros + 1, len(instances)):
        assert with_value(at, instances[at] ^ 1) == "InvalidProof"
        assert with_value(at, instances[at] + FIELD) == "ImpossibleValue"


def edited_schnorr_proofs(weights, another):
    x, y = int.from_bytes(weights.nonce[:32]), int.from_bytes(weights.nonce[32:])
    for point in ((x, BASE_FIELD - y), (x + BASE_FIELD, y), (x, y + BASE_FIELD), (x, y ^ 1), (0, 0), (1, 2)):
        yield WeightsProof(b"".join(own.to_bytes(32) for own in point), weights.responses)
    for at, response in enumerate(map(int.from_bytes, weights.responses)):
        for other in ((response + 1) % FIELD, response + FIELD):
            responses = [*weights.responses[:at], other.to_bytes(32), *weights.responses[at + 1 :]]
            yield WeightsProof(weights.nonce, responses)
    yield another


def test_both_verifiers_reject_an_edited_or_borrowed_schnorr_proof(model, circuit, approval, denial):
    proof, context = approval[0], context_hash(approval[0]["context"])
    for weights in edited_schnorr_proofs(read(proof, Proof).weights, read(denial[0], Proof).weights):
        edited = proof | {"weights": json.loads(msgspec.json.encode(weights))}
        assert reason(model, *arguments(edited), context) == "WrongWeights"
        assert "weights" in refusal(Rejected, onnxsurgeon.verify, edited, circuit.key_path, trial_srs=True)


def test_a_schnorr_proof_that_holds_lends_nothing_to_the_rest(model, key, approval, monkeypatch):
    """Anyone can make one for the key's own commitments. Its masks may not be 0, as the nonce is then the identity."""
    (content, instances), context = arguments(approval[0]), context_hash(approval[0]["context"])
    points = key.parts[0].constants

    def with_the_keys_commitments():
        weights = blinding.prove(key, context, points, [[0] * len(key.salt_bases)] * len(points))
        schnorr = weights.nonce + b"".join(weights.responses)
        return b"".join(points) + content[64 * len(points) : -len(schnorr)] + schnorr

    assert reason(model, with_the_keys_commitments(), instances, context) == "InvalidProof"
    monkeypatch.setattr(blinding.secrets, "randbelow", lambda _: 0)
    assert reason(model, with_the_keys_commitments(), instances, context) == "WrongWeights"


def test_the_desk_grants_a_request_once_and_only_to_its_borrower(model, desk, approval):
    proof, commitment = approval
    assert proof["context"] == f"request 70 by {BORROWER} at {desk.address} on chain 1"
    another = desk_for(model)
    for contract, request in ((desk, REQUEST), (desk, REQUEST + 1), (another, REQUEST)):
        contract.call("vouch", request, commitment, sender=BUREAU)
    assert refusal(chain.Reverted, claim, desk, proof, sender=THIEF) == "WrongContext"
    assert refusal(chain.Reverted, claim, desk, proof, REQUEST + 1) == "WrongContext"
    assert refusal(chain.Reverted, claim, another, proof) == "WrongContext"
    claim(desk, proof)
    assert desk.gas < 1_500_000 and desk.call("borrowers", REQUEST) == [BORROWER]
    assert refusal(chain.Reverted, claim, desk, proof) == "AlreadyGranted"


def test_the_desk_demands_the_bureaus_record_and_an_approval(desk, approval, denial):
    assert refusal(chain.Reverted, desk.call, "vouch", REQUEST, approval[1], sender=THIEF) == "NotTheBureau"
    assert refusal(chain.Reverted, claim, desk, approval[0]) == "UnknownRequest"
    desk.call("vouch", REQUEST, denial[1], sender=BUREAU)
    assert refusal(chain.Reverted, claim, desk, approval[0]) == "WrongRecord"
    assert refusal(chain.Reverted, claim, desk, denial[0]) == "NotApproved"
