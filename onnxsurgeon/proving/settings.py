"""The ezkl settings that a part can have.

ezkl allocates whatever a settings file asks for, and rebuilds the circuit's gates from it. So the settings in a
key are parsed here before ezkl sees them. The types allow only what `compile` writes: committed inputs, public
outputs, and dynamic lookups as the only kind of argument.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from onnxsurgeon import limits
from onnxsurgeon.backends.columns import longest_column

Size = Annotated[int, Meta(ge=0)]
Nothing = Annotated[list[object], Meta(max_length=0)]


class _Arguments(Struct):
    logrows: Annotated[int, Meta(ge=4, le=limits.LOGROWS)]
    num_inner_cols: Annotated[int, Meta(ge=1, le=16)]
    input_visibility: Literal["KZGCommit"]
    param_visibility: Literal["Fixed"]
    output_visibility: Literal["Public"]
    disable_freivalds: bool


class _Einsums(Struct):
    equations: Nothing
    total_einsum_col_size: Literal[0]


class _Modules(Struct):
    polycommit: list[Size]
    poseidon: tuple[Literal[0], tuple[Literal[0]]]


class Settings(Struct):
    """The fields of ezkl's settings that decide a circuit's size and its kinds of gates. Others are ignored."""

    run_args: _Arguments
    total_assignments: Size
    total_const_size: Size
    total_dynamic_col_size: Size
    max_dynamic_input_len: Size
    total_shuffle_col_size: Literal[0]
    num_shuffles: Literal[0]
    einsum_params: _Einsums
    module_sizes: _Modules
    model_instance_shapes: tuple[tuple[Size]]
    required_lookups: Nothing
    required_range_checks: Nothing
    num_blinding_factors: None

    def __post_init__(self) -> None:
        rows = 2**self.run_args.logrows
        gates = self.total_assignments // rows + self.run_args.num_inner_cols
        tables = self.total_dynamic_col_size // rows + 1
        columns = gates * tables + self.total_const_size // rows + len(self.module_sizes.polycommit)
        longest = max(self.max_dynamic_input_len, *self.model_instance_shapes[0])
        if columns > limits.COLUMNS or longest >= rows:
            raise ValueError("a template's settings are larger than any part's")
        if max(self.module_sizes.polycommit) > longest_column(self.run_args.logrows):
            raise ValueError("an input of a template has more than one commitment")
        if not self.run_args.disable_freivalds:
            raise ValueError("a template uses Freivalds' check, which does not bind a product")
