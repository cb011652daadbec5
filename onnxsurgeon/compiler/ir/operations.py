"""The rules of each integer operation."""

import numpy as np

from onnxsurgeon.compiler.ir.program import Box, Shape, Tensor


def operand_boxes(tensor: Tensor, box: Box) -> list[Box]:
    match tensor.op, [x.shape for x in tensor.operands]:
        case "sum" | "maximum", [x]:
            return [(*box[:-1], np.arange(x[-1]))]
        case "lookup", [table, index]:
            return [(np.arange(table[0]), *box[len(index) :]), box[: len(index)]]
        case "matmul" | "linear", [a, b, *bias]:
            *batch, rows, columns = box
            terms = np.arange(a[-1])
            factors = [broadcast_box((*batch, rows, terms), a), broadcast_box((*batch, terms, columns), b)]
            return factors + [broadcast_box(box, shape) for shape in bias]
    return [broadcast_box(box, x.shape) for x in tensor.operands]


def broadcast_box(box: Box, shape: Shape) -> Box:
    return tuple(kept if n > 1 else np.arange(1) for kept, n in zip(box[len(box) - len(shape) :], shape))
