"""A decoder's cache gives its tokens away, so a circuit shows one only on request."""

import onnx
import pytest
from example_models import OPTIONS, path_of
from helpers import model, normal, quick, refusal, saved, slow

import onnxsurgeon
from onnxsurgeon import CannotFix
from onnxsurgeon.compiler.quantize.preparation import prepare
from onnxsurgeon.model.data.samples import sample
from onnxsurgeon.model.files.load import load
from onnxsurgeon.options import Options


def shown(path, **options):
    return prepare(load(path), Options(**options)).surgery.model.output_names


def with_plain_names(path, folder):
    proto = onnx.load(path)
    names = {y.name: f"y{at}" for at, y in enumerate(proto.graph.output)}
    for node in proto.graph.node:
        node.input[:], node.output[:] = (
            [names.get(x, x) for x in side] for side in (node.input, node.output)
        )
    for value in [*proto.graph.output, *proto.graph.value_info]:
        value.name = names.get(value.name, value.name)
    return saved(proto, folder)


@pytest.mark.parametrize("past", [0, 4])
@pytest.mark.parametrize("name", ["gpt2", "llama", *slow("bloom", "opt", "gpt2-O2", "gpt2-2024")])
def test_the_graph_tells_a_cache_whatever_its_name(name, past, tmp_path):
    assert shown(with_plain_names(path_of(name), tmp_path), seq=4, past=past) == ["y0"]


def test_a_fixed_model_hides_its_cache_too(tmp_path):
    assert shown(quick(path_of("gpt2"), output=tmp_path / "fixed.onnx", **OPTIONS["gpt2"]).path) == ["logits"]


def test_a_word_that_merely_holds_present_names_no_cache(tmp_path):
    path = saved(
        model("(float[1,2,4] x) => (token_representations) { token_representations = Neg(x) }"), tmp_path
    )
    assert shown(path) == ["token_representations"]


def test_other_outputs_stay():
    assert len(shown(path_of("distilbert-qa"), seq=4)) == 2
    assert shown(path_of("t5-encoder"), seq=4) == ["last_hidden_state"]


def test_the_summary_says_so_and_outputs_can_name_a_cache():
    path, options = path_of("gpt2"), {"seq": 2, "past": 0}
    inputs = prepare(load(path), Options(**options)).surgery.model.original_inputs_in_use
    circuit = onnxsurgeon.compile(path, data=[sample(inputs, seed) for seed in range(8)], **options)
    assert [y.name for y in circuit.outputs] == ["logits"]
    assert "left out the cache" in " ".join(circuit.summary.changes)
    assert shown(path, outputs=["logits", "present.0.key"], **options) == ["logits", "present.0.key"]


def test_a_model_that_gives_only_a_cache_is_refused():
    original = model("(float[1,2,3,4] x) => (present) { present = Neg(x) }")
    assert "name them with --outputs" in refusal(
        CannotFix, onnxsurgeon.compile, original, data=normal(4, 2, 3, 4)
    )
