"""All printing goes through here, so that a name from a model can never act as a control sequence or as markup."""

import contextlib
import json
import math
import re
import shlex
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.text import Text

from onnxsurgeon.errors import SurgeonError, counted
from onnxsurgeon.options import Progress

UNPRINTABLE = ("Cc", "Cf", "Cs", "Zl", "Zp")  # controls, direction overrides, surrogates, line breaks
LABEL_WIDTH = 10
FORMAT_VERSION = 1  # of what --json prints


def say(text: str = "", style: str = "") -> None:
    """Print one line."""
    _print(Text(as_text(text), style), stderr=False)


def section(label: str, lines: Iterable[str], style: str = "") -> None:
    """Print lines with a label in the margin of the first. Nothing is printed if there are no lines."""
    for index, line in enumerate(lines):
        head = (label if index == 0 else "").ljust(LABEL_WIDTH)
        _print(Text.assemble((head, "bold"), (as_text(line), style)), stderr=False)


def columns(rows: Iterable[Sequence[str]]) -> list[str]:
    """Return the rows as lines in which the cells are aligned."""
    table = [[as_text(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*table)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip() for row in table]


def print_json(content: Mapping[str, Any]) -> None:
    """Print the content with its format version. JSON has no infinity and no NaN, so those become null."""

    def finite(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: finite(value) for key, value in item.items()}
        if isinstance(item, list):
            return list(map(finite, item))
        return None if isinstance(item, float) and not math.isfinite(item) else item

    print(json.dumps(finite({"format_version": FORMAT_VERSION, **content}), indent=2))


def warn(text: str) -> None:
    """Print a warning to stderr."""
    _print(Text.assemble(("warning: ", "bold yellow"), as_text(text)), stderr=True)


def fail(error: SurgeonError) -> None:
    """Print an error and its advice to stderr."""
    advice = as_text(error.advice)
    # A file that cannot be read gets one line; a model that cannot be fixed has more to say.
    tail = (" " if error.exit_code == 2 else "\n  ") + advice if advice else ""
    _print(Text.assemble(("error: ", "bold red"), as_text(error.message), tail), stderr=True)


@contextlib.contextmanager
def progress(plain_lines: bool = False) -> Iterator[Progress]:
    """Yield a function that is told of each step. On a terminal it updates a spinner.

    Elsewhere it prints nothing, or with `plain_lines` a line per step, for commands whose steps take minutes.
    """
    console = Console(stderr=True)
    if console.is_terminal and not console.no_color:
        with console.status("reading") as status:
            yield lambda step: status.update(Text(as_text(step)))
    elif plain_lines or console.is_terminal:
        yield lambda step: _print(Text(f"{as_text(step)} ..."), stderr=True)
    else:
        yield str


@contextlib.contextmanager
def bar() -> Iterator[Callable[[int, int], None]]:
    """Yield a function that is told how many parts are done, of how many. It draws a bar, or prints a line per
    tenth.
    """
    console = Console(stderr=True)
    if not console.is_terminal or console.no_color:

        def line(done: int, total: int) -> None:
            if done and 10 * done // total > 10 * (done - 1) // total:
                _print(Text(f"{done:,} of {counted(total, 'part')} done"), stderr=True)

        yield line
        return
    import rich.progress as bars

    times = bars.TimeElapsedColumn(), bars.TimeRemainingColumn()
    with bars.Progress(
        bars.SpinnerColumn(),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        "parts",
        *times,
        console=console,
        transient=True,
        speed_estimate_period=3600,
    ) as drawn:
        task = drawn.add_task("", visible=False)
        yield lambda done, total: drawn.update(task, completed=done, total=total, visible=True)


def command(words: Iterable[object]) -> str:
    """Join the words into a command that is safe to paste into a shell."""

    def escaped(character: re.Match[str]) -> str:
        return "".join(f"\\x{byte:02x}" for byte in character[0].encode(errors="surrogateescape"))

    def quoted(word: str) -> str:
        if as_text(word) == word:
            return shlex.quote(word)
        return "$'" + re.sub(r"[^\w./=-]", escaped, word) + "'"

    return " ".join(quoted(str(word)) for word in words)


def as_text(text: str) -> str:
    """Replace each character that a terminal would not print as itself by its escape."""
    return "".join(ascii(c)[1:-1] if unicodedata.category(c) in UNPRINTABLE else c for c in text)


def _print(text: Text, stderr: bool) -> None:
    console = Console(stderr=stderr, soft_wrap=True)
    console.print(Text(text.plain) if console.no_color else text)
