"""The contracts of `solidity`, compiled by solc and run in an EVM, with real proofs."""

import json
import os
import re
import shutil
from fractions import Fraction

import chain
import numpy as np
import pytest
from chain import arguments
from circuits import SMALL_MEMORY, classifier, rows, tagger, tokens
from helpers import ROOT, cli, refusal, saved
from msgspec.structs import replace
from onnx import TensorProto, helper

import onnxsurgeon
from onnxsurgeon import BadInput, CannotFix
from onnxsurgeon.encoding import LIMIT
from onnxsurgeon.field import FIELD
from onnxsurgeon.proving import calldata, one_part, ports, solidity
from onnxsurgeon.proving.ceremony import PUBLIC_POINTS
from onnxsurgeon.proving.formats import Key, Port, Proof, read
from onnxsurgeon.proving.solidity import EZKLS, OURS, contracts

pytestmark = [
    pytest.mark.xdist_group("solidity"),
    pytest.mark.skipif(not shutil.which("npm") and not os.environ.get("CI"), reason="solc comes from npm"),
]
X = rows(1, seed=7)
SCHNORR_BYTES = 64 + 5 * 32
NAME = 'logits", hex"", instances); } /* \n */ // ${digest} \\'
LABELS = ['"); selfdestruct(payable(msg.sender)); //', "*/ contract\r\n\0\\x22", "é\u202e猫\u2028🐈"]


def labelling(mirrored=False):
    """Mirrored, it has other weights and the same gates."""
    proto = classifier()
    last = proto.graph.initializer[2]
    last.raw_data = np.frombuffer(last.raw_data, "f").reshape(8, 3)[:, :: -1 if mirrored else 1].tobytes()
    proto.graph.node[-1].output[0] = proto.graph.output[0].name = NAME
    proto.graph.node.append(helper.make_node("ArgMax", [NAME], ["return"], axis=1, keepdims=0))
    proto.graph.output.append(helper.make_tensor_value_info("return", TensorProto.INT64, [1]))
    return proto


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("solidity")


@pytest.fixture(scope="module")
def circuit(home):
    (home / "config.json").write_text(json.dumps({"id2label": dict(enumerate(LABELS))}))
    compiled = onnxsurgeon.compile(saved(labelling(), home), home / "circuit", rows(32), public_input=True)
    compiled.setup(trial_srs=True)
    return compiled


@pytest.fixture(scope="module")
def key(circuit):
    return read(circuit.key_path, Key)


@pytest.fixture(scope="module")
def proof(circuit, home):
    np.savez(home / "x.npz", x=X)
    cli("prove", "circuit", "--data", "x.npz", "-o", "proof.json", "--calldata", "call.hex", cwd=home)
    return json.loads((home / "proof.json").read_text())


@pytest.fixture(scope="module")
def printed(circuit, home):
    """With no program on the path, so without solc."""
    return cli("solidity", circuit.path, "-o", home / "plain", env=os.environ | {"PATH": ""})


@pytest.fixture(scope="module")
def plain(printed, home):
    return chain.deployed(home / "plain")


@pytest.fixture(scope="module")
def reusable(key, home):
    contracts(key, reusable=True).write(home / "reusable")
    return chain.deployed(home / "reusable")


