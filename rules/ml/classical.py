"""The preprocessing operators and linear models of ai.onnx.ml, which scikit-learn's converter writes."""

import numpy as np

from onnxsurgeon.rulekit import (
    ALL_TARGETS,
    Builder,
    DataType,
    Node,
    Replacement,
    Value,
    attribute,
    axis_of,
    dtype,
    is_float,
    made_by,
    operands,
    rank,
    rule,
    shape,
)

from ..tensors.padding import pad_axis
from ._scores import (
    best_label,
    both_scores,
    class_labels,
    feature_rows,
    label_at,
    numbers,
    transform_of,
    transformed,
    weighted,
)


@rule(
    "ai.onnx.ml.ArrayFeatureExtractor",
    "ai.onnx.ml.Binarizer",
    "ai.onnx.ml.LinearRegressor",
    "ai.onnx.ml.Scaler",
    targets=ALL_TARGETS,
    example="(float[3,2] x) => (y) { y = ai.onnx.ml.Scaler<offset = [0.5, -1.0], scale = [2.0, 0.75]>(x) }",
)
def feature_arithmetic(node: Node, op: Builder) -> Replacement:
    """Selecting, thresholding, scaling and weighting features."""
    x = operands(node)[0]
    match node.op_type:
        case "ArrayFeatureExtractor":
            return op.Gather(op.with_rank(x, max(rank(x), 2)), op.reshape(operands(node)[1], [-1]), axis=-1)
        case "Binarizer":
            return op.cast(op.Greater(x, attribute(node, "threshold", 0.0)), x)
        case "Scaler":
            x = x if dtype(x) == DataType.DOUBLE else op.cast(x, DataType.FLOAT)
            offset, factor = numbers(node, "offset", [0]), numbers(node, "scale", [1])
            return op.cast(op.Mul(op.Sub(x, op.const(offset, x)), op.const(factor, x)), DataType.FLOAT)
    weights = numbers(node, "coefficients").reshape(attribute(node, "targets", 1), -1)
    scores = weighted(op, feature_rows(op, node), weights, numbers(node, "intercepts"))
    return transformed(op, scores, transform_of(node))


@rule(
    "ai.onnx.ml.LinearClassifier",
    targets=ALL_TARGETS,
    example="""(float[3,2] x) => (label, scores) {
        label, scores = ai.onnx.ml.LinearClassifier<classlabels_ints = [4, 7], coefficients = [0.5, -1.0],
            intercepts = [0.25], post_transform = "LOGISTIC">(x)
    }""",
    near_misses=[{"LOGISTIC": "PROBIT"}, {"[4, 7]": "[4, 7, 9]"}],
)
def linear_classifier(node: Node, op: Builder) -> Replacement:
    """A product, and the class with the highest score. Two classes may share one row of weights."""
    x, labels, transform = feature_rows(op, node), class_labels(node), transform_of(node)
    weights = numbers(node, "coefficients").reshape(-1, shape(x)[1])
    if len(labels) != max(len(weights), 2) or (len(weights) == 1 and transform == "PROBIT"):
        return None
    scores = weighted(op, x, weights, numbers(node, "intercepts"))
    if len(weights) > 1:
        return [best_label(op, labels, scores), transformed(op, scores, transform)]
    return [label_at(op, labels, op.Greater(scores, 0)), both_scores(op, scores, transform, as_share=True)]


@rule(
    "ai.onnx.ml.Imputer",
    targets=ALL_TARGETS,
    example="""(float[3,2] x) => (y) {
        y = ai.onnx.ml.Imputer<imputed_value_floats = [0.5, -1.0], replaced_value_float = 0.0>(x)
    }""",
)
def impute(node: Node, op: Builder) -> Replacement:
    """Choose the stand-in where a value is missing."""
    x = operands(node)[0]
    kind = "float" if is_float(x) else "int64"
    fills, marker = numbers(node, f"imputed_value_{kind}s"), attribute(node, f"replaced_value_{kind}", 0)
    if np.isinf(marker):
        is_missing = op.IsInf(x, detect_negative=int(marker < 0), detect_positive=int(marker > 0))
    else:
        is_missing = op.IsNaN(x) if np.isnan(marker) else op.Equal(x, marker)
    return op.Where(is_missing, op.const(fills if len(fills) == shape(x)[-1] else fills[0], like=x), x)


@rule(
    "ai.onnx.ml.Normalizer",
    targets=ALL_TARGETS,
    example="""(float[3,4] x) => (y) { y = ai.onnx.ml.Normalizer<norm = "L1">(x) }""",
)
def normalize_rows(node: Node, op: Builder) -> Replacement:
    """Divide each row by its norm, unless that is 0. After a Softmax, there is nothing left to do."""
    x, kind = op.cast(operands(node)[0], DataType.FLOAT), attribute(node, "norm", "MAX")
    if kind == "L1" and (maker := made_by(x, "Softmax")) and axis_of(maker, -1) == rank(x) - 1:
        return x
    if kind == "MAX":
        norm = op.ReduceMax(x, [-1])
    else:
        norm = op.ReduceSum(op.Abs(x), [-1]) if kind == "L1" else op.Sqrt(op.ReduceSum(op.Mul(x, x), [-1]))
    return op.Div(x, op.Where(op.Equal(norm, 0), 1, norm))


