"""A dishonest prover against challenged products, and a damaged key with public weights.

The circuit has two parts: a table of rows and a product of two tensors, and then a rounded layer and an exact one.
"""

import itertools
import json
import resource
import subprocess
import sys
from dataclasses import replace

import msgspec
import numpy as np
import pytest
from circuits import classifier, rows, tokens
from forgeries import for_key, rejection
from helpers import capped, model, normal, refusal, saved, with_weights
from integer_programs import with_every_claim

import onnxsurgeon
from onnxsurgeon import CannotFix, Rejected, limits
from onnxsurgeon.backends import parts as backend
from onnxsurgeon.backends.child import call
from onnxsurgeon.backends.verifier import first_rejected
from onnxsurgeon.compiler.constraints.cost import CostModel
from onnxsurgeon.compiler.ir.interpreter import interpret
from onnxsurgeon.compiler.partition.assignment import Partition
from onnxsurgeon.compiler.partition.parts import link
from onnxsurgeon.field import FIELD, from_element
from onnxsurgeon.model.data.schema import InputSchema
from onnxsurgeon.model.files.label_map import LabelMap
from onnxsurgeon.model.files.save import SplitModel
from onnxsurgeon.proving import challenges, srs, tasks, writing
from onnxsurgeon.proving.artifacts import TemplateFiles
from onnxsurgeon.proving.checkpoint import Checkpoint
from onnxsurgeon.proving.commitments import context_hash
from onnxsurgeon.proving.folder import KEY, CircuitFolder
from onnxsurgeon.proving.formats import Key, PartProof, Port, Proof, Terms, read
from onnxsurgeon.proving.one_part import require_one_part
from onnxsurgeon.proving.ports import as_field
from onnxsurgeon.proving.prover import Binding, Prover
from onnxsurgeon.proving.verifier import opening_points
from onnxsurgeon.surgery.checks.tolerance import Tolerance

pytestmark = pytest.mark.xdist_group("challenges")
BINDING = Binding("request 17")
OTHER_CHALLENGE = "part 1 of the proof does not have the challenge and the weights that the key gives"


class Forger:
    """Proves the circuit honestly, and can then prove its last part again from any columns."""

    def __init__(self, folder):
        self._prover = prover = Prover(folder)
        self.key, reference = prover.key_and_srs()
        program, self._checkpoint = folder.program, Checkpoint()
        (trace,) = interpret(program, [[np.array([39, 7])]], [*prover.needed_tensors, *program.outputs])
        self.true = trace.values[program.outputs[0]]
        list(prover.prove(trace, BINDING, reference, prover.workers(None, None), self._checkpoint))
        self.honest = self._with_last(self._checkpoint.parts[1])
        self.first_points = opening_points(0, self._checkpoint.parts[0], self.key.parts[0].before_challenge)
        (self.values,) = prover.values(trace, BINDING, self._checkpoint.seed, [1], self.key.digest)
        self._artifacts = prover.artifacts_by_template(reference.content)[1]
        self._files = TemplateFiles(prover.home, self._artifacts.name, reference.content)
        self.rounded, self.exact = (x.cells for x in self._artifacts.wiring.gates if x.kind == "layer")
        self.columns = self.solved(self.values.matrices)
        self.points = self.committed(self.columns)

    def solved(self, matrices):
        """The columns before the challenge, for a model with these matrices."""
        values = replace(self.values, matrices=matrices)
        return tasks._columns(self._artifacts, values, tasks._cells(self._artifacts, values))

    def changed(self, cells, addends):
        """The honest columns, with something added to some hints."""
        *columns, hidden = map(list, self.columns)
        (own,) = self._artifacts.wiring.hidden
        for row, addend in zip(np.searchsorted(own, cells), addends, strict=True):
            (hidden[row],) = as_field([(from_element(bytes.fromhex(hidden[row])) + addend) % FIELD])
        return [*columns, hidden]

    def committed(self, columns):
        files = self._files.verifying, self._files.settings, self._files.srs
        return call(backend.commitments, self._artifacts.columns_model, columns, *files)

    def drawn(self, points, **changes):
        """The column of the challenge for these commitments, perhaps with another `origin` or other `matrices`."""
        (column,) = tasks._challenge_columns(self._artifacts.wiring, replace(self.values, **changes), points)
        return column

    def cancelling(self, challenge):
        """Columns whose first result is 1 too large, by errors in the exact layer that cancel under this challenge."""
        start = self.key.parts[1].challenges[0].cells
        first, second = (from_element(bytes.fromhex(x)) for x in challenge[start : start + 2])
        error = second * pow(second - first, -1, FIELD)
        return self.changed(self.exact[0, :, 0], [error, 1 - error])

    def proof(self, columns, challenge):
        files, every = self._files, [*columns, challenge]
        public = call(backend.outputs, files.compiled, every)
        content = call(backend.prove, files.compiled, every, public, files.proving, files.srs)
        return self._with_last(PartProof((public,), list(content)))

    def passes_in_ezkl(self, proof):
        """Whether the last part holds in ezkl with all its residues 0, so that only the challenge's check is left."""
        part, template = proof["parts"][1], self.key.templates[1]
        files = template.settings, template.key, json.dumps(part).encode()
        return self.with_zeros(proof) == proof and call(first_rejected, self.key.srs_points, [files]) is None

    def with_zeros(self, proof):
        (first, last), zeros = proof["parts"], self.key.parts[1].zeros
        public = [*as_field([0] * zeros), *last["instances"][0][zeros:]]
        return proof | {"parts": [first, last | {"instances": [public]}]}

    def shown(self, proof):
        public = proof["parts"][1]["instances"][0][self.key.parts[1].zeros + 1 :]
        return public[: self.true.size]

    def _with_last(self, part):
        self._checkpoint.parts[1] = part
        weights = self._prover._weights_proof(self.key, self._checkpoint, BINDING)
        proof = Proof(2, self.key.digest, [self._checkpoint.parts[0], part], BINDING.context, weights)
        return json.loads(msgspec.json.encode(proof))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path, (program, (first, second)) = tmp_path_factory.mktemp("challenges"), with_every_claim()
    partitions = [Partition(first), Partition(second, program.outputs, received={first[-1]: None})]
    plan = link(program, partitions, CostModel(limb=9, logrows=11, memory=1e9), 1e9)
    schema, outputs = (
        InputSchema([], [], [], [], {}, [], LabelMap()),
        [Port("y", "int64", [2, 1], [], [1.0], [0])],
    )
    original, terms = SplitModel(classifier(), {}), Terms(True, public_weights=True)
    contents = writing.Contents(plan, schema, outputs, [], {}, original, Tolerance(1, {}), terms, "", [], "")
    writing.write(path, contents, lambda _: None, str)
    prover = Prover(found := CircuitFolder.open(path))
    list(prover.set_up(srs.choose(prover.home, prover.logrows, None, True), prover.workers(None, None)))
    return found