@pytest.fixture(params=["plain", "reusable"])
def contract(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def forged(circuit, key):
    other = onnxsurgeon.compile(labelling(mirrored=True), data=rows(32), public_input=True)
    assert read(other.setup(srs=next(circuit.path.glob("keys/*.srs"))), Key).templates == key.templates
    return other.prove(X)


def reason(contract, proof, instances):
    return refusal(chain.Reverted, contract.call, "verify", proof, instances)


def test_an_honest_proof_gives_what_verify_gives_and_a_models_text_stays_text(contract, circuit, proof, home):
    shown = onnxsurgeon.verify(proof, circuit.key_path, trial_srs=True)
    outputs, inputs = contract.verify(home / "call.hex")
    assert contract.gas < 1_200_000
    assert (list(outputs), list(inputs)) == ([NAME, "return"], ["x"])
    for name, values in (shown | shown.inputs).items():
        tensor = (outputs | inputs)[name]
        assert tensor["shape"] == list(values.shape)
        np.testing.assert_allclose(chain.numbers(tensor), values.ravel(), rtol=1e-7)
    assert outputs[NAME]["labels"] == shown.labels[NAME] == [LABELS[outputs["return"]["integers"][0]]]
    assert contract.call("MODEL") == [bytes.fromhex(shown.model)]


def test_the_calldata_is_the_abis_encoding(plain, proof, home):
    assert (home / "call.hex").read_text() == f"0x{plain.calldata('verify', *arguments(proof)).hex()}\n"


def test_an_altered_public_value_is_rejected(contract, key, proof):
    content, instances = arguments(proof)

    def with_value(at, value):
        return reason(contract, content, [*instances[:at], value, *instances[at + 1 :]])

    assert key.parts[0].zeros
    for at, value in enumerate(instances):
        if at == key.parts[0].zeros:
            assert with_value(at, 1) == with_value(at, FIELD) == "WrongContext"
            continue
        is_zero = at < key.parts[0].zeros
        assert with_value(at, (value + 1) % FIELD) == ("ImpossibleValue" if is_zero else "InvalidProof")
        for other in (value + FIELD, FIELD, LIMIT, FIELD - LIMIT, 2**256 - 1):
            assert with_value(at, other) == "ImpossibleValue"
    for other in (instances[:-1], [*instances, 0], []):
        assert reason(contract, content, other) == "WrongLength"


def test_an_altered_proof_is_rejected(contract, key, proof):
    content, instances = arguments(proof)
    for at in range(17, len(content), 32):
        altered = content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]
        is_weight = not 64 * len(key.parts[0].constants) <= at < len(content) - SCHNORR_BYTES
        assert reason(contract, altered, instances) == ("WrongWeights" if is_weight else "InvalidProof")
    for other in (b"", content[:63], content[:-32], content[:-SCHNORR_BYTES], content + bytes(32)):
        assert reason(contract, other, instances) == "WrongLength"


def test_calldata_that_is_cut_is_rejected(contract, proof):
    whole = contract.calldata("verify", *arguments(proof))
    for length in (0, 3, 4, 68, 500, len(whole) - 32, len(whole) - 1):
        refusal(chain.Reverted, contract.verify, whole[:length])


def test_ezkls_verifier_never_sees_the_callers_encoding(contract, proof):
    """It hashes the proof where the offset points, and reads it at a fixed place: here, from the filler."""
    whole = contract.calldata("verify", *arguments(proof))
    offsets = b"".join((int.from_bytes(whole[at : at + 32]) + 64).to_bytes(32) for at in (4, 36))
    assert contract.verify(whole[:4] + offsets + b"\1" * 64 + whole[68:]) == contract.verify(whole)


def test_a_proof_of_other_weights_passes_ezkls_verifier_and_not_ours(contract, plain, key, forged, proof):
    content, instances = arguments(forged)
    ezkls, honest = content[:-SCHNORR_BYTES], arguments(proof)[0]
    assert chain.Contract(plain.contracts, "Halo2Verifier").call("verifyProof", ezkls, instances) == [True]
    # The first has a Schnorr proof that holds for its own key, and the second has that of an honest proof.
    for borrowed in (content, ezkls + honest[-SCHNORR_BYTES:]):
        assert reason(contract, borrowed, instances) == "WrongWeights"
    length = 64 * len(key.parts[0].constants)
    spliced = honest[:length] + ezkls[length:] + honest[-SCHNORR_BYTES:]
    assert reason(contract, spliced, instances) == "InvalidProof"


def test_a_proof_without_a_context_or_a_commitment_has_zero_for_each(contract, proof):
    shown = contract.call("verify", *arguments(proof))
    assert contract.call("verifyInContext", *arguments(proof), 0) == [*shown, bytes(32)]
    assert refusal(chain.Reverted, contract.call, "verifyInContext", *arguments(proof), 1) == "WrongContext"


