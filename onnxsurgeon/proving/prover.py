"""Sets a circuit up, and proves inputs. The simulator knows every crossing value, so no part waits for another."""

import hashlib
import secrets
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import msgspec
import numpy as np
import onnx

from onnxsurgeon.compiler.constraints.cost import BYTES, SECONDS
from onnxsurgeon.compiler.constraints.emit import constants_alone
from onnxsurgeon.compiler.constraints.gates import flat
from onnxsurgeon.compiler.constraints.packing import in_cells
from onnxsurgeon.compiler.constraints.readback import has_inexact_position
from onnxsurgeon.compiler.ir.interpreter import Trace
from onnxsurgeon.compiler.ir.program import Array, Tensor
from onnxsurgeon.errors import BadInput, CannotFix, Rejected
from onnxsurgeon.field import FIELD
from onnxsurgeon.model.files.atomic import staged
from onnxsurgeon.proving import srs as reference
from onnxsurgeon.proving import tasks
from onnxsurgeon.proving.artifacts import CircuitArtifacts, TemplateFiles
from onnxsurgeon.proving.checkpoint import Checkpoint
from onnxsurgeon.proving.folder import KEY, KEYS, CircuitFolder, StoredPart, set_key_aside
from onnxsurgeon.proving.formats import FORMAT_VERSION, Key, PartKey, Proof, TemplateKey, read
from onnxsurgeon.proving.tasks import Values
from onnxsurgeon.proving.verifier import accepted
from onnxsurgeon.proving.workers import ClusterWorkers, LocalWorkers, Workers

SET_UP = "Run `onnxsurgeon setup`."


