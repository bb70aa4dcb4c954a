"""`devices=N`: running the same command again, once for each card."""

import dataclasses
import importlib.metadata
import json
import logging
import os
import socket
import tempfile
from pathlib import Path

from unitrain.backend import Device, load_backend, providers
from unitrain.backend.launch import Launch, Launcher
from unitrain.backend.registry import choose_backend
from unitrain.cli.arguments import Arguments
from unitrain.config.schema import Config
from unitrain.distributed.group import Group
from unitrain.distributed.placement import Placement
from unitrain.errors import ConfigError, require

log = logging.getLogger(__name__)

MAX_DEVICES, MAX_NODES = 64, 4096
_CHANGED_BY_LAUNCHERS = "OMP_NUM_THREADS", "PATH", "http_proxy", "https_proxy"


def launch_if_needed(arguments: Arguments, config: Config) -> int | None:
    """Return the workers' exit code, or None if this process is to run the command itself."""
    placement = Placement.from_environment()
    if placement.scheduler:
        Group.join(load_backend(config.backend, config.device))
    # These two pass the settings on to a training of their own.
    passes_on = arguments.command in ("job", "doctor")
    if passes_on or (config.devices, config.nodes, config.node_rank) == (1, 1, 0):
        return None
    device = Device.parse(config.device)
    launch = checked_launch(config, device)
    world = launch.nodes * len(launch.cards)
    if placement.world > 1:
        if world != placement.world:
            raise ConfigError(
                f"devices and nodes make {world} processes, but {placement.world} were started.",
                "Leave both out when you start the launcher yourself.",
            )
        return None
    name = choose_backend(config.backend, device)
    launcher = providers()[name].launcher
    if launcher is None:
        raise ConfigError(f"The {name} backend trains on one device.", "Leave devices= out.")
    if world > 1 and arguments.command == "train":
        require_even_shares(config, world)
        return _launch(name, launcher, launch, arguments, config)
    if world > 1:
        log.warning("%s runs on one device, whatever devices and nodes say.", arguments.command)
    os.environ.update(launcher.one_card(device.kind, launch.cards[0], os.environ))
    return None


def require_even_shares(config: Config, world: int) -> None:
    size, shares = config.data.batch_size, world * config.train.accumulate
    require(size % shares == 0, "data.batch_size", size, f"a multiple of {shares}")


def checked_launch(config: Config, device: Device) -> Launch:
    wanted, nodes = config.devices, config.nodes
    count = wanted if isinstance(wanted, int) else len(wanted)
    require(1 <= count <= MAX_DEVICES, "devices", wanted, f"from 1 to {MAX_DEVICES} cards")
    cards = tuple(range(wanted)) if isinstance(wanted, int) else wanted
    distinct = len(set(cards)) == count and min(cards) >= 0
    require(distinct, "devices", list(cards), "different numbers from 0")
    require(1 <= nodes <= MAX_NODES, "nodes", nodes, f"from 1 to {MAX_NODES}")
    require(0 <= config.node_rank < nodes, "node_rank", config.node_rank, f"below nodes, {nodes}")
    if device.index is not None:
        raise ConfigError(
            f"device={device} names one card, but devices= or nodes= is given too.",
            f"Write device={device.kind}, and list the cards as devices=[0,1].",
        )
    return Launch(device.kind, cards, nodes, config.node_rank)


def _master(config: Config) -> tuple[str, int]:
    name, _, port = (config.master or "").rpartition(":")
    valid = bool(name) and port.isdecimal() and 0 < int(port) < 65535
    require(valid, "master", config.master or "unset", "HOST:PORT of host 0, such as 10.0.0.1:8118")
    return name, int(port)


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def _launch(
    name: str, launcher: Launcher, launch: Launch, arguments: Arguments, config: Config
) -> int:
    # These need Linux.
    from unitrain.cli import worker
    from unitrain.distributed.hosts import Hosts
    from unitrain.distributed.supervisor import LauncherError, Supervisor

    count, hosts = len(launch.cards), Hosts()
    if launch.nodes > 1:
        master, port = _master(config)
        terms = {"nodes": launch.nodes, "devices": count, "backend": name, "device": launch.kind}
        terms["version"] = importlib.metadata.version("unitrain")
        hosts.meet(master, port + 1, launch.node_rank, terms)
    else:
        port = _free_port()
    launch = dataclasses.replace(launch, master=hosts.master, port=port, address=hosts.address)
    # Only its owner can read this folder. Paddle's launcher writes the whole environment there.
    with tempfile.TemporaryDirectory(prefix="unitrain-") as temporary:
        folder = Path(temporary)
        # In a file, the user's words are safe from the launchers' own parsers.
        order = {
            "argv": arguments.argv(),
            "environment": {name: os.environ.get(name) for name in _CHANGED_BY_LAUNCHERS},
            "cpu_processes": count if launch.kind == "cpu" else 0,
        }
        (folder / worker.ORDER_NAME).write_text(json.dumps(order))
        words = ["-m", worker.__name__, temporary]
        command = launcher.command(launch, words, folder / "logs", os.environ)
        ranks = range(launch.node_rank * count, (launch.node_rank + 1) * count)
        try:
            return Supervisor(folder, ranks, hosts).run(command)
        except LauncherError:
            # The likeliest cause is a card that is not there, and the backend words that better.
            last = None if launch.kind == "cpu" else max(launch.cards)
            load_backend(name, Device(launch.kind, last))
            raise
