"""What the user asks of the commands, and the defaults."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral
from pathlib import Path
from typing import Any, Self

from onnxsurgeon import limits
from onnxsurgeon.dataset import Dataset
from onnxsurgeon.errors import BadInput, require_known

TARGETS = ("ezkl", "tract")
ENOUGH_SAMPLES = 30  # with fewer samples to calibrate on, `compile` and `tune` warn
# Stated everywhere, since ezkl's own defaults differ between its API and its command line, and
# private parameters would let the prover choose the weights.
VISIBILITY = {"input_visibility": "private", "param_visibility": "fixed", "output_visibility": "public"}

StrPath = str | os.PathLike[str]
Progress = Callable[[str], object]  # is told of each step as it begins


@dataclass(frozen=True)
class Options:
    """One field for each flag of `fix`, whose help describes them."""

    batch: int | None = None
    seq: int | None = None
    past: int | None = None
    encoder_seq: int | None = None
    dim: Mapping[str, int] = field(default_factory=dict)
    shape: Mapping[str, Sequence[int]] = field(default_factory=dict)
    pin: Mapping[str, float | Sequence[float]] = field(default_factory=dict)
    outputs: Sequence[str] = ()
    target: str = "ezkl"
    last_token: bool = False
    embeddings_outside: bool = False
    resize: bool = False
    exact: bool = False
    skip: Sequence[str] = ()
    enable: Sequence[str] = ()
    rules: Sequence[Path] = ()
    data: Dataset | None = None
    verify: bool = True
    tokenizer: str | None = None
    label: str | None = None
    simplify: bool = False

    def __post_init__(self) -> None:
        require_known("target", [self.target], TARGETS)
        for flag, size in self.size_flags.items():
            _check_size(flag, size, least=0 if flag == "--past" else 1)
        for name, size in self.dim.items():
            _check_size(f"--dim {name}", size, least=0)
        for name, sizes in self.shape.items():
            for size in sizes:
                _check_size(f"each size of --shape {name}", size, least=0)
        if self.tokenizer and not self.data:
            raise BadInput("--tokenizer goes with --data.", "Name a text file with a sample on each line.")
        if len(set(self.outputs)) != len(self.outputs):
            raise BadInput("--outputs names an output twice.", "Name each once.")

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        """As Python callers write them: paths as strings, and one name in place of a list of one."""
        require_known("option", keywords, [option.name for option in fields(cls)])
        given = {name: value for name, value in keywords.items() if value is not None}
        for name in given.keys() & {"outputs", "skip", "enable", "rules"}:
            given[name] = [given[name]] if isinstance(given[name], str | Path) else list(given[name])
        paths = {
            "rules": [Path(path) for path in given.get("rules", ())],
            "data": Dataset.of(given["data"]) if "data" in given else None,
            "tokenizer": given.get("tokenizer") and str(given["tokenizer"]),
        }
        return cls(**{**given, **paths})

    @property
    def files(self) -> set[Path]:
        return {*self.rules, *filter(None, [self.data.path if self.data else None])}

    @property
    def flags(self) -> list[str]:
        """The words of a command line that differ from the defaults, but for those that name data."""
        words: list[str] = []
        for option in (x for x in fields(self) if x.name not in ("data", "tokenizer", "label", "verify")):
            flag, value = f"--{option.name.replace('_', '-')}", getattr(self, option.name)
            if isinstance(value, Mapping):
                joiner = "x" if option.name == "shape" else ","
                texts = [f"{name}={joiner.join(map(str, _listed(own)))}" for name, own in value.items()]
            else:
                texts = [] if value == option.default else list(map(str, _listed(value)))
            words += [flag] if value is True else [word for text in texts for word in (flag, text)]
        return words

    @property
    def size_flags(self) -> dict[str, int]:
        flags = {
            "--batch": self.batch,
            "--seq": self.seq,
            "--past": self.past,
            "--encoder-seq": self.encoder_seq,
        }
        return {flag: size for flag, size in flags.items() if size is not None}


@dataclass(frozen=True)
class Budget:
    """What `compile` must keep to."""

    tolerance: float = 0.01  # of each output's largest magnitude
    memory: int = 4 * 10**9  # bytes, of one worker

    @classmethod
    def of(cls, tolerance: float, memory: int | str) -> Self:
        return cls(share(tolerance), _bytes(memory))

    @property
    def flags(self) -> list[str]:
        """The same as words of a command line."""
        return ["--tolerance", str(self.tolerance), "--memory", f"{self.memory}B"]


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Sequence) and not isinstance(value, str) else [value]


def share(tolerance: float) -> float:
    """Return a tolerance as it is, and refuse one that is not between 0 and 1."""
    if not 0 < tolerance < 1:
        raise BadInput(
            f"--tolerance cannot be {tolerance}.", "Give a share between 0 and 1, such as 0.02 for 2%."
        )
    return tolerance


def _bytes(size: int | str) -> int:
    """A small number without a unit could mean any."""
    parts = re.fullmatch(r"\s*([0-9]{1,18}(?:\.[0-9]+)?)\s*(?:([kmgt])(i?))?(b?)\s*", str(size).lower())
    if parts is None or (not parts[2] and not parts[4] and float(parts[1]) < 10**6):
        raise BadInput(f"--memory cannot read {size}.", "Write a size with its unit, such as 4GB or 500MB.")
    return int(float(parts[1]) * (1024 if parts[3] else 1000) ** " kmgt".index(parts[2] or " "))


def _check_size(what: str, size: object, least: int) -> None:
    if not isinstance(size, Integral) or not least <= int(size) <= limits.DIMENSION:
        raise BadInput(
            f"{what} cannot be {size}.", f"Give a whole number from {least} to {limits.DIMENSION:,}."
        )