@pytest.fixture(scope="module")
def key(folder):
    return (folder.path / KEY).read_bytes()


@pytest.fixture(scope="module")
def forger(folder):
    return Forger(folder)


def test_an_honest_proof_shows_what_the_interpreter_computes(forger, key):
    assert [len(part.challenges) for part in forger.key.parts] == [2, 2]
    for proof in forger.honest, forger.proof(forger.columns, forger.drawn(forger.points)):
        assert onnxsurgeon.verify(proof, key, trial_srs=True)["y"].tolist() == forger.true.tolist()


def test_a_limb_cannot_be_changed_after_the_challenge_or_before(forger, key):
    """The limb is one that is rounded off, so only its own residue is wrong."""
    columns = forger.changed(forger.rounded[0, 0, :1], [1])
    late, early = (forger.proof(columns, forger.drawn(x)) for x in (forger.points, forger.committed(columns)))
    assert all("that no circuit gives" in rejection(proof, key) for proof in (late, early))
    assert OTHER_CHALLENGE in rejection(forger.with_zeros(late), key)
    assert "ezkl rejects part 1" in rejection(forger.with_zeros(early), key)


@pytest.mark.parametrize("source", ["its own honest columns", "the other part"])
def test_errors_that_cancel_under_a_known_challenge_fool_ezkl_and_not_the_verifier(source, forger, key):
    if source == "the other part":
        origin = challenges.origin(forger.key.digest, 0, context_hash(BINDING.context))
        challenge = forger.drawn(forger.first_points, origin=origin)
        assert challenge[0] in forger.honest["parts"][0]["instances"][0]
    else:
        challenge = forger.drawn(forger.points)
    proof = forger.proof(forger.cancelling(challenge), challenge)
    assert forger.passes_in_ezkl(proof) and forger.shown(proof) == as_field(
        np.add(forger.true.ravel(), [1, 0])
    )
    assert OTHER_CHALLENGE in rejection(proof, key)


def test_the_prover_cannot_pick_the_challenge(forger, key):
    """Any matrix folds to zeros under a challenge of zeros, so the folded cells are true to the key."""
    zeros = as_field([0] * forger.key.parts[1].drawn)
    proof = forger.proof(forger.changed(forger.exact[0, 0], [1]), zeros)
    assert forger.passes_in_ezkl(proof) and forger.shown(proof) != forger.shown(forger.honest)
    assert OTHER_CHALLENGE in rejection(proof, key)


