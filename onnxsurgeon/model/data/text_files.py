"""Reads a file of text, such as a CSV file or a list of sentences."""

import gzip
import zlib
from pathlib import Path

from onnxsurgeon.errors import BadInput


def read_text(path: Path, encoding: str) -> str:
    """Return a file's text, without a byte order mark. A file that ends in .gz is unpacked."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding=encoding) as file:
            return str(file.read()).removeprefix("\ufeff")
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise BadInput(f"cannot unpack {path}: {error}.", "Get the file again.") from error
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}.", "Check the path.") from error
    except LookupError as error:
        raise BadInput(f"there is no encoding {encoding}.", "Name one such as cp1252 or utf-16.") from error
    except UnicodeError as error:
        advice = "Save it as UTF-8, or name its encoding, such as --encoding cp1252 or --encoding utf-16."
        raise BadInput(f"{path} is not text in {encoding.upper()}.", advice) from error
