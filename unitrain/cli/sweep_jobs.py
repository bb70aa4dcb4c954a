"""Running a sweep's jobs, and the record of them from which the same command resumes."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import json
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock

from unitrain.cli.arguments import Arguments
from unitrain.config.loading import load_config, to_settings
from unitrain.config.schema import Config
from unitrain.config.writing import to_yaml
from unitrain.errors import CheckpointError, ConfigError
from unitrain.files import write_json, writing
from unitrain.train.display import say
from unitrain.train.signals import Interrupted, deferred_signals

MAX_JOBS = 1000
RECORD = "sweep.json"


@dataclasses.dataclass
class Job:
    number: int
    values: list[str]
    """The swept words. They are what identifies the job when a sweep is resumed or widened."""
    settings: str = ""
    """A digest of all its settings."""
    code: int | None = None
    summary: dict[str, Any] | None = None


def config_of(arguments: Arguments, words: Sequence[str]) -> Config:
    return load_config(words, arguments.config_dir, arguments.config_name).config


class Jobs:
    """Without a `folder`, jobs are only run: they get no `out` and leave no record."""

    def __init__(self, arguments: Arguments, fixed: Sequence[str], folder: Path | None) -> None:
        self.folder = folder
        self.done: dict[int, Job] = {}
        """The jobs that this command has come to, by number."""
        self._arguments = arguments
        self._fixed = fixed
        self._known: list[Job] = []

    @contextlib.contextmanager
    def held(self) -> Iterator[Jobs]:
        with contextlib.ExitStack() as stack:
            if self.folder is not None:
                stack.enter_context(_lock(self.folder))
                self._known = _read_record(self.folder / RECORD)
            yield self

    def run(self, values: Sequence[str]) -> Job:
        job = next((job for job in self._known if set(job.values) == set(values)), None)
        if job is None:
            job = Job(len(self._known), list(values))
            self._known.append(job)
        self.done[job.number] = job
        out = self.folder / str(job.number) if self.folder else None
        words = [*self._fixed, *values, *([f"out={out}"] if out else [])]
        settings = self._digest(words)
        title = f"job {job.number}: {' '.join(values)}"
        if settings and (job.code, job.settings) == (0, settings) and _summary_in(out):
            say(f"{title} (done earlier)")
            return job
        say(title)
        job.settings, job.code, job.summary = settings, None, None
        self._save()
        job.code, signals = _run_process(dataclasses.replace(self._arguments, words=words).argv())
        job.summary = _summary_in(out) if job.code == 0 else None
        self._save()
        if signals:
            resume = f" out={self.folder} resumes it." if self.folder else ""
            raise Interrupted(f"The sweep was stopped in job {job.number}.{resume}", signals[0])
        return job

    def _digest(self, words: Sequence[str]) -> str:
        """Return nothing for a job that must run in any case."""
        try:
            config = config_of(self._arguments, words)
        except ConfigError:
            # A search may pick values that do not go together. The job's process says so.
            return ""
        # The other hosts have no record, and would wait for a job that this one left out.
        if config.nodes > 1:
            return ""
        settings = to_settings(dataclasses.replace(config, out=None))
        return hashlib.sha256(to_yaml(settings).encode(errors="replace")).hexdigest()[:16]

    def _save(self) -> None:
        if self.folder is not None:
            write_json(self.folder / RECORD, {"jobs": list(map(dataclasses.asdict, self._known))})


@contextlib.contextmanager
def _lock(folder: Path) -> Iterator[None]:
    lock = filelock.FileLock(folder / ".lock")
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise CheckpointError(
                f"Another sweep or run is using {folder}.",
                "Wait for it or stop it, or choose another out=.",
            ) from None
    try:
        yield
    finally:
        lock.release()


def _read_record(path: Path) -> list[Job]:
    try:
        return [Job(**job) for job in json.loads(path.read_bytes())["jobs"]]
    except FileNotFoundError:
        return []
    except (OSError, ValueError, KeyError, TypeError):
        raise CheckpointError(
            f"{path} is not the record of a sweep.", "Move it away, or choose another out=."
        ) from None


def _summary_in(out: Path | None) -> dict[str, Any] | None:
    with contextlib.suppress(OSError, ValueError):
        return dict(json.loads((out / "summary.json").read_bytes())) if out else None
    return None


def _run_process(argv: Sequence[str]) -> tuple[int, list[int]]:
    """Return the exit code, and the signals that came for this process in the meantime."""
    command, passed_on = [sys.executable, "-m", "unitrain", *argv], False
    with deferred_signals() as signals, subprocess.Popen(command) as process:
        while process.returncode is None:
            if signals and not passed_on:
                # A terminal sends Ctrl-C to the job too, and a second would cost its checkpoint.
                process.terminate()
                passed_on = True
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(0.5)
    code = process.returncode
    return (code if code >= 0 else 128 - code), signals
