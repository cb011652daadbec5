"""The arguments that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from onnxsurgeon.errors import BadInput

Model = Annotated[
    Path, Argument(metavar="MODEL", help="An ONNX file, or a folder with one.", show_default=False)
]
Target = Annotated[str, Option(metavar="ezkl|tract", help="The backend that must take the model.")]
RuleFiles = Annotated[
    list[Path] | None, Option("--rules", metavar="FILE.py", help="Load your own rules. Repeatable.")
]
Data = Annotated[Path | None, Option(metavar="FILE", help="Your own inputs: .npz, or ezkl's input.json.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]


def _share(number: float) -> float:
    if not 0 < number < 1:
        raise BadInput(
            f"--tolerance cannot be {number}.", "Give a share between 0 and 1, such as 0.02 for 2%."
        )
    return number


Tolerance = Annotated[
    float, Option(metavar="SHARE", callback=_share, help="Of each output's largest magnitude.")
]
