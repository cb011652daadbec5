"""Lets several commands take one group of flags, which typer reads from their signatures."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

Command = Callable[..., None]


def with_flags(
    command: Command, name: str, flags: Sequence[inspect.Parameter], gather: Callable[..., Any]
) -> Command:
    """Put the flags in place of the command's parameter `name`, which gets what `gather` makes of their values."""

    @functools.wraps(command)
    def wrapped(**given: Any) -> None:
        gathered = gather(**{flag.name: given.pop(flag.name) for flag in flags})
        command(**given, **{name: gathered})

    parameters = [
        x.replace(kind=x.KEYWORD_ONLY)
        for own in inspect.signature(command).parameters.values()
        for x in (flags if own.name == name else [own])
    ]
    wrapped.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapped.__annotations__ = {x.name: x.annotation for x in parameters}
    return wrapped
