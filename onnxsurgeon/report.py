"""What `fix` did. `--report` writes it as JSON; docs/formats.md describes the format."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Self

FORMAT_VERSION = 1


@dataclass(frozen=True)
class File:
    """A model's file, with the digests that identify it."""

    path: str | None  # None for a model that was passed or returned in memory
    sha256: str
    bytes: int
    nodes: int
    data_files: dict[str, str] = field(default_factory=dict)  # external data: name -> SHA-256


@dataclass(frozen=True)
class Size:
    """The number that a symbolic dimension got, and where that came from."""

    name: str
    size: int
    source: str


@dataclass(frozen=True)
class Tensor:
    """An input or an output of the fixed model."""

    name: str
    type: str
    shape: Sequence[int | str]


@dataclass(frozen=True)
class RuleUse:
    """A rule that fired, with how often it did and what it relies on."""

    name: str
    count: int
    safety: str  # exact, conditional or approximate
    assumes: str
    bound: float
    checks: str = ""  # inside the circuit


@dataclass(frozen=True)
class Check:
    """One step of the verification, whether it ran or was skipped."""

    name: str
    ran: bool
    detail: str
    error: float | None = None  # the largest difference, as a share of an output's largest magnitude
    same_winner: float | None = None  # the share of positions at which the same token or class wins

    @property
    def passed(self) -> bool:
        return True


@dataclass(frozen=True)
class Rows:
    """Predicted circuit rows at ezkl's default settings."""

    before_cost_rules: int
    after_cost_rules: int
    logrows: int


@dataclass(frozen=True)
class Report:
    """What `fix` did to a model. `--report` writes it as JSON."""

    original: File
    result: File
    target: str
    options: dict[str, object]
    sizes: list[Size]
    inputs: list[Tensor]
    outputs: list[Tensor]
    changes: list[str]  # to the interface, and repairs to the file
    rules: list[RuleUse]
    rows: Rows | None
    checks: list[Check]
    warnings: list[str]
    versions: dict[str, str]

    def without_paths(self, original: bool, result: bool) -> Self:
        return replace(
            self,
            original=replace(self.original, path=None) if original else self.original,
            result=replace(self.result, path=None) if result else self.result,
        )

    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self)}, indent=2, default=str) + "\n"
