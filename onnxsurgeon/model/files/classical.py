"""Checks that each operator of ai.onnx.ml has the attributes without which it means nothing.

ONNX declares nearly all of them optional, so its own checker lets a classifier without classes pass.
"""

import onnx

from onnxsurgeon.errors import BadInput, listed
from onnxsurgeon.model.files.protos import all_nodes, label

ML = "ai.onnx.ml"
CLASSES = "classlabels_"
TREES = [
    f"nodes_{name}" for name in "treeids nodeids modes featureids values truenodeids falsenodeids".split()
]
LEAVES = ("treeids", "nodeids", "ids", "weights")
# For each operator, how the names of the attributes that it needs begin. The rest of such a name tells its type.
NEEDED: dict[str, list[str | tuple[str, ...]]] = {
    "CategoryMapper": ["cats_strings", "cats_int64s"],
    "FeatureVectorizer": ["inputdimensions"],
    "Imputer": ["imputed_value_"],
    "LabelEncoder": [("keys_", "classes_strings"), ("values_", "classes_strings")],
    "LinearClassifier": [CLASSES, "coefficients"],
    "LinearRegressor": ["coefficients"],
    "OneHotEncoder": ["cats_"],
    "SVMClassifier": [CLASSES, "coefficients", "rho"],
    "SVMRegressor": ["coefficients", "rho"],
    "TreeEnsemble": ["n_targets", "tree_roots", "leaf_targetids", "leaf_weights"],
    "TreeEnsembleClassifier": [CLASSES, *TREES, *(f"class_{name}" for name in LEAVES)],
    "TreeEnsembleRegressor": ["n_targets", *TREES, *(f"target_{name}" for name in LEAVES)],
    "ZipMap": [CLASSES],
}
# An attribute that is not all 0 calls for its companion.
COMPANIONS = {"n_supports": "support_vectors", "prob_a": "prob_b", "vectors_per_class": "support_vectors"}
LISTS = {onnx.AttributeProto.FLOATS, onnx.AttributeProto.INTS, onnx.AttributeProto.STRINGS}


def drop_empty_lists(graph: onnx.GraphProto) -> None:
    """Remove each attribute that is an empty list, which onnxruntime too treats as one that is not there."""
    for node in all_nodes(graph.node):
        for attr in list(node.attribute) if node.domain == ML else []:
            if attr.type in LISTS and not (attr.floats or attr.ints or attr.strings):
                node.attribute.remove(attr)


def require_attributes(graph: onnx.GraphProto) -> None:
    """Raise BadInput for a node of ai.onnx.ml that lacks an attribute which it needs."""
    for node in (node for node in all_nodes(graph.node) if node.domain == ML):
        companions = [
            COMPANIONS[attr.name]
            for attr in node.attribute
            if attr.name in COMPANIONS and any([attr.i, *attr.ints, *attr.floats])
        ]
        needed = [*NEEDED.get(node.op_type, []), *companions]
        lacking = [x for x in needed if not any(attr.name.startswith(x) for attr in node.attribute)]
        where = f"{label(node)} ({node.op_type})"
        if CLASSES in lacking:
            raise BadInput(
                f"{where} names no classes, so it has no defined result.",
                "Export the model again with its classes. CatBoost writes such a node for a regressor with several "
                "outputs; train and export one regressor for each output.",
            )
        if lacking:
            names = ((x if isinstance(x, str) else x[0]).rstrip("_") for x in lacking)
            raise BadInput(
                f"{where} has no {listed(names)}, so it has no defined result.",
                "Check that the model was trained before it was exported, and export it again.",
            )
