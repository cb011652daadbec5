"""Gas and code size of the contracts of `solidity`, beside Ethereum's limits and the command's own estimates.

PYTHONPATH=tests/support python benchmarks/gas.py [NAME ...]
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import chain
import numpy as np
from circuits import classifier, rows, tagger, tokens
from example_models import path_of
from helpers import ROOT, normal

import onnxsurgeon
from onnxsurgeon.proving.solidity import EZKLS, OURS

IMAGES, IMAGE_SIZE = normal(32, 1, 3, 16, 16), {"shape": {"pixel_values": (1, 3, 16, 16)}}
LOANS = ROOT / "examples" / "loans"
STATEMENT = {"reveal": "label", "public": ["income", "home"], "commit": True}
CASES: dict[str, tuple[Any, Any, dict[str, Any]]] = {
    "mlp-6x8": (classifier(), rows(32), {}),
    "mlp-64x64": (classifier(0, 64, 64), rows(32, 64), {}),
    "mlp-64x64-public": (classifier(0, 64, 64), rows(32, 64), {"public_input": True}),
    "loans": (LOANS / "model.onnx", LOANS / "train.csv", {"label": "decision"}),
    "loans-statement": (LOANS / "model.onnx", LOANS / "train.csv", {"label": "decision"} | STATEMENT),
    "tagger": (tagger(), tokens(32), {}),
    "bert": (path_of("bert"), ROOT / "examples" / "tokens.json", {"seq": 4}),
    "resnet": (path_of("resnet"), IMAGES, IMAGE_SIZE),
    "resnet-public": (path_of("resnet"), IMAGES, IMAGE_SIZE | {"public_input": True}),
}


def measure(name: str, folder: Path) -> None:
    model, data, options = CASES[name]
    circuit = onnxsurgeon.compile(model, folder / "circuit", data, **options)
    key = circuit.setup(trial_srs=True)
    binding = {}
    if options.get("commit"):
        opening = onnxsurgeon.commit(key, data, sample=0, label=options["label"]).opening
        binding = {"opening": opening, "context": "request 7"}
    proof = circuit.prove(data, sample=0, calldata=folder / "call.hex", **binding)
    shown = onnxsurgeon.verify(proof, key, trial_srs=True)
    estimates, contract = circuit.solidity(folder).code_bytes, chain.deployed(folder)
    deployment, (outputs, inputs, *_) = contract.gas, contract.verify(folder / "call.hex")
    gas, call = contract.gas, bytes.fromhex((folder / "call.hex").read_text()[2:])
    for port, values in (shown | shown.inputs).items():
        tensor = (outputs | inputs)[port]
        if values.dtype.kind == "U":
            np.testing.assert_array_equal(tensor["labels"], values.ravel())
        else:
            np.testing.assert_allclose(chain.numbers(tensor), values.ravel(), rtol=1e-6)
    try:
        contract.verify(call[:-1] + bytes([call[-1] ^ 1]))
    except chain.Reverted:
        ours, (kind, ezkls) = contract.code_bytes.pop("ModelVerifier"), *contract.code_bytes.items()
    else:
        sys.exit(f"{name}: an altered value was accepted")
    print(
        f"| {name} | {sum(x.size for x in (shown | shown.inputs).values())} "
        f"| {'reusable' if 'Reusable' in kind else 'plain'} | {ezkls:,} ({estimates[EZKLS]:,}) "
        f"| {ours:,} ({estimates[OURS]:,}) | {contract.creation_bytes:,} | {deployment:,} | {len(call):,} | {gas:,} |",
        flush=True,
    )


def main() -> None:
    print(
        "| model | values | verifier | ezkl's code | our code | creation code | gas to deploy | calldata | gas to verify |"
    )
    code, gas = f"{chain.CODE_LIMIT:,}", f"{chain.TRANSACTION_GAS:,}"
    print(f"| limit | | | {code} | {code} | {chain.CREATION_LIMIT:,} | {gas} | | {gas} |")
    for name in sys.argv[1:] or CASES:
        with tempfile.TemporaryDirectory() as folder:
            measure(name, Path(folder))


if __name__ == "__main__":
    main()
