"""The `inputs` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from onnxsurgeon.cli.arguments import Data, Label, Model, Sample
from onnxsurgeon.cli.data_flags import with_data_flags
from onnxsurgeon.cli.terminal import columns, say, section, warn
from onnxsurgeon.dataset import Dataset
from onnxsurgeon.errors import shape_text


@with_data_flags(Data)
def inputs(
    model: Model,
    output: Annotated[
        Path,
        Option(
            "-o",
            "--output",
            metavar="FILE",
            help="Write the inputs to this file, as ezkl's JSON unless its name ends in .npz.",
        ),
    ],
    data: Dataset | None = None,
    sample: Sample = None,
    label: Label = None,
    text: Annotated[
        list[str] | None,
        Option(metavar='"..."', help="Tokenize this text. Repeat the flag for each row of the batch."),
    ] = None,
    text_pair: Annotated[
        str | None, Option(metavar='"..."', help="The second text of a pair, such as a question's context.")
    ] = None,
    tokenizer: Annotated[
        str | None,
        Option(
            metavar="NAME_OR_FILE", help="Tokenize --text with this Hugging Face model or tokenizer.json."
        ),
    ] = None,
    seed: Annotated[int, Option(metavar="N", min=0, help="The seed from which random inputs are drawn.")] = 0,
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
