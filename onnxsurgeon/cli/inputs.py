"""`inputs`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from onnxsurgeon.cli.arguments import Data, Label, Model, Sample
from onnxsurgeon.cli.terminal import columns, say, section, warn
from onnxsurgeon.errors import shape_text


def inputs(
    model: Model,
    output: Annotated[Path, Option("-o", "--output", metavar="FILE", help="ezkl's input.json, or .npz.")],
    data: Data = None,
    sample: Sample = None,
    label: Label = None,
    text: Annotated[
        list[str] | None, Option(metavar='"..."', help="A text. Repeatable, once per row of the batch.")
    ] = None,
    text_pair: Annotated[
        str | None, Option(metavar='"..."', help="A second segment, such as a question's context.")
    ] = None,
    tokenizer: Annotated[
        str | None, Option(metavar="NAME_OR_FILE", help="A hub model, or its tokenizer.json.")
    ] = None,
    seed: Annotated[int, Option(metavar="N", min=0, help="For the random inputs.")] = 0,
) -> None:
    """Write valid inputs for a static model: from text, from your data, or at random.

    \b
    Examples:
      onnxsurgeon inputs model.fixed.onnx -o input.json
      onnxsurgeon inputs gpt2.fixed.onnx -o input.json --text "Hello there" --tokenizer distilbert/distilgpt2
    """
    from onnxsurgeon.commands.inputs import write_inputs

    taken, remarks = write_inputs(model, output, data, text or (), text_pair, tokenizer, seed, sample, label)
    say(f"wrote {output}", "bold green")
    section("inputs", columns((x.name, shape_text(x.shape), x.role.value) for x in taken))
    for remark in remarks:
        warn(remark)
