"""--last-token: logits for the last position only. The slice rules then carry that up the graph."""

from collections.abc import Collection

import numpy as np

from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.errors import CannotFix, shape_text
from onnxsurgeon.model.analysis.roles import Role, describe_input
from onnxsurgeon.model.graph.builder import Builder, Pool
from onnxsurgeon.model.graph.evaluate import array
from onnxsurgeon.model.graph.values import Array, Shape, is_constant, operands, shape, upstream
from onnxsurgeon.surgery.caches import cache_outputs
from onnxsurgeon.surgery.model import StaticModel
from onnxsurgeon.surgery.sizes.bind import Binding
from onnxsurgeon.surgery.sizes.conventions import BATCH, SEQ


def keep(model: StaticModel, binding: Binding, pool: Pool) -> None:
    """Slice each output of logits down to its last position."""
    graph, output_names = model.graph, model.output_names
    shapes = {name: shape(value) for name, value in model.outputs.items()}
    logits = [name for name in output_names if "logits" in name] or output_names[:1]
    chosen = [name for name in logits if len(shapes[name]) == 3]
    for name in chosen or logits:
        if not _has_positions_second(shapes[name], binding):
            raise CannotFix(
                f"--last-token needs logits of the shape batch x positions x tokens, and {name}, "
                f"{shape_text(shapes[name])}, is not laid out so.",
                "Leave it out, or select the position in the model before you export it.",
            )
    op = Builder(pool, "last_token")
    for name in chosen:
        index = output_names.index(name)
        graph.outputs[index] = op.take(graph.outputs[index], 1, [shapes[name][1] - 1])
    graph.extend(op.nodes)
    model.last_token_outputs = chosen


def predicts_next_token(model: StaticModel, output: str) -> bool:
    """Tell whether an output holds a decoder's logits at several positions, of which only the last is news.

    It must score each entry of a table that an input indexes. A decoder also has a cache or a triangular mask, which a
    model that fills in masked words lacks.
    """
    y = model.outputs[output]
    if len(dims := shape(y)) != 3 or dims[1] == 1:
        return False
    inputs = list(map(describe_input, model.inputs.values()))
    if not any(x.role is Role.TOKENS and x.limit == dims[2] for x in inputs):
        return False
    constants = (x for node in upstream([y], is_constant) for x in operands(node) if is_constant(x))
    masks = (array(x) for x in constants if shape(x)[-2:] == (dims[1], dims[1]))
    return (
        any(x.role is Role.CACHE for x in inputs) or bool(cache_outputs(model)) or any(map(_is_causal, masks))
    )


def _is_causal(mask: Array) -> bool:
    is_visible = np.tri(mask.shape[-1], dtype=bool)
    return bool(((mask == mask[..., :1, :1]) == is_visible).all())


def cut(outputs: Tensors, names: Collection[str]) -> Tensors:
    """Slice the named results down to their last position, as `keep` does in the graph."""
    return {name: x[:, -1:] if name in names else x for name, x in outputs.items()}


def _has_positions_second(dims: Shape, binding: Binding) -> bool:
    """Tell whether axis 1 of these logits holds the positions.

    Verification slices the original on the same axis, so it would not notice a wrong one.
    """
    if len(dims) != 3:
        return False
    flagged = [(binding.flags.get(axis.name), axis.index, size) for axis, size in binding.sizes.items()]
    if any(flag == BATCH and index == 1 for flag, index, _ in flagged):
        return False
    lengths = {size for flag, _, size in flagged if flag == SEQ} or {
        size for _, index, size in flagged if index == 1
    }
    return dims[1] in lengths or lengths.isdisjoint(dims)