class Prover:
    def __init__(self, folder: CircuitFolder) -> None:
        self._folder, self._manifest, self.home = folder, folder.manifest, folder.path / KEYS
        self.logrows = self._manifest.templates[0].layout.logrows
        self._memory = max(BYTES.of(template.layout) for template in self._manifest.templates)

    @property
    def crossing(self) -> set[Tensor]:
        """What a trace must hold."""
        tensors = self._folder.program.tensors
        return {tensors[at] for part in self._folder.parts for at in part.secrets + part.sends}

    def workers(self, cluster: str | None, stack: ExitStack) -> Workers:
        return ClusterWorkers(cluster, stack) if cluster else LocalWorkers(self.home, self._memory)

    def verifier_key(self) -> Key:
        self._folder.require_unchanged()
        if not (path := self._folder.path / KEY).exists():
            raise BadInput(f"the circuit in {self._folder.path} has no keys.", SET_UP)
        key, manifest = read(path, Key), self._manifest
        if (key.outputs, key.public_inputs, len(key.parts)) != (
            manifest.outputs,
            manifest.public_inputs,
            len(manifest.parts),
        ):
            raise BadInput(f"{path} is the key of another circuit.", SET_UP)
        return key

    def key(self) -> tuple[Key, reference.Srs]:
        key = self.verifier_key()
        srs = reference.stored(self.home, key.srs, self.logrows)
        if srs is None or srs.verifier_points != key.srs_points:
            raise BadInput(f"{self.home} lacks the SRS that {KEY} was made with.", SET_UP)
        return key, srs

    def templates_without_keys(self, srs: reference.Srs) -> list[int]:
        files = (
            TemplateFiles(self.home, template.name, srs.content) for template in self._manifest.templates
        )
        return [at for at, own in enumerate(files) if not own.has_keys]

    def set_up(self, srs: reference.Srs, workers: Workers) -> Generator[int]:
        """Writes the verifier's key. It yields as each part is done."""
        artifacts_by_template, parts = self.artifacts_by_template(srs.content), self._folder.parts
        # One part of each template goes first, so that no worker waits for another's key.
        in_turn = dict.fromkeys(
            [*{part.template: at for at, part in enumerate(parts)}.values(), *range(len(parts))]
        )
        orders = ((at, artifacts_by_template[parts[at].template], parts[at].constants) for at in in_turn)
        templates, listed = dict[int, TemplateKey](), dict[int, PartKey]()
        for at, (key, constants) in workers.run(tasks.commit, orders):
            if templates.setdefault(parts[at].template, key) != key:
                raise CannotFix(
                    "two workers made different keys for one template.", "Give all the same release of ezkl."
                )
            listed[at] = self._listing(parts[at], constants)
            yield at
        whole = Key(
            FORMAT_VERSION,
            srs.kind,
            srs.verifier_points,
            self._manifest.outputs,
            self._manifest.public_inputs,
            embeddings_outside=[x.input for x in self._folder.schema.lookups],
            templates=[templates[at] for at in sorted(templates)],
            parts=[listed[at] for at in sorted(listed)],
        )
        self._folder.require_unchanged()
        with staged(path := self._folder.path / KEY) as draft:
            draft.write_bytes(msgspec.json.encode(whole) + b"\n")
            if path.exists() and path.read_bytes() != draft.read_bytes():
                set_key_aside(self._folder.path)

    def prove(
        self, trace: Trace, srs: reference.Srs, workers: Workers, checkpoint: Checkpoint
    ) -> Generator[int]:
        """Proves the parts that the notebook lacks, and yields as each is done."""
        artifacts_by_template, parts = self.artifacts_by_template(srs.content), self._folder.parts
        # The longest first, so that no worker is left with a long one at the end.
        missing = [at for at in range(len(parts)) if at not in checkpoint.parts]
        missing.sort(key=lambda at: -SECONDS.of(artifacts_by_template[parts[at].template].layout))
        values = self.values(trace, checkpoint.seed, [parts[at] for at in missing])
        orders = ((at, artifacts_by_template[parts[at].template], x) for at, x in zip(missing, values))
        for at, proof in workers.run(tasks.prove, orders):
            checkpoint.add(at, proof)
            yield at

    def finished(self, key: Key, checkpoint: Checkpoint, published: Array) -> Proof:
        """ezkl proves whatever it is given, so nothing leaves before a verifier would read the simulator's result in it."""
        proof = Proof(FORMAT_VERSION, key.digest, [part for _, part in sorted(checkpoint.parts.items())])
        try:
            if not np.array_equal(accepted(proof, key, trial_srs=True), published):
                raise Rejected("it shows other outputs than `run`.")
        except Rejected as error:
            checkpoint.discard()
            advice = f"Delete the folders in {self.home}, and run `onnxsurgeon setup` again."
            raise CannotFix(f"the new proof does not verify: {error.message}", advice) from None
        return proof

    def outputs_in_ezkl(self, traces: Sequence[Trace], home: Path) -> list[Array]:
        """What ezkl's witnesses publish, for each trace."""
        artifacts_by_template, parts = self.artifacts_by_template(b""), self._folder.parts
        by_part = zip(*(self.values(trace, secrets.token_bytes(), parts) for trace in traces))
        orders = (
            (at, artifacts_by_template[parts[at].template], list(samples))
            for at, samples in enumerate(by_part)
        )
        published = dict(LocalWorkers(home, self._memory).run(tasks.outputs_in_ezkl, orders))
        return [np.concatenate(pieces) for pieces in zip(*(published[at] for at in sorted(published)))]

    def artifacts_by_template(self, srs: bytes) -> list[CircuitArtifacts]:
        self._folder.require_unchanged()
        artifacts_by_template = []
        for template, wiring in zip(self._manifest.templates, self._folder.wirings):
            model = (self._folder.path / f"{template.name}.onnx").read_bytes()
            if has_inexact_position(onnx.load_from_string(model)):  # releases up to 0.2.1 could write one
                raise BadInput(
                    f"the circuit in {self._folder.path} has a part of more than 2^24 cells. "
                    "ezkl would wire some of its gates to the wrong cells, so its proofs could be forged.",
                    "Run `onnxsurgeon compile` again, which splits such a part, and replace any key that you gave out.",
                )
            constants = constants_alone(wiring).SerializeToString()
            artifacts_by_template.append(
                CircuitArtifacts(
                    template.name, model, constants, wiring, template.layout, self._manifest.salts, srs
                )
            )
        return artifacts_by_template

    def values(self, trace: Trace, seed: bytes, parts: Iterable[StoredPart]) -> Iterator[Values]:
        def cells(numbers: list[int]) -> Array:
            tensors = map(self._folder.program.tensors.__getitem__, numbers)
            return flat([in_cells(x, trace.values[x]) for x in tensors])

        links: dict[int, Array] = {}
        for part in self._folder.parts:
            ends = np.cumsum([len(column) for column in self._folder.wirings[part.template].sent], dtype=int)
            links |= zip(part.sent, np.split(cells(part.sends), ends))
        for part in parts:
            salts = [self._salts(seed, link) for link in (*part.received, *part.sent)]
            yield Values(
                part.constants, flat([links[link] for link in part.received]), cells(part.secrets), salts
            )

    def _listing(self, part: StoredPart, constants: list[bytes]) -> PartKey:
        wiring = self._folder.wirings[part.template]
        return PartKey(
            part.template, constants, part.received + part.sent, len(wiring.zeros), len(wiring.published)
        )

    def _salts(self, seed: bytes, link: int) -> list[int]:
        """From one fresh seed per proof, so that the parts at both ends of a link agree, also after a resumption."""
        stream = hashlib.shake_256(seed + link.to_bytes(8)).digest(64 * self._manifest.salts)
        return [int.from_bytes(stream[at : at + 64]) % FIELD for at in range(0, len(stream), 64)]
