"""Files that are no model, and models that are not to be trusted."""

import resource
import zipfile

import numpy as np
import onnx
import pytest
from example_models import path_of
from helpers import assert_close, capped, cli, model, normal, quick, refusal, run, saved, with_weights

import onnxsurgeon
from onnxsurgeon import BadInput

BERT = path_of("bert").read_bytes()
WEIGHT = normal(200, 100)
NOT_MODELS = {
    "is empty": b"",
    "truncated": BERT[: len(BERT) // 2],
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n",
    "safetensors": (2).to_bytes(8, "little") + b"{}",
    "not an ONNX model": b"<!DOCTYPE html><title>404</title>",
    "cycle": model("(float[2] x) => (y) { a = Add(x, y)\n y = Neg(a) }").SerializeToString(),
    "reads ghost, which is undefined": model("(float[2] x) => (y) { y = Add(x, ghost) }").SerializeToString(),
    "y is defined twice": model("(float[2] x) => (y) { y = Neg(x)\n y = Abs(x) }").SerializeToString(),
}


@pytest.mark.parametrize("cause", NOT_MODELS)
def test_a_bad_file_gets_one_line(cause, tmp_path):
    (tmp_path / "model.onnx").write_bytes(NOT_MODELS[cause])
    done = cli("fix", tmp_path / "model.onnx", code=2)
    (line,) = done.stderr.splitlines()
    assert cause in line
    assert not done.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]


def test_a_pytorch_checkpoint_and_a_missing_file(tmp_path):
    with zipfile.ZipFile(tmp_path / "model.pt", "w") as archive:
        archive.writestr("archive/data.pkl", b"\x80\x02")
    assert "PyTorch" in refusal(BadInput, quick, tmp_path / "model.pt")
    assert "No such file" in refusal(BadInput, quick, tmp_path / "absent.onnx")


def test_a_folder_stands_for_its_one_model(tmp_path):
    proto = model("(float[2] x) => (y) { y = Neg(x) }")
    assert "holds no ONNX file" in refusal(BadInput, quick, tmp_path)
    saved(proto, tmp_path, "encoder.onnx")
    assert quick(tmp_path).report.original.path == str(tmp_path / "encoder.onnx")
    saved(proto, tmp_path, "decoder.onnx")
    assert "decoder.onnx, encoder.onnx" in refusal(BadInput, quick, tmp_path)


def test_unsorted_nodes_are_sorted():
    fixed = onnxsurgeon.fix(model("(float[2] x) => (y) { y = Neg(a)\n a = Abs(x) }")).model
    assert_close(run(fixed, x=np.float32([1, -2])), [[-1.0, -2.0]])


def test_a_description_that_is_not_utf8_is_no_obstacle(tmp_path):
    proto = model("(float[2] x) => (y) { y = Neg(x) }")
    proto.doc_string = "C:/Users/J?rg"
    (tmp_path / "model.onnx").write_bytes(proto.SerializeToString().replace(b"J?rg", b"J\xf6rg"))
    assert quick(tmp_path / "model.onnx").model.doc_string == ""


def with_external_data(folder, location):
    proto = with_weights(model("(float[1,200] x) => (float[1,100] y) { y = MatMul(x, w) }"), w=WEIGHT)
    onnx.external_data_helper.set_external_data(proto.graph.initializer[0], str(location))
    proto.graph.initializer[0].ClearField("raw_data")
    folder.mkdir(parents=True, exist_ok=True)
    return saved(proto, folder)


def test_missing_and_short_external_data(tmp_path):
    path = with_external_data(tmp_path, "weights.bin")
    assert "weights.bin, which holds the weight w, is missing" in refusal(BadInput, quick, path)
    (tmp_path / "weights.bin").write_bytes(WEIGHT.tobytes()[:-8])
    assert "8 bytes too short" in refusal(BadInput, quick, path)


