"""Makes a circuit's keys, and proves inputs.

The interpreter has computed every link's values before any part is proved. So no part waits for another, and
all can be proved side by side. Nothing here is trusted by a verifier, except that `set_up` writes the key.
"""

import hashlib
import io
import secrets
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np
import onnx

from onnxsurgeon.backends.system import require_posix
from onnxsurgeon.compiler.constraints.cost import BYTES, SECONDS
from onnxsurgeon.compiler.constraints.emit import columns_alone
from onnxsurgeon.compiler.constraints.gates import flat
from onnxsurgeon.compiler.constraints.packing import in_cells
from onnxsurgeon.compiler.constraints.readback import has_inexact_position
from onnxsurgeon.compiler.ir.interpreter import Trace
from onnxsurgeon.compiler.ir.program import Array, Tensor
from onnxsurgeon.errors import BadInput, CannotFix, Rejected
from onnxsurgeon.field import derived_elements
from onnxsurgeon.model.files.atomic import staged
from onnxsurgeon.proving import blinding, challenges, commitments, tasks
from onnxsurgeon.proving import srs as reference
from onnxsurgeon.proving.arrays import ArrayWriter
from onnxsurgeon.proving.artifacts import CircuitArtifacts, TemplateFiles, discard_damaged
from onnxsurgeon.proving.checkpoint import Checkpoint
from onnxsurgeon.proving.folder import KEY, KEYS, CircuitFolder, StoredPart, set_key_aside
from onnxsurgeon.proving.formats import (
    FORMAT_VERSION,
    Challenge,
    Key,
    Matrix,
    Opening,
    PartKey,
    Proof,
    TemplateKey,
    WeightsProof,
    read,
)
from onnxsurgeon.proving.tasks import PartInputs
from onnxsurgeon.proving.verifier import accepted, opening_points
from onnxsurgeon.proving.workers import LocalWorkers, Order, Workers, connect

SET_UP = "Run `onnxsurgeon setup`."
A = TypeVar("A")


@dataclass(frozen=True)
class Binding:
    """What one proof is tied to, beyond its model."""

    context: str | None = None
    opening: Opening | None = None

    @property
    def subject(self) -> bytes:
        """Bytes that differ for any two bindings, so that no checkpoint of one is resumed for the other."""
        return msgspec.json.encode([self.context, self.opening])


