"""Turns flags into a size for every input dimension, and records where each came from."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import onnx

from onnxsurgeon import limits
from onnxsurgeon.errors import BadInput, CannotFix, require_known, shape_text
from onnxsurgeon.model.files.protos import declared_shape
from onnxsurgeon.options import Options
from onnxsurgeon.report import Size
from onnxsurgeon.surgery.sizes import conventions
from onnxsurgeon.surgery.sizes.conventions import BATCH, ENCODER_SEQ, PAST, SEQ, TOTAL
from onnxsurgeon.surgery.sizes.expressions import parse, with_subtractions


@dataclass(frozen=True)
class Axis:
    """One dimension of one input, as the file declares it."""

    input: str
    index: int
    declared: int | str | None

    @property
    def name(self) -> str:
        """The axis's symbol or expression, or else a description of its place."""
        return self.declared if isinstance(self.declared, str) else f"axis {self.index} of {self.input}"


def declared_axes(inputs: Sequence[onnx.ValueInfoProto]) -> list[Axis]:
    """List the axes of all inputs whose rank the file declares."""
    return [Axis(v.name, i, dim) for v in inputs for i, dim in enumerate(declared_shape(v) or [])]


def symbol_flags(axes: Sequence[Axis]) -> dict[str, str | None]:
    """Each symbol of the inputs, with the size flag that binds it."""
    places: dict[str, set[int]] = {}
    for axis in axes:
        if isinstance(axis.declared, str):
            for symbol in parse(axis.declared).symbols:
                places.setdefault(symbol, set()).add(axis.index)
    flags = {symbol: conventions.flag_for(symbol, indices) for symbol, indices in places.items()}
    if SEQ not in flags.values() and PAST not in flags.values():  # the file is only an encoder
        return {symbol: SEQ if flag == ENCODER_SEQ else flag for symbol, flag in flags.items()}
    return flags


def symbolic_sizes(inputs: Sequence[onnx.ValueInfoProto]) -> list[str]:
    """Name every size of the inputs that the file does not give as a number."""
    rankless = [f"the shape of {value.name}" for value in inputs if declared_shape(value) is None]
    axes = [axis.name for axis in declared_axes(inputs) if not isinstance(axis.declared, int)]
    return list(dict.fromkeys(rankless + axes))


