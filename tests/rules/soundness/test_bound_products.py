"""At its default settings, ezkl binds every product in a file from `fix`."""

import numpy as np
import pytest
from helpers import (
    assert_close,
    assert_right_in_ezkl,
    cli,
    default_settings,
    ezkl_rows,
    fired,
    model,
    normal,
    operators,
    quick,
    refusal,
    run,
    saved,
    takes_freivalds,
    with_weights,
)
from onnxsurgeon.rules.soundness import binding

import onnxsurgeon
from onnxsurgeon.backends import prover
from onnxsurgeon.backends.child import call
from onnxsurgeon.compiler.quantize.preparation import prepare
from onnxsurgeon.model.files.load import load
from onnxsurgeon.model.files.save import save
from onnxsurgeon.model.graph.values import is_constant, operands, size
from onnxsurgeon.options import Options
from onnxsurgeon.surgery.passes import Surgery, mend
from onnxsurgeon.surgery.target.products import is_unbound


def einsum(equation):
    letters = "abc"[: equation.count(",") + 1]
    return f'y = Einsum<equation = "{equation}">({", ".join(letters)})'


MATMUL = "y = MatMul(a, b)"
# The nodes, the shapes of the inputs, and those of the weights.
UNBOUND = {
    "layer": (MATMUL, {"a": (1, 3, 5)}, {"b": (5, 4)}),
    "layer on a batch": (MATMUL, {"a": (2, 3, 5)}, {"b": (5, 4)}),
    "weights on the left": (MATMUL, {"b": (2, 5, 4)}, {"a": (3, 5)}),
    "weights for each group": (MATMUL, {"a": (2, 3, 5)}, {"b": (2, 5, 4)}),
    "attention": (MATMUL, {"a": (2, 3, 4, 5), "b": (2, 3, 5, 6)}, {}),
    "keys that heads share": (MATMUL, {"a": (2, 3, 4, 5), "b": (2, 1, 5, 6)}, {}),
    "one row against a batch": (MATMUL, {"a": (1, 5), "b": (2, 5, 4)}, {}),
    "one column on a batch": (MATMUL, {"a": (2, 3, 5)}, {"b": (5, 1)}),
    "vector": (MATMUL, {"a": (2, 3, 5), "b": (5,)}, {}),
    "outer products": (MATMUL, {"a": (2, 3, 1), "b": (2, 1, 4)}, {}),
    "outer products with weights": (
        "c = MatMul(a, b) y = Mul(c, d)",
        {"a": (1, 2, 3, 1)},
        {"b": (2, 1, 4), "d": ()},
    ),
    "square": ("y = MatMul(a, a)", {"a": (3, 3)}, {}),
    "cache": ("b = Concat<axis = 1>(c, d) " + MATMUL, {"a": (2, 3, 5), "c": (2, 3, 4), "d": (2, 2, 4)}, {}),
    "gemm": (
        "y = Gemm<transA = 1, transB = 1, alpha = 0.75, beta = 2.0>(a, b, c)",
        {"a": (5, 3)},
        {"b": (4, 5), "c": (4,)},
    ),
    "1x1 conv": ("y = Conv(a, b, c)", {"a": (2, 3, 2, 4)}, {"b": (5, 3, 1, 1), "c": (5,)}),
    "1x1 conv with strides": ("y = Conv<strides = [2, 3]>(a, b)", {"a": (1, 3, 5, 3)}, {"b": (4, 3, 1, 1)}),
    "1x1 conv to one channel": ("y = Conv(a, b)", {"a": (1, 3, 2, 4)}, {"b": (1, 3, 1, 1)}),
    "1x1 conv by a computed kernel": ("y = Conv(a, b)", {"a": (1, 3, 4), "b": (2, 3, 1)}, {}),
    "einsum": (einsum("bihd,bjhd->hbji"), {"a": (2, 3, 2, 5), "b": (2, 4, 2, 5)}, {}),
    "einsum over two axes": (einsum("ikl,lkj->ji"), {"a": (3, 2, 4)}, {"b": (4, 2, 5)}),
    "bilinear on all pairs": (einsum("bi,oij,cj->boc"), {"a": (2, 3), "c": (2, 4)}, {"b": (5, 3, 4)}),
    "chain": (einsum("hij,jk,kl->lhi"), {"a": (2, 3, 2)}, {"b": (2, 4), "c": (4, 3)}),
}
BOUND = {
    "one row": (MATMUL, {"a": (1, 1, 64)}, {"b": (64, 4)}),
    "one row for each head": (MATMUL, {"a": (3, 1, 5), "b": (3, 5, 4)}, {}),
    "outer product": (MATMUL, {"a": (3, 1), "b": (1, 4)}, {}),
    "1x1 conv in groups": ("y = Conv<group = 2, strides = [1]>(a, b)", {"a": (1, 4, 3)}, {"b": (4, 2, 1)}),
    "1x1 conv with padding": (
        "y = Conv<pads = [1, 0], strides = [1]>(a, b)",
        {"a": (1, 4, 3)},
        {"b": (4, 4, 1)},
    ),
    "bilinear": (einsum("bi,oij,bj->bo"), {"a": (2, 3), "c": (2, 4)}, {"b": (5, 3, 4)}),
    "dot products": (einsum("ij,ij->i"), {"a": (3, 5), "b": (3, 5)}, {}),
    "sum over two axes": (einsum("ijk,kj->i"), {"a": (2, 3, 4), "b": (4, 3)}, {}),
}
CASES = UNBOUND | BOUND


