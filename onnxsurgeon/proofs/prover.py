"""Sets a circuit up, and proves inputs. The simulator knows every crossing value, so no part waits for another."""

import hashlib
import secrets
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import msgspec
import numpy as np

from onnxsurgeon.errors import BadInput, CannotFix, Rejected
from onnxsurgeon.files.atomic import staged
from onnxsurgeon.integer.program import Array, Tensor
from onnxsurgeon.integer.simulator import Trace
from onnxsurgeon.parts.emit import constants_alone
from onnxsurgeon.parts.gates import FIELD, flat
from onnxsurgeon.parts.layout import BYTES
from onnxsurgeon.parts.packing import in_cells
from onnxsurgeon.proofs import srs as reference
from onnxsurgeon.proofs import tasks
from onnxsurgeon.proofs.folder import KEY, KEYS, Folder, set_key_aside
from onnxsurgeon.proofs.formats import FORMAT_VERSION, Key, PartKey, Proof, ShapeKey, read
from onnxsurgeon.proofs.resume import Notebook
from onnxsurgeon.proofs.tasks import KeyFiles, Kit, Values
from onnxsurgeon.proofs.verifier import accepted
from onnxsurgeon.proofs.workers import ClusterWorkers, LocalWorkers, Workers

SET_UP = "Run `onnxsurgeon setup` first."


