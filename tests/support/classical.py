"""Models of ai.onnx.ml, for the tests of its operators."""

import numpy as np
import onnx
from onnx import helper


def ml(op_type, outputs=1, **attributes):
    return helper.make_node(op_type, ["x"], ["y", "scores"][:outputs], domain="ai.onnx.ml", **attributes)


def model_of(*nodes, shape=(1, 3), kind=np.float32, version=3):
    """From `x` to the outputs that no node reads."""
    code = helper.np_dtype_to_tensor_dtype(np.dtype(kind))
    read = {name for node in nodes for name in node.input}
    outputs = [onnx.ValueInfoProto(name=y) for node in nodes for y in node.output if y not in read]
    graph = helper.make_graph(nodes, "main", [helper.make_tensor_value_info("x", code, shape)], outputs)
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", version)]
    return onnx.shape_inference.infer_shapes(helper.make_model(graph, opset_imports=opsets, ir_version=10))


def after(first, second):
    first.output[0] = second.input[0] = f"{first.op_type} result"
    return first, second


def random_trees(seed, thresholds, modes, trees=4, depth=3, features=3):
    """The attributes of the branches, and each leaf's tree and node."""
    rng, rows, leaves = np.random.default_rng(seed), [], []
    for tree in range(trees):
        waiting = [1]  # numbered as in a heap, from 1
        while waiting:
            at = waiting.pop(0)
            if at >= 2**depth or (rng.random() < 0.2 and (at > 1 or tree == 2)):
                rows.append((tree, at - 1, "LEAF", 0, 0.0, 0, 0, 0))
                leaves.append((tree, at - 1))
            else:
                test = (
                    f"BRANCH_{rng.choice(modes)}",
                    int(rng.integers(features)),
                    float(rng.choice(thresholds)),
                )
                rows.append((tree, at - 1, *test, 2 * at - 1, 2 * at, int(rng.integers(2))))
                waiting += [2 * at, 2 * at + 1]
    names = (
        "treeids nodeids modes featureids values truenodeids falsenodeids missing_value_tracks_true".split()
    )
    return {f"nodes_{name}": list(column) for name, column in zip(names, zip(*rows))}, leaves


def weights(prefix, leaves, choose):
    """`choose` gives a leaf's weights by target."""
    rows = [(*leaf, target, float(x)) for at, leaf in enumerate(leaves) for target, x in choose(at).items()]
    names = ("treeids", "nodeids", "ids", "weights")
    return {f"{prefix}_{name}": list(column) for name, column in zip(names, zip(*rows))}


def city_model(zeros=1):
    """From a city to a verdict, and a map of probabilities. The classes are not in the alphabet's order."""
    classes = ["yes", "=no"]
    rows = onnx.helper.make_node("Flatten", ["x"], ["y"])
    encoder, rows = after(ml("OneHotEncoder", cats_strings=["Rome", "Oslo"], zeros=zeros), rows)
    own = {"coefficients": [2.0, -1.0, -2.0, 1.0], "intercepts": [0.0, 0.5], "post_transform": "SOFTMAX"}
    rows, classifier = after(rows, ml("LinearClassifier", 2, classlabels_strings=classes, **own))
    zipped = onnx.helper.make_node(
        "ZipMap", ["scores"], ["p"], domain="ai.onnx.ml", classlabels_strings=classes
    )
    return model_of(encoder, rows, classifier, zipped, shape=(1, 1), kind=object)
