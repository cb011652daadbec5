"""`prove`: check that one sample has a proof of the original's result, make that proof, and write it."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import msgspec

from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.commands import screening
from onnxsurgeon.commands.commit import checked_opening
from onnxsurgeon.compiler.constraints.noise import noise_reads_secrets
from onnxsurgeon.errors import BadInput, CannotFix
from onnxsurgeon.model.data.stacks import Stack
from onnxsurgeon.model.files.atomic import refuse_overwriting, require_place, staged
from onnxsurgeon.proving.calldata import encoded as as_calldata
from onnxsurgeon.proving.checkpoint import Checkpoint
from onnxsurgeon.proving.commitments import require_context
from onnxsurgeon.proving.folder import CircuitFolder
from onnxsurgeon.proving.forecast import Watcher, follow, forecast
from onnxsurgeon.proving.formats import Proof, Source
from onnxsurgeon.proving.one_part import require_one_part
from onnxsurgeon.proving.prover import Binding, Prover

MISMATCH = (
    "Compile with a lower --tolerance. To prove the circuit's result all the same, give --allow-mismatch."
)
MAY_LEAK = (
    "this folder is from an earlier release, whose proofs of such a model can reveal a few of the input's values. "
    "Compile the model again"
)


@dataclass(frozen=True)
class Request:
    """What one call of `prove` asks for, whether of one sample or of all."""

    folder: CircuitFolder
    prover: Prover
    used: set[Path]  # the files that the call reads, which nothing may overwrite
    context: str | None
    cluster: str | None
    allow_mismatch: bool
    watcher: Watcher | None
    warnings: list[str]  # those for the user, to which the call adds

    def __post_init__(self) -> None:
        require_context(self.context)
        if self.folder.manifest.terms is None and self.context is not None:
            message = "this folder is from an earlier release, whose proofs have no context."
            raise BadInput(message, "Compile the model again.")

    def binding(self, sample: Tensors, opening: Source | None) -> Binding:
        """Return what the sample's proof is tied to. Raise an error if the opening is not the one that it needs."""
        terms = self.folder.manifest.terms
        return Binding(self.context, checked_opening(opening, terms.record if terms else None, sample))


def folder_warnings(folder: CircuitFolder) -> Iterator[str]:
    """Yield what is wrong with the proofs of a folder from an earlier release."""
    if not folder.manifest.original:
        yield screening.KEEPS_NO_ORIGINAL
    if any(map(noise_reads_secrets, folder.wirings)):
        yield MAY_LEAK


def subject(model: str, binding: Binding, sample: Tensors) -> bytes:
    """Return bytes that identify all that a proof is for: the key's digest, the binding and the secret input."""
    values = {name: sample[name].tobytes() for name in sorted(sample)}
    return msgspec.msgpack.encode([model, binding.subject, values])


def as_file(proof: Proof) -> bytes:
    """Return the content of a proof's file."""
    return msgspec.json.encode(proof) + b"\n"


def prove_one(
    request: Request, sample: Tensors, opening: Source | None, path: Path | None, calldata: Path | None
) -> Proof:
    """Prove one sample, and write the proof and its calldata to the paths that are given."""
    folder, prover = request.folder, request.prover
    if calldata:
        require_one_part(folder)
        refuse_overwriting(calldata, request.used | ({path} if path else set()), "--calldata")
        require_place(calldata)
    binding = request.binding(sample, opening)
    screened = screening.screened(folder, alone := Stack.of({0: sample}), prover.needed_tensors)
    for refusal in screened.refusals.values():
        raise CannotFix(f"this input has no proof: {refusal.message}.", refusal.advice)
    for mismatch in screening.mismatches(folder, alone, screened.results).values():
        if not request.allow_mismatch:
            message = f"the circuit's result for this input is not the original's: {mismatch}."
            raise CannotFix(message, MISMATCH)
        request.warnings.append(f"the proved result is not the original's: {mismatch}")
    request.warnings.extend(folder_warnings(folder))
    key, srs = prover.key_and_srs()
    trace, checkpoint = screened.traces[0], Checkpoint()
    with ExitStack() as stack:
        if path:
            refuse_overwriting(path, request.used, "-o")
            require_place(path)
        workers = prover.workers(request.cluster, stack)
        if path and len(key.parts) > 1:
            checkpoint.keep_beside(path, subject(key.digest, binding, sample), stack)
        new_keys = [] if request.cluster else prover.templates_without_keys(srs)
        ahead = forecast(folder, workers.count, new_keys, done=checkpoint.parts).fitting(folder.path)
        work = prover.prove(trace, binding, srs, workers, checkpoint)
        follow(work, ahead, len(checkpoint.parts), request.watcher)
        proof = prover.assemble(key, checkpoint, binding, screening.published(folder, trace))
        if path:
            with staged(path) as draft:
                draft.write_bytes(as_file(proof))
        if calldata:
            with staged(calldata) as draft:
                draft.write_text(f"0x{as_calldata(proof, key).hex()}\n")
        checkpoint.discard()
    return proof
