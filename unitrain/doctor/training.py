"""A short training through the command line, on the device and on one CPU process."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from unitrain.backend import Device
from unitrain.backend.diagnosis import Finding, failure, ok
from unitrain.config.schema import Config
from unitrain.doctor.isolation import PATIENCE_SECONDS, Fault

_RECIPE = "data.limit=720", "train.epochs=2", "train.log_every=1", "train.deterministic=true"
_COMPARED_STEPS, _BATCH = 5, 48
# Rounding grows from step to step, so only the first losses can be compared closely.
_ON_CPU, _ON_CARDS, _IN_HALF_PRECISION = 1e-4, 1e-2, 5e-2
_TOP1_GAP, _LAST_LINES = 0.1, 8
_REMEDY = "Attach the report to a bug. unitrain compare names the first node that differs."


class _Run(NamedTuple):
    losses: list[float]
    top1: float


def check_training(backend: str, config: Config) -> Iterator[Finding]:
    """The CPU's run is in the other mode, so that `device=cpu` is compared with something too."""
    other_mode = "eager" if config.mode == "graph" else "graph"
    cards = config.devices if isinstance(config.devices, int) else len(config.devices)
    settings: dict[str, Any] = {"device": config.device, "mode": config.mode}
    if config.devices != 1:
        settings |= {"devices": json.dumps(config.devices, separators=(",", ":"))}
        settings |= {"train.sync_bn": "true"}
    if config.train.amp != "O0":
        settings |= {"train.amp": config.train.amp, "train.dtype": config.train.dtype}
    if not config.train.fused:
        settings |= {"train.fused": "false"}
    runs = []
    for side in (settings, {"device": "cpu", "mode": other_mode}):
        words = [f"{key}={value}" for key, value in side.items()]
        run = _train(f"backend={backend}", f"data.batch_size={_BATCH - _BATCH % -cards}", *words)
        if isinstance(run, Fault):
            yield failure(f"Training with {' '.join(words)} failed. {run.cause}", _REMEDY)
            return
        runs.append(run)
    limit = _ON_CPU if Device.parse(config.device).kind == "cpu" else _ON_CARDS
    yield from _compare(runs[0], runs[1], limit if config.train.amp == "O0" else _IN_HALF_PRECISION)


def _compare(run: _Run, reference: _Run, limit: float) -> Iterator[Finding]:
    gap = np.abs(np.subtract(run.losses, reference.losses))[:_COMPARED_STEPS].max()
    text = f"The first {_COMPARED_STEPS} losses differ from one CPU process's by {gap:.1e}"
    yield ok(f"{text}.") if gap <= limit else failure(f"{text}; the limit is {limit}.", _REMEDY)
    text = f"Top-1 after training is {run.top1:.3f}, against {reference.top1:.3f} in that process."
    yield ok(text) if abs(run.top1 - reference.top1) <= _TOP1_GAP else failure(text, _REMEDY)


def _train(*words: str) -> _Run | Fault:
    with tempfile.TemporaryDirectory(prefix="unitrain-") as out:
        command = [sys.executable, "-m", "unitrain", *words, *_RECIPE, f"out={out}"]
        pipes: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, text=True, errors="replace", **pipes) as process:
            try:
                messages = process.communicate(timeout=PATIENCE_SECONDS)[1]
            except subprocess.TimeoutExpired:
                _stop(process)
                return Fault(f"It had not ended after {PATIENCE_SECONDS} s.")
        if process.returncode:
            lines = [line for line in messages.splitlines() if line.strip()][-_LAST_LINES:]
            return Fault("\n  ".join([f"Its exit code is {process.returncode}.", *lines]))
        records = list(map(json.loads, Path(out, "metrics.jsonl").read_bytes().splitlines()))
    losses = [record["loss"] for record in records if "loss" in record]
    return _Run(losses, [record["val"]["top1"] for record in records if "val" in record][-1])


def _stop(process: "subprocess.Popen[str]") -> None:
    """SIGTERM comes first, so that a launcher can end its workers."""
    process.terminate()
    try:
        process.wait(90)
    except subprocess.TimeoutExpired:
        process.kill()
