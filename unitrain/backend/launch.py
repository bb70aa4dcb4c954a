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
_VISIBLE = {"ascend": "ASCEND_RT_VISIBLE_DEVICES", "gpu": "CUDA_VISIBLE_DEVICES"}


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


@dataclass(frozen=True)
class ProcessInfo:
    """What a launcher tells each process that it starts."""

    rank: int = 0
    world: int = 1
    """The number of processes, over all hosts."""
    local_rank: int = 0
    """The place among this host's processes."""
    scheduler: bool = False
    """Whether this process only brings the others together. It is no rank then."""


def _no_info(environment: Mapping[str, str]) -> None:
    return None


class Launcher(NamedTuple):
    command: Callable[[Launch, Sequence[str], Path, Mapping[str, str]], Command]
    """Takes the arguments for each process's Python, a folder for logs, and the environment."""
    one_card: Callable[[str, int, Mapping[str, str]], dict[str, str]]
    """Returns the variables that make a card of a kind the default in a process of its own."""
    process_info: Callable[[Mapping[str, str]], ProcessInfo | None] = _no_info
    """Reads the variables that the launcher sets. None if it has not started this process."""
    platform_process_info: Callable[[Mapping[str, str]], ProcessInfo | None] = _no_info
    """Likewise for a platform that starts the ranks itself. Any launcher's variables come first."""


def number_in(
    environment: Mapping[str, str], *names: str, default: int | None = None, hint: str = ""
) -> int:
    """Read the first of a launcher's variables that is set."""
    name = next((name for name in names if name in environment), None)
    if name is None and default is not None:
        return default
    if name is None or not environment[name].isdecimal():
        raise ConfigError(
            f"{name or names[0]} is {environment.get(name or '', 'unset')!r}, "
            "but this process looks started by a launcher.",
            f"Set it to a whole number. {hint}".strip(),
        )
    return int(environment[name])


def showing_only(kind: str, cards: Sequence[int], environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variable that hides all other cards, so that a local rank names one of these."""
    if kind not in _VISIBLE:
        return {}
    # CANN wants the list in rising order.
    return {_VISIBLE[kind]: ",".join(card_names(sorted(cards), [_VISIBLE[kind]], environment))}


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