class Prover:
    """Sets up and proves the circuit in one folder."""

    def __init__(self, folder: CircuitFolder) -> None:
        require_posix()
        self._folder = folder
        self._manifest = folder.manifest
        self.home = folder.path / KEYS  # where this machine keeps the SRS and the proving keys
        self.logrows = self._manifest.templates[0].layout.logrows
        self._memory = max(BYTES.of(template.layout) for template in self._manifest.templates)
        self._artifacts: dict[bytes, list[CircuitArtifacts]] = {}  # by the SRS, once they have been read

    @property
    def needed_tensors(self) -> set[Tensor]:
        """The tensors whose values a trace must keep for the prover: the secrets, and all that parts send."""
        tensors = self._folder.program.tensors
        return {tensors[at] for part in self._folder.parts for at in part.secrets + part.sends}

    def workers(self, cluster: str | None, stack: ExitStack) -> Workers:
        """Return the workers of the cluster at this address, or those of this machine if there is none."""
        return connect(cluster, stack) if cluster else LocalWorkers(self.home, self._memory)

    def verifier_key(self) -> Key:
        """Read the key that `setup` wrote, and check that it is this circuit's."""
        self._folder.require_unchanged()
        if not (path := self._folder.path / KEY).exists():
            raise BadInput(f"the circuit in {self._folder.path} has no keys.", SET_UP)
        key = read(path, Key)
        manifest = self._manifest
        expected = manifest.outputs, manifest.public_inputs, manifest.terms, len(manifest.parts)
        if (key.outputs, key.public_inputs, key.terms, len(key.parts)) != expected:
            raise BadInput(f"{path} is the key of another circuit.", SET_UP)
        return key

    def key_and_srs(self) -> tuple[Key, reference.Srs]:
        """Return the verifier's key, and the SRS from which it was made."""
        key = self.verifier_key()
        srs = reference.stored(self.home, key.srs, self.logrows)
        if srs is None or srs.verifier_points != key.srs_points:
            raise BadInput(f"{self.home} lacks the SRS that {KEY} was made with.", SET_UP)
        return key, srs

    def templates_without_keys(self, srs: reference.Srs) -> list[int]:
        """Return the numbers of the templates whose proving keys this machine has yet to make."""
        files = (TemplateFiles(self.home, x.name, srs.content) for x in self._manifest.templates)
        return [at for at, own in enumerate(files) if not own.has_keys]

    def repair(self) -> list[str]:
        """Check this machine's SRS and keys, so that `set_up` makes the damaged ones again. Return a warning for each."""
        warnings = list(reference.repair(self.home, self.logrows))
        for name in sorted({template.name for template in self._manifest.templates}):
            warnings += (f"{x} was damaged, and is made again" for x in discard_damaged(self.home / name))
        return warnings

    def set_up(self, srs: reference.Srs, workers: Workers) -> Generator[int]:
        """Make the verifier's key and write it. Yield each part's number when it is done."""
        whole = yield from self.making_key(srs, workers)
        self._folder.require_unchanged()
        with staged(path := self._folder.path / KEY) as draft:
            draft.write_bytes(whole.content)
            if path.exists() and path.read_bytes() != draft.read_bytes():
                set_key_aside(self._folder.path)

    def making_key(self, srs: reference.Srs, workers: Workers) -> Generator[int, None, Key]:
        """Commit to each part's constants, and return the verifier's key. Yield each part's number when it is done.

        The key depends only on the circuit and the SRS, so anyone who has both can make it again and compare.
        """
        parts, terms = self._folder.parts, self._manifest.terms
        # One part of each template goes first, so that no worker waits for a key that another is making.
        leaders = {part.template: at for at, part in enumerate(parts)}.values()
        order = dict.fromkeys([*leaders, *range(len(parts))])
        salted = ((at, (parts[at].constants, self._key_salts(at))) for at in order)
        templates: dict[int, TemplateKey] = {}
        of_constants: dict[int, list[bytes]] = {}
        for at, (key, points) in workers.run(tasks.commit, self._orders(srs.content, salted)):
            if templates.setdefault(parts[at].template, key) != key:
                advice = "Install the same release of ezkl on all workers."
                raise CannotFix("two workers made different keys for one template.", advice)
            count = len(self._folder.wirings[parts[at].template].constants)
            of_constants[at], of_free_rows = points[:count], points[count:]
            yield at
        matrices = ArrayWriter(weights := io.BytesIO(), alignment=1)
        listed = [self._part_key(part, of_constants[at], matrices) for at, part in enumerate(parts)]
        return Key(
            FORMAT_VERSION if terms else 1,
            srs.kind,
            srs.verifier_points,
            self._manifest.outputs,
            self._manifest.public_inputs,
            embeddings_outside=[x.input for x in self._folder.schema.lookups],
            templates=[templates[at] for at in sorted(templates)],
            parts=listed,
            terms=terms,
            salt_bases=blinding.bases(of_free_rows[0], of_free_rows[1:]) if terms else [],
            weights=weights.getvalue(),
        )

    def prove(
        self, trace: Trace, binding: Binding, srs: reference.Srs, workers: Workers, checkpoint: Checkpoint
    ) -> Generator[int]:
        """Prove the parts that the checkpoint lacks, and add them to it. Yield each part's number when it is done."""
        layouts = self._folder.layouts()
        missing = [at for at in range(len(layouts)) if at not in checkpoint.parts]
        # The longest go first, so that no worker is left with a long one at the end.
        missing.sort(key=lambda at: -SECONDS.of(layouts[at]))
        values = self.values(trace, binding, checkpoint.seed, missing, self.verifier_key().digest)
        for at, proof in workers.run(tasks.prove, self._orders(srs.content, zip(missing, values))):
            checkpoint.add(at, proof)
            yield at

    def prove_each(
        self, jobs: Mapping[int, tuple[Trace, Binding, Checkpoint]], srs: reference.Srs, workers: Workers
    ) -> Generator[int]:
        """Prove several samples of a circuit of one part side by side. Yield each one's number when it is done."""
        model = self.verifier_key().digest
        numbered = (
            (0, (at, values))
            for at, (trace, binding, checkpoint) in jobs.items()
            for values in self.values(trace, binding, checkpoint.seed, [0], model)
        )
        for part, (at, proof) in workers.run(tasks.prove_numbered, self._orders(srs.content, numbered)):
            _, _, checkpoint = jobs[at]
            checkpoint.add(part, proof)
            yield at

    def assemble(self, key: Key, checkpoint: Checkpoint, binding: Binding, published: Array) -> Proof:
        """Join the checkpoint's parts into a proof, and verify that it shows the `published` integers.

        ezkl makes a proof from any witness, also from one that breaks the constraints. So no proof is handed
        out before the verifier has accepted it.
        """
        parts = [part for _, part in sorted(checkpoint.parts.items())]
        try:
            weights = self._weights_proof(key, checkpoint, binding) if key.terms else None
            proof = Proof(key.format_version, key.digest, parts, binding.context, weights)
            shown = accepted(proof, key, trial_srs=True)
            if not np.array_equal(shown.integers, published):
                raise Rejected("it shows other outputs than `run`.")
            if shown.commitment != (binding.opening and binding.opening.commitment):
                raise Rejected("it shows another commitment than the opening's.")
        except Rejected as error:
            checkpoint.discard()
            advice = f"Run `onnxsurgeon setup` again. If it finds no damage, move {self.home} away first."
            raise CannotFix(f"the new proof does not verify: {error.message}", advice) from None
        return proof

    def outputs_in_ezkl(self, traces: Sequence[Trace], home: Path) -> list[Array]:
        """Have ezkl compute the witness of each trace, and return the integers that each publishes."""
        every = range(len(self._folder.parts))
        by_part = zip(*(self.values(trace, Binding(), secrets.token_bytes(), every) for trace in traces))
        orders = self._orders(b"", enumerate(map(list, by_part)))
        published = dict(LocalWorkers(home, self._memory).run(tasks.outputs_in_ezkl, orders))
        return [np.concatenate(pieces) for pieces in zip(*(published[at] for at in sorted(published)))]

    def artifacts_by_template(self, srs: bytes) -> list[CircuitArtifacts]:
        """Return what a worker needs for each template."""
        self._folder.require_unchanged()
        if srs in self._artifacts:
            return self._artifacts[srs]
        found = []
        for template, wiring in zip(self._manifest.templates, self._folder.wirings):
            model = (self._folder.path / f"{template.name}.onnx").read_bytes()
            if has_inexact_position(onnx.load_from_string(model)):  # releases up to 0.2.1 could write one
                raise BadInput(
                    f"the circuit in {self._folder.path} has a part of more than 2^24 cells. "
                    "ezkl would wire some of its gates to the wrong cells, so its proofs could be forged.",
                    "Run `onnxsurgeon compile` again, which splits such a part, and replace any key that you gave out.",
                )
            salts = self._manifest.salts
            lengths = (
                tasks.setup_columns(wiring),
                tasks.columns_before_challenge(wiring, template.layout, salts),
            )
            constants, before = (columns_alone(own).SerializeToString() for own in lengths)
            models = model, constants, before
            found.append(CircuitArtifacts(template.name, *models, wiring, template.layout, salts, srs))
        self._artifacts = {srs: found}
        return found

    def values(
        self, trace: Trace, binding: Binding, seed: bytes, wanted: Iterable[int], model: str = ""
    ) -> Iterator[PartInputs]:
        """Yield the inputs of the parts with these numbers, from the interpreter's trace and the seed of the salts.

        `model` is the key's digest, which a proof needs for its challenges and a mere witness does not.
        """

        def cells(numbers: list[int]) -> Array:
            tensors = map(self._folder.program.tensors.__getitem__, numbers)
            return flat([in_cells(x, trace.values[x]) for x in tensors])

        links: dict[int, Array] = {}
        for part in self._folder.parts:
            ends = np.cumsum([len(column) for column in self._folder.wirings[part.template].sent], dtype=int)
            links |= zip(part.sent, np.split(cells(part.sends), ends))
        ends = np.cumsum(
            [0, *(len(self._folder.wirings[part.template].digests) for part in self._folder.parts)]
        )
        blinders = commitments.blinders(binding.opening.seed if binding.opening else "", ends[-1])
        context = commitments.context_hash(binding.context)
        for at in wanted:
            part = self._folder.parts[at]
            salts = [self._link_salts(seed, link) for link in (*part.received, *part.sent)]
            received = flat([links[link] for link in part.received])
            free_rows = self._free_rows(at, binding, seed)
            own_blinders = blinders[ends[at] : ends[at + 1]]
            yield PartInputs(
                part.constants,
                received,
                cells(part.secrets),
                salts,
                free_rows,
                own_blinders,
                part.matrices,
                challenges.origin(model, at, context),
            )

    def _orders(self, srs: bytes, arguments: Iterable[tuple[int, A]]) -> Iterator[Order[A]]:
        """Pair each part's number and argument with its template. An argument is computed only when its turn comes."""
        artifacts = self.artifacts_by_template(srs)
        return ((at, artifacts[self._folder.parts[at].template], argument) for at, argument in arguments)

    def _part_key(self, part: StoredPart, points: list[bytes], weights: ArrayWriter) -> PartKey:
        """Describe a part for the key, and add its public matrices to the key's weights."""
        wiring, layout = self._folder.wirings[part.template], self._manifest.templates[part.template].layout
        listed = [
            Challenge(length, [Matrix(weights.offset_of(x), len(x), x.itemsize) for x in matrices])  # type: ignore[arg-type]
            for length, matrices in tasks.relations(wiring, part.matrices)
        ]
        before = len(tasks.columns_before_challenge(wiring, layout, self._manifest.salts)) if listed else 0
        zeros, published, digests = map(len, (wiring.zeros, wiring.published, wiring.digests))
        return PartKey(
            part.template, points, part.received + part.sent, zeros, published, digests, listed, before
        )

    def _weights_proof(self, key: Key, checkpoint: Checkpoint, binding: Binding) -> WeightsProof:
        return blinding.prove(
            key, commitments.context_hash(binding.context), *self._changes(key, checkpoint, binding)
        )

    def _changes(
        self, key: Key, checkpoint: Checkpoint, binding: Binding
    ) -> tuple[list[bytes], list[list[int]]]:
        """Return the proof's commitment to each column of constants, and how its free rows differ from the key's."""
        points: list[bytes] = []
        changes: list[list[int]] = []
        for at, listed in enumerate(key.parts):
            points += opening_points(at, checkpoint.parts[at], len(listed.constants))
            pairs = zip(self._free_rows(at, binding, checkpoint.seed), self._key_salts(at))
            changes += ([new - old for new, old in zip(*pair)] for pair in pairs)
        return points, changes

    def _key_salts(self, number: int) -> list[list[int]]:
        """Derive the free rows of a part's constants as the key has them.

        They depend on the constants too. Two circuits of one model would otherwise have the same salts, which
        would cancel in the difference of their keys.
        """
        part = self._folder.parts[number]
        seed = hashlib.sha256(
            self._manifest.key_seed.encode() + number.to_bytes(8) + part.constants.tobytes()
        )
        return self._rows(part, seed.digest())

    def _free_rows(self, number: int, binding: Binding, seed: bytes) -> list[list[int]]:
        """Derive the same rows as one proof has them, with the context's hash in the first."""
        context = commitments.context_hash(binding.context)
        columns = self._rows(self._folder.parts[number], seed + b"constants" + number.to_bytes(8))
        return [[context, *rows[1:]] if rows else [] for rows in columns]

    def _rows(self, part: StoredPart, seed: bytes) -> list[list[int]]:
        wiring = self._folder.wirings[part.template]
        return [
            derived_elements(seed + at.to_bytes(8), wiring.free_rows) for at in range(len(wiring.constants))
        ]

    def _link_salts(self, seed: bytes, link: int) -> list[int]:
        """Derive a link's salts from the proof's seed, so that its sender and its receivers commit to the same
        column.

        The link's commitment, and one evaluation in each proof that opens it, are linear equations in its
        cells. A column has more salts than such equations, so they say nothing about its other cells.
        """
        return derived_elements(seed + link.to_bytes(8), self._manifest.salts)
