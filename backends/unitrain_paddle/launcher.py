"""The command line of paddle.distributed.launch. This module does not import Paddle."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from unitrain.backend.launch import Command, Launch, Launcher, ProcessInfo, card_names, number_in
from unitrain.errors import ConfigError

# In the order in which the launcher looks at them. Each also decides the kind of card.
_VISIBLE = "XPULINK_VISIBLE_DEVICES", "XPU_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"
# The launcher lets these override its flags, and job schedulers set some of them.
_OVERRIDING = (
    *("POD_IP", "PADDLE_MASTER", "PADDLE_DEVICES", "PADDLE_NNODES", "PADDLE_NPROC_PER_NODE"),
    *("PADDLE_RANK", "PADDLE_LOG_DIR", "PADDLE_TRAINER_ENDPOINTS", "DISTRIBUTED_TRAINER_ENDPOINTS"),
)


def _variables(kind: str) -> Sequence[str]:
    return {"xpu": _VISIBLE, "gpu": _VISIBLE[2:]}.get(kind, ())


def _command(
    launch: Launch, arguments: Sequence[str], logs: Path, environment: Mapping[str, str]
) -> Command:
    options = {
        "master": f"{launch.master}:{launch.port}",
        "host": launch.address,
        "nnodes": launch.nodes,
        "rank": launch.node_rank,
        "nproc_per_node": len(launch.cards),
        "log_dir": logs,
    }
    variables = _variables(launch.kind)
    if launch.kind != "cpu":
        # It takes cards by their names in the visible list, and tells workers their places there.
        options["devices"] = ",".join(card_names(launch.cards, variables, environment))
    dropped = {*_OVERRIDING, *_VISIBLE} - set(variables)
    flags = [f"--{name}={value}" for name, value in options.items()]
    return Command(
        [sys.executable, "-m", "paddle.distributed.launch", *flags, sys.executable, *arguments],
        {name: value for name, value in environment.items() if name not in dropped},
    )


def _one_card(kind: str, card: int, environment: Mapping[str, str]) -> dict[str, str]:
    if kind == "custom":
        raise ConfigError("devices= cannot name one custom card.", f"Write device=custom:{card}.")
    card_names([card], _variables(kind), environment)
    return {f"FLAGS_selected_{kind}s": str(card)}


def _process_info(environment: Mapping[str, str]) -> ProcessInfo | None:
    if "PADDLE_TRAINERS_NUM" not in environment:
        return None
    rank = number_in(environment, "PADDLE_TRAINER_ID")
    local = number_in(environment, "PADDLE_LOCAL_RANK", "PADDLE_RANK_IN_NODE", default=rank)
    return ProcessInfo(rank, number_in(environment, "PADDLE_TRAINERS_NUM"), local)


launcher = Launcher(_command, _one_card, _process_info)
