"""onnxruntime's own operators, against its own kernels."""

import numpy as np
import onnx
import pytest
from helpers import assert_close, normal, quick, run, slow


def check(op_type, inputs, outputs=("y",), domain="com.microsoft", **attributes):
    """`inputs` are arrays, with None for one that is left out."""
    feeds = {f"x{index}": np.asarray(x) for index, x in enumerate(inputs) if x is not None}
    names = [f"x{index}" if x is not None else "" for index, x in enumerate(inputs)]
    declared = [
        onnx.helper.make_tensor_value_info(k, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for k, x in feeds.items()
    ]
    node = onnx.helper.make_node(op_type, names, outputs, domain=domain, **attributes)
    graph = onnx.helper.make_graph(
        [node], "fused", declared, [onnx.ValueInfoProto(name=name) for name in outputs if name]
    )
    opsets = [onnx.helper.make_opsetid("", 17), onnx.helper.make_opsetid("com.microsoft", 1)]
    proto = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8)
    for options in ({"target": "tract"}, {"exact": True}):
        fixed = quick(proto, **options).model
        assert not any(node.domain for node in fixed.graph.node)
        assert_close(run(fixed, **feeds), run(proto, **feeds))


def i32(values):
    return np.array(values, np.int32)


def masks(total):
    keys = np.arange(total) < [[total], [total - 1]]
    return {
        "none": None,
        "ends": i32([total, total - 1]),
        "ends and starts": i32([total, total - 1, 0, 0]),
        "per key": i32(keys),
        "per query and key": i32(keys[:, None] & (np.arange(total) != [[1], [2], [1]])),
    }


@pytest.mark.parametrize("mask", masks(3))
@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("past", [2, *slow(0)])
def test_attention(mask, causal, past):
    cache = normal(2, 2, 2, past, 4, seed=3) if past else None
    inputs = [normal(2, 3, 6), normal(6, 24, seed=1), normal(24, seed=2), masks(3 + past)[mask], cache]
    check("Attention", inputs, ["y", "present"][: 1 + bool(past)], num_heads=2, unidirectional=causal)


def test_attention_with_left_padding_a_bias_and_uneven_sizes():
    inputs = [
        normal(2, 3, 6),
        normal(6, 20, seed=1),
        normal(20, seed=2),
        i32([3, 3, 1, 2]),
        None,
        normal(1, 2, 3, 3, seed=4),
    ]
    check("Attention", inputs, num_heads=2, qkv_hidden_sizes=[4, 4, 12], scale=0.3, mask_filter_value=-3e38)


@pytest.mark.parametrize("mask", ["none", "ends", "per key", "per query and key"])
@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("past", [2, *slow(0)])
def test_multi_head_attention(mask, causal, past):
    q, k, v = (normal(2, 3, 8, seed=seed) for seed in range(3))
    cache = [normal(2, 2, past, 4, seed=seed) for seed in (4, 5)] if past else []
    inputs = [q, k, v, normal(24, seed=3), masks(3 + past)[mask], normal(2, 2, 3, 3 + past, seed=6), *cache]
    check(
        "MultiHeadAttention",
        inputs,
        ["y", "key", "value"][: 3 if past else 1],
        num_heads=2,
        unidirectional=causal,
    )


@pytest.mark.parametrize("keys", [(2, 5, 8), (2, 2, 5, 4)])
def test_cross_attention(keys):
    check("MultiHeadAttention", [normal(2, 3, 8), normal(*keys, seed=1), normal(*keys, seed=2)], num_heads=2)


@pytest.mark.parametrize(
    ("op_type", "bias"),
    [("Gelu", False), ("BiasGelu", True), ("FastGelu", False), ("FastGelu", True), ("QuickGelu", False)],
)
def test_gelu(op_type, bias):
    check(op_type, [normal(2, 3, 4, scale=2), *([normal(4, seed=1)] if bias else [])])


@pytest.mark.parametrize(
    "flags",
    [
        {},
        {"transA": 1},
        {"transB": 1},
        {"transBatchA": 1},
        {"transBatchB": 1, "transB": 1},
        {"transBatchA": 1, "transA": 1},
    ],
)
def test_fused_matmul(flags):
    check("FusedMatMul", [normal(3, 3, 3), normal(3, 3, 3, seed=1)], alpha=0.4, **flags)


@pytest.mark.parametrize("skip", [(2, 3, 4), (1, 3, 4), (3, 4)])
@pytest.mark.parametrize(
    ("op_type", "vectors"),
    [
        ("SkipLayerNormalization", 1),
        ("SkipLayerNormalization", 3),
        ("SkipSimplifiedLayerNormalization", 1),
        ("SkipSimplifiedLayerNormalization", 2),
    ],
)
def test_skip_norms(op_type, vectors, skip):
    inputs = [
        normal(2, 3, 4),
        normal(*skip, seed=1),
        *(normal(4, seed=2 + index) for index in range(vectors)),
    ]
    check(op_type, inputs, ["y", "", "", "total"], epsilon=1e-3)


def test_simplified_norm():
    check(
        "SimplifiedLayerNormalization",
        [normal(2, 3, 4), normal(4, seed=1)],
        ["y", "inverse"],
        "",
        axis=-1,
        epsilon=1e-3,
    )


@pytest.mark.parametrize("segments", [False, True])
@pytest.mark.parametrize("positions", [None, i32([[2, 3, 4]])])
def test_embed_layer_norm(segments, positions):
    ids, types = i32([[1, 5, 2], [0, 3, 3]]), i32([[0, 0, 1], [0, 1, 1]]) if segments else None
    tables = normal(6, 4), normal(5, 4, seed=1), normal(2, 4, seed=2) if segments else None
    inputs = [
        ids,
        types,
        *tables,
        normal(4, seed=3),
        normal(4, seed=4),
        i32([[1, 1, 1], [1, 1, 0]]),
        positions,
    ]
    check("EmbedLayerNormalization", inputs, ["y", "count", "total"])


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("shape", [(2, 3, 16), (2, 2, 3, 8)])
@pytest.mark.parametrize("positions", [[2], [[0, 1, 2], [4, 2, 3]]])
@pytest.mark.parametrize("rotated", [4, *slow(8)])
def test_rotary_embedding(interleaved, shape, positions, rotated):
    partial = {"rotary_embedding_dim": rotated, "num_heads": 2} if rotated < 8 else {}
    tables = normal(6, rotated // 2, seed=1), normal(6, rotated // 2, seed=2)
    check(
        "RotaryEmbedding", [normal(*shape), np.array(positions), *tables], interleaved=interleaved, **partial
    )
