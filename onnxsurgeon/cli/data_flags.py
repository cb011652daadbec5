"""The flags that say how --data is read, which every command with --data takes."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from onnxsurgeon.cli import flags
from onnxsurgeon.cli.shared_flags import Command, with_flags
from onnxsurgeon.dataset import Dataset


def _option(metavar: str, help: str) -> Any:
    return Option(metavar=metavar, help=help, rich_help_panel="Reading --data")


def _dataset(
    data: Path | list[Path] | None,
    encoding: Annotated[
        str, _option("NAME", "The encoding of a CSV or text file, such as cp1252.")
    ] = "utf-8",
    sheet: Annotated[str | None, _option("NAME", "The sheet to read, if a workbook has several.")] = None,
    text_column: Annotated[
        list[str] | None, _option("COLUMN", "The column of texts. Give it twice for pairs.")
    ] = None,
    truncate: Annotated[
        bool,
        Option("--truncate", help="Cut texts that have too many tokens.", rich_help_panel="Reading --data"),
    ] = False,
    preprocessor: Annotated[
        Path | None,
        _option("FILE", "The preprocessor_config.json for images, if it is not beside the model."),
    ] = None,
    image_scale: Annotated[
        float | None, _option("FACTOR", "Multiply pixels by this, in place of 1/255.")
    ] = None,
    image_mean: Annotated[str | None, _option("R,G,B", "Subtract this from the scaled pixels.")] = None,
    image_std: Annotated[str | None, _option("R,G,B", "Then divide the pixels by this.")] = None,
) -> Dataset | list[Dataset] | None:
    mean, std = flags.numbers("--image-mean", image_mean), flags.numbers("--image-std", image_std)

    def described(path: Path) -> Dataset:
        return Dataset(
            path, None, encoding, sheet, text_column or (), truncate, preprocessor, image_scale, mean, std
        )

    return list(map(described, data)) if isinstance(data, list) else described(data) if data else None


def reading_flags(data: Dataset) -> list[str]:
    """Return the flags that a further file of this kind needs too. A circuit remembers those for images."""
    return [
        *(["--encoding", data.encoding] if data.encoding != Dataset.encoding else []),
        *(["--sheet", data.sheet] if data.sheet else []),
        *(word for name in data.text_columns for word in ("--text-column", name)),
        *(["--truncate"] if data.truncate else []),
    ]


def with_data_flags(kind: Any) -> Callable[[Command], Command]:
    """Give a command --data, as `kind` declares it, and these flags. Its parameter `data` gets what they say."""

    def decorate(command: Command) -> Command:
        _, *shared = inspect.signature(_dataset).parameters.values()
        own = inspect.signature(command).parameters["data"].replace(annotation=kind)
        return with_flags(command, "data", [own, *shared], _dataset)

    return decorate
