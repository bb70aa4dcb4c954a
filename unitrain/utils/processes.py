"""Calling functions in a fresh Python process.

A converter may abort, MindSpore cannot be loaded after Paddle, and a file that loads in a fresh
process owes nothing to the one that wrote it. `multiprocessing` would run the user's script again.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from unitrain.errors import UnitrainError

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_Process = TypeVar("_Process", bound="FreshProcess")

# A framework that crashes may hang instead of dying.
PATIENCE_SECONDS = 3600
_LAST_LINES = 6


class ProcessDiedError(Exception):
    def __init__(self, returncode: int, output: str) -> None:
        super().__init__(returncode, output)
        self.returncode, self._output = returncode, output

    def explained(self, headline: str) -> str:
        """Return `headline`, and below it the last lines that the process printed."""
        lines = [line for line in self._output.splitlines() if line.strip()]
        return "\n  ".join([headline, *lines[-_LAST_LINES:]])


class FreshProcess:
    """A call raises the function's own `UnitrainError`, or else `ProcessDiedError`."""

    def __init__(self, patience: float | None = None) -> None:
        self._patience = patience or PATIENCE_SECONDS
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed on exit)
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
        )

    def __enter__(self: _Process) -> _Process:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is not None:
            self._process.kill()
        # Closing its input ends it.
        with self._log, contextlib.suppress(BrokenPipeError), self._process:
            pass

    def call(
        self,
        function: Callable[_Arguments, _Result],
        /,
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> _Result:
        requests, replies = self._process.stdin, self._process.stdout
        assert requests is not None
        assert replies is not None
        watchdog = threading.Timer(self._patience, self._process.kill)
        watchdog.start()
        try:
            pickle.dump((function, args, kwargs), requests)
            requests.flush()
            reply: _Result | UnitrainError = pickle.load(replies)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            code = self._process.wait()
            self._log.seek(0)
            raise ProcessDiedError(code, self._log.read().decode(errors="replace")) from None
        finally:
            watchdog.cancel()
        if isinstance(reply, UnitrainError):
            raise reply
        return reply


def _serve() -> None:
    # Frameworks print to stdout, so the replies get a copy of it to themselves.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    requests = os.fdopen(0, "rb")
    while requests.peek(1):
        function, args, kwargs = pickle.load(requests)
        try:
            reply = function(*args, **kwargs)
        except UnitrainError as error:
            reply = error
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    _serve()
