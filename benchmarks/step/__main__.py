"""Run as `python -m benchmarks.step` on an idle machine. It prints Markdown tables."""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.step import contender
from benchmarks.step.with_unitrain import write_material
from benchmarks.step.workload import WORKLOADS
from benchmarks.turns import Contender, Result, print_header, print_row, race

DEFAULT_MODELS = ["resnet20", "resnet18", "resnet50", "mobilenet_v2", "yolov5n", "mlp"]
BACKENDS = ("mindspore", "paddle", "torch")
PEERS = ("plain", "eager", "graph", "torch")


def contenders(model: str, folder: str, options: argparse.Namespace) -> dict[str, Contender]:
    def taking(*words: str) -> Contender:
        return Contender(contender.__name__, [model, folder, *words])

    chosen = {}
    for backend in options.backends:
        for mode in ("graph", "eager") if model == "mlp" or options.eager else ("graph",):
            chosen[f"unitrain {backend} {mode}"] = taking("with_unitrain", backend, mode)
        if options.imported:
            chosen[f"{backend} imported"] = taking("imported", backend)
        if backend == "torch" or options.imported:
            continue
        tuned = chosen[f"unitrain {backend} graph"]
        if "plain" in options.beside:
            plain = tuned._replace(environment={"UNITRAIN_TUNED": "0"})
            chosen[f"{backend} plain lowerings"] = plain
        if "eager" in options.beside:
            chosen[f"{backend} eager"] = taking(f"by_hand_{backend}", "eager")
        # On the other models, Paddle's hand-written static program fails or gives other losses.
        has_graph = backend == "mindspore" or model in ("mlp", "resnet20", "resnet18")
        if "graph" in options.beside and has_graph:
            chosen[f"{backend} graph"] = taking(f"by_hand_{backend}", "graph")
    if "mindspore graph" in chosen:
        chosen["mindspore graph, blocking"] = blocking = chosen["mindspore graph"]
        chosen["mindspore graph"] = blocking._replace(environment={"MS_DEV_JIT_PIPELINE": "1"})
    if "torch" in options.beside and model != "yolov5n":
        chosen["torch eager"] = taking("by_hand_torch", "eager")._replace(python=options.torch)
    return chosen


def report(model: str, results: dict[str, Result]) -> None:
    contender.require_same_step(results)
    for name, result in results.items():
        ours = {
            other.removeprefix("unitrain "): results[other].over(result)
            for other in results
            if other.startswith("unitrain") and name.split()[0] in (other.split()[1], "torch")
        }
        ratios = "; ".join(f"{other} {ratio}" for other, ratio in ours.items())
        first = result.greeting["seconds to the first step"]
        print_row(
            model,
            name,
            f"{result.rate:.1f}",
            ratios,
            f"{first:.0f}",
            f"{result.peak_megabytes:.0f}",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=WORKLOADS, default=DEFAULT_MODELS)
    parser.add_argument("--backends", nargs="+", choices=BACKENDS, default=BACKENDS)
    parser.add_argument("--eager", action="store_true", help="unitrain's eager mode on all models")
    parser.add_argument(
        "--beside",
        nargs="*",
        choices=PEERS,
        default=PEERS,
        help="the plain lowerings, the framework by hand in either mode, and PyTorch by hand",
    )
    parser.add_argument(
        "--imported", action="store_true", help="compare with the PyTorch model, imported"
    )
    parser.add_argument(
        "--torch",
        metavar="PYTHON",
        default=sys.executable,
        help="another interpreter for hand-written PyTorch",
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.7, help="the least length of a turn")
    options = parser.parse_args()
    print_header("Model", "Contender", "Samples/s", "unitrain over it", "First step, s", "Peak, MB")
    for model in options.models:
        with tempfile.TemporaryDirectory() as folder:
            write_material(WORKLOADS[model], Path(folder))
            report(model, race(contenders(model, folder, options), options.rounds, options.seconds))


if __name__ == "__main__":
    main()