def built(nodes, inputs, weights):
    declared = ", ".join(f"float{list(dims)} {name}" for name, dims in inputs.items())
    arrays = {name: normal(*dims, seed=ord(name)) for name, dims in (inputs | weights).items()}
    proto = with_weights(
        model(f"({declared}) => (y) {{ {nodes} }}"), **{name: arrays[name] for name in weights}
    )
    return proto, {name: arrays[name] for name in inputs}


@pytest.fixture(params=["repeated", "conv"])
def form(request, monkeypatch):
    """The Conv is meant for products that are too large for a test, so the limit is lowered."""
    if request.param == "conv":
        monkeypatch.setattr(binding, "MOST_REPEATED", 0)
    return request.param


def assert_bound_and_right(original, options=None, off_by=0.05, **feeds):
    result = assert_right_in_ezkl(original, options, **feeds)
    assert result.report.rows.after_cost_rules == pytest.approx(ezkl_rows(result.model), rel=off_by)
    again = quick(result.model, **options or {})
    assert not fired(again)
    assert not result.report.warnings
    assert again.model == result.model
    return result


@pytest.mark.parametrize("name", CASES)
def test_ezkl_takes_freivalds_check_just_where_that_is_predicted(name, tmp_path):
    original, _ = built(*CASES[name])
    mended = Surgery(load(saved(original, tmp_path)), Options()).run(until=mend).model
    assert any(map(is_unbound, mended.graph)) == (name in UNBOUND)
    unbound = quick(original, skip=["bind-products", "conv-to-matmul"])
    assert takes_freivalds(default_settings(unbound.model)) == (name in UNBOUND)
    assert any("forge" in warning for warning in unbound.report.warnings) == (name in UNBOUND)


@pytest.mark.parametrize("name", CASES)
def test_a_product_is_bound_and_right_in_the_predicted_rows(name, form):
    original, feeds = built(*CASES[name])
    assert_bound_and_right(original, **feeds)
    assert all(check.ran for check in onnxsurgeon.fix(original).report.checks)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("gemm", {"skip": "gemm-to-matmul"}),
        ("cache", {"skip": "keep-product-whole"}),
        ("layer", {"skip": "pair-single-row"}),
        ("layer", {"enable": "linear-to-conv"}),
        ("one column on a batch", {"enable": "linear-to-conv"}),
    ],
)
def test_the_choice_of_other_rules_leaves_no_product_unbound(name, options, form):
    original, feeds = built(*UNBOUND[name])
    assert_bound_and_right(original, options, **feeds)


@pytest.mark.parametrize("name", ["layer on a batch", "attention", "1x1 conv"])
def test_repeating_takes_no_more_rows_than_disabling_the_check(name, tmp_path):
    original, _ = built(*UNBOUND[name])
    plain = quick(original, output=tmp_path / "plain.onnx", skip="bind-products")
    settings = call(prover.make_settings, plain.path, tmp_path / "settings.json", {"disable_freivalds": True})
    assert ezkl_rows(quick(original).model) <= settings["num_rows"] + 2  # ezkl's count varies by two


def test_a_power_of_two_before_the_product_still_keeps_its_digits(form):
    original = model(
        "(float[3,4] x) => (y) <float tiny = {0.000244140625}> { a = Mul(x, tiny) y = MatMul(a, b) }"
    )
    assert_bound_and_right(with_weights(original, b=normal(4, 5, scale=500)), x=normal(3, 4))