@pytest.mark.parametrize("way", ["parent", "absolute", "link", "linked folder"])
def test_external_data_stays_in_the_folder(way, tmp_path):
    secret, folder = tmp_path / "secret", tmp_path / "model"
    secret.write_bytes(WEIGHT.tobytes())
    location = {"parent": "../secret", "absolute": secret, "link": "link", "linked folder": "up/secret"}[way]
    path = with_external_data(folder, location)
    (folder / "link").symlink_to(secret)
    (folder / "up").symlink_to(tmp_path)
    assert "leads outside the model's folder" in refusal(BadInput, quick, path)


def test_a_hub_cache_may_link_into_its_own_blobs(tmp_path):
    repository = tmp_path / "models--owner--name"
    blobs, snapshot = repository / "blobs", repository / "snapshots" / "0a1b" / "onnx"
    with_external_data(blobs, "model.onnx_data").rename(blobs / "11")
    (blobs / "22").write_bytes(WEIGHT.tobytes())
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../../blobs/11")
    (snapshot / "model.onnx_data").symlink_to("../../../blobs/22")
    x = normal(1, 200)
    assert_close(run(onnxsurgeon.fix(snapshot / "model.onnx").model, x=x), [x @ WEIGHT])

    (blobs / "22").rename(tmp_path / "secret")
    (blobs / "22").symlink_to(tmp_path / "secret")
    assert "leads outside" in refusal(BadInput, quick, snapshot / "model.onnx")


def function(name, body):
    return f'<domain: "local", opset_import: ["" : 18, "local" : 1]> {name} (v) => (o) {{ {body} }}'


def nested_ifs(depth):
    inner = "y0 = Neg(x)"
    for n in range(depth):
        branches = f"then_branch = t () => (float[2] y{n}) {{ {inner} }}, else_branch = e () => (float[2] z{n}) {{ z{n} = Abs(x) }}"
        inner = f"y{n + 1} = If(c) <{branches}>"
    return model(f"(float[2] x) => (float[2] y{depth}) <bool c = {{1}}> {{ {inner} }}")


def loop(inside):
    return f"Loop(n, go, h) <body = b (int64 i, bool c, float[2] h) => (bool d, float[2] g) {{ d = Identity(c)\n g = {inside} }}>"


CALL = "(float[2] x) => (float[2] y) { y = local.F0(x) }"
DOUBLINGS = [function(f"F{n}", f"h = local.F{n + 1}(v)\n o = local.F{n + 1}(h)") for n in range(22)]
HOSTILE = {
    "4,294,967,296 elements": model(
        "(float[1] x) => (y) <int64[2] s = {1000000, 1000000}> { c = ConstantOfShape(s)\n y = Add(x, c) }"
    ),
    "256 MiB to compute": model("""(float[2] x) => (y) <int64 zero = {0}, int64 end = {2000000000}, int64 one = {1}> {
        r = Range(zero, end, one)
        m = ReduceMin(r)
        y = Gather(x, m)
    }"""),
    "limit of 4,096": model(
        f"(float[2] h) => (y) <int64 n = {{{2**62}}}, bool go = {{1}}> {{ y = {loop('Neg(h)')} }}"
    ),
    "limit of 100,000 nodes": model(
        f"(float[2] h) => (y) <int64 n = {{4000}}, bool go = {{1}}> {{ y = {loop(loop('Neg(h)'))} }}"
    ),
    "recursive": model(CALL, functions=function("F0", "o = local.F0(v)")),
    "with its functions inlined": model(
        CALL, functions=" ".join([*DOUBLINGS, function("F22", "o = Neg(v)")])
    ),
    "nested deeper": nested_ifs(28),
    "9**9**9": model('(float["9**9**9"] x) => (y) { y = Neg(x) }'),
}


@pytest.mark.parametrize("limit", HOSTILE)
def test_a_hostile_model_meets_a_limit_under_2_gb(limit, tmp_path):
    code = 1 if limit[0] in "42l" else 2
    path = saved(HOSTILE[limit], tmp_path)
    assert limit in cli("fix", path, code=code, preexec_fn=capped(resource.RLIMIT_AS, 2**31)).stderr
