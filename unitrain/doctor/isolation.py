"""Running a check where a crash or a hang costs only that check."""

from __future__ import annotations

import contextlib
import re
import signal
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from unitrain.errors import UnitrainError
from unitrain.utils.processes import FreshProcess, ProcessDiedError

_Result = TypeVar("_Result")

# A first kernel on a card may take minutes to compile.
PATIENCE_SECONDS = 600
_MESSAGE_LINES = 8
_FRAME = re.compile(r'^( *)File ".*", line \d+.*\n(\1 .*\n)*', re.MULTILINE)


class Fault(NamedTuple):
    cause: str
    remedy: str = ""
    """Set only if unitrain itself refused."""


class Isolated:
    """A child process, which is replaced when it has died."""

    def __init__(self) -> None:
        self._stack = contextlib.ExitStack()
        self._process: FreshProcess | None = None

    def __enter__(self) -> Isolated:
        return self

    def __exit__(self, *error: Any) -> None:
        self._process = None
        self._stack.__exit__(*error)

    def call(self, function: Callable[..., _Result], *args: object) -> _Result | Fault:
        if self._process is None:
            self._process = self._stack.enter_context(FreshProcess(PATIENCE_SECONDS))
        try:
            return self._process.call(_guarded, function, *args)
        except ProcessDiedError as death:
            self.discard()
            return Fault(death.explained(f"The process {_ending(death.returncode)}."))

    def discard(self) -> None:
        """Kill the process, since a framework in a bad state may never exit."""
        self.__exit__(ProcessDiedError, None, None)


def _ending(returncode: int) -> str:
    if returncode >= 0:
        return f"failed (exit code {returncode})"
    name = signal.Signals(-returncode).name
    hang = f", for lack of memory or after {PATIENCE_SECONDS} s" if name == "SIGKILL" else ""
    return f"was ended by {name}{hang}"


def _guarded(function: Callable[..., _Result], *args: object) -> _Result | Fault:
    try:
        return function(*args)
    except UnitrainError as error:
        return Fault(error.cause, error.remedy)
    except Exception as error:
        # Paddle's messages open with a traceback, and MindSpore's have rules of dashes.
        lines = map(str.strip, _FRAME.sub("", str(error)).splitlines())
        kept = [line for line in lines if line.strip("-")][:_MESSAGE_LINES]
        return Fault(f"{type(error).__name__}: " + "\n  ".join(kept))
