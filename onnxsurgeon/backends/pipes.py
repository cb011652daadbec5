"""The messages between a process and its worker. They travel through the worker's standard input and output.

Those are the only pipes that every system can hand to a child. Python may print to the standard output as it starts,
so each message begins with a line that gives its length, and anything before that line is skipped.
"""

import re
from typing import IO

HEADER = re.compile(rb"onnxsurgeon message of (\d+) bytes\n")


def send(pipe: IO[bytes], message: bytes) -> None:
    """Write one message to the pipe."""
    pipe.write(b"onnxsurgeon message of %d bytes\n" % len(message))
    pipe.write(message)
    pipe.flush()


def receive(pipe: IO[bytes]) -> bytes | None:
    """Wait for the next message. Return None if the pipe is closed before a whole one has come."""
    for line in pipe:
        if header := HEADER.search(line):
            message = pipe.read(length := int(header[1]))
            return message if len(message) == length else None
    return None
