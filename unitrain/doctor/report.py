"""Showing findings as they come, and keeping them in a file that is safe to pass on."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from unitrain.backend.diagnosis import Finding, Level
from unitrain.engine.display import say
from unitrain.utils.files import write_atomically

_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSW|CREDENTIAL|AUTH|(^|_)(AK|SK|PASS)(_|$)", re.I)
_SHORTEST_SECRET = 6
_INDENT = " " * 11


class DoctorReport:
    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._lines: list[str] = []
        self._levels: list[Level] = []

    def section(self, title: str, findings: Iterable[Finding] = ()) -> None:
        self.say(f"\n{title}" if self._lines else title)
        self.add(findings)

    def add(self, findings: Iterable[Finding]) -> None:
        for level, text, remedy in findings:
            self._levels.append(level)
            body = f"{text}\n-> {remedy}" if remedy else text
            self.say(f"  {level:<9}" + body.replace("\n", f"\n{_INDENT}"))

    def count(self, level: Level) -> int:
        return self._levels.count(level)

    def say(self, text: str) -> None:
        self.attach([text])
        say(self._lines[-1])

    def attach(self, lines: Iterable[str]) -> None:
        """Add to the file alone. It is rewritten each time, so an interrupted run leaves one."""
        self._lines += map(_without_secrets, lines)
        if self._path is not None:
            text = "\n".join([*self._lines, ""])
            if home := os.environ.get("HOME", "").rstrip("/"):
                text = text.replace(f"{home}/", "~/")
            write_atomically(self._path, text.encode(errors="backslashreplace"))


def _without_secrets(text: str) -> str:
    """A framework's error may quote anything, its environment included."""
    secrets = [value for name, value in os.environ.items() if _SECRET_NAME.search(name)]
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "***")
    return re.sub(r"(?<=://)[^/\s]+@", "***@", text)
