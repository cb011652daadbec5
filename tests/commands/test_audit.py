"""`audit` vouches for an honest key, and for no key whose maker has lied in it or in the circuit's folder."""

import json
import shutil

import msgspec
import numpy as np
import onnx
import pytest
from circuits import classifier, rows
from helpers import ROOT, cli, model, normal, refusal, saved, slow, with_weights
from msgspec.structs import replace
from onnx_ir import DataType

import onnxsurgeon
from onnxsurgeon import BadInput, Rejected, audit
from onnxsurgeon.commands.auditing.binding import pins_its_inputs
from onnxsurgeon.commands.auditing.differences import Scale
from onnxsurgeon.compiler.ir.builder import ProgramBuilder
from onnxsurgeon.encoding import WHOLE_NUMBERS, Encoding
from onnxsurgeon.model.analysis.roles import Input, Role
from onnxsurgeon.model.data.record import Field
from onnxsurgeon.model.data.schema import InputSchema
from onnxsurgeon.model.files.label_map import LabelMap
from onnxsurgeon.model.files.save import sha256
from onnxsurgeon.proving import folder
from onnxsurgeon.proving.ceremony import PUBLIC_POINTS
from onnxsurgeon.proving.formats import Key, read
from onnxsurgeon.reveals import Reveal

pytestmark = pytest.mark.xdist_group("audit")
COMPARISON = "logits[dog] < 0.25"
CLASSES = json.dumps({"id2label": {"0": "cat", "1": "dog", "2": "eel"}})


def set_up(tmp_path_factory, **flags):
    home = tmp_path_factory.mktemp("audit")
    (home / "config.json").write_text(CLASSES)
    circuit = onnxsurgeon.compile(saved(classifier(), home), home / "circuit", rows(32), **flags)
    shutil.copy(circuit.setup(trial_srs=True), home / "verifier.key")
    return home


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return set_up(tmp_path_factory)


@pytest.fixture(scope="module")
def discreet(tmp_path_factory):
    return set_up(tmp_path_factory, reveal=["label", COMPARISON], public="x[1]", commit=True)


def audited(home, against="model.onnx", data=None, **options):
    options = {"trial_srs": True} | options
    return audit(home / "circuit", home / "verifier.key", home / against, data, **options)


def copy_of(home, tmp_path):
    return shutil.copytree(home, tmp_path / "copy", ignore=shutil.ignore_patterns("*.pk"))


def rewrite_manifest(home, **fields):
    """A dishonest maker computes the manifest's digest too."""
    manifest = replace(folder.read_manifest(home / "circuit"), digest="", **fields)
    (home / "circuit" / folder.MANIFEST).write_bytes(msgspec.json.encode(folder.sealed(manifest)))


def rewrite_key(home, **fields):
    (home / "verifier.key").write_bytes(msgspec.json.encode(replace(key_of(home), **fields)))


def key_of(home):
    return read(home / "verifier.key", Key)


def retrained(home, change):
    proto = classifier()
    weights = onnx.numpy_helper.to_array(proto.graph.initializer[-1])
    moved = weights + normal(*weights.shape, seed=9, scale=change)
    proto.graph.initializer[-1].CopyFrom(onnx.numpy_helper.from_array(moved, "w2"))
    return saved(proto, home, "retrained.onnx")


def test_an_honest_key_passes_and_the_folder_stays_as_it_is(discreet):
    def contents():
        return {path: path.stat().st_mtime_ns for path in (discreet / "circuit").rglob("*")}

    before = contents()
    np.savez(discreet / "data.npz", x=rows(20, seed=1))
    flags = "--key", "verifier.key", "--against", "model.onnx", "--data", "data.npz", "--trial-srs", "--json"
    done = json.loads(cli("audit", "circuit", *flags, cwd=discreet).stdout)
    assert (done["model"], done["model_digest"]) == (key_of(discreet).digest, sha256(discreet / "model.onnx"))
    assert [x["group"] for x in done["groups"]] == ["given", "typical", "extreme", "near decisions", "mixed"]
    assert done["groups"][0]["compared"] + done["groups"][0]["refused"] == 20
    assert all(x["compared"] > 100 for x in done["groups"][1:]) and done["limits"]
    assert contents() == before