class Prover:
    def __init__(self, folder: Folder) -> None:
        self._folder, self._manifest, self.home = folder, folder.manifest, folder.path / KEYS
        self.logrows = self._manifest.shapes[0].layout.logrows

    @property
    def crossing(self) -> set[Tensor]:
        """What a trace must hold."""
        tensors = self._folder.program.tensors
        return {tensors[at] for part in self._folder.parts for at in part.secrets + part.sends}

    def workers(self, cluster: str | None, stack: ExitStack) -> Workers:
        if cluster:
            return ClusterWorkers(cluster, stack)
        return LocalWorkers(self.home, max(shape.layout.cost(BYTES) for shape in self._manifest.shapes))

    def key(self) -> tuple[Key, reference.Srs]:
        if not (self._folder.path / KEY).exists():
            raise BadInput(f"the circuit in {self._folder.path} has no keys.", SET_UP)
        key = read(self._folder.path / KEY, Key)
        srs = reference.stored(self.home, key.srs, self.logrows)
        if srs is None or srs.verifier_points != key.srs_points:
            raise BadInput(
                f"{self.home} lacks the SRS that {KEY} was made with.", "Run `onnxsurgeon setup` again."
            )
        return key, srs

    def shapes_without_keys(self, srs: reference.Srs) -> list[int]:
        files = (KeyFiles.of(self.home, shape.name, srs.content) for shape in self._manifest.shapes)
        return [at for at, own in enumerate(files) if not own.proving.exists()]

    def set_up(self, srs: reference.Srs, workers: Workers) -> Generator[int]:
        """Writes the verifier's key. It yields as each part is done."""
        kits, parts = self.kits(srs.content), self._folder.parts
        firsts = {part.shape: at for at, part in reversed(list(enumerate(parts)))}
        in_turn = sorted(
            range(len(parts)), key=lambda at: firsts[parts[at].shape] != at
        )  # so none waits for a key
        shapes: dict[int, ShapeKey] = {}
        constants = {}
        for at, (key, constants[at]) in workers.run(
            tasks.commit, ((at, kits[parts[at].shape], parts[at].constants) for at in in_turn)
        ):
            if shapes.setdefault(parts[at].shape, key) != key:
                raise CannotFix(
                    "two workers made different keys for one shape.",
                    "Give all workers the same release of ezkl.",
                )
            yield at
        listed = [
            PartKey(
                part.shape,
                constants[at],
                [*part.receives, *sent],
                len(kits[part.shape].wiring.zeros),
                len(kits[part.shape].wiring.published),
            )
            for at, (part, sent) in enumerate(zip(parts, self._folder.links()))
        ]
        ports = (
            self._manifest.outputs,
            self._manifest.public_inputs,
            [x.input for x in self._folder.intake.lookups],
        )
        whole = Key(
            FORMAT_VERSION,
            srs.kind,
            srs.verifier_points,
            *ports,
            [shapes[at] for at in range(len(kits))],
            listed,
        )
        with staged(path := self._folder.path / KEY) as draft:
            draft.write_bytes(msgspec.json.encode(whole) + b"\n")
            if path.exists() and path.read_bytes() != draft.read_bytes():
                set_key_aside(self._folder.path)

    def prove(self, trace: Trace, srs: reference.Srs, workers: Workers, notebook: Notebook) -> Generator[int]:
        """Proves the parts that the notebook lacks, and yields as each is done."""
        kits, parts = self.kits(srs.content), self._folder.parts
        every = enumerate(self.values(trace, notebook.seed))
        orders = ((at, kits[parts[at].shape], values) for at, values in every if at not in notebook.parts)
        for at, proof in workers.run(tasks.prove, orders):
            notebook.add(at, proof)
            yield at

    def finished(self, key: Key, notebook: Notebook) -> Proof:
        """ezkl proves whatever it is given, so nothing leaves before a verifier would take it."""
        proof = Proof(FORMAT_VERSION, key.digest, [part for _, part in sorted(notebook.parts.items())])
        try:
            accepted(proof, key, trial_srs=True)
        except Rejected as error:
            notebook.close()
            raise CannotFix(
                f"the new proof does not verify: {error.message}",
                f"Delete {self.home}, and run `onnxsurgeon setup` again.",
            ) from None
        return proof

    def outputs_in_ezkl(self, traces: Sequence[Trace], home: Path) -> list[Array]:
        """What ezkl's witnesses publish, for each trace."""
        kits, workers = (
            self.kits(b""),
            LocalWorkers(home, max(layout.cost(BYTES) for layout in self._folder.layouts())),
        )
        by_part = zip(
            self._folder.parts, zip(*(self.values(trace, secrets.token_bytes()) for trace in traces))
        )
        orders = ((at, kits[part.shape], list(samples)) for at, (part, samples) in enumerate(by_part))
        published = dict(workers.run(tasks.outputs_in_ezkl, orders))
        return [np.concatenate(pieces) for pieces in zip(*(published[at] for at in sorted(published)))]

    def kits(self, srs: bytes) -> list[Kit]:
        return [
            Kit(
                x.name,
                (self._folder.path / f"{x.name}.onnx").read_bytes(),
                constants_alone(wiring).SerializeToString(),
                wiring,
                x.layout,
                self._manifest.salts,
                srs,
            )
            for x, wiring in zip(self._manifest.shapes, self._folder.wirings)
        ]

    def values(self, trace: Trace, seed: bytes) -> Iterator[Values]:
        tensors, links = self._folder.program.tensors, list[Array]()
        for part, sent in zip(self._folder.parts, self._folder.links()):
            own, sending = (
                flat([in_cells(tensors[at], trace.values[tensors[at]]) for at in numbers])
                for numbers in (part.secrets, part.sends)
            )
            links += np.split(
                sending,
                np.cumsum([len(cells) for cells in self._folder.wirings[part.shape].sent]).astype(int),
            )[:-1]
            salts = [self._salts(seed, link) for link in (*part.receives, *sent)]
            yield Values(part.constants, flat([links[link] for link in part.receives]), own, salts)

    def _salts(self, seed: bytes, link: int) -> list[int]:
        """From one fresh seed per proof, so that the parts at both ends of a link agree, also after a resumption."""
        stream = hashlib.shake_256(seed + link.to_bytes(8)).digest(64 * self._manifest.salts)
        return [int.from_bytes(stream[at : at + 64]) % FIELD for at in range(0, len(stream), 64)]
