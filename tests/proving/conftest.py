"""A circuit of one part with its key and a real proof, made once for the tests in the xdist group "proofs"."""

import json

import pytest
from circuits import classifier, rows
from forgeries import X
from helpers import saved

import onnxsurgeon


@pytest.fixture(scope="session")
def circuit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("proofs")
    (folder / "config.json").write_text(json.dumps({"id2label": {"0": "cat", "1": "dog", "2": "eel"}}))
    compiled = onnxsurgeon.compile(saved(classifier(), folder), folder / "circuit", rows(32))
    compiled.setup(trial_srs=True)
    return compiled


@pytest.fixture(scope="session")
def proof(circuit):
    return circuit.prove(X)


@pytest.fixture
def key(circuit):
    return json.loads(circuit.key_path.read_text())
