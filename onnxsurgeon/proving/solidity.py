"""Writes contracts that accept the same proofs as `verifier.py` does, for a key of one part. docs/chain.md
describes them.

ezkl generates a verifier for the template, which accepts any weights. Ours, in ModelVerifier.sol.in, wraps it:
it ties the constants' commitments to the key's, demands the zeros and the caller's context, and decodes the
outputs and the commitment.
"""

import itertools
import re
import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from string import Template

import numpy as np

from onnxsurgeon.backends import evm
from onnxsurgeon.backends.child import BackendFailure, call
from onnxsurgeon.encoding import DROPPED_BITS, LIMIT
from onnxsurgeon.errors import BadInput, CannotFix, listed
from onnxsurgeon.field import FIELD
from onnxsurgeon.model.files.atomic import staged
from onnxsurgeon.proving.calldata import WORD
from onnxsurgeon.proving.ceremony import BASE_FIELD
from onnxsurgeon.proving.formats import Key, PartKey, Port
from onnxsurgeon.proving.ports import scored

OURS = "ModelVerifier.sol"
EZKLS = "Halo2Verifier.sol"
CODE_LIMIT = 24_576  # the bytes of a deployed contract, by EIP-170
CREATION_LIMIT = 49_152  # the bytes of the code that deploys it, by EIP-3860
GAS_LIMIT = 2**24  # of one transaction, by EIP-7825
MARGIN = 1.03  # allows for the error of the estimated size
MANTISSA_BITS = 53  # of a double
HIGHEST_EXPONENT = 78  # 63 bits of an integer, a mantissa and 60 bits of 10**18 leave that many of an int256
HIGHEST_POWER = 194  # a float below 2**195 and 60 bits of 10**18 fit an int256

# Bytes of optimized code, fitted to solc's. `benchmarks/gas.py` prints both.
EZKL_START, EZKL_PER_CALL, EZKL_REUSABLE = -3840, 12.6, 10_900
OUR_START, OUR_PER_STATEMENT = 7500, 62  # on the high side
# The gas of a call, and what each public value adds. Both are the most that `benchmarks/gas.py` measures.
CALL_GAS, GAS_PER_VALUE = 1_600_000, 3500

TRIAL_NOTICE = "//\n// FOR TRIALS ONLY. The key is from a trial SRS, whose maker can forge proofs.\n"
REGISTRATION = """
    // ezkl's reusable verifier takes the circuit as data. That is kept as a contract's code, which is cheap to read.
    address private immutable circuit;

    constructor() {{
        bytes memory data = hex"{data}";
        // Ten bytes of code that return what follows them. The data begins with 0, so a call of it only stops.
        bytes memory creation = abi.encodePacked(hex"61", uint16(data.length), hex"80600a3d393df3", data);
        address made;
        assembly ("memory-safe") {{
            made := create(0, add(creation, 32), mload(creation))
        }}
        circuit = made;
        verifier.registerVka(abi.decode(made.code, (bytes32[])));
    }}
"""


@dataclass(frozen=True)
class Contracts:
    """The two contracts for one key."""

    model: str  # the key's digest
    sources: dict[str, str]  # by file name
    code_bytes: dict[str, int]  # the estimated size of each once it is compiled
    warnings: list[str]
    has_commitment: bool  # whether proofs show one, and so need an opening

    def write(self, folder: Path) -> None:
        """Write both files into the folder."""
        if folder.exists() and not folder.is_dir():
            raise BadInput(f"cannot write the contracts to {folder}: it is a file.", "Name a folder.")
        with staged(folder / OURS) as draft:
            draft.write_text(self.sources[OURS])
            draft.with_name(EZKLS).write_text(self.sources[EZKLS])


