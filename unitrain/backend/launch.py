"""What a backend is told when its vendor's launcher is to start one process for each card."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from unitrain.errors import ConfigError

# How long a rank waits for the others, in a collective or at the start. One that has died is
# noticed by other means, so this only has to outlast a slow save, validation or compilation.
PATIENCE_SECONDS = 1800


@dataclass(frozen=True)
class Launch:
    """This host's part of a training."""

    kind: str
    cards: tuple[int, ...]
    """Places among the visible cards. On CPU only their number matters."""
    nodes: int = 1
    node_rank: int = 0
    master: str = "127.0.0.1"
    """The IPv4 address of host 0."""
    port: int = 0
    address: str = "127.0.0.1"
    """This host's own, on the network that leads to host 0."""


class Command(NamedTuple):
    argv: list[str]
    environment: dict[str, str]


class Launcher(NamedTuple):
    command: Callable[[Launch, Sequence[str], Path, Mapping[str, str]], Command]
    """Takes the arguments for each process's Python, a folder for logs, and the environment."""
    one_card: Callable[[str, int, Mapping[str, str]], dict[str, str]]
    """Returns the variables that make a card of a kind the default in a process of its own."""


def card_names(
    cards: Sequence[int], variables: Sequence[str], environment: Mapping[str, str]
) -> list[str]:
    """Return the cards as the first of `variables` that is set names them, else as numbers."""
    variable = next((name for name in variables if name in environment), None)
    if variable is None or environment[variable] == "all":
        return [str(card) for card in cards]
    visible = [name for name in environment[variable].split(",") if name]
    if max(cards) >= len(visible):
        raise ConfigError(
            f"devices needs card {max(cards)}, but {variable}={environment[variable]} "
            f"shows only {len(visible)}.",
            "Cards are numbered from 0 among the visible ones. Ask for fewer, or show more.",
        )
    return [visible[card] for card in cards]
