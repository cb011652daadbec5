"""The names of a classifier's classes, from the config.json that a hub export has beside its model."""

import json
from contextlib import suppress
from pathlib import Path


def class_names(model: Path) -> list[str]:
    """Return the names of the classes, or none if the file is missing or only numbers them."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        by_number = json.loads(model.with_name("config.json").read_bytes())["id2label"]
        names = [str(by_number[str(at)]) for at in range(len(by_number))]
        if any(name != f"LABEL_{at}" for at, name in enumerate(names)):
            return [name.encode(errors="replace").decode() for name in names]
    return []
