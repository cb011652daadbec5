"""A file that is no well-formed key or proof is rejected, and the digest covers what a key says."""

import json

import numpy as np
import pytest
from circuits import rows
from forgeries import for_key, rejection, with_part
from helpers import ROOT, model

import onnxsurgeon
from onnxsurgeon import limits
from onnxsurgeon.proving.folder import CircuitFolder
from onnxsurgeon.proving.formats import FORMAT_VERSION, Key, read
from onnxsurgeon.proving.ports import decoded

pytestmark = pytest.mark.xdist_group("proofs")


@pytest.mark.parametrize(
    "content",
    [b"", b"[]", b"\xff\xfe{}", b'{"format_version": 1}', b'{"format_version": "1"}', b"[" * 10**6],
    ids=lambda content: repr(content[:24]),
)
def test_a_file_that_is_no_proof_or_key_is_rejected(content, proof, key):
    assert "damaged" in rejection(content, key)
    assert "damaged" in rejection(proof, content)


def test_readable_values_that_nothing_binds_cannot_be_added(proof, key):
    assert "unknown field" in rejection(proof | {"outputs": {"logits": [[9, 0, 0]]}}, key)
    assert "unknown field" in rejection(with_part(proof, pretty_public_inputs={}), key)


def test_a_later_format_and_a_file_past_the_limit_are_named(proof, key, tmp_path):
    assert "Upgrade" in rejection(proof | {"format_version": FORMAT_VERSION + 1}, key)
    with (tmp_path / "proof.json").open("wb") as file:
        file.truncate(limits.PROOF_BYTES + 1)
    assert "larger than the limit" in rejection(tmp_path / "proof.json", key)


@pytest.mark.parametrize(
    "change",
    [{"labels": ["dog", "cat", "eel"]}, {"name": "risk"}, {"scale": [1.0], "zero": [0], "scale_shape": []}],
)
def test_the_digest_names_labels_and_scales(change, proof, key):
    edited = key | {"outputs": [key["outputs"][0] | change]}
    assert "another key" in rejection(proof, edited)
    assert read(edited, Key).digest != onnxsurgeon.verify(proof, key, True).model
    assert "weights" in rejection(for_key(proof, edited), edited)  # their proof is bound to the digest


@pytest.mark.parametrize(("version", "cause"), [(1, "ezkl"), (2, "weights")])
def test_a_damaged_key_is_rejected_and_crashes_nothing(version, cause, proof, key):
    """A proof of version 2 is bound to its key's digest, so only one of version 1 gets as far as ezkl with another."""
    if version == 1:
        stored = ROOT / "tests" / "released" / "0.2.1" / "one-part"
        proof, key = (json.loads((stored / x).read_text()) for x in ("proof.json", "circuit/verifier.key"))

    def with_settings(**arguments):
        settings = json.loads(key["shapes"][0]["settings"])
        settings["run_args"] |= arguments
        return {"shapes": [key["shapes"][0] | {"settings": json.dumps(settings)}]}

    for change in (
        {"shapes": [key["shapes"][0] | {"key": key["shapes"][0]["key"][:400]}]},
        with_settings(logrows=26),
    ):
        assert cause in rejection(for_key(proof, key | change), key | change)
    for change in (
        {"shapes": []},
        {"parts": []},
        {"srs_points": key["srs_points"][:100]},
        {"srs_points": key["srs_points"][:8] + "A" * 680},
        {"outputs": [key["outputs"][0] | {"shape": [1, 4]}]},
        {"shapes": [key["shapes"][0] | {"settings": "{}"}]},
        with_settings(logrows=60),
        with_settings(num_inner_cols=0),
        with_settings(input_visibility="Private"),
    ):
        assert "damaged" in rejection(proof, key | change)


def test_public_inputs_that_differ_for_the_circuit_are_printed_apart():
    comparing = model("(float16[2] x) => (y) { a, b = Split<num_outputs = 2>(x) y = Greater(a, b) }")
    public = onnxsurgeon.compile(comparing, data=rows(32, 2), public_input=True)
    (port,) = CircuitFolder.open(public.path).manifest.public_inputs
    one = np.rint(1 / np.array(port.scale)).astype(int) + port.zero
    assert len(set(decoded([port], one + np.array([0, 1]))["x"])) == 2
