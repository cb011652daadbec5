"""Runs an integer program in numpy, on many samples at once. It accepts exactly what the circuit does."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from onnxsurgeon.compiler.ir.program import ARITHMETIC, CHECKED, Array, Program, Tensor, linear_peak
from onnxsurgeon.encoding import LIMIT

WHOLE_DOUBLES = 2**53
ELEMENTS_AT_ONCE = 2**22  # of one tensor, over the samples that run together


@dataclass(frozen=True)
class Trace:
    """One sample's integers. They mean nothing if it is refused."""

    values: dict[Tensor, Array]
    refusal: str | None
    is_uncalibrated: bool = (
        False  # It is refused for a range that calibration chose, and not by the model's checks.
    )


def encoded(program: Program, inputs: Iterable[Array]) -> list[Array]:
    return [
        x.encoding.encode(np.asarray(numbers))
        for x, numbers in zip(program.inputs, inputs, strict=True)
        if x.encoding
    ]


def interpret(
    program: Program, samples: Sequence[Sequence[Array]], keep: Collection[Tensor], is_cut: bool = False
) -> list[Trace]:
    """A sample holds the integers of each input. A refusal names its channel, unless tensors are cut into pieces."""
    largest = max(x.size for x in program.tensors if x.op != "constant" or x in keep)
    step = max(ELEMENTS_AT_ONCE // largest, 1)
    batches = (samples[at : at + step] for at in range(0, len(samples), step))
    return [trace for batch in batches for trace in _Batch(program, batch, is_cut).run(set(keep))]


class _Batch:
    """Arrays here have the samples on a first axis, of size 1 for a constant."""

    def __init__(self, program: Program, samples: Sequence[Sequence[Array]], is_cut: bool) -> None:
        self._program, self._is_cut = program, is_cut
        self._uncalibrated: set[int] = set()
        self._given = dict(zip(program.inputs, map(np.stack, zip(*samples)), strict=True))
        self._refusals: list[str | None] = [None] * len(samples)

    def run(self, keep: set[Tensor]) -> list[Trace]:
        readers = Counter(x for tensor in self._program.tensors for x in tensor.operands)
        known: dict[Tensor, Array] = {}
        for tensor in self._program.tensors:
            value = self._computed(tensor, [known[x] for x in tensor.operands])
            known[tensor] = (
                self._held(tensor, value, tensor.low, tensor.high) if tensor.op in CHECKED else value
            )
            for x in tensor.operands:
                readers[x] -= 1
                if not readers[x] and x not in keep:
                    del known[x]
        kept = {x: self._for_each(known[x]) for x in keep}
        return [
            Trace(
                {x: np.array(value[sample], np.int64) for x, value in kept.items()},
                refusal,
                sample in self._uncalibrated,
            )
            for sample, refusal in enumerate(self._refusals)
        ]

    def _computed(self, tensor: Tensor, given: list[Array]) -> Array:
        if tensor.op in ("add", "sub", "mul", "quotient", "matmul", "linear", "sums"):
            given = [x.reshape(len(x), *[1] * (len(tensor.shape) + 1 - x.ndim), *x.shape[1:]) for x in given]
        match tensor.op, given:
            case "input", _:
                return self._given[tensor]
            case "constant", _:
                return tensor.stored[None]
            case "take", [*sources]:
                flat = [self._for_each(x).reshape(len(self._refusals), -1) for x in sources]
                return np.asarray(np.concatenate(flat, 1, dtype=np.int64)[:, tensor.elements])
            case "add" | "sub" | "mul", [a, b]:
                return np.asarray(ARITHMETIC[tensor.op](a, b, dtype=np.int64))
            case "sum", [x]:
                return np.asarray(x.sum(-1, np.int64, keepdims=True))
            case "maximum", [x]:
                return np.asarray(x.max(-1, keepdims=True))
            case "matmul", [a, b]:
                return _product(a, b, tensor.peak)
            case "linear" | "sums", [x, weights, bias]:
                sums = _product(x.reshape(-1, x.shape[-1]), weights[0], linear_peak(*tensor.operands))
                sums = sums.reshape(-1, *tensor.shape) + bias
                return np.asarray(sums >> tensor.shift if tensor.op == "linear" else sums)
            case "lookup", [table, index]:
                index = self._for_each(self._held(tensor, index, 0, table.shape[1] - 1, is_index=True))
                samples = np.arange(len(index)).reshape(-1, *[1] * (index.ndim - 1))
                return np.asarray(self._for_each(table)[samples, index], np.int64)
            case "shift", [x]:
                return np.asarray(x.astype(np.int64) >> tensor.shift)
            case "quotient", [a, b]:
                return np.asarray(a.astype(np.int64) // self._at_least(tensor, b, 1, "divides by 0"))
            case "root", [x]:
                x = self._at_least(tensor, x, 0, "takes the root of a negative number")
                root = np.sqrt(x).astype(np.int64) + 1  # doubles may be one off, either way
                for _ in range(2):
                    root = np.where(root * root > x, root - 1, root)
                return root
        return given[0]

    def _held(self, tensor: Tensor, value: Array, low: int, high: int, is_index: bool = False) -> Array:
        """Refuses the samples that leave the range, and brings them into it so that the rest can go on."""
        if low <= value.min() and value.max() <= high:
            return value
        each = self._for_each(value)
        is_outside = (each < low) | (each > high)
        for sample in np.flatnonzero(is_outside.reshape(len(each), -1).any(1)).tolist():
            if self._refusals[sample] is None:
                place = tuple(np.argwhere(is_outside[sample])[0].tolist())
                is_channel = place and each.shape[-1] > 1 and not (is_index or self._is_cut)
                channel = f", in channel {place[-1]}" if is_channel else ""
                self._refusals[sample] = (
                    _complaint(tensor, each[sample], place, low, high, is_index) + channel
                )
                if not is_index and tensor.op != "input":
                    self._uncalibrated.add(sample)
        return np.asarray(np.clip(value.astype(np.int64), low, high))

    def _at_least(self, tensor: Tensor, value: Array, least: int, fault: str) -> Array:
        for sample, elements in enumerate(self._for_each(value) if value.min() < least else []):
            if self._refusals[sample] is None and elements.min() < least:
                self._refusals[sample] = f"{tensor.origin} {fault}, at the circuit's precision"
        return np.asarray(np.maximum(value, least, dtype=np.int64))

    def _for_each(self, value: Array) -> Array:
        return np.broadcast_to(value, (len(self._refusals), *value.shape[1:]))


def _product(a: Array, b: Array, peak: int) -> Array:
    """In doubles where those are exact, since numpy multiplies them many times faster."""
    kind = np.float64 if peak < WHOLE_DOUBLES else np.int64
    return np.asarray(a.astype(kind) @ b.astype(kind), np.int64)


def _complaint(
    tensor: Tensor, elements: Array, place: tuple[int, ...], low: int, high: int, is_index: bool
) -> str:
    if is_index:
        if high == 0:
            return f"the input fails a check at {tensor.origin}"
        return f"{tensor.origin} reads entry {elements[place]} of a table of {high + 1}"
    if tensor.encoding is None:
        return f"the result of {tensor.origin} is not finite, or is beyond its range"
    found, first, last = (
        tensor.encoding.decode(np.broadcast_to(x, tensor.shape))[place] for x in (elements, low, high)
    )
    held = f"{found:.6g}" if abs(elements[place]) < LIMIT // 2 else "a huge number"
    return (
        f"{tensor.origin} holds {held}, outside its range of {min(first, last):.6g} to {max(first, last):.6g}"
    )
