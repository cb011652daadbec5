"""The `tune` command."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from onnxsurgeon.cli.arguments import Label, Model, Tokenizer, Tolerance
from onnxsurgeon.cli.data_flags import with_data_flags
from onnxsurgeon.cli.terminal import progress, say, section, warn
from onnxsurgeon.dataset import Dataset
from onnxsurgeon.errors import byte_text
from onnxsurgeon.options import ENOUGH_SAMPLES

# For each of ezkl's visibilities, the words for what a proof then shows.
WHAT_IS_SHOWN = {
    "input_visibility": {"private": "some input that is not shown, though a guess of it can be tested", "public": "this public input", "hashed": "a secret input with this hash"},
    "param_visibility": {"fixed": "this model, weights included,", "private": "a model of this architecture, with any weights that the prover likes,", "hashed": "the model whose weights have this hash"},
    "output_visibility": {"public": "these public outputs", "private": "outputs that stay secret", "hashed": "outputs with this hash"},
}  # fmt: skip
EMBEDDINGS_OUTSIDE = (
    "the embeddings are outside the circuit: a proof shows the result for some rows, "
    "and not that they belong to any tokens"
)
Files = Annotated[
    list[Path] | None,
    Option(
        metavar="FILE",
        help="A file of samples to tune on. The last sample is held out as a test. May be repeated.",
    ),
]


@with_data_flags(Files)
def tune(
    model: Model,
    output: Annotated[
        Path, Option("-o", "--output", metavar="FILE", help="Write ezkl's settings to this file.")
    ],
    data: list[Dataset] | None = None,
    label: Label = None,
    tokenizer: Tokenizer = None,
    tolerance: Tolerance = 0.02,
    input_visibility: Annotated[
        Literal["private", "public", "hashed"], Option(help="What a proof shows of the input.")
    ] = "private",
    param_visibility: Annotated[
        Literal["fixed", "private", "hashed"], Option(help="What a proof shows of the weights.")
    ] = "fixed",
    output_visibility: Annotated[
        Literal["public", "private", "hashed"], Option(help="What a proof shows of the outputs.")
    ] = "public",
) -> None:
    """Write the cheapest ezkl settings whose witness is within a tolerance and satisfies the circuit.

    \b
    Examples:
      onnxsurgeon tune model.fixed.onnx -o settings.json
      onnxsurgeon tune model.fixed.onnx -o settings.json --data samples.npz
    """
    from onnxsurgeon.commands.ezkl.tune import tune

    visibility = dict(zip(WHAT_IS_SHOWN, (input_visibility, param_visibility, output_visibility)))
    with progress(plain_lines=True) as step:
        tuned = tune(model, output, data or (), tolerance, visibility, step, tokenizer, label)
    say(f"wrote {output}", "bold green")
    section("precision", [f"scale {tuned.scale}, {tuned.legs} decomposition legs of base {tuned.base}"])
    errors = f"{tuned.error:.2%} at most on {tuned.samples} samples; {tuned.held_out_error:.2%} on the held-out one, which passes mock"
    section("error", [errors])
    if tuned.same_winner is not None:
        section("winner", [f"the same at {tuned.same_winner:.0%} of positions"])
    memory = byte_text(tuned.proving_bytes)
    section("circuit", [f"{tuned.rows:,} rows, logrows {tuned.logrows}; proving takes roughly {memory}"])
    given, weights, outputs = (WHAT_IS_SHOWN[part][visibility[part]] for part in WHAT_IS_SHOWN)
    section("proof", [f"A proof will show that {weights} gives {outputs} for {given}."])
    if any(tuned.lookup_range):
        low, high = tuned.lookup_range
        section("settings", [f"They reveal that the samples' lookups lie within {low:,} to {high:,}."])
    if tuned.own_samples < ENOUGH_SAMPLES:
        warn(
            f"few samples ({tuned.own_samples} of your own): on other inputs the error can be larger, and "
            f"labels can flip. Give {ENOUGH_SAMPLES} or more with --data"
        )
    for part in ("input", "output"):
        if visibility[f"{part}_visibility"] == "hashed":
            warn(f"a hashed {part} can be guessed: the hash has no salt, so anyone can test candidates")
    if tuned.embeddings_outside:
        warn(EMBEDDINGS_OUTSIDE)
