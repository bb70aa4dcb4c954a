"""Our ONNX against paddle2onnx's and against INT8, in ONNX Runtime.

    python -m benchmarks.export_speed RUN

The files are kept in the run's folder `benchmark/`, and are not exported again.
"""

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from unitrain.inference import LoadedModel, load_artifact
from unitrain.ops.spec import Array

CONTENDERS = {
    "float32": [],
    "paddle2onnx": ["export.via=paddle2onnx"],
    "int8": ["export.int8=true", "export.max_drop=1"],
}
BATCH_SIZES = (1, 4)
ROUNDS, SECONDS_IN_A_ROUND = 9, 0.15


def exported(run: Path, name: str) -> Path:
    path = run / "benchmark" / f"{name}.onnx"
    if not path.exists():
        words = "export", f"run={run}", f"output={path}", *CONTENDERS[name]
        subprocess.run([sys.executable, "-m", "unitrain", *words], check=True)
    return path


def images_per_second(model: LoadedModel, images: Array, clock: Callable[[], float]) -> float:
    # Not timed: the threads of the contender before this one are still spinning.
    model(image=images)
    start, count = clock(), 0
    while (elapsed := clock() - start) < SECONDS_IN_A_ROUND:
        model(image=images)
        count += len(images)
    return count / elapsed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument(
        "--cpu-time", action="store_true", help="for a busy machine, with OMP_NUM_THREADS=1"
    )
    arguments = parser.parse_args()
    run, clock = arguments.run, time.process_time if arguments.cpu_time else time.perf_counter
    paths = {name: exported(run, name) for name in CONTENDERS}
    models = {name: load_artifact(path) for name, path in paths.items()}
    image_shape = np.array(models["float32"].card.inputs[0].shape[1:])
    for size in BATCH_SIZES:
        images = np.random.default_rng(0).standard_normal((size, *image_shape), np.float32)
        # Taking turns gives each the same share of the machine's noise.
        rounds = [
            {name: images_per_second(model, images, clock) for name, model in models.items()}
            for _ in range(ROUNDS)
        ]
        for name, path in paths.items():
            speed = statistics.median(speeds[name] for speeds in rounds)
            ratios = [speeds[name] / speeds["float32"] for speeds in rounds]
            print(
                f"batch {size:<3}{name:<12}{path.stat().st_size / 1e6:7.2f} MB{speed:9.1f} images/s"
                f"  x{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
            )


if __name__ == "__main__":
    main()