def contracts(key: Key, reusable: bool | None = None) -> Contracts:
    """Generate the contracts for a key of one part.

    ezkl has a plain verifier, and a reusable one that takes the circuit as data. Unless `reusable` says which
    to take, the reusable one is taken only where the plain one would be too large to deploy.
    """
    (part,) = key.parts
    if part.challenges:
        raise CannotFix("a contract cannot draw this key's challenges.", "Run `onnxsurgeon setup` again.")
    files = key.templates[part.template].key, key.templates[part.template].settings, key.srs_points
    try:
        source, circuit = call(evm.verifier_source, *files, False), b""
        proof_bytes, code_bytes = _proof_bytes(source), EZKL_START + EZKL_PER_CALL * _calls(source)
        if code_bytes * MARGIN > CODE_LIMIT if reusable is None else reusable:
            source, code_bytes = call(evm.verifier_source, *files, True), EZKL_REUSABLE
            circuit = _as_array(call(evm.key_words, *files))
    except BackendFailure as failure:
        advice = "Run `onnxsurgeon setup` again."
        raise CannotFix(f"ezkl cannot write a verifier for this key: {failure.message}.", advice) from None
    ours, our_bytes = _our_contract(key, proof_bytes, circuit)
    sizes = {OURS: our_bytes, EZKLS: round(code_bytes)}
    warnings = [*_caveats(key, bool(circuit)), *_gas_excess(part), *_excesses(sizes, len(circuit))]
    return Contracts(key.digest, {OURS: ours, EZKLS: source}, sizes, warnings, bool(part.digests))


def _proof_bytes(source: str) -> int:
    """Read a proof's length from the plain verifier, which checks it. The reusable one does not, so ours does."""
    if not (found := re.search(r"eq\((0x[0-9a-f]+), proof\.length\)", source)):
        raise CannotFix("ezkl's verifier is not of the form that this release knows.", "Install ezkl 23.0.5.")
    return int(found[1], 16)


def _calls(source: str) -> int:
    return len(re.findall(r"\w\(", source))