def test_a_model_that_was_saved_again_passes_whatever_keys_the_folder_has_cached(plain, tmp_path):
    home, proto = copy_of(plain, tmp_path), classifier()
    for cached in (home / "circuit" / "keys").glob("*/*"):
        cached.write_bytes(b"forged")
    proto.doc_string = "saved again"
    assert any("another file" in x for x in audited(home, saved(proto, home, "again.onnx")).warnings)


@pytest.mark.parametrize("circuit", ["plain", *slow("discreet")])
def test_a_retrained_model_fails_although_the_folder_records_it_and_a_wide_tolerance(
    circuit, request, tmp_path
):
    home = copy_of(request.getfixturevalue(circuit), tmp_path)
    other, wide = retrained(home, 0.06), msgspec.Raw(b'{"share":0.9,"floors":{}}')
    rewrite_manifest(home, model_digest=sha256(other), tolerance=wide)
    text = refusal(Rejected, audited, home, other)
    assert "not that of this model" in text and "--tolerance 0.9" in text


def test_a_model_that_differs_by_less_than_the_tolerance_fails_by_the_folders_own_original(plain):
    assert "compiled from another" in refusal(Rejected, audited, plain, retrained(plain, 0.0005))


def with_record(key, **fields):
    return {"terms": replace(key.terms, record=replace(key.terms.record, **fields))}


def with_comparison(key, **fields):
    label, comparison = key.terms.reveals
    return {"terms": replace(key.terms, reveals=[label, replace(comparison, **fields)])}


LIES = {
    "the classes of label": lambda key: {
        "outputs": [replace(key.outputs[0], names=["dog", "cat", "eel"]), key.outputs[1]]
    },
    "what it reveals": lambda key: with_comparison(key, threshold=0.5),
    "the record or the public inputs": lambda key: {
        "public_inputs": [replace(key.public_inputs[0], name="x[2]")]
    },
    "its public inputs": lambda key: {"public_inputs": [replace(key.public_inputs[0], name="income")]},
    "the layout of its record": lambda key: with_record(key, layout=bytes(32)),
    "whether some of the input stays secret": lambda key: {"terms": replace(key.terms, hides_input=False)},
}


@pytest.mark.parametrize("about", LIES)
def test_a_lie_in_both_the_key_and_the_folder_is_named(about, discreet, tmp_path):
    home = copy_of(discreet, tmp_path)
    lie = LIES[about](key_of(home))
    rewrite_key(home, **lie)
    assert "its proofs show other values" in refusal(Rejected, audited, home)
    rewrite_manifest(home, **lie)
    assert f"the key is wrong about {about}" in refusal(Rejected, audited, home)


def test_a_comparison_that_the_circuit_does_not_make_fails(discreet, tmp_path):
    home, name = copy_of(discreet, tmp_path), COMPARISON.replace("<", ">")
    key = key_of(home)
    lie = with_comparison(key, name=name, relation=">")
    lie["outputs"] = [key.outputs[0], replace(key.outputs[1], name=name)]
    rewrite_key(home, **lie)
    rewrite_manifest(home, **lie)
    assert f"{name} is not the model's" in refusal(Rejected, audited, home)


def test_a_circuit_that_commits_to_other_values_than_its_input_fails(discreet, tmp_path):
    home = copy_of(discreet, tmp_path)
    manifest = folder.read_manifest(home / "circuit")
    rewrite_manifest(home, record_tensors=dict.fromkeys(manifest.record_tensors, manifest.output_tensors[-1]))
    assert "compute with other values" in refusal(Rejected, audited, home)


def test_a_record_that_holds_only_for_honest_encodings_fails():
    """With a mark that is too small, a prover could pass a present value off as a missing one."""
    builder, ordinals = ProgramBuilder(), Encoding.by_order("float32")
    x = builder.input((1, 1), 1 - 2**31, 2**31 - 1, ordinals)
    builder.origin = "its flag"
    flag = builder.input((1, 1), 0, 1, WHOLE_NUMBERS)
    taken = [Input("x", DataType.FLOAT, (1, 1), Role.NUMBERS, may_be_missing=True)]
    schema = InputSchema(taken, taken, ["x", "flag"], [], {}, [], LabelMap(missing={"x": "flag"}))

    def passes(value):
        program = builder.program([x, flag], [flag], [], {36: builder.reshape(value, (1,))})
        return pins_its_inputs(program, schema, 1, [], [Field.of(taken[0], ordinals, 32)])

    mark = builder.times(flag, ordinals.missing)
    assert passes(builder.add(x, mark))
    assert not passes(builder.add(x, builder.times(flag, 0x7FC00000)))
    assert not passes(builder.add(builder.sub(x, builder.mul(x, flag)), mark))


