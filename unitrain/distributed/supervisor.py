"""Running a vendor's launcher, and making up for what it leaves undone.

msrun ignores SIGTERM, answers Ctrl-C by killing its workers with exit code 0, and waits half a
minute after a failure. Paddle's launcher may report a survivor's exit code, and kills a rank that
needs over 30 s to save. So the workers report here, and signals go straight to them.
"""

from __future__ import annotations

import contextlib
import json
import os
import selectors
import signal
import socket
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from unitrain.backend.launch import Command
from unitrain.distributed.channel import SOCKET_NAME, is_orderly, log_path
from unitrain.distributed.hosts import Hosts
from unitrain.errors import LaunchError, UnitrainError
from unitrain.utils.signals import deferred_signals

_LINES_SHOWN, _TRACEBACK_LINES = 30, 200
"""The end of a rank's log is shown, and more of it if that would cut a traceback."""
# For other ranks and hosts to report after a failure, and for all to clean up at the end.
_SECONDS_FOR_NEWS, _SECONDS_TO_EXIT = 2, 15
_RESUME = "The other ranks were ended. The same command resumes from the last checkpoint."


class LauncherError(LaunchError):
    """The launcher ended before it had started all workers."""


@dataclass
class _Worker:
    rank: int | None
    pid: int
    code: int | None = None
    gone: bool = False


class Supervisor:
    """`ranks` are this host's. Rank 0 shares our terminal; the others write to `folder`."""

    def __init__(self, folder: Path, ranks: range, hosts: Hosts) -> None:
        self._folder, self._ranks, self._hosts = folder, ranks, hosts
        self._workers: dict[socket.socket, _Worker] = {}
        self._selector = selectors.DefaultSelector()
        self._launcher_log = folder / "launcher.log"

    def run(self, command: Command) -> int:
        failure: str | None = "A host was stopped before it could save."
        with contextlib.ExitStack() as stack:
            signals = stack.enter_context(deferred_signals())
            server = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
            server.bind(str(self._folder / SOCKET_NAME))
            server.listen(len(self._ranks) + 1)
            self._selector.register(server, selectors.EVENT_READ)
            output = stack.enter_context(self._launcher_log.open("wb"))
            launcher = subprocess.Popen(
                command.argv,
                env=command.environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            try:
                code, failure = self._watch(launcher, signals)
                return code
            except UnitrainError as error:
                failure = error.cause
                raise
            finally:
                self._hosts.leave(failure)
                self._end_all(launcher)

    def _watch(
        self, launcher: subprocess.Popen[bytes], signals: list[int]
    ) -> tuple[int, str | None]:
        """Return the exit code, and what to tell the other hosts if the end was not orderly."""
        forwarded = False
        while True:
            launcher_ended = launcher.poll() is not None
            self._listen(0.1)
            ranks = [worker for worker in self._workers.values() if worker.rank is not None]
            all_there = len(ranks) == len(self._ranks)
            if all_there and all(w.code is not None and is_orderly(w.code) for w in ranks):
                self._hosts.leave(None)
                self._wait_for_exits()
                return max(worker.code or 0 for worker in ranks), None
            failed = next(filter(_has_failed, self._workers.values()), None)
            # Until training starts, a signal ends a worker at once. Nothing is lost then.
            if signals and (not all_there or (failed and failed.code is None)):
                return 128 + signals[0], "A host was stopped before training began."
            if failed:
                return self._report(self._likeliest_cause())
            # Once the workers are there it has done its part, and SIGTERM may end it before them.
            if launcher_ended and not all_there:
                cause = f"The launcher ended with exit code {launcher.returncode}:"
                raise LauncherError(f"{cause}\n{_tail(self._launcher_log)}", "Mend what it names.")
            if signals and not forwarded:
                forwarded = True
                for worker in ranks:
                    _signal(worker, signals[0])
            self._hosts.check()

    def _likeliest_cause(self) -> _Worker:
        """An error may be a mere broken link, and arrive before the news of what broke it."""
        deadline = time.monotonic() + _SECONDS_FOR_NEWS
        while True:
            self._hosts.check()
            failed = filter(_has_failed, self._workers.values())
            # A death first. Then rank 0, so that a mistake which all ranks meet is shown once.
            first = min(failed, key=lambda worker: (worker.code is not None, worker.rank != 0))
            if first.code is None or time.monotonic() > deadline:
                return first
            self._listen(0.1)

    def _report(self, failed: _Worker) -> tuple[int, str]:
        if failed.rank == 0 and failed.code is not None:
            # Its error is on the terminal already.
            return failed.code, "Rank 0 has failed. Host 0 shows why."
        name = "The scheduler" if failed.rank is None else f"Rank {failed.rank}"
        how = "was killed, or crashed" if failed.code is None else "has failed"
        output = _tail(log_path(self._folder, failed.rank))
        hint = "If it printed nothing, it may have run out of memory. " * (failed.code is None)
        cause = f"{name} {how}:\n{output}" if output else f"{name} {how}."
        error = LaunchError(cause, hint + _RESUME)
        error.exit_code = failed.code or 1
        raise error

    def _listen(self, seconds: float) -> None:
        for key, _ in self._selector.select(seconds):
            connection = key.fileobj
            assert isinstance(connection, socket.socket)
            if not key.data:
                self._selector.register(connection.accept()[0], selectors.EVENT_READ, True)
            elif not (message := _receive(connection)):
                self._selector.unregister(connection)
                if worker := self._workers.get(connection):
                    worker.gone = True
            elif connection in self._workers:
                self._workers[connection].code = message["code"]
            else:
                self._welcome(connection, _Worker(message["rank"], message["pid"]))

    def _welcome(self, connection: socket.socket, worker: _Worker) -> None:
        self._workers[connection] = worker
        with log_path(self._folder, worker.rank).open("ab") as log, contextlib.suppress(OSError):
            streams = [1, 2] if worker.rank == 0 else [log.fileno()] * 2
            socket.send_fds(connection, [b"\0"], streams)

    def _wait_for_exits(self) -> None:
        deadline = time.monotonic() + _SECONDS_TO_EXIT
        while time.monotonic() < deadline and not all(w.gone for w in self._workers.values()):
            self._listen(0.1)

    def _end_all(self, launcher: subprocess.Popen[bytes]) -> None:
        # Stopped first, so that no rank has the time to complain of another's end.
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for worker in self._workers.values():
                _signal(worker, number)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(launcher.pid, signal.SIGKILL)
        launcher.wait()
        self._wait_for_exits()
        for key in list(self._selector.get_map().values()):
            if key.data and isinstance(key.fileobj, socket.socket):
                key.fileobj.close()
        self._selector.close()


def _has_failed(worker: _Worker) -> bool:
    if worker.code is not None:
        return not is_orderly(worker.code)
    # MindSpore ends the scheduler itself. If that is too early, the ranks fail in their turn.
    return worker.gone and worker.rank is not None


def _signal(worker: _Worker, number: int) -> None:
    if not worker.gone:
        with contextlib.suppress(ProcessLookupError):
            os.kill(worker.pid, number)


def _receive(connection: socket.socket) -> dict[str, int]:
    try:
        return dict(json.loads(connection.recv(4096) or "{}"))
    except OSError:
        return {}


def _tail(file: Path) -> str:
    lines = file.read_text(errors="replace").strip().splitlines()[-_TRACEBACK_LINES:]
    starts = (n for n, line in enumerate(lines) if line.startswith("Traceback"))
    lines = lines[min(max(starts, default=len(lines)), max(len(lines) - _LINES_SHOWN, 0)) :]
    return "\n".join(f"  {line[:300]}" for line in lines)
