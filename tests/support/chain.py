"""Compiles what `onnxsurgeon solidity` wrote, and runs it in an EVM inside this process. `make solc` installs solc.

python tests/support/chain.py FOLDER CALLDATA    # deploys the contracts, and prints their answer to that call
"""

import base64
import json
import subprocess
import sys
from pathlib import Path

import eth_abi
import pyrevm

SOLC = Path(sys.prefix, "solc", "node_modules", "solc")
SETTINGS = {"optimizer": {"enabled": True, "runs": 200}, "evmVersion": "cancun"}
SENDER = "0x" + "11" * 20
CODE_LIMIT, CREATION_LIMIT, TRANSACTION_GAS = 24_576, 49_152, 2**24  # EIP-170, EIP-3860 and EIP-7825


class Reverted(Exception):
    """Its text is the name of the contract's error, or empty."""


def compiled(folder):
    """solc's output for each contract, by name."""
    assert SOLC.exists(), "solc is missing: run `make solc`, which needs npm"
    request = {
        "language": "Solidity",
        "sources": {path.name: {"content": path.read_text()} for path in Path(folder).glob("*.sol")},
        "settings": SETTINGS
        | {
            "outputSelection": {
                "*": {
                    "": ["ast"],
                    "*": [
                        "abi",
                        "evm.bytecode.object",
                        "evm.deployedBytecode.object",
                        "evm.methodIdentifiers",
                    ],
                }
            }
        },
    }
    script = "console.log(require(process.argv[1]).compile(require('fs').readFileSync(0, 'utf8')))"
    # For one compilation, optimizing solc's own WebAssembly costs more than it saves.
    words = ["node", "--liftoff-only", "-e", script, SOLC]
    answer = json.loads(subprocess.check_output(words, input=json.dumps(request), text=True))
    errors = [x["formattedMessage"] for x in answer.get("errors", []) if x["severity"] == "error"]
    assert not errors, "\n".join(errors)
    declared = [y for x in answer["sources"].values() for z in x["ast"]["nodes"] for y in z.get("nodes", [])]
    selectors = {x["errorSelector"]: x["name"] for x in declared if x["nodeType"] == "ErrorDefinition"}
    return {
        name: x | {"errors": selectors} for file in answer["contracts"].values() for name, x in file.items()
    }


def deployed(folder):
    return Contract(compiled(folder))


class Contract:
    """Deployed under Ethereum's limits on code and gas. `gas` is that of the last transaction, all included.

    It gets a chain of its own, unless it is deployed `beside` another contract.
    """

    def __init__(self, contracts, name="ModelVerifier", *arguments, beside=None):
        self.contracts, self._own = contracts, contracts[name]
        self.code_bytes = {
            name: len(x["evm"]["deployedBytecode"]["object"]) // 2 for name, x in contracts.items()
        }
        code = bytes.fromhex(self._own["evm"]["bytecode"]["object"])
        if arguments:
            (constructor,) = (entry for entry in self._own["abi"] if entry["type"] == "constructor")
            code += eth_abi.encode(list(map(_type, constructor["inputs"])), arguments)
        self._evm = beside._evm if beside else pyrevm.EVM(gas_limit=TRANSACTION_GAS, spec_id="CANCUN")
        self.address, self.creation_bytes = self._evm.deploy(SENDER, code), len(code)
        self.gas = self._evm.result.gas_used

    def verify(self, calldata):
        """The outputs and the public inputs, each by name, and the commitment if the call returns one.

        It takes bytes, or the file of `prove --calldata`.
        """
        if not isinstance(calldata, bytes):
            calldata = bytes.fromhex(Path(calldata).read_text().removeprefix("0x"))
        functions = {
            selector: x.partition("(")[0] for x, selector in self._own["evm"]["methodIdentifiers"].items()
        }
        answer = self._send(functions.get(calldata[:4].hex(), "verify"), calldata)
        return [{tensor["name"]: tensor for tensor in side} for side in answer[:2]] + answer[2:]

    def call(self, function, *arguments, sender=SENDER):
        return self._send(function, self.calldata(function, *arguments), sender)

    def calldata(self, function, *arguments):
        types = list(map(_type, self._entry(function)["inputs"]))
        selector = self._own["evm"]["methodIdentifiers"][f"{function}({','.join(types)})"]
        return bytes.fromhex(selector) + eth_abi.encode(types, arguments)

    def _entry(self, function):
        return next(entry for entry in self._own["abi"] if entry.get("name") == function)

    def _send(self, function, calldata, sender=SENDER):
        try:
            answer = self._evm.message_call(sender, self.address, calldata)
        except RuntimeError as error:
            if not str(error).startswith("Revert"):
                raise
            raise Reverted(self._own["errors"].get(str(error).partition("output: 0x")[2][:8], "")) from None
        self.gas, results = self._evm.result.gas_used, self._entry(function)["outputs"]
        return list(map(_named, results, eth_abi.decode(list(map(_type, results)), answer)))


def _type(entry):
    return entry["type"].replace("tuple", f"({','.join(map(_type, entry.get('components', [])))})")


def _named(entry, value):
    """Arrays become lists, and structs dictionaries."""
    if entry["type"].endswith("[]"):
        return [_named(entry | {"type": entry["type"][:-2]}, item) for item in value]
    if entry["type"] == "tuple":
        return {field["name"]: _named(field, item) for field, item in zip(entry["components"], value)}
    return value


def arguments(proof):
    """The `proof` and `instances` of a call, from a proof's parsed JSON."""
    (part,), weights = proof["parts"], proof.get("weights")
    schnorr = b"".join(map(base64.b64decode, [weights["nonce"], *weights["responses"]])) if weights else b""
    instances = [int.from_bytes(bytes.fromhex(x), "little") for x in part["instances"][0]]
    return bytes(part["proof"]) + schnorr, instances


def numbers(tensor):
    return [value / 10**18 for value in tensor["values"]]


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    contract = deployed(sys.argv[1])
    print(f"deployed for {contract.gas:,} gas; bytes of code: {contract.code_bytes}")
    try:
        outputs, inputs, *commitments = contract.verify(sys.argv[2])
    except Reverted as error:
        sys.exit(f"reverted: {error}")
    print(f"verified for {contract.gas:,} gas")
    for name, tensor in [*inputs.items(), *outputs.items()]:
        print(ascii(name), numbers(tensor) or tensor["integers"], *map(ascii, tensor["labels"]))
    for commitment in filter(any, commitments):
        print("commitment", commitment.hex())
