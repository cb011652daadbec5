"""Measures the least and the greatest value of each tensor on some samples. Other inputs may exceed them."""

import math
from collections.abc import Sequence
from pathlib import Path

from onnx_ir import DataType, Value

from onnxsurgeon.backends.child import call
from onnxsurgeon.backends.runtimes import Tensors, run_onnxruntime
from onnxsurgeon.model.files.save import save
from onnxsurgeon.model.graph.builder import Builder, Pool, detach
from onnxsurgeon.model.graph.export import export
from onnxsurgeon.model.graph.traits import Trait, has
from onnxsurgeon.model.graph.values import describe, is_constant, is_used, operands, result
from onnxsurgeon.surgery.model import StaticModel
from onnxsurgeon.surgery.target import cost
from onnxsurgeon.surgery.target.scales import LEG_BITS, WORKING_SCALE

HEADROOM_BITS = 2  # for differences of two values, and for inputs unlike the samples
LARGEST = 2.0**60


class Extremes:
    """The range of every tensor of a static model, as onnxruntime computes it on the samples."""

    def __init__(self, model: StaticModel, samples: Sequence[Tensors], scratch: Path) -> None:
        self._nodes = list(model.graph)
        values = [*model.inputs.values(), *(y for node in self._nodes for y in node.outputs if is_used(y))]
        op = Builder(Pool(), "range")
        probes = {}
        for index, value in enumerate(values):
            flat = op.reshape(op.cast(value, DataType.FLOAT), [-1])
            probes[f"range {index}"] = op.concat([op.ReduceMin(flat), op.ReduceMax(flat)], 0)
        path = scratch / "ranges.onnx"
        save(export(model.inputs, probes), path, path.name)
        for node in op.nodes:
            detach(node)
        runs = call(run_onnxruntime, path, samples, list(probes))
        self._extremes = {
            value: (
                max(min(float(run[name][0]) for run in runs), -LARGEST),
                min(max(float(run[name][1]) for run in runs), LARGEST),
            )
            for value, name in zip(values, probes)
        }

    def legs(self, scale: int) -> int:
        """How many legs the largest integer that ezkl decomposes needs at that scale."""
        bits = [self._bits(value) + scale for value in self._extremes if value.producer() is None]
        for node in self._nodes:
            own = self._bits(result(node))
            bits.append(own + scale + max(cost.scale(result(node)) - WORKING_SCALE, 0))
            if node.op_type == "ReduceMean":  # a mean of squares is divided before it is rescaled
                bits.append(own + 2 * scale)
            if node.op_type == "Pow" or (node.op_type == "Einsum" and len(node.inputs) > 2):
                bits.append(2 * scale)  # the remainder of rescaling a triple product
            if has(node, Trait.ROUNDS):  # these decompose in legs of `scale` bits
                bits.append((own + scale) * LEG_BITS / scale)
        return max(math.ceil(max(bits, default=0) / LEG_BITS), 2)

    def widest_lookup(self) -> tuple[str, float]:
        """Return the lookup whose argument spans the widest range, and that width."""
        lookups = [node for node in self._nodes if has(node, Trait.LOOKUP) or node.op_type == "Softmax"]
        spans = [
            (describe(node), high - low) for node in lookups for low, high in [self._span(operands(node)[0])]
        ]
        return max(spans, key=lambda pair: pair[1], default=("", 0.0))

    def largest(self) -> tuple[str, float]:
        """Return the node whose result reaches the largest magnitude, and that magnitude."""
        sizes = [(describe(node), max(map(abs, self._span(result(node))))) for node in self._nodes]
        return max(sizes, key=lambda pair: pair[1], default=("", 0.0))

    def describe(self, described: str) -> str:
        """Say what ranges a node takes and gives, as a clause for an error message."""
        name = described.rpartition(" (")[0]
        node = next((node for node in reversed(self._nodes) if node.name == name), None)
        if node is None:
            return "whose range is unknown"
        inputs = " and ".join(
            "{:.3g} to {:.3g}".format(*self._extremes[x]) for x in operands(node) if not is_constant(x)
        )
        return "which takes values from {} and gives {:.3g} to {:.3g}".format(
            inputs, *self._span(result(node))
        )

    def _span(self, value: Value) -> tuple[float, float]:
        return self._extremes.get(value, (0.0, 0.0))

    def _bits(self, value: Value) -> float:
        return math.log2(max(1.0, *map(abs, self._span(value)))) + HEADROOM_BITS