def test_a_circuit_with_an_input_that_its_record_leaves_out_fails(discreet, tmp_path):
    home = copy_of(discreet, tmp_path)
    schema = json.loads(bytes(folder.read_manifest(home / "circuit").schema))
    rewrite_manifest(home, schema=msgspec.Raw(msgspec.json.encode(schema | {"taken": []})))
    assert "the circuit also takes x" in refusal(Rejected, audited, home)


def test_outputs_are_decoded_with_the_keys_own_scales(plain, tmp_path):
    home = copy_of(plain, tmp_path)
    lie = [replace(y, scale=[1.2 * x for x in y.scale]) for y in key_of(home).outputs]
    rewrite_key(home, outputs=lie)
    rewrite_manifest(home, outputs=lie)
    assert "logits is off by" in refusal(Rejected, audited, home)


def test_stored_parts_that_the_program_does_not_give_fail(plain, tmp_path):
    home = copy_of(plain, tmp_path)
    manifest = folder.read_manifest(home / "circuit")
    arrays = bytearray((home / "circuit" / manifest.arrays).read_bytes())
    arrays[json.loads(bytes(manifest.parts[0]))["constants"][2]] ^= 1
    (draft := home / "circuit" / "draft").write_bytes(arrays)
    rewrite_manifest(home, arrays=draft.rename(draft.with_name(f"{folder.name_of(draft)}.arrays")).name)
    assert "parts are not those that its integer program gives" in refusal(Rejected, audited, home)


def test_a_key_with_other_constants_fails(plain, tmp_path):
    home = copy_of(plain, tmp_path)
    (part,), point = key_of(home).parts, key_of(home).salt_bases[0]
    rewrite_key(home, parts=[replace(part, constants=[point, *part.constants[1:]])])
    assert "it has other parts" in refusal(Rejected, audited, home)


def test_a_trial_srs_counts_only_when_it_is_accepted_and_never_as_the_public_one(plain, tmp_path):
    home = copy_of(plain, tmp_path)
    assert "--trial-srs" in refusal(Rejected, audited, home, trial_srs=False)
    (trial,) = (home / "circuit" / "keys").glob("trial-*.srs")
    moved = trial.rename(home / "some.srs")
    assert "does not hold its SRS" in refusal(Rejected, audited, home)
    rewrite_key(home, srs="public", srs_points=PUBLIC_POINTS)
    assert "ezkl does not know" in refusal(BadInput, audited, home, srs=moved)


def test_samples_that_are_all_refused_fail(plain):
    assert "refuses every given sample" in refusal(Rejected, audited, plain, data=rows(3) * 1e6)


@pytest.mark.slow
def test_an_audit_that_compares_nothing_fails(tmp_path):
    text = "(float[1,6] x) => (float[1,6] y) { centred = Sub(x, mean)\n y = Mul(centred, centred) }"
    mean = np.float32([1000, -1000] * 3)
    saved(with_weights(model(text), mean=mean), tmp_path)
    circuit = onnxsurgeon.compile(tmp_path / "model.onnx", tmp_path / "circuit", mean + rows(32))
    shutil.copy(circuit.setup(trial_srs=True), tmp_path)
    assert "too few to vouch" in refusal(Rejected, audited, tmp_path)


def test_a_folder_that_cannot_be_audited_says_why(plain, tmp_path):
    old = ROOT / "tests/released/0.2.1/one-part/circuit"
    assert "compiled again" in refusal(Rejected, audit, old, old / "verifier.key", plain / "model.onnx")
    home = copy_of(plain, tmp_path)
    assert "is no circuit folder" in refusal(BadInput, audit, home, home / "verifier.key", classifier())
    rewrite_manifest(home, recipe=msgspec.Raw(b'{"limb":"nine"}'))
    assert "is inconsistent" in refusal(Rejected, audited, home)
    next((home / "circuit").glob("*.arrays")).write_bytes(b"")
    assert "is damaged" in refusal(Rejected, audited, home)


