"""Contenders in processes of their own, which take turns so that all meet the same noise."""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from multiprocessing.connection import Client, Listener
from pathlib import Path
from typing import Any, NamedTuple

# Long enough for the last contender's threads to stop spinning.
PAUSE_SECONDS = 0.25


class Contender(NamedTuple):
    module: str
    """Run with the address of the race and `words`. It reports to a `Runner`."""
    words: Sequence[str]
    python: str = sys.executable
    environment: Mapping[str, str] = {}


class Result(NamedTuple):
    greeting: Any
    rates: list[float]
    peak_megabytes: float

    @property
    def rate(self) -> float:
        return statistics.median(self.rates)

    def over(self, other: "Result") -> str:
        """The median of the rounds' ratios, and their range."""
        ratios = sorted(a / b for a, b in zip(self.rates, other.rates, strict=True))
        return f"**{statistics.median(ratios):.2f}** ({ratios[0]:.2f} to {ratios[-1]:.2f})"


class Runner:
    """A contender's end of the race. Each turn begins with `settle` steps that are not timed."""

    def __init__(self, address: str, greeting: object = None, settle: int = 0) -> None:
        Path(address).with_name("ready").touch()
        self._race, self._settle = Client(address), settle
        self._untimed: int = settle
        self._race.send(greeting)
        self._await_turn()

    def count(self, samples: int) -> None:
        """Call this after each step. It waits between turns, and raises `SystemExit` at the end."""
        if self._untimed:
            self._untimed, self._start = self._untimed - 1, time.perf_counter()
            return
        self._done += samples
        if (elapsed := time.perf_counter() - self._start) >= self._seconds:
            self._race.send(self._done / elapsed)
            self._await_turn()

    def _await_turn(self) -> None:
        self._seconds = self._race.recv()
        if not self._seconds:
            # ru_maxrss would count the parent's memory at the time of the fork.
            status = Path("/proc/self/status").read_text()
            self._race.send(int(status.partition("VmHWM:")[2].split()[0]) / 1024)
            raise SystemExit
        self._done, self._untimed, self._start = 0, self._settle, time.perf_counter()


@contextlib.contextmanager
def _started(contender: Contender) -> Iterator[Any]:
    with tempfile.TemporaryDirectory() as folder, Listener(f"{folder}/race") as listener:
        command = [contender.python, "-m", contender.module, listener.address, *contender.words]
        root, log = str(Path(__file__).parents[1]), Path(folder, "log")
        path = os.pathsep.join(filter(None, [root, os.environ.get("PYTHONPATH")]))
        variables = {**os.environ, "PYTHONPATH": path, **contender.environment}
        with log.open("wb") as file:
            process = subprocess.Popen(command, env=variables, cwd=folder, stdout=file, stderr=file)
        try:
            while not Path(folder, "ready").exists():
                if process.poll() is not None:
                    sys.exit(f"{' '.join(command)} failed:\n{log.read_text()[-2000:]}")
                time.sleep(0.05)
            with listener.accept() as connection:
                yield connection
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(3)
        finally:
            process.kill()
            process.wait()


def race(contenders: Mapping[str, Contender], rounds: int, seconds: float) -> dict[str, Result]:
    with contextlib.ExitStack() as stack:
        lines = {name: stack.enter_context(_started(each)) for name, each in contenders.items()}
        greetings = {name: line.recv() for name, line in lines.items()}
        rates: dict[str, list[float]] = {name: [] for name in lines}
        for number in range(rounds):
            for name in list(lines)[:: -1 if number % 2 else 1]:
                time.sleep(PAUSE_SECONDS)
                lines[name].send(seconds)
                rates[name].append(lines[name].recv())
        for line in lines.values():
            line.send(0)
        return {name: Result(greetings[name], rates[name], lines[name].recv()) for name in lines}


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print("|---" * len(cells) + "|")
