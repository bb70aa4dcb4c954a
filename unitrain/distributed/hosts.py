"""A lifeline between the hosts of a training, so that each ends soon after any other is lost.

The vendors' libraries tell a lost host from a slow one only by a time-out, which must be long.
"""

from __future__ import annotations

import contextlib
import json
import logging
import os
import socket
import time
from collections.abc import Mapping
from typing import Any

from unitrain.backend.launch import PATIENCE_SECONDS
from unitrain.distributed.channel import send
from unitrain.errors import ConfigError, LaunchError, require

log = logging.getLogger(__name__)

# A variable and not a setting, since it suits a network and not a run.
TIMEOUT_VARIABLE = "UNITRAIN_HOST_TIMEOUT"
SILENCE_SECONDS = 20
_BEAT_SECONDS = 1
_LONGEST_MESSAGE = 1 << 16
_SAME_COMMAND = "Give each host the same command, with its own node_rank."
_RESUME = "Start the same command on every host again, to resume from the last checkpoint."


class _Link:
    def __init__(self, connection: socket.socket, host: int) -> None:
        connection.settimeout(_BEAT_SECONDS)
        self.connection, self.host = connection, host
        self.heard_at = time.monotonic()
        self._unread = b""

    def say(self, **message: Any) -> None:
        # A link that is broken shows as one when it is read.
        with contextlib.suppress(OSError):
            send(self.connection, **message)

    def messages(self) -> list[dict[str, Any]]:
        """Return what has arrived, without waiting. A closed link gives a last `closed`."""
        self.connection.setblocking(False)
        try:
            data = self.connection.recv(_LONGEST_MESSAGE)
        except BlockingIOError:
            return []
        except OSError:
            data = b""
        finally:
            self.connection.settimeout(_BEAT_SECONDS)
        self.heard_at = time.monotonic()
        *lines, self._unread = (self._unread + data).split(b"\n")
        with contextlib.suppress(ValueError, TypeError):
            if data and len(self._unread) < _LONGEST_MESSAGE:
                return [dict(json.loads(line)) for line in lines]
        return [{"closed": True}]


class Hosts:
    """Host 0 has a link to each other host, and passes on what it hears. With one host, none."""

    def __init__(self) -> None:
        seconds = os.environ.get(TIMEOUT_VARIABLE) or str(SILENCE_SECONDS)
        is_valid = seconds.isdecimal() and int(seconds) > 2 * _BEAT_SECONDS
        require(is_valid, TIMEOUT_VARIABLE, seconds, "a whole number of seconds, 3 or more")
        self._silence_seconds = int(seconds)
        self.master = self.address = "127.0.0.1"
        self._links: list[_Link] = []
        self._next_beat = 0.0

    def meet(self, name: str, port: int, node_rank: int, terms: Mapping[str, Any]) -> None:
        """Wait until all `terms["nodes"]` hosts are there, and agree on the other terms too."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        if node_rank:
            log.info("Waiting for host 0 at %s:%d.", name, port)
            self._call(name, port, node_rank, terms, deadline)
        else:
            log.info("Waiting for %d more hosts at %s:%d.", terms["nodes"] - 1, name, port)
            self._listen(name, port, terms, deadline)

    def check(self) -> None:
        """Send a sign of life, and raise if another host has failed or fallen silent."""
        now = time.monotonic()
        if now >= self._next_beat:
            self._next_beat = now + _BEAT_SECONDS
            for link in self._links:
                link.say()
        for link in list(self._links):
            for message in link.messages():
                if "failure" in message:
                    raise LaunchError(str(message["failure"]), _RESUME)
                if "closed" in message:
                    raise LaunchError(f"Host {link.host} has gone.", _RESUME)
                if "done" in message:
                    self._links.remove(link)
                    link.connection.close()
                    break
            if now - link.heard_at > self._silence_seconds:
                cause = f"Host {link.host} has not answered for {self._silence_seconds} s."
                raise LaunchError(cause, _RESUME)

    def leave(self, failure: str | None) -> None:
        for link in self._links:
            link.say(**({"done": True} if failure is None else {"failure": failure}))
            # Closing with unread data would reset the link, and lose the last message.
            link.messages()
            link.connection.close()
        self._links.clear()

    def _call(
        self, name: str, port: int, node_rank: int, terms: Mapping[str, Any], deadline: float
    ) -> None:
        while not self._links:
            connection = socket.socket()
            connection.settimeout(5)
            try:
                connection.connect((name, port))
                self._links.append(_Link(connection, 0))
            except OSError as error:
                connection.close()
                _wait(deadline, f"Host 0 does not answer at {name}:{port} ({error}).")
        self.master, self.address = connection.getpeername()[0], connection.getsockname()[0]
        self._links[0].say(node_rank=node_rank, **terms)
        while not (answers := self._links[0].messages()):
            _wait(deadline, "Not all hosts have come.")
        if "start" not in answers[0]:
            cause = answers[0].get("failure", "Host 0 has gone.")
            raise ConfigError(cause, _SAME_COMMAND)

    def _listen(self, name: str, port: int, terms: Mapping[str, Any], deadline: float) -> None:
        callers: list[_Link] = []
        with _server(name, port) as server:
            self.master = self.address = server.getsockname()[0]
            server.setblocking(False)
            while len(self._links) < terms["nodes"] - 1:
                _wait(deadline, f"Only {len(self._links) + 1} of {terms['nodes']} hosts have come.")
                with contextlib.suppress(BlockingIOError):
                    callers.append(_Link(server.accept()[0], -1))
                for link in list(callers):
                    for hello in link.messages()[:1]:
                        callers.remove(link)
                        # Anything else is a stranger, such as a cluster's health check.
                        if "node_rank" in hello:
                            self._admit(link, hello, terms)
        for link in self._links:
            link.heard_at = time.monotonic()
            link.say(start=True)

    def _admit(self, link: _Link, hello: Mapping[str, Any], terms: Mapping[str, Any]) -> None:
        link.host = hello["node_rank"]
        faults = [
            f"Host {link.host} has {key}={hello.get(key)}, but host 0 has {value}."
            for key, value in terms.items()
            if hello.get(key) != value
        ]
        if link.host in (other.host for other in self._links):
            faults.append(f"Two hosts have node_rank={link.host}.")
        self._links.append(link)
        if faults:
            self.leave(faults[0])
            raise ConfigError(faults[0], _SAME_COMMAND)


def _server(name: str, port: int) -> socket.socket:
    try:
        return socket.create_server((name, port))
    except OSError as error:
        raise ConfigError(
            f"Host 0 cannot listen at {name}:{port}: {error.strerror}.",
            "master must name this host, and a port that is free, as must be the next one.",
        ) from None


def _wait(deadline: float, complaint: str) -> None:
    if time.monotonic() > deadline:
        raise LaunchError(complaint, "Check master=, and the network between the hosts.")
    time.sleep(0.1)
