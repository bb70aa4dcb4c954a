"""Time and memory for a list as long as ImageNet's: `python benchmarks/large_list.py`. Linux only.

The entries are links to one tiny image, so this measures the index and not the decoder.
"""

import multiprocessing
import os
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from unitrain.data import Batch, DataConfig, Dataset, Loader, Sample, load_data

CLASSES = 1000
IMAGES_PER_CLASS = {"train": 1282, "val": 50}
MAX_SECONDS = 10
MAX_MEGABYTES = 500

WORKER_COUNTS = (0, 1, 2, 4)
BATCH_SIZE = 256
EPOCHS = 4
STEPS_OF_EACH_EPOCH = 25


def write_dataset(root: Path) -> None:
    shared = root / "shared"
    shared.mkdir()
    Image.new("RGB", (8, 8)).save(root / "image.png")
    for number in range(max(IMAGES_PER_CLASS.values())):
        (shared / f"n00000000_{number:05}.JPEG").hardlink_to(root / "image.png")
    for split, count in IMAGES_PER_CLASS.items():
        (root / split).mkdir()
        with (root / f"{split}_list.txt").open("w") as file:
            for label in range(CLASSES):
                folder = f"{split}/n{label:08}"
                (root / folder).symlink_to(shared)
                file.writelines(f"{folder}/n00000000_{i:05}.JPEG {label}\n" for i in range(count))


def collate(samples: list[Sample]) -> Batch:
    return {"image": np.stack([sample["image"] for sample in samples])}


def megabytes(pid: int | None, field: str) -> float:
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:")) / 1024


def memory_row(dataset: Dataset, workers: int) -> str:
    """The memory of all processes in each epoch, with shared pages counted once."""
    totals = []
    with Loader(dataset, BATCH_SIZE, collate=collate, workers=workers) as loader:
        for epoch in range(EPOCHS):
            first_step = epoch * loader.steps_per_epoch
            for _ in loader.train_batches(first_step, first_step + STEPS_OF_EACH_EPOCH):
                pass
            children = [child.pid for child in multiprocessing.active_children()]
            totals.append(sum(megabytes(pid, "Pss") for pid in (os.getpid(), *children)))
        own = max((megabytes(pid, "Anonymous") for pid in children), default=0)
    return f"{workers:7} {' '.join(f'{total:8.0f}' for total in totals)} {own:18.0f}"


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        write_dataset(Path(folder))
        start = time.perf_counter()
        splits = load_data(DataConfig(name="list", root=Path(folder)), seed=0)
        next(Loader(splits.train, BATCH_SIZE, collate=collate).train_batches(0, 1))
        seconds = time.perf_counter() - start
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(
            f"{len(splits.train):,} entries: first batch in {seconds:.1f} s, peak {peak:.0f} MB\n"
        )

        epochs = " ".join(f" epoch {epoch + 1}" for epoch in range(EPOCHS))
        print(f"workers {epochs} one worker's own MB")
        for workers in WORKER_COUNTS:
            print(memory_row(splits.train, workers), flush=True)
    return 0 if seconds < MAX_SECONDS and peak < MAX_MEGABYTES else 1


if __name__ == "__main__":
    sys.exit(main())