@pytest.mark.parametrize(("part", "context"), [(0, BINDING.context), (1, "request 18")])
def test_a_challenge_serves_no_other_part_or_context(part, context, forger, key):
    origin = challenges.origin(forger.key.digest, part, context_hash(context))
    proof = forger.proof(forger.columns, forger.drawn(forger.points, origin=origin))
    assert forger.passes_in_ezkl(proof) and OTHER_CHALLENGE in rejection(proof, key)


def test_other_weights_cannot_be_folded_with_the_true_challenge(forger, key):
    *others, weights, bias = forger.values.matrices
    matrices = [*others, weights + np.eye(3, 2, dtype=weights.dtype), bias]
    columns = forger.solved(matrices)
    proof = forger.proof(columns, forger.drawn(forger.committed(columns), matrices=matrices))
    assert forger.passes_in_ezkl(proof) and forger.shown(proof) != forger.shown(forger.honest)
    assert OTHER_CHALLENGE in rejection(proof, key)


def test_each_public_value_of_a_challenge_is_compared(forger, key):
    for number, listed in enumerate(forger.key.parts):
        for at in range(-listed.drawn, 0):
            proof = json.loads(json.dumps(forger.honest))
            (proof["parts"][number]["instances"][0][at],) = as_field([1])
            assert f"part {number} of the proof does not have the challenge" in rejection(proof, key)


def test_a_key_with_any_other_weight_is_another_key(forger, key):
    for at in range(len(key) - len(forger.key.weights), len(key)):
        edited = key[:at] + bytes([key[at] ^ 1]) + key[at + 1 :]
        assert "another key" in rejection(forger.honest, edited)
    assert "does not have the challenge" in rejection(for_key(forger.honest, edited), edited)


def test_the_challenge_depends_on_all_that_it_is_drawn_from():
    def drawn(digest="00" * 32, part=0, context=0, points=(b"a" * 64, b"b" * 64)):
        twice = [challenges.Relation(50, [])] * 2
        return list(challenges.cells(challenges.origin(digest, part, context), points, twice))

    changed = [drawn(points=x) for x in itertools.permutations([b"a" * 64, b"b" * 64, b"c" * 64], 2)]
    elements = [
        x for own in (drawn(digest="01" * 32), drawn(part=1), drawn(context=1), *changed) for x in own
    ]
    assert len(set(elements)) == len(elements) == 900
    assert all(0.4 < np.mean([x >> bit & 1 for x in elements]) < 0.6 for bit in range(128))


@pytest.mark.parametrize("kind", [np.int8, np.int16, np.int32, np.int64])
def test_folding_is_exact_for_entries_of_any_width(kind, monkeypatch):
    monkeypatch.setattr(challenges, "ELEMENTS_AT_ONCE", 600)
    least, most = np.iinfo(kind).min, np.iinfo(kind).max
    matrix = np.random.default_rng(0).integers(least, most, (7, 300), kind)
    matrix[0], matrix[3], matrix[6] = least, most, -1
    cells = list(challenges.cells(b"", [], [challenges.Relation(300, [matrix])]))
    assert cells[300:] == [sum(w * r for w, r in zip(row, cells)) for row in matrix.tolist()]


@pytest.mark.parametrize("entry", [2**18 - 1, -(2**18), 2**19 - 1, 2**63 - 1])
def test_folding_is_exact_for_the_longest_and_largest_challenge(entry):
    length = limits.CHALLENGE_ELEMENTS - 1  # An odd sum needs every bit of a double.
    limbs = np.full((length, challenges.LIMBS), 2.0**challenges.LIMB_BITS - 1)
    assert challenges._folded(np.full((1, length), entry), limbs).tolist() == [entry * length * (2**128 - 1)]


def with_last_part(key, edit):
    """The key's file, after `edit` has changed the JSON of its last part."""
    text, _, weights = key.partition(b"\0")
    content = json.loads(text)
    edit(content["parts"][-1])
    return json.dumps(content).encode() + b"\0" + weights


def test_a_key_must_hold_just_the_weights_that_it_lists(key):
    text, _, weights = key.partition(b"\0")
    assert read(with_last_part(key, id), Key).digest == read(key, Key).digest
    moved = with_last_part(key, lambda part: part["challenges"][0]["matrices"][0].update(offset=len(weights)))
    inside = msgspec.json.encode(read(key, Key))
    for damaged in key[:-1], key + b"\0", text, json.loads(text), moved, inside, inside + b"\0" + weights:
        assert "cut short, or have bytes added" in refusal(Rejected, read, damaged, Key)


@pytest.mark.parametrize("limit", ["WEIGHT_BYTES", "FOLDED_BYTES"])
def test_a_key_whose_weights_are_past_a_limit_is_rejected(limit, folder, forger, monkeypatch):
    monkeypatch.setattr(limits, limit, len(forger.key.weights))
    assert read(folder.path / KEY, Key) == forger.key
    monkeypatch.setattr(limits, limit, len(forger.key.weights) - 1)
    assert "past the limit" in refusal(Rejected, read, folder.path / KEY, Key)


