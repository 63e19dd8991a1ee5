"""The pipes to the server, which carry one JSON value a line."""

import json
import os
import select
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any


class Channel:
    """Takes standard input and output for itself, so that no `print` or `input` can touch them."""

    def __init__(self) -> None:
        self._input = os.fdopen(os.dup(0), "rb")
        self._output = os.fdopen(os.dup(1), "wb")
        self._writing = threading.Lock()
        nothing = os.open(os.devnull, os.O_RDONLY)
        os.dup2(nothing, 0)
        os.close(nothing)
        os.dup2(2, 1)
        self._end_with_the_server()

    def _end_with_the_server(self) -> None:
        """Has a second process wait for the pipe to close. A thread would not run while C code holds the GIL."""
        if os.fork() != 0:
            return
        try:
            self._output.close()
            os.closerange(1, 3)
            hang_up = select.poll()
            hang_up.register(self._input, select.POLLHUP)
            hang_up.poll()
        finally:
            os.killpg(0, signal.SIGKILL)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (json.loads(line) for line in self._input)

    def send(self, line: bytes) -> None:
        sys.stdout.flush()
        with self._writing:
            self._output.write(line)
            self._output.flush()


def encode(value: object) -> bytes:
    """A line to send. Half of a surrogate pair is not JSON, and becomes `?`."""
    return json.dumps(value, ensure_ascii=False, allow_nan=False).encode(errors="replace") + b"\n"
