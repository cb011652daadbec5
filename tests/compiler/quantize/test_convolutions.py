"""A residual network whose tensors fill limbs: what it is lowered to, and what its parts hold."""

from collections import Counter

import numpy as np
import onnx
import pytest
from helpers import model, normal, with_weights

import onnxsurgeon
from onnxsurgeon.backends.runtimes import load_onnxruntime
from onnxsurgeon.compiler.constraints.layout import GateCounts
from onnxsurgeon.compiler.ir.program import FREE
from onnxsurgeon.compiler.partition.planner import USABLE_SHARE, CostModel, challenge, split
from onnxsurgeon.compiler.quantize.preparation import prepare
from onnxsurgeon.compiler.quantize.search import Precision, Search
from onnxsurgeon.model.files.load import load
from onnxsurgeon.model.files.save import save
from onnxsurgeon.model.graph.export import export
from onnxsurgeon.options import Options

LIMB = 12
TEXT = """(float[1,3,24,24] x) => (float[1,8,12,12] y) {
    stem = Conv<pads = [1, 1, 1, 1]>(x, w0)
    lit = Relu(stem)
    pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(lit)
    first = Conv<pads = [1, 1, 1, 1]>(pooled, w1)
    inner = Relu(first)
    second = Conv<pads = [1, 1, 1, 1]>(inner, w2)
    total = Add(second, pooled)
    y = Relu(total)
}"""


@pytest.fixture(scope="module")
def compiled():
    """The circuit, and its design, from a search that takes one limb for each tensor and several parts."""
    designs = []

    def in_one_limb(search, memory):
        precision = Precision(LIMB, LIMB, fills_limbs=True)
        assert search._right(precision)
        costs = CostModel(LIMB, LIMB + 1, memory * USABLE_SHARE)
        program = challenge(search._lowered(precision).program, costs)
        designs.append(search._design(precision, split(program, costs.size_of(program), costs, True)))
        return designs[-1]

    weights = {f"w{at}": normal(8, 8 if at else 3, 3, 3, seed=at, scale=0.15) for at in range(3)}
    samples = normal(16, 1, 3, 24, 24, seed=9, scale=1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Search, "run", in_one_limb)
        network = with_weights(model(TEXT), **weights)
        circuit = onnxsurgeon.compile(
            network, None, samples, public_weights=True, tolerance=0.05, memory="500MB"
        )
    return circuit, designs[-1], samples


def test_each_layer_is_rounded_once_and_nothing_is_computed_on_its_windows(compiled):
    computed = [x for x in compiled[1].lowered.program.tensors if x.op not in FREE]
    counts = Counter(x.op for x in computed)
    assert (counts["linear"], counts["affine"], counts["shift"], counts["lookup"]) == (2, 1, 1, 3)
    assert {(x.shift, x.width) for x in computed if x.op in ("linear", "shift")} == {(LIMB, LIMB)}
    assert max(x.size for x in computed) == 8 * 24 * 24


def test_one_table_serves_every_relu_and_the_range_checks(compiled):
    design = compiled[1]
    assert len({x.operands[0] for x in design.lowered.program.tensors if x.op == "lookup"}) == 1
    for part in design.plan.parts:
        assert [entries for entries, _ in GateCounts.of(part.wiring).tables].count(2**LIMB) == 1


def test_ezkl_computes_the_same_integers(compiled):
    circuit, _, samples = compiled
    done = circuit.run(samples[:1], witness=True)
    assert not done.refused and done.fidelity.error < 0.05


def test_the_profile_shares_out_the_whole_forecast(compiled):
    circuit = compiled[0]
    time = circuit.summary.time
    assert time.parts == circuit.forecast.parts > 1 and time.with_public_weights is None
    assert np.allclose([sum(time.by_kind.values()), sum(time.by_layer.values())], time.seconds)
    assert next(iter(time.by_kind)) == "weights" and {"maxima", "tables"} < time.by_kind.keys()


@pytest.mark.parametrize(
    ("dims", "kernels", "attributes"),
    [
        ((2, 4, 5, 6), (6, 2, 3, 2), "group = 2, pads = [1, 0, 2, 1], strides = [2, 1]"),
        ((1, 3, 7), (3, 1, 3), "group = 3, pads = [2, 0]"),
        ((2, 2, 3, 4, 3), (3, 2, 2, 1, 2), "strides = [1, 2, 1]"),
        ((1, 1, 4, 4), (2, 1, 1, 1), "pads = [1, 1, 1, 1]"),
        ((1, 3, 2, 2), (4, 3, 2, 2), "group = 1"),
    ],
)
def test_a_convolution_in_primitives_computes_the_same(dims, kernels, attributes, tmp_path):
    text = f"(float{list(dims)} x) => (y) {{ c = Conv<{attributes}>(x, w, b) r = Relu(c) y = Add(r, c) }}"
    network = with_weights(model(text), w=normal(*kernels), b=normal(kernels[0], seed=1))
    onnx.save(network, original := tmp_path / "original.onnx")
    static = prepare(load(original), Options()).surgery.model
    save(export(static.inputs, static.outputs), spelt := tmp_path / "spelt.onnx", spelt.name)
    feeds = {"x": normal(*dims, seed=2)}
    before, after = (load_onnxruntime(path, ["y"])(feeds)["y"] for path in (original, spelt))
    assert before.shape == after.shape and np.allclose(before, after, atol=1e-5)
