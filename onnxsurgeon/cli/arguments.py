"""The arguments that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from onnxsurgeon.options import share

Model = Annotated[
    Path, Argument(metavar="MODEL", help="An ONNX file, or a folder with one.", show_default=False)
]
Target = Annotated[str, Option(metavar="ezkl|tract", help="The backend that must take the model.")]
RuleFiles = Annotated[
    list[Path] | None, Option("--rules", metavar="FILE.py", help="Load your own rules. Repeatable.")
]
Data = Annotated[
    Path | None, Option(metavar="FILE", help="Your own inputs: CSV, .npz, or JSON such as ezkl's.")
]
Label = Annotated[str | None, Option(metavar="COLUMN", help="A CSV's column of truths, which is no input.")]
Sample = Annotated[int | None, Option(metavar="N", help="Which of several samples, counted from 0.")]
Tokenizer = Annotated[
    str | None,
    Option(
        metavar="NAME_OR_FILE",
        help="Read --data as texts: lines, or a column of a table. A hub model, or its tokenizer.json.",
    ),
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]


Tolerance = Annotated[
    float,
    Option(
        metavar="SHARE",
        callback=share,
        help="The largest error allowed, relative to each output's largest magnitude.",
    ),
]
Samples = Annotated[
    Path,
    Option("--data", metavar="FILE", help="One sample or many: CSV, .npz, JSON, or text with --tokenizer."),
]