class Binding:
    """The size of each axis of each input, or None where the flags leave it open.

    `solved` holds the sizes that the graph itself was found to demand, by axis name.
    """

    def __init__(
        self, inputs: Sequence[onnx.ValueInfoProto], options: Options, solved: Mapping[str, Size]
    ) -> None:
        self._options = options
        self._solved = solved
        self.axes = _axes(inputs, options)
        self.input_names = [value.name for value in inputs]
        readable = [axis for axis in self.axes if axis.input not in options.shape or _is_readable(axis)]
        self.flags = symbol_flags(readable)
        self.symbols: dict[str, Size] = {}
        self.notes: dict[str, Size] = {}  # sizes of axes that are no plain symbol
        self._flag_sizes = dict(options.size_flags)
        self._used_flags: set[str] = set()
        self._bind_symbols(readable)
        self.sizes = {axis: self._size_of(axis) for axis in self.axes}

    @property
    def open_axes(self) -> list[Axis]:
        """The axes whose size nothing has determined yet."""
        return [axis for axis, size in self.sizes.items() if size is None]

    @property
    def contradicted(self) -> list[Axis]:
        """Axes to which --shape gives another size than the number in the file."""
        return [a for a, size in self.sizes.items() if isinstance(a.declared, int) and size != a.declared]

    @property
    def warnings(self) -> list[str]:
        """A warning for each size flag that no input has a use for."""
        return [
            f"{flag} {size} binds nothing: no input has such a size"
            + (", or it is fixed in the file (see --shape and --resize)" if flag != PAST else "")
            for flag, size in self._options.size_flags.items()
            if flag not in self._used_flags
        ]

    def shapes(self, stand_ins: Mapping[str, int]) -> dict[str, tuple[int, ...]]:
        """Each input's shape, with the stand-ins, by axis name, where a size is open."""
        shapes: dict[str, tuple[int, ...]] = dict.fromkeys(self.input_names, ())
        for axis, size in self.sizes.items():
            shapes[axis.input] += (stand_ins[axis.name] if size is None else size,)
        for name, dims in shapes.items():
            if math.prod(dims) > limits.INPUT_ELEMENTS and not stand_ins:
                raise BadInput(
                    f"the input {name} would be {shape_text(dims)}; the limit is {limits.INPUT_ELEMENTS:,} elements.",
                    "Choose smaller sizes.",
                )
        return shapes

    def unknown_symbols(self, axis: Axis) -> list[str]:
        """Name the symbols that keep an axis open."""
        return [symbol for symbol in parse(axis.name).symbols if symbol not in self.symbols] or [axis.name]

    def partial_shape(self, name: str) -> list[int | None]:
        """Return an input's shape, with None for each open size."""
        return [size for axis, size in self.sizes.items() if axis.input == name]

    def _bind_symbols(self, axes: Sequence[Axis]) -> None:
        options = self._options
        require_known(
            "symbol",
            options.dim,
            dict.fromkeys([*self.flags, *(a.name for a in axes if isinstance(a.declared, str))]),
        )
        for symbol, size in options.dim.items():
            self.symbols[symbol] = Size(symbol, size, "--dim")
        self._bind_flags()
        shaped = [axis for axis in axes if axis.input in options.shape and isinstance(axis.declared, str)]
        for axis in [*shaped, *shaped]:  # a second round for sums, once their other term is known
            self._learn_from_shape(axis)
        for name, solution in self._solved.items():
            if name in self.flags:
                self.symbols.setdefault(name, solution)
        for symbol, known in self.symbols.items():  # one flag's symbols all mean one size
            if (flag := self.flags.get(symbol)) and known.source != "--dim":
                self._flag_sizes.setdefault(flag, known.size)
        self._flag_sizes.setdefault(BATCH, 1)
        self._bind_flags()

    def _bind_flags(self) -> None:
        for symbol, flag in self.flags.items():
            if flag is not None and (size := self._flag_size(flag)) is not None:
                self.symbols.setdefault(symbol, Size(symbol, size, self._source(flag)))

    def _flag_size(self, flag: str) -> int | None:
        given = self._flag_sizes
        if flag == TOTAL and SEQ in given and (PAST in given or PAST not in self.flags.values()):
            self._used_flags.update((SEQ, PAST))
            return given[SEQ] + given.get(PAST, 0)
        if (
            flag == SEQ
            and SEQ not in given
            and any(conventions.flag_for(s, ()) == ENCODER_SEQ for s, f in self.flags.items() if f == SEQ)
        ):
            flag = ENCODER_SEQ  # an encoder on its own answers to both
        self._used_flags.add(flag)
        return given.get(flag)

    def _source(self, flag: str) -> str:
        if flag == TOTAL or flag in self._options.size_flags:
            return flag
        return "the default" if flag == BATCH and self._flag_sizes[BATCH] == 1 else f"as for {flag}"

    def _learn_from_shape(self, axis: Axis) -> None:
        text = self._meaning(axis.name)
        size = self._options.shape[axis.input][axis.index]
        if solution := parse(text).solve(size, self._known):
            self.symbols[solution[0]] = Size(*solution, f"--shape {axis.input}")

    def _size_of(self, axis: Axis) -> int | None:
        if axis.input in self._options.shape:
            return self._shaped_size(axis)
        if isinstance(axis.declared, int):
            return axis.declared
        if axis.name in self.symbols:
            return self.symbols[axis.name].size
        if (note := self._derived(axis) or self._solved.get(axis.name)) is None:
            return None
        self.notes[axis.name] = note
        return note.size

    def _shaped_size(self, axis: Axis) -> int:
        dims = self._options.shape[axis.input]
        bound = self.symbols.get(axis.name)
        if bound is not None and bound.size != dims[axis.index]:
            raise CannotFix(
                f"{axis.input} cannot be {shape_text(dims)}: its axis {axis.index} is {axis.name}, "
                f"which {bound.source} makes {bound.size}.",
                "Leave out one of the two.",
            )
        if bound is None and dims[axis.index] != axis.declared:
            self.notes[axis.name] = Size(axis.name, dims[axis.index], f"--shape {axis.input}")
        return dims[axis.index]

    def _derived(self, axis: Axis) -> Size | None:
        if axis.declared is None:
            size = self._flag_size(BATCH) if axis.index == 0 else None
            return None if size is None else Size(axis.name, size, self._source(BATCH))
        text = self._meaning(axis.name)
        expression = parse(text)
        if [self.flags.get(symbol) for symbol in expression.symbols] == [
            ENCODER_SEQ
        ] and ENCODER_SEQ in self._flag_sizes:
            # An encoder that halves its input is declared as `length / 2`; the flag means what arrives.
            return Size(axis.name, self._flag_sizes[ENCODER_SEQ], self._source(ENCODER_SEQ))
        size = expression.evaluate(self._known)
        source = "computed" if text == axis.name else f"the exporter's way to write {text}"
        return None if size is None else Size(axis.name, size, source)

    def _meaning(self, text: str) -> str:
        new_length = next((symbol for symbol, flag in self.flags.items() if flag == SEQ), None)
        is_name = new_length and new_length.replace("-", "_").isidentifier()
        if is_name and conventions.is_past_plus_one(text):
            return f"{parse(text).symbols[0]} + {new_length}"
        return with_subtractions(text, self.flags) if len(text) <= limits.EXPRESSION_CHARACTERS else text

    @property
    def _known(self) -> dict[str, int]:
        return {name: known.size for name, known in self.symbols.items()}


def _axes(inputs: Sequence[onnx.ValueInfoProto], options: Options) -> list[Axis]:
    require_known("input", [*options.shape, *options.pin], [value.name for value in inputs])
    axes = []
    for value in inputs:
        declared, given = declared_shape(value), options.shape.get(value.name)
        if not value.type.tensor_type.elem_type:
            raise CannotFix(
                f"the input {value.name} is not a tensor.", "Export the model with tensors as its inputs."
            )
        if declared is None and given is None:
            raise CannotFix(
                f"the file gives the input {value.name} no rank.", f"Add --shape {value.name}=NxN..."
            )
        if declared is not None and given is not None and len(declared) != len(given):
            shown = shape_text(["?" if dim is None else dim for dim in declared])
            raise CannotFix(
                f"{value.name} cannot be {shape_text(given)}: it has {len(declared)} axes, {shown}.",
                "Give one size per axis.",
            )
        axes += [Axis(value.name, i, dim) for i, dim in enumerate(declared or [None] * len(given or ()))]
    return axes


def _is_readable(axis: Axis) -> bool:
    """--shape is the way around a dimension that is refused."""
    return len(axis.name) <= limits.EXPRESSION_CHARACTERS
