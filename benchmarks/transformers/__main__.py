"""Run as `python -m benchmarks.transformers` on an idle machine. It prints a Markdown table."""

import argparse
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.step.contender import require_same_step
from benchmarks.transformers import contender
from benchmarks.transformers.workload import WORKLOADS, write_material
from benchmarks.turns import Contender, Result, print_header, print_row, race

BACKENDS = ("mindspore", "paddle")
PEER = "transformers"


def contenders(model: str, folder: str, options: argparse.Namespace) -> dict[str, Contender]:
    def taking(*words: str) -> Contender:
        return Contender(contender.__name__, [model, folder, *words])

    chosen = {f"unitrain {name}": taking("with_unitrain", name) for name in options.backends}
    if not options.by_hand:
        return chosen | {PEER: taking("with_transformers")}
    for name in options.backends:
        chosen |= {f"{name} {mode}": taking(f"by_hand_{name}", mode) for mode in options.by_hand}
    return chosen


def report(model: str, results: dict[str, Result]) -> None:
    require_same_step(results)
    for name, result in results.items():
        ratios = [
            f"{other} {result.over(peer)}"
            for other, peer in results.items()
            if name.startswith("unitrain") and other.split()[0] in (PEER, name.split()[1])
        ]
        first, peak = result.greeting["seconds to the first step"], result.peak_megabytes
        seconds = WORKLOADS[model].batch_shape[0] / result.rate
        print_row(model, name, f"{seconds:.2f}", "; ".join(ratios), f"{first:.1f}", f"{peak:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--backends", nargs="+", choices=BACKENDS, default=BACKENDS)
    parser.add_argument(
        "--by-hand",
        nargs="+",
        choices=("eager", "graph"),
        help="take smollm2's step beside hand-written code in these modes, in place of PyTorch",
    )
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    print_header("Model", "Contender", "Step, s", "Speed over", "First step, s", "Peak, MB")
    for model in ["smollm2"] if options.by_hand else options.models:
        with tempfile.TemporaryDirectory() as folder:
            # This process then holds neither PyTorch nor the model.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                pool.submit(write_material, WORKLOADS[model], Path(folder)).result()
            report(model, race(contenders(model, folder, options), options.rounds, seconds=1))


if __name__ == "__main__":
    main()