@pytest.mark.parametrize(
    "change", [{"offset": -1}, {"offset": limits.WEIGHT_BYTES + 1}, {"rows": 0}, {"entry_bytes": 3}]
)
def test_a_key_with_a_malformed_matrix_is_rejected(change, key):
    damaged = with_last_part(key, lambda part: part["challenges"][0]["matrices"][0].update(change))
    assert f"matrices[0].{next(iter(change))}" in refusal(Rejected, read, damaged, Key)


def test_a_key_with_a_challenge_too_long_to_fold_exactly_is_rejected(key):
    length = limits.CHALLENGE_ELEMENTS + 1
    damaged = with_last_part(key, lambda part: part["challenges"][0].update(length=length))
    assert "challenges[0].length" in refusal(Rejected, read, damaged, Key)


def test_a_key_must_draw_its_challenge_from_every_other_column(key, forger):
    listed = forger.key.parts[-1].before_challenge
    for count in (*range(listed), listed + 1, listed + 2):
        damaged = with_last_part(key, lambda part, count=count: part.update(before_challenge=count))
        assert "does not fit its template" in refusal(Rejected, read, damaged, Key)
    unchecked = with_last_part(key, lambda part: part["challenges"].pop())
    assert "does not fit its template" in refusal(Rejected, read, unchecked, Key)


def test_weights_are_read_beyond_the_limit_for_json_and_a_proof_has_none(folder, forger, key, monkeypatch):
    followed = json.dumps(forger.honest).encode() + b"\0" + forger.key.weights
    assert "binary data after its JSON" in rejection(followed, key)
    monkeypatch.setattr(limits, "PROOF_BYTES", key.index(b"\0"))
    assert read(folder.path / KEY, Key) == forger.key


def test_a_small_key_is_read_in_less_memory_than_the_limit_on_weights(folder):
    code = "import sys; from onnxsurgeon.proving.formats import Key, read; read(sys.argv[1], Key)"
    within = capped(resource.RLIMIT_AS, limits.WEIGHT_BYTES)
    assert subprocess.run([sys.executable, "-c", code, folder.path / KEY], preexec_fn=within).returncode == 0


def test_a_small_model_keeps_its_contract_under_public_weights():
    folder = CircuitFolder.open(
        (circuit := onnxsurgeon.compile(classifier(), data=rows(32), public_weights=True)).path
    )
    require_one_part(folder)
    assert circuit.forecast.parts == 1 and folder.manifest.terms.public_weights
    assert not folder.wirings[0].challenges and not folder.parts[0].matrices


def test_solidity_refuses_a_circuit_with_challenges(folder, tmp_path):
    said = refusal(CannotFix, onnxsurgeon.load(folder.path).solidity, tmp_path / "contracts")
    assert "by challenges" in said and "without --public-weights" in said and not list(tmp_path.iterdir())
    manifest = msgspec.structs.replace(folder.manifest, terms=Terms(True))
    secret = replace(folder, manifest=manifest, parts=folder.parts[:1])
    assert "1 part with challenges" in refusal(CannotFix, require_one_part, secret)


@pytest.mark.slow
def test_a_model_with_public_weights_is_proved_and_audited_and_its_key_has_no_others(tmp_path):
    text = """(int64[1,4] input_ids) => (float[4,4] y) <int64[2] sizes = {4, 16}> {
        rows = Gather(table, input_ids)  flat = Reshape(rows, sizes)  inner = MatMul(flat, w1)  active = Relu(inner)
        outer = MatMul(active, w2)  turned = Transpose(outer)  y = MatMul(outer, turned)
    }"""
    weights = {"table": normal(600, 16), "w1": normal(16, 80, seed=1), "w2": normal(80, 40, seed=2)}
    original = saved(with_weights(model(text), **weights), tmp_path)
    data = tokens(32, entries=600)
    circuit = onnxsurgeon.compile(original, tmp_path / "c", data, public_weights=True, memory="100MB")
    key = circuit.setup(trial_srs=True).read_bytes()
    assert read(key, Key).weights
    shown = onnxsurgeon.verify(circuit.prove(data[:1]), key, trial_srs=True)
    assert shown["y"].tolist() == circuit.run(data[:1], witness=True).outputs[0]["y"].tolist()
    assert onnxsurgeon.audit(circuit.path, key, original, trial_srs=True).model == shown.model
    edited = key[:-1] + bytes([key[-1] ^ 1])
    assert "other weights" in refusal(
        Rejected, onnxsurgeon.audit, circuit.path, edited, original, trial_srs=True
    )
