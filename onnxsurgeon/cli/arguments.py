"""The arguments that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from onnxsurgeon.options import share

Model = Annotated[
    Path,
    Argument(
        metavar="MODEL", help="The model: an ONNX file, or a folder that holds one.", show_default=False
    ),
]
Target = Annotated[
    str,
    Option(
        metavar="ezkl|tract", help="The backend that must accept the model. A circuit is always for ezkl."
    ),
]
RuleFiles = Annotated[
    list[Path] | None,
    Option("--rules", metavar="FILE.py", help="Load your own rules from this file. May be repeated."),
]
Data = Annotated[
    Path | None,
    Option(
        metavar="FILE", help="Read the inputs from a table, images, an .npz file, or JSON such as ezkl's."
    ),
]
Label = Annotated[
    str | None,
    Option(
        metavar="COLUMN",
        help="The column or array of --data that holds the true answers. It is not an input.",
    ),
]
Sample = Annotated[int | None, Option(metavar="N", help="Use this sample of --data, counting from 0.")]
Tokenizer = Annotated[
    str | None,
    Option(
        metavar="NAME_OR_FILE",
        help="Read --data as texts, and tokenize them with this Hugging Face model or tokenizer.json.",
    ),
]
Folder = Annotated[
    Path, Argument(metavar="DIR", help="The circuit folder that `compile` wrote.", show_default=False)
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
    Option(
        "--data",
        metavar="FILE",
        help="The samples: a CSV, Excel or Parquet table, images, .npz, JSON, or texts with --tokenizer.",
    ),
]