@rule(
    "ai.onnx.ml.FeatureVectorizer",
    targets=ALL_TARGETS,
    example="""(float[2,3] a, float[2,1] b) => (y) {
        y = ai.onnx.ml.FeatureVectorizer<inputdimensions = [2, 2]>(a, b)
    }""",
)
def join_features(node: Node, op: Builder) -> Replacement:
    """Put rows side by side, each cut or padded to its stated length."""
    parts = []
    for x, length in zip(operands(node), attribute(node, "inputdimensions"), strict=True):
        rows = op.reshape(op.cast(x, DataType.FLOAT), [shape(x)[0] if rank(x) > 1 else 1, -1])
        kept = min(length, shape(rows)[1])
        parts.append(pad_axis(op, op.take(rows, 1, range(kept)), 1, 0, length - kept))
    return op.concat(parts, 1)


@rule(
    "ai.onnx.ml.OneHotEncoder",
    targets=ALL_TARGETS,
    example="(int64[3] x) => (y) { y = ai.onnx.ml.OneHotEncoder<cats_int64s = [1, 2, 5], zeros = 1>(x) }",
    near_misses=[{"zeros = 1": "zeros = 0"}, {"cats_int64s = [1, 2, 5]": 'cats_strings = ["a"]'}],
)
def encode_one_hot(node: Node, op: Builder) -> Replacement:
    """Compare with each category. An unknown one gives zeros."""
    if not attribute(node, "zeros", 1) or "cats_int64s" not in node.attributes:
        return None
    return op.cast(_matches(op, node), DataType.FLOAT)


@rule(
    "ai.onnx.ml.OneHotEncoder",
    targets=ALL_TARGETS,
    checks="a category is one that its encoder knows, where the original fails on any other",
    example="(int64[3] x) => (y) { y = ai.onnx.ml.OneHotEncoder<cats_int64s = [1, 2, 5], zeros = 0>(x) }",
    near_misses=[{"zeros = 0": "zeros = 1"}, {"cats_int64s = [1, 2, 5]": 'cats_strings = ["a"]'}],
)
def encode_known_category(node: Node, op: Builder) -> Replacement:
    """Compare with each category, for an encoder that fails on an unknown one."""
    if attribute(node, "zeros", 1) or "cats_int64s" not in node.attributes:
        return None
    matches = _matches(op, node)
    is_known = op.Greater(op.ReduceSum(op.cast(matches, DataType.INT32), [-1]), 0)
    return op.required(op.cast(matches, DataType.FLOAT), is_known)


def _matches(op: Builder, node: Node) -> Value:
    x = op.cast(operands(node)[0], DataType.INT64)
    return op.Equal(op.reshape(x, [*shape(x), 1]), numbers(node, "cats_int64s").astype(np.int64))


@rule(
    "ai.onnx.ml.LabelEncoder",
    targets=ALL_TARGETS,
    example="""(int64[3] x) => (y) {
        y = ai.onnx.ml.LabelEncoder<keys_int64s = [1, 2, 5], values_floats = [0.5, -1.0, 2.0]>(x)
    }""",
    near_misses=[
        {"keys_int64s = [1, 2, 5]": 'keys_strings = ["a", "b", "c"]'},
        {
            "y = ": "text = ",
            "values_floats = [0.5, -1.0, 2.0]>(x)": 'values_strings = ["1", "2", "3"]>(x) y = Cast<to = 1>(text)',
        },
    ],
)
def encode_labels(node: Node, op: Builder) -> Replacement:
    """Compare with each key, and look up the value of the one that is equal."""
    x = operands(node)[0]
    keys, values = (
        next(
            (
                name
                for kind in ("tensor", "int64s", "floats")
                if (name := f"{side}_{kind}") in node.attributes
            ),
            "",
        )
        for side in ("keys", "values")
    )
    if not (keys and values):
        return None
    table = numbers(node, values).astype(np.float32) if values == "values_floats" else numbers(node, values)
    usual = (
        attribute(node, "default_float", 0.0)
        if table.dtype.kind == "f"
        else attribute(node, "default_int64", -1)
    )
    default = numbers(node, "default_tensor", [usual]).astype(table.dtype)
    known, firsts = np.unique(numbers(node, keys), return_index=True)
    if np.isnan(known[-1]):  # it takes the place of a number that the encoder would not know
        unused, is_missing = np.nanmax(np.abs(known), initial=0) * 2 + 1, op.IsNaN(x)
        x, known = op.Where(is_missing, float(unused), x), known[:-1]
        place = op.Mul(op.cast(is_missing, DataType.INT64), len(known) + 1)
    else:
        place = None
    matches = op.cast(op.Equal(op.reshape(x, [*shape(x), 1]), op.const(known, like=x)), DataType.INT64)
    found = op.reshape(op.ReduceSum(op.Mul(matches, np.arange(1, len(known) + 1)), [-1]), shape(x))
    return op.Gather(np.concatenate([default, table[firsts]]), op.plus(found, place))