def test_a_model_that_lacks_what_the_key_names_fails(plain, tmp_path):
    assert "config.json" in refusal(Rejected, audited, plain, saved(classifier(), tmp_path))
    other = saved(model("(float[1,6] z) => (float[1,6] y) { y = Neg(z) }"), tmp_path)
    assert "the circuit has x, logits" in refusal(Rejected, audited, plain, other)


@pytest.mark.parametrize(
    ("reveal", "shown", "share"),
    [
        (Reveal("label", "p"), 0, 0),
        (Reveal("label", "p"), 1, 0.001),
        (Reveal("label", "p"), 2, 0.45),
        (Reveal("label", "p"), 7, np.inf),
        (Reveal("label", "winner"), 1, 0.001),
        (Reveal("p[2] < 0.2", "p", "<", 2, 0.2), False, 0.1),
    ],
)
def test_a_wrong_label_is_as_far_off_as_the_scores_would_have_to_be(reveal, shown, share):
    expected = {"p": np.array([[1, 0.998, 0.1]]), "winner": np.array([0])}
    found = Scale.of([reveal], [expected], {}).difference({reveal.name: np.array([shown])}, expected, {})
    assert found.share == pytest.approx(share)


def test_inspect_says_what_a_keys_proofs_claim_and_what_a_folder_is_from(discreet, tmp_path):
    renamed = shutil.copy(discreet / "verifier.key", tmp_path / "lender.json")
    found = onnxsurgeon.inspect(renamed)
    assert found.model == key_of(discreet).digest and found.classes == {"label": ["cat", "dog", "eel"]}
    assert [x.name for x in (*found.public_inputs, *found.record)] == ["x[1]", "x"]
    assert f"It shows whether {COMPARISON}." in cli("inspect", renamed).stdout
    circuit = onnxsurgeon.inspect(discreet / "circuit")
    assert (circuit.model_digest, circuit.claim) == (sha256(discreet / "model.onnx"), found.claim)
    assert circuit.flags[:4] == ["--reveal", "label", "--reveal", COMPARISON]
    assert onnxsurgeon.inspect(ROOT / "tests/released/0.2.0/loan.key").key_version == 1
    (tmp_path / "cut.key").write_text("{")
    assert "is damaged" in refusal(Rejected, onnxsurgeon.inspect, tmp_path / "cut.key")


def tokens(count):
    rng = np.random.default_rng(0)
    mask = np.arange(4) < rng.integers(2, 5, (count, 1))
    return {"input_ids": rng.integers(3, 50, (count, 4)), "attention_mask": mask.astype(int)}


def jumpy():
    text = """(float[1,6] x) => (float[1,3] y) {
        inner = MatMul(x, w)
        bent = Tanh(inner)
        is_high = Greater(bent, edge)
        y = Cast<to=1>(is_high)
    }"""
    return with_weights(model(text), w=normal(6, 3), edge=np.float32(0.3))


MODELS = ROOT / "examples" / "models"
LOANS = ROOT / "examples" / "loans"
HONEST = {
    "parts": lambda: (classifier(hidden=300), rows(64), {"memory": "100MB"}),
    "jumps": lambda: (jumpy(), rows(64), {}),
    "masks": lambda: (
        MODELS / "bert.onnx",
        tokens(40) | {"token_type_ids": np.zeros((40, 4), int)},
        {"seq": 4},
    ),
    "next token": lambda: (
        MODELS / "gpt2.onnx",
        {"input_ids": tokens(40)["input_ids"], "attention_mask": np.ones((40, 4), int)}
        | {"position_ids": np.tile(np.arange(4), (40, 1))},
        {"seq": 4, "past": 0, "reveal": "label", "embeddings_outside": True},
    ),
    "public table": lambda: (
        LOANS / "model.onnx",
        LOANS / "train.csv",
        {"label": "decision", "public_input": True},
    ),
}


@pytest.mark.parametrize("case", slow(*HONEST))
def test_honest_circuits_of_other_kinds_pass(case, tmp_path):
    original, data, flags = HONEST[case]()
    circuit = onnxsurgeon.compile(original, tmp_path / "circuit", data, **flags)
    done = audit(circuit.path, circuit.setup(trial_srs=True), original, trial_srs=True)
    assert sum(x.compared for x in done.groups) > 100
    assert case != "parts" or done.parts > 1