@pytest.mark.parametrize("kind", ["int32", "int64", "double"])
def test_other_element_types(kind, form):
    original = model(f"""(bool[3,4] x) => (y) <{kind}[4,2] b = {{1, -2, 3, 4, 0, 6, -7, 8}}> {{
        a = CastLike(x, b)
        y = MatMul(a, b)
    }}""")
    assert_bound_and_right(original, off_by=0.6, x=normal(3, 4) > 0)  # bool inputs are cheaper


def tied_model():
    original = model(
        "(int64[1,3] ids) => (y) { a = Gather(table, ids) b = Transpose(table) y = MatMul(a, b) }"
    )
    return with_weights(original, table=normal(520, 32))


def test_a_tied_weight_is_stored_once(form):
    # The prediction also counts the lookup's table, which ezkl keeps in a column of its own.
    result = assert_bound_and_right(tied_model(), off_by=0.15, ids=np.array([[3, 500, 7]]))
    assert result.model.ByteSize() < 1.2 * tied_model().ByteSize()


def test_a_large_product_is_not_repeated():
    original, feeds = built(MATMUL, {"a": (1, 64, 256)}, {"b": (256, 128)})
    result = onnxsurgeon.fix(original)
    assert operators(result.model)["Conv"] == 1
    assert all(check.ran for check in result.report.checks)
    assert_close(run(result.model, **feeds), run(original, **feeds))


def test_a_models_own_conv_is_not_taken_for_a_rewritten_product():
    original = model(
        "(float[3,4] x) => (y) <int64[2] front = {0, 1}> { a = Unsqueeze(x, front) c = Conv(a, b) y = Squeeze(c) }"
    )
    assert_bound_and_right(with_weights(original, b=normal(2, 1, 1, 4)), x=normal(3, 4))


@pytest.mark.parametrize("filters", [1, 3])
def test_a_conv_that_stays_does_not_crash_ezkl_beside_a_reshape(filters):
    original = model("""(float[2,4,4] x) => (y) <int64[1] front = {0}> {
        a = Unsqueeze(x, front)
        c = Conv(a, b)
        y = Squeeze(c, front)
    }""")
    with_weights(original, b=normal(filters, 2, 3, 3))
    assert_bound_and_right(original, {"skip": "conv-to-matmul"}, x=normal(2, 4, 4))


def test_slices_of_a_product_do_not_reach_the_repeated_factor():
    original = model(
        "(float[4,32] a) => (p, q, r, s) { y = MatMul(a, b) p, q, r, s = Split<num_outputs = 4>(y) }"
    )
    assert_bound_and_right(with_weights(original, b=normal(32, 8)), a=normal(4, 32))


def test_a_product_that_is_left_unbound_is_refused():
    original = model("(int64[2,3] a, int64[3,2] b) => (y) { y = Gemm<alpha = 2.0>(a, b) }")
    assert "Freivalds" in refusal(onnxsurgeon.CannotFix, quick, original)


def test_tract_keeps_its_matmul():
    assert operators(quick(built(*UNBOUND["layer"])[0], target="tract").model) == {"MatMul": 1}


def test_inspect_shows_an_unbound_product_until_it_is_fixed(tmp_path):
    path = saved(built(*UNBOUND["layer"])[0], tmp_path)
    assert "bind-products" in cli("inspect", path).stdout
    fixed = quick(path, output=tmp_path / "fixed.onnx")
    inspection = onnxsurgeon.inspect(fixed.path)
    assert inspection.is_ready
    assert inspection.rows.total == fixed.report.rows.after_cost_rules


def products_to_compile(proto, folder):
    """For each MatMul that `compile` lowers, the size of each factor and whether it is a constant."""
    static = prepare(load(saved(proto, folder)), Options()).surgery.model
    assert "bind-products" not in {rule.name for rule, _ in static.firings}
    matmuls = [node for node in static.graph if node.op_type == "MatMul"]
    return static, [[(size(x), is_constant(x)) for x in operands(node)] for node in matmuls]


@pytest.mark.parametrize(
    "name", ["layer", "layer on a batch", "weights on the left", "attention", "cache", "1x1 conv", "tied"]
)
def test_compile_sees_the_same_products_in_a_fixed_file(name, form, tmp_path):
    original, feeds = (tied_model(), {"ids": [[3, 500, 7]]}) if name == "tied" else built(*UNBOUND[name])
    _, expected = products_to_compile(original, tmp_path)
    static, found = products_to_compile(quick(original).model, tmp_path)
    assert found == expected
    save(static.export(), tmp_path / "static.onnx", "static.onnx")
    assert_close(run(tmp_path / "static.onnx", **feeds), run(original, **feeds))