def _as_array(words: bytes) -> bytes:
    return WORD.to_bytes(WORD) + (len(words) // WORD).to_bytes(WORD) + words


def _caveats(key: Key, is_reusable: bool) -> Iterator[str]:
    if key.srs == "trial":
        yield "the key is from a trial SRS, whose maker can forge proofs: let nothing of value rely on this contract"
    if is_reusable:
        yield "the contract uses ezkl's reusable verifier, which fits large circuits but which ezkl calls experimental"
    if key.embeddings_outside:
        yield f"nothing shows that the rows of {listed(key.embeddings_outside)} belong to any tokens"


def _gas_excess(part: PartKey) -> Iterator[str]:
    values = part.zeros + part.published + part.digests
    if (gas := CALL_GAS + GAS_PER_VALUE * values) > GAS_LIMIT:
        yield (
            f"a proof's {values:,} public values may take {gas / 1e6:,.1f} million gas to verify, and an Ethereum "
            f"transaction has at most {GAS_LIMIT / 1e6:.1f} million: try --reveal, or fewer --outputs or public inputs"
        )


def _excesses(sizes: dict[str, int], circuit_bytes: int) -> Iterator[str]:
    for what, size, limit, cure in (
        (OURS, sizes[OURS], CODE_LIMIT, "fewer --outputs, labels or public inputs"),
        ("the circuit's data", circuit_bytes, CODE_LIMIT, "a smaller model or a larger --tolerance"),
        ("the whole deployment", sum(sizes.values()) + circuit_bytes, CREATION_LIMIT, "a smaller model"),
    ):
        if size > limit:
            yield f"{what} takes about {size:,} bytes, and Ethereum deploys at most {limit:,}: try {cure}"


def _our_contract(key: Key, proof_bytes: int, circuit: bytes) -> tuple[str, int]:
    """Return the source of our contract, and about how many bytes of code it compiles to."""
    (part,), literals = key.parts, _Literals()
    statements = list(_decoding(key, literals))
    source = Template(resources.files(__package__).joinpath(f"{OURS}.in").read_text()).substitute(
        notice=TRIAL_NOTICE if key.srs == "trial" else "",
        verifier="Halo2VerifierReusable" if circuit else "Halo2Verifier",
        digest=key.digest,
        is_trial=str(key.srs == "trial").lower(),
        field=FIELD,
        limit=LIMIT,
        base_field=BASE_FIELD,
        ezkl_bytes=proof_bytes,
        salts=len(key.salt_bases),
        salt_bases=literals.data(b"".join(key.salt_bases)),
        contexts=key.contexts,
        digests=part.digests,
        layout=literals.data(key.terms.record.layout if key.terms and key.terms.record else b""),
        zeros=part.zeros,
        published=part.published,
        weights=literals.data(b"".join(part.constants)),
        registration=REGISTRATION.format(data=circuit.hex()) if circuit else "",
        outputs=len(key.outputs),
        inputs=len(key.public_inputs),
        decoding="\n".join(f"        {statement};" for statement in statements),
        arguments="proof, instances" + (", abi.decode(circuit.code, (bytes32[]))" if circuit else ""),
    )
    return source, OUR_START + OUR_PER_STATEMENT * len(statements) + literals.size


class _Literals:
    """Writes Solidity literals and counts their bytes. A model's text enters the source only through here, escaped."""

    def __init__(self) -> None:
        self.size = 0

    def data(self, content: bytes) -> str:
        self.size += len(content)
        return f'hex"{content.hex()}"'

    def sizes(self, numbers: Iterable[int]) -> str:
        return self.data(b"".join(number.to_bytes(4) for number in numbers))

    def text(self, text: str) -> str:
        self.size += len(content := text.encode())
        return '"' + re.sub(rb"[^\w .-]", lambda byte: rb"\x%02x" % byte[0][0], content).decode() + '"'

    def texts(self, texts: Sequence[str]) -> str:
        """Return two arguments: all the texts joined, and the offset at which each ends."""
        ends = itertools.accumulate(len(text.encode()) for text in texts)
        return f"{self.text(''.join(texts))}, {self.sizes(ends)}"


def _decoding(key: Key, literals: _Literals) -> Iterator[str]:
    """Yield the statements that decode the public values into the outputs and the public inputs."""
    start = 0
    for side, ports in {"outputs": key.outputs, "inputs": key.public_inputs}.items():
        for at, port in enumerate(ports):
            tensor, elements = f"{side}[{at}]", f"published[{start}:{start + port.size}]"
            yield f"{tensor} = _tensor({literals.text(port.name)}, {literals.sizes(port.shape)}, {elements})"
            if port.ordered:
                yield _ordinal_values(tensor, port)
            else:
                yield from _scaling(tensor, port, literals)
            if port.names:
                yield f"_labelIntegers({tensor}, {literals.texts(port.names)})"
            elif port.labels and side == "outputs" and port in scored(ports):
                yield f"_labelRows({tensor}, {literals.texts(port.labels)})"
            start += port.size


def _ordinal_values(tensor: str, port: Port) -> str:
    """Return the statement that gives a tensor of ordinals its values, if all are finite and fit an int256."""
    kind = np.finfo(port.type)
    fraction_bits, bias = kind.nmant - DROPPED_BITS[port.type], kind.maxexp - 1
    return f"_evaluateOrdinals({tensor}, {fraction_bits}, {bias}, {bias + min(bias, HIGHEST_POWER)})"


def _scaling(tensor: str, port: Port, literals: _Literals) -> Iterator[str]:
    """Yield the statements that give a tensor its scales, and its values too if they cannot overflow an int256."""
    pairs = list(zip(port.zero, port.scale)) if port.type.startswith("float") else [(0, 1.0)]
    if len(set(pairs)) == 1:
        pairs, shape = pairs[:1], [1] * len(port.shape)
    else:
        shape = [1] * (len(port.shape) - len(port.scale_shape)) + port.scale_shape
    scales = [(zero, *_mantissa_and_exponent(scale)) for zero, scale in pairs]
    packed = b"".join(struct.pack(">qqh", *scale) for scale in scales)
    yield f"_scale({tensor}, {literals.sizes(shape)}, {literals.data(packed)})"
    if all(exponent <= HIGHEST_EXPONENT for *_, exponent in scales):
        yield f"_evaluate({tensor})"


def _mantissa_and_exponent(scale: float) -> tuple[int, int]:
    """Write a scale exactly as mantissa * 2^exponent, in at most a double's bits. 1.0 is (1, 0)."""
    numerator, denominator = scale.as_integer_ratio()
    spare = max(abs(numerator).bit_length() - MANTISSA_BITS, 0)
    return numerator >> spare, spare - (denominator.bit_length() - 1)
