"""The command line of msrun. This module does not import MindSpore."""

import functools
import os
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

# Notebook images export a table of all their cards. MindSpore would follow it instead of msrun.
_RANK_TABLES = "RANK_TABLE_FILE", "MINDSPORE_HCCL_CONFIG_PATH"
# Processes wait 3 to 5 s between their messages to the scheduler, for the sake of large clusters.
_INTERVALS = "MS_RETRY_INTERVAL_LOWER", "MS_RETRY_INTERVAL_UPPER"


def _command(
    launch: Launch, arguments: Sequence[str], logs: Path, environment: Mapping[str, str]
) -> Command:
    world = launch.nodes * len(launch.cards)
    options = {
        "worker_num": world,
        "local_worker_num": len(launch.cards),
        "master_addr": launch.master,
        "master_port": launch.port,
        "node_rank": launch.node_rank,
        "cluster_time_out": PATIENCE_SECONDS,
        "log_dir": logs,
        # Otherwise it returns at once.
        "join": True,
    }
    flags = [f"--{name}={value}" for name, value in options.items()]
    # It takes any other first word for a script, so this Python has to be found by that name.
    path = os.pathsep.join([str(Path(sys.executable).parent), environment.get("PATH", os.defpath)])
    python = "python" if Path(sys.executable).with_name("python").exists() else "python3"
    is_small = world <= 16 and environment.keys().isdisjoint(_INTERVALS)
    return Command(
        [sys.executable, "-m", "mindspore.parallel.cluster.run", *flags, python, *arguments],
        {
            "MS_WORKER_IP": launch.address,
            **dict.fromkeys(_INTERVALS if is_small else (), "1"),
            **{name: value for name, value in environment.items() if name not in _RANK_TABLES},
            # msrun has no list of cards: each worker takes the visible one at its local rank.
            **showing_only(launch.kind, launch.cards, environment),
            "PATH": path,
        },
    )


def _process_info(environment: Mapping[str, str]) -> ProcessInfo | None:
    number = functools.partial(
        number_in, environment, hint="For msrun on several hosts, give --node_rank."
    )
    if environment.get("MS_ROLE") == "MS_SCHED":
        return ProcessInfo(world=number("MS_WORKER_NUM"), scheduler=True)
    if environment.get("MS_ROLE") != "MS_WORKER":
        return None
    rank = number("MS_NODE_ID", "RANK_ID")
    return ProcessInfo(rank, number("MS_WORKER_NUM"), number("DEVICE_ID", default=rank))


def _from_rank_table(environment: Mapping[str, str]) -> ProcessInfo | None:
    # A platform that starts one process a host gives the table too, but no rank.
    if not any(map(environment.get, _RANK_TABLES)) or "RANK_ID" not in environment:
        return None
    number = functools.partial(number_in, environment)
    local = number("ASCEND_DEVICE_ID", "DEVICE_ID", default=0)
    return ProcessInfo(number("RANK_ID"), number("RANK_SIZE", default=1), local)


def _one_card(kind: str, card: int, environment: Mapping[str, str]) -> dict[str, str]:
    return showing_only(kind, [card], environment)


launcher = Launcher(_command, _one_card, _process_info, _from_rank_table)
