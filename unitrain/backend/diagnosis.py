"""What a check reports, and what a backend tells `doctor` about its vendor's software."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

Level = Literal["ok", "note", "warning", "FAILED"]


class Finding(NamedTuple):
    level: Level
    text: str
    remedy: str = ""


def ok(text: str) -> Finding:
    return Finding("ok", text)


def note(text: str, remedy: str = "") -> Finding:
    return Finding("note", text, remedy)


def warning(text: str, remedy: str) -> Finding:
    return Finding("warning", text, remedy)


def failure(text: str, remedy: str) -> Finding:
    return Finding("FAILED", text, remedy)


class Diagnosis:
    """One vendor's part of `doctor`. Only `check_cards` may import the framework."""

    wheels: tuple[str, ...] = ()
    """The distributions that each provide the framework. The first is the one in our extra."""
    variables: tuple[str, ...] = ()
    """The environment variables that a report may show."""

    def has_driver(self, kind: str) -> bool:
        """Tell whether this host looks set up for such cards, so that they are worth a check."""
        return False

    def check_toolkit(self, kind: str) -> Iterator[Finding]:
        """Check what must be in place for such cards before the framework is imported."""
        yield from ()

    def check_cards(self, kind: str) -> Iterator[Finding]:
        """Describe the cards. It runs in a fresh process, with the backend loaded for `kind`."""
        yield from ()