def test_a_key_of_version_1_gets_a_contract_that_takes_its_proofs(tmp_path):
    stored = ROOT / "tests" / "released" / "0.2.1" / "one-part"
    contracts(old := read(stored / "circuit" / "verifier.key", Key)).write(tmp_path)
    contract, path = chain.deployed(tmp_path), stored / "proof.json"
    outputs, _ = contract.verify(calldata.encoded(read(path, Proof), old))
    expected = json.loads((stored / "verify.json").read_text())["outputs"]["logits"]
    np.testing.assert_allclose(chain.numbers(outputs["logits"]), np.ravel(expected))
    content, instances = arguments(json.loads(path.read_text()))
    assert reason(contract, bytes(64) + content[64:], instances) == "WrongWeights"
    assert refusal(chain.Reverted, contract.call, "verifyInContext", content, instances, 1) == "WrongContext"


def test_nobody_can_name_another_verifier(contract):
    entries = [x for x in contract.contracts["ModelVerifier"]["abi"] if x["type"] != "error"]
    assert {x["stateMutability"] for x in entries if x["type"] != "constructor"} == {"view", "pure"}
    assert {y["type"] for x in entries for y in x["inputs"]} == {"bytes", "uint256[]", "uint256", "string"}
    assert not any(x["inputs"] for x in entries if x["type"] == "constructor")


def test_a_trial_srs_is_marked(printed, plain, key, home):
    assert "trial SRS" in printed.stderr and key.digest in printed.stdout
    assert plain.call("TRIAL_SRS") == [True] and "FOR TRIALS ONLY" in (home / "plain" / OURS).read_text()
    public = contracts(replace(key, srs="public", srs_points=PUBLIC_POINTS))
    assert "TRIAL_SRS = false" in public.sources[OURS] and "FOR TRIALS" not in public.sources[OURS]
    assert public.warnings == []


def test_the_estimates_of_code_are_close(plain, reusable, key):
    for contract, written in ((plain, contracts(key)), (reusable, contracts(key, reusable=True))):
        real = dict(contract.code_bytes)
        assert 0 <= written.code_bytes[OURS] - real.pop("ModelVerifier") < 1000
        assert [*real.values()] == [pytest.approx(written.code_bytes[EZKLS], rel=solidity.MARGIN - 1)]


def test_the_reusable_verifier_stands_in_for_one_that_is_too_large(plain, key, monkeypatch):
    assert "Halo2VerifierReusable" not in plain.code_bytes
    monkeypatch.setattr(solidity, "CODE_LIMIT", plain.code_bytes["Halo2Verifier"] - 1)
    assert "contract Halo2VerifierReusable" in (written := contracts(key)).sources[EZKLS]
    assert "experimental" in written.warnings[-1]
    monkeypatch.setattr(solidity, "CODE_LIMIT", 1000)
    monkeypatch.setattr(solidity, "CREATION_LIMIT", 2000)
    *_, data, whole = contracts(key).warnings
    assert "the circuit's data" in data and "the whole deployment" in whole


def test_a_contract_too_large_to_deploy_is_warned_of(key, tmp_path):
    wordy = replace(key.outputs[0], labels=[letter * 7000 for letter in "abc"])
    written = contracts(replace(key, outputs=[wordy, *key.outputs[1:]]))
    assert "Ethereum deploys at most 24,576" in written.warnings[-1]
    written.write(tmp_path)
    assert "SizeLimit" in refusal(RuntimeError, chain.deployed, tmp_path)


SCALES, ZEROS = [0.1, -(2.0**60)], [-5, 2**61]
OUTPUTS = [
    Port("huge", "float64", [], [], [1e300], [0]),
    Port("tiny", "float64", [1], [], [5e-324], [-(2**61)]),
    Port("", "bool", [1], [], [1.0], [0]),
    Port("class", "int64", [1], [], [1.0], [0], names=LABELS),
    Port("rows", "float64", [1, 2, 2], [2, 1], SCALES, ZEROS, ["first", "second"]),
]
ORDINALS = [Port(kind, kind, [1], [], [1.0], [0], ordered=True) for kind in ("float32", "float64")]


