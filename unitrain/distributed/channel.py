"""The line between a worker and the process that launched it, on one host."""

from __future__ import annotations

import fcntl
import json
import os
import signal
import socket
import sys
from pathlib import Path
from typing import Any, NoReturn

from unitrain.distributed.placement import Placement

SOCKET_NAME = "channel"


def log_path(folder: Path, rank: int | None) -> Path:
    """The scheduler has no rank."""
    return folder / f"rank-{rank}.log"


def send(connection: socket.socket, **message: Any) -> None:
    connection.sendall(json.dumps(message).encode() + b"\n")


class Channel:
    """The worker's end. From here on, the worker cannot outlive its supervisor."""

    def __init__(self, folder: Path, placement: Placement) -> None:
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._socket.connect(str(folder / SOCKET_NAME))
        rank = None if placement.scheduler else placement.rank
        send(self._socket, rank=rank, pid=os.getpid())
        _, streams, _, _ = socket.recv_fds(self._socket, 1, 2)
        if len(streams) != 2:
            sys.exit("The process that launched this one has gone.")
        for number, stream in enumerate(streams, 1):
            os.dup2(stream, number)
            os.close(stream)
        # The kernel sends the signal when the other end closes. A thread could not act on that
        # while a collective holds the interpreter's lock.
        fcntl.fcntl(self._socket, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(self._socket, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(self._socket, fcntl.F_SETFL, os.O_ASYNC)

    def end(self, code: int) -> NoReturn:
        """Report the exit code. The launcher sees none, or it would kill ranks that are saving."""
        sys.stdout.flush()
        send(self._socket, code=code)
        # After a failure the others must not meet a broken link, and report that instead.
        while not is_orderly(code):
            signal.pause()
        sys.exit(0)


def is_orderly(code: int) -> bool:
    """Whether a rank ended as the others will: finished, or checkpointed after a signal."""
    return code == 0 or code > 128
