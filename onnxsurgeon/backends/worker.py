"""The child's side of a `Job`."""

import io
import logging
import pickle
import sys
from pathlib import Path


def main(call: Path, answer: Path) -> None:
    causes = io.StringIO()  # ezkl gives the cause of a failure only to the log
    logging.basicConfig(stream=causes, level=logging.ERROR, format="%(message)s")
    function, args, kwargs = pickle.loads(call.read_bytes())
    try:
        outcome = True, function(*args, **kwargs)
    except MemoryError:
        raise
    except BaseException as error:  # a Rust panic is no Exception
        logged = [line for line in dict.fromkeys(causes.getvalue().splitlines()) if line not in str(error)]
        outcome = False, "; ".join([str(error) or type(error).__name__, *logged])
    with answer.open("wb") as file:
        pickle.dump(outcome, file)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
