"""A viewer in the background.

`stop` goes by a record of the processes that `start` made. `mindinsight stop` is not used, since
it ends whichever MindInsight has the port.
"""

import contextlib
import http.client
import json
import os
import socket
import subprocess
import time
from pathlib import Path

from unitrain.errors import ConfigError
from unitrain.monitor.board.viewers import HOST, PORTS, last_lines, launch_of, missing, prefix_of
from unitrain.monitor.config import BoardConfig
from unitrain.utils.files import write_json, writing

try:
    import psutil
except ImportError:
    raise missing("psutil") from None

START_SECONDS, STOP_SECONDS = 120, 5
# A process's start time is derived from the clock, which may be corrected a little.
_CLOCK_SLACK_SECONDS = 2


def start(config: BoardConfig) -> str:
    """Return the viewer's address, once it answers."""
    if not config.folder.is_dir():
        raise ConfigError(
            f"board.dir is {config.folder}, which is no folder.",
            "Name a run folder, or the folder that holds several.",
        )
    workspace, port = _workspace(config), config.port or PORTS[config.viewer]
    record, page = workspace / f"{socket.gethostname()}-{port}.json", f"{prefix_of(config)}/"
    address = f"http://{HOST}:{port}{page}"
    shows = {"viewer": config.viewer, "dir": str(config.folder.resolve()), "reload": config.reload}
    if _recorded(record):
        earlier = json.loads(record.read_bytes())
        if (earlier["shows"], earlier["address"]) == (shows, address):
            return address
        raise ConfigError(
            f"{earlier['shows']['viewer']} shows {earlier['shows']['dir']} on port {port} already.",
            f"End it with `unitrain board stop board.port={port}`, or choose another board.port.",
        )
    _require_free(port)
    command, environment = launch_of(config, port, workspace)
    log = record.with_suffix(".log")
    with writing(log):
        workspace.mkdir(parents=True, exist_ok=True)
        output = log.open("wb")
    with output:
        child = subprocess.Popen(
            command,
            env=environment,
            cwd=workspace,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        if not _came_up(child, port, page):
            raise ConfigError(
                f"{config.viewer} did not start:{last_lines(log.read_bytes())}",
                f"Its whole output is in {log}.",
            )
        processes = [[each.pid, each.create_time()] for each in _session(child.pid)]
        write_json(record, {"address": address, "shows": shows, "processes": processes})
    except BaseException:
        _end(_session(child.pid))
        raise
    return address


def stop(config: BoardConfig) -> list[str]:
    """End the viewer on `board.port`, or all of this workspace. Return their addresses."""
    addresses = []
    for record in sorted(_workspace(config).glob("*.json")):
        host, _, port = record.stem.rpartition("-")
        # Hosts may share a home folder.
        if host == socket.gethostname() and port.isdecimal() and config.port in (None, int(port)):
            if processes := _recorded(record):
                addresses.append(json.loads(record.read_bytes())["address"])
                _end(processes)
            record.unlink()
    return addresses


def _workspace(config: BoardConfig) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return (config.workspace or cache / "unitrain" / "board").resolve()


def _require_free(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise ConfigError(
            f"Port {port} cannot be used: {os.strerror(error.errno or 0)}.",
            "Choose another with board.port.",
        ) from None


def _came_up(child: subprocess.Popen[bytes], port: int, page: str) -> bool:
    deadline = time.monotonic() + START_SECONDS
    # MindInsight's command ends with 0 and leaves its server behind.
    while not child.poll() and time.monotonic() < deadline and (ours := _session(child.pid)):
        with contextlib.suppress(OSError, http.client.HTTPException, psutil.Error):
            sockets = (each for process in ours for each in process.net_connections())
            if any(each.laddr and each.laddr.port == port for each in sockets):
                with contextlib.closing(http.client.HTTPConnection(HOST, port, timeout=5)) as web:
                    web.request("GET", page)
                    if web.getresponse().status < 400:
                        return True
        time.sleep(0.2)
    return False


def _session(leader: int) -> list[psutil.Process]:
    """The viewer has a session of its own, in which its processes stay when their parent ends."""
    members = []
    for pid in psutil.pids():
        with contextlib.suppress(OSError, psutil.Error):
            if os.getsid(pid) == leader and _is_alive(process := psutil.Process(pid)):
                members.append(process)
    return members


def _recorded(record: Path) -> list[psutil.Process]:
    """An id may have passed to another process since, so the start time must match too."""
    try:
        entries = [(int(i), float(t)) for i, t in json.loads(record.read_bytes())["processes"]]
    except FileNotFoundError:
        return []
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ConfigError(f"{record} cannot be read ({error!r}).", "Delete it.") from None
    found = []
    for pid, started in entries:
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            if abs(process.create_time() - started) < _CLOCK_SLACK_SECONDS and _is_alive(process):
                found += [process, *process.children(recursive=True)]
    return list(dict.fromkeys(found))


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _end(processes: list[psutil.Process]) -> None:
    for send in (psutil.Process.terminate, psutil.Process.kill):
        for process in processes:
            # psutil sends nothing if the id has been reused meanwhile.
            with contextlib.suppress(psutil.NoSuchProcess):
                send(process)
        deadline = time.monotonic() + STOP_SECONDS
        while (processes := list(filter(_is_alive, processes))) and time.monotonic() < deadline:
            time.sleep(0.05)
