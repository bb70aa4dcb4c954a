"""What a ModelArts job's variables say of its cards and hosts."""

import contextlib
import json
import logging
import os
import socket
import time
from collections.abc import Callable, Container
from pathlib import Path
from typing import Any, TypeVar

from unitrain.distributed.placement import Placement
from unitrain.errors import ConfigError
from unitrain.utils.cache import cache_folder
from unitrain.utils.files import write_json

log = logging.getLogger(__name__)

T = TypeVar("T")

MASTER_PORT = 8118
SECONDS_FOR_HOSTS = 1800.0
DRIVERS = {"ascend": Path("/dev/davinci_manager"), "gpu": Path("/dev/nvidiactl")}

_TABLE = "RANK_TABLE_FILE"
_SCRATCH = Path("/cache")


def in_job() -> bool:
    return any(name in os.environ for name in ("MA_JOB_DIR", "MA_NUM_HOSTS", "VC_WORKER_HOSTS"))


def prepare_job() -> None:
    """Put the environment in the form that the launchers and the frameworks understand."""
    if os.access(_SCRATCH, os.W_OK):
        # The container's own disk is small.
        os.environ.setdefault("UNITRAIN_CACHE", str(_SCRATCH / "unitrain"))
    if not (path := os.environ.get(_TABLE)):
        return
    if not os.environ.get("RANK_ID", "").isdecimal():
        # One process a host: our launcher brings the ranks together, and needs no table.
        del os.environ[_TABLE]
        return
    table = _waited_for(f"The rank table {path}", lambda: _completed(Path(path)))
    if "group_list" in table:
        converted = cache_folder() / f"rank-table-{os.environ['RANK_ID']}.json"
        write_json(converted, _with_server_list(table, path))
        os.environ[_TABLE] = str(converted)


def job_settings(stated: Container[str], device: str, *, trains: bool) -> dict[str, object]:
    """Return the settings that use all of the job's cards, but for those that the user `stated`."""
    settings: dict[str, object] = {}
    cards = _number("MA_NUM_GPUS", default=0)
    if cards and (kinds := [kind for kind, driver in DRIVERS.items() if driver.exists()]):
        settings["device"] = kinds[0]
    # Where the platform starts one process a card, there is nothing left to launch.
    if trains and Placement.from_environment().world == 1:
        if cards > 1 and ":" not in device:
            settings["devices"] = cards
        if (hosts := _number("MA_NUM_HOSTS", "VC_WORKER_NUM", default=1)) > 1:
            settings |= {"nodes": hosts, "node_rank": _number("VC_TASK_INDEX")}
            settings |= {} if "master" in stated else {"master": _master()}
    return {key: value for key, value in settings.items() if key not in stated}


def _master() -> str:
    name = os.environ.get("VC_WORKER_HOSTS", "").split(",")[0].strip()
    if not name:
        raise ConfigError(
            "The job has several hosts, but VC_WORKER_HOSTS names none.", "Give master=HOST:PORT."
        )
    # A host's name is known only once its container runs.
    return f"{_waited_for(f'The host {name}', lambda: socket.gethostbyname(name))}:{MASTER_PORT}"


def _number(*names: str, default: int | None = None) -> int:
    name = next((name for name in names if os.environ.get(name)), names[0])
    text = os.environ.get(name) or str(default)
    if not text.isdecimal():
        raise ConfigError(
            f"The job's variable {name} is {os.environ.get(name, 'unset')!r}.",
            "It must be a whole number.",
        )
    return int(text)


def _completed(path: Path) -> dict[str, Any] | None:
    table = json.loads(path.read_bytes())
    return table if isinstance(table, dict) and table.get("status") == "completed" else None


def _waited_for(what: str, attempt: Callable[[], T | None]) -> T:
    deadline, told = time.monotonic() + SECONDS_FOR_HOSTS, False
    while True:
        with contextlib.suppress(OSError, ValueError):
            if (result := attempt()) is not None:
                return result
        if time.monotonic() >= deadline:
            raise ConfigError(
                f"{what} is not ready after {SECONDS_FOR_HOSTS:g} s.",
                "See in the job's events whether all of its hosts have started.",
            )
        if not told:
            told = True
            log.info("%s is not ready. Waiting for the job's other hosts.", what)
        time.sleep(0.5)


def _with_server_list(table: dict[str, Any], path: str) -> dict[str, Any]:
    """Rewrite the platform's table in HCCL's format 1.0. Ranks follow the order of the hosts."""
    servers: dict[str, list[dict[str, str]]] = {}
    try:
        hosts = [host for group in table["group_list"] for host in group["instance_list"]]
        cards = [(host["server_id"], card) for host in hosts for card in host["devices"]]
        for rank, (server, card) in enumerate(cards):
            known = {key: card[key] for key in ("device_id", "device_ip")}
            servers.setdefault(server, []).append({**known, "rank_id": str(rank)})
    except (KeyError, TypeError) as error:
        raise ConfigError(
            f"The rank table {path} is not understood: {error!r}.",
            "Start one process a host, which needs no table.",
        ) from None
    return {
        "status": "completed",
        "version": "1.0",
        "server_count": str(len(servers)),
        "server_list": [{"server_id": name, "device": cards} for name, cards in servers.items()],
    }