@pytest.fixture(scope="module")
def decoded(key, home):
    """The contract's decoding of any integers, for a key with every kind of port. It is made public for that."""
    contracts(replace(key, outputs=OUTPUTS, public_inputs=ORDINALS)).write(home / "decoder")
    path = home / "decoder" / OURS
    path.write_text(re.sub(r"(function _decoded\(.*\s+)private", r"\1public", path.read_text()))
    contract = chain.deployed(path.parent)

    def by_name(integers):
        return {
            x["name"]: x for side in contract.call("_decoded", [y % FIELD for y in integers]) for x in side
        }

    return by_name


def test_every_kind_of_port_is_decoded_exactly(decoded):
    integers = [5, -7, 1, 2, 1000, LIMIT - 1, 1 - LIMIT, 3, 0, -1]
    found = decoded(integers)
    assert [x for tensor in found.values() for x in tensor["integers"]] == integers

    def exact(name):
        return [(x["zero"], x["mantissa"] * Fraction(2) ** x["exponent"]) for x in found[name]["scales"]]

    assert exact("huge") == [(0, 1e300)] and found["huge"]["values"] == []
    assert exact("tiny") == [(-(2**61), 5e-324)] and found["tiny"]["values"] == [0]
    assert exact("rows") == list(zip(ZEROS, SCALES)) and found["rows"]["scaleShape"] == [1, 2, 1]
    values = [
        (x - ZEROS[at // 2]) * Fraction(SCALES[at // 2]) * 10**18 // 1 for at, x in enumerate(integers[4:8])
    ]
    assert found["rows"]["values"] == values
    assert found["rows"]["labels"] == [["first", "second"][b > a] for a, b in (values[:2], values[2:])]
    assert found["class"]["labels"] == [LABELS[integers[3]]]
    for index in (3, -1):
        assert refusal(chain.Reverted, decoded, [*integers[:3], index, *integers[4:]]) == "ImpossibleValue"


@pytest.mark.parametrize(
    "number",
    [0.0, 99.5, 0.1, 1e-18, 1e-45, 5e-324, 3.4028234e38, 2.0**195 - 2.0**146, 2.0**195, np.inf, np.nan],
)
@pytest.mark.parametrize("sign", [1, -1])
def test_an_ordinal_has_its_value_unless_it_is_missing_or_too_large(decoded, number, sign):
    with np.errstate(over="ignore"):
        integers = np.concatenate([ports.encoding(x).encode(np.array([sign * number])) for x in ORDINALS])
    found = decoded([0] * 8 + integers.tolist())
    for name, floats in ports.decoded(ORDINALS, integers).items():
        assert found[name]["values"] == [
            Fraction(x) * 10**18 // 1 for x in floats.tolist() if abs(x) < 2.0**195
        ]
        assert found[name]["scales"] == []


def test_several_parts_are_refused_with_a_memory_that_gives_one(tmp_path, monkeypatch):
    split = onnxsurgeon.compile(tagger(), tmp_path / "circuit", tokens(32), memory=SMALL_MEMORY)
    text = cli("solidity", split.path, "-o", tmp_path / "out", code=1).stderr
    assert f"has {split.forecast.parts} parts" in text and not (tmp_path / "out").exists()
    (memory,) = re.findall(r"--memory (\w+)", text)
    assert onnxsurgeon.compile(tagger(), data=tokens(32), memory=memory).forecast.parts == 1
    assert memory in refusal(CannotFix, split.prove, tokens(1), calldata=tmp_path / "call.hex")
    monkeypatch.setattr(one_part, "MOST_MEMORY", 10**8)
    assert "No --memory up to 100.0 MB" in refusal(CannotFix, split.solidity, tmp_path / "out")


def test_no_input_is_overwritten_and_a_missing_key_is_named(circuit, proof, home, tmp_path):
    data, output = home / "x.npz", tmp_path / "proof.json"
    for taken in (data, output, circuit.key_path):
        assert "--calldata would overwrite" in refusal(BadInput, circuit.prove, data, output, calldata=taken)
    assert "it is a file" in refusal(BadInput, circuit.solidity, data)
    assert not list(tmp_path.iterdir())
    bare = onnxsurgeon.compile(classifier(), data=rows(8))
    assert "onnxsurgeon setup" in refusal(BadInput, bare.solidity, tmp_path)
