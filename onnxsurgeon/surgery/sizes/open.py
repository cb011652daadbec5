"""The error for sizes that nothing determines."""

import shlex
from collections.abc import Sequence
from dataclasses import replace

from onnxsurgeon.errors import CannotFix, listed, shape_text
from onnxsurgeon.options import Options
from onnxsurgeon.surgery.sizes.bind import Axis, Binding
from onnxsurgeon.surgery.sizes.conventions import PAST, TOTAL


class OpenSizes(CannotFix):
    """Some sizes are still open. The advice names the flags that would bind them."""

    def __init__(self, binding: Binding, axes: Sequence[Axis]) -> None:
        self._symbols = list(
            dict.fromkeys(s for axis in axes if axis.declared for s in binding.unknown_symbols(axis))
        )
        unnamed = [axis for axis in axes if not axis.declared]
        self._shapes = {axis.input: binding.partial_shape(axis.input) for axis in unnamed}
        flags = [binding.flags.get(symbol) or f"--dim {shlex.quote(symbol)}=" for symbol in self._symbols]
        wanted = [
            f"{flag}N" if flag.endswith("=") else f"{PAST if flag == TOTAL else flag} N" for flag in flags
        ]
        for name, dims in self._shapes.items():
            wanted.append(
                f"--shape {shlex.quote(name)}={shape_text(['N' if dim is None else dim for dim in dims])}"
            )
        super().__init__(
            f"nothing determines {listed([*self._symbols, *(axis.name for axis in unnamed)])}, "
            f"in {listed(dict.fromkeys(axis.input for axis in axes), 3)}.",
            f"Add {' '.join(dict.fromkeys(wanted))}.",
        )

    def closed_with(self, size: int, options: Options) -> Options:
        """The options with that size for each open one, for `inspect` to try."""
        shapes = {name: [size if dim is None else dim for dim in dims] for name, dims in self._shapes.items()}
        return replace(
            options,
            dim={**options.dim, **dict.fromkeys(self._symbols, size)},
            shape={**options.shape, **shapes},
        )
