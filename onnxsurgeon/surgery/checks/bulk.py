"""Runs an original on many samples at once, if its first axis is free and its rows do not affect each other."""

from collections.abc import Callable

import numpy as np

from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.model.data.stacks import Stack, joined
from onnxsurgeon.model.files.classical import ML
from onnxsurgeon.model.files.load import Source
from onnxsurgeon.model.graph.traits import Trait, having
from onnxsurgeon.surgery.checks.original import Original

MANY_SAMPLES = 4096  # Fewer are quick to run one by one.
ELEMENTS_AT_ONCE = 2**18  # Those of the inputs.
CHECKED_SAMPLES = 64  # So many are also run by themselves, and must give the same.
# The share of an output's magnitude by which a kernel for many rows may differ from one for a few.
ROUNDING = 1e-5
# If one of these mixes rows at all, a few samples show it. A maximum over the batch, say, might touch only a rare one.
OPERATORS = {
    *having(Trait.ELEMENTWISE),
    *having(Trait.MOVES),
    *having(Trait.CONTRACTS),
    *"ArgMax AveragePool BatchNormalization Clip Concat Constant Identity MaxPool Shape Softmax".split(),
}


def has_only_plain_operators(source: Source) -> bool:
    """Whether the model is one on which `in_bulk` can be trusted."""
    return all(x.domain == ML or x.op_type in OPERATORS for x in source.model.graph.node)


def in_bulk(original: Original, samples: Stack, as_feeds: Callable[[Tensors], Tensors]) -> Stack | None:
    """Return the original's outputs, or None if the samples must be run one by one.

    `as_feeds` turns a sample, or a stack's arrays, into the original's inputs.
    """
    if len(samples) < MANY_SAMPLES:
        return None
    numbers = samples.numbers[np.linspace(0, len(samples) - 1, CHECKED_SAMPLES).astype(int)].tolist()
    feeds = [as_feeds(samples[at]) for at in numbers]
    singly = {at: x for at, x in zip(numbers, original.attempts(feeds)) if not isinstance(x, str)}
    if len(singly) < len(numbers) or not all(x.ndim for x in feeds[0].values()):
        return None
    pieces = []
    for piece in samples.pieces(max(ELEMENTS_AT_ONCE // sum(x.size for x in feeds[0].values()), 1)):
        if (
            found := _together(original, piece, as_feeds(piece.arrays), feeds[0], singly[numbers[0]])
        ) is None:
            return None
        pieces.append(found)
    outputs = joined(pieces)
    return outputs if all(_agree(outputs[at], own) for at, own in singly.items()) else None


def _together(
    original: Original, samples: Stack, feeds: Tensors, one_input: Tensors, one_output: Tensors
) -> Stack | None:
    """Run the samples as one long batch. The last two arguments give the shapes of a single sample."""
    count = len(samples)
    stacked = {name: np.broadcast_to(feeds[name], (count, *x.shape)) for name, x in one_input.items()}
    (found,) = original.attempts([{name: x.reshape(-1, *x.shape[2:]) for name, x in stacked.items()}])
    if isinstance(found, str) or any(found[name].size != count * y.size for name, y in one_output.items()):
        return None
    return Stack(
        samples.numbers, {name: found[name].reshape(count, *y.shape) for name, y in one_output.items()}
    )


def _agree(got: Tensors, expected: Tensors) -> bool:
    return all(
        got[name].shape == y.shape
        and np.allclose(got[name], y, 0, ROUNDING * np.abs(y).max(initial=0) if y.dtype.kind == "f" else 0)
        for name, y in expected.items()
    )
