"""Run as `python -m benchmarks.saving`, on Linux. It prints a Markdown table.

Each figure is the peak resident memory of a process of its own that trains with AdamW on CPU.
"""

import argparse
import multiprocessing
import re
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Literal

import numpy as np

import unitrain
from unitrain import Callback, nn
from unitrain.engine.callbacks import RunState
from unitrain.graph.function import Mode
from unitrain.monitor import MonitorConfig
from unitrain.train import CheckpointConfig, TrainConfig

BATCH, STEPS = 8, 4
Case = Literal["without saving", "saving", "resuming"]


class BeforeFirstSaveError(Exception):
    """Ends a run after its last step, which every run would save."""


class EndUnsaved(Callback):
    def on_step(self, run: RunState) -> None:
        if run.progress.step == STEPS:
            raise BeforeFirstSaveError


def peak_bytes(case: Case, backend: str, mode: Mode, layers: int, width: int, out: Path) -> int:
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(2 * STEPS * BATCH, width)).astype(np.float32)
    saves = case != "without saving"
    trainer = unitrain.Trainer(
        nn.Sequential(*(nn.Linear(width, width) for _ in range(layers))),
        unitrain.optim.AdamW(lr=1e-5),
        backend=backend,
        mode=mode,
        out=out,
        train=TrainConfig(epochs=1, stop_after=None if case == "resuming" else STEPS),
        checkpoint=CheckpointConfig(every=STEPS // 2 if saves else None, keep=1),
        monitor=MonitorConfig(report=False),
        callbacks=[] if saves else [EndUnsaved()],
        quiet=True,
    )
    try:
        trainer.fit([(row, index) for index, row in enumerate(rows)], batch_size=BATCH, workers=0)
    except BeforeFirstSaveError:
        assert not list(out.glob("checkpoints/*.safetensors"))
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def measure(backend: str, mode: Mode, layers: int, width: int) -> str:
    peaks = []
    cases: dict[Case, str] = {"without saving": "unsaved", "saving": "run", "resuming": "run"}
    with tempfile.TemporaryDirectory() as folder:
        for case, name in cases.items():
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                job = pool.submit(
                    peak_bytes, case, backend, mode, layers, width, Path(folder, name)
                )
                peaks.append(job.result())
    cells = [f"{peak / 1e9:.2f} GB ({peak / peaks[0]:.2f})" for peak in peaks[1:]]
    return f"| {backend} | {mode} | {peaks[0] / 1e9:.2f} GB | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backends", nargs="+", default=["mindspore", "paddle"])
    parser.add_argument("--mode", choices=["graph", "eager"], default="graph")
    parser.add_argument("--layers", type=int, default=24)
    parser.add_argument("--width", type=int, default=2048)
    options = parser.parse_args()
    print(f"{options.layers * (options.width + 1) * options.width:,} parameters\n")
    print("| Backend | Mode | Without saving | Saving (ratio) | Resuming and saving (ratio) |")
    print("|---|---|---|---|---|")
    for backend in options.backends:
        print(measure(backend, options.mode, options.layers, options.width), flush=True)


if __name__ == "__main__":
    main()
