"""The command line of torchrun. This module does not import PyTorch."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from unitrain.backend.launch import (
    PATIENCE_SECONDS,
    Command,
    Launch,
    Launcher,
    ProcessInfo,
    number_in,
    showing_only,
)
from unitrain.utils.network import interface_with


def _command(
    launch: Launch, arguments: Sequence[str], logs: Path, environment: Mapping[str, str]
) -> Command:
    options = {
        "nnodes": launch.nodes,
        "node-rank": launch.node_rank,
        "nproc-per-node": len(launch.cards),
        "master-addr": launch.master,
        "master-port": launch.port,
        "local-addr": launch.address,
        "rdzv-conf": f"timeout={PATIENCE_SECONDS}",
        "log-dir": logs,
    }
    flags = [*(f"--{name}={value}" for name, value in options.items()), "--no-python"]
    # Gloo would take the address that the host's name resolves to, often a loopback one.
    interface = interface_with(launch.address)
    return Command(
        [sys.executable, "-m", "torch.distributed.run", *flags, sys.executable, *arguments],
        {
            **({"GLOO_SOCKET_IFNAME": interface} if interface else {}),
            # Job schedulers set these, and torchrun takes them for flags that it was not given.
            **{name: value for name, value in environment.items() if not name.startswith("PET_")},
            **showing_only(launch.kind, launch.cards, environment),
        },
    )


def _process_info(environment: Mapping[str, str]) -> ProcessInfo | None:
    # RANK and WORLD_SIZE alone would not do: schedulers also count their hosts in them.
    if "TORCHELASTIC_RUN_ID" not in environment:
        return None
    rank, world, local = (number_in(environment, n) for n in ("RANK", "WORLD_SIZE", "LOCAL_RANK"))
    return ProcessInfo(rank, world, local)


launcher = Launcher(
    _command, lambda kind, card, environment: showing_only(kind, [card], environment), _process_info
)
