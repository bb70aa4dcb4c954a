"""Which of a training's processes this is, as its launcher says in the environment."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass

from unitrain.errors import ConfigError


@dataclass(frozen=True)
class Placement:
    rank: int = 0
    world: int = 1
    """The number of processes, over all hosts."""
    local_rank: int = 0
    """The place among this host's processes."""
    scheduler: bool = False
    """msrun starts the command once more, only to bring the others together. That is no rank."""

    @classmethod
    def from_environment(cls, environment: Mapping[str, str] = os.environ) -> Placement:
        """Read the variables of msrun, of Paddle's launcher or of an Ascend rank table."""

        def number(*names: str, default: int | None = None) -> int:
            name = next((name for name in names if name in environment), None)
            if name is None and default is not None:
                return default
            if name is None or not environment[name].isdecimal():
                raise ConfigError(
                    f"{name or names[0]} is {environment.get(name or '', 'unset')!r}, "
                    "but this process looks started by a launcher.",
                    "Set it to a whole number. For msrun on several hosts, give --node_rank.",
                )
            return int(environment[name])

        if environment.get("MS_ROLE") == "MS_SCHED":
            return cls(world=number("MS_WORKER_NUM"), scheduler=True)
        if environment.get("MS_ROLE") == "MS_WORKER":
            rank = number("MS_NODE_ID", "RANK_ID")
            return cls(rank, number("MS_WORKER_NUM"), number("DEVICE_ID", default=rank))
        if "PADDLE_TRAINERS_NUM" in environment:
            rank = number("PADDLE_TRAINER_ID")
            local = number("PADDLE_LOCAL_RANK", "PADDLE_RANK_IN_NODE", default=rank)
            return cls(rank, number("PADDLE_TRAINERS_NUM"), local)
        tables = "RANK_TABLE_FILE", "MINDSPORE_HCCL_CONFIG_PATH"
        # A platform that starts one process a host gives the table too, but no rank.
        if any(map(environment.get, tables)) and "RANK_ID" in environment:
            local = number("ASCEND_DEVICE_ID", "DEVICE_ID", default=0)
            return cls(number("RANK_ID"), number("RANK_SIZE", default=1), local)
        return cls()
