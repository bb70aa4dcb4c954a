"""Train recipes over backends and seeds, and write the table and the plots of docs/accuracy.md.

    python -m benchmarks.accuracy FOLDER --set cifar10_resnet20:data.root=CIFAR \\
        --set bccd_yolov5n:data.root=BCCD

Runs are kept in FOLDER/RECIPE/BACKEND/SEED. After an interruption the same command goes on:
finished runs are taken as they are, and the others resume from their last checkpoints.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from unitrain.utils.charts import COLOURS, Series, line_chart
from unitrain.utils.files import write_atomically

BACKENDS = ("mindspore", "paddle")
START, END = "<!-- generated: start -->", "<!-- generated: end -->"


class Goal(NamedTuple):
    """In percent. The means may also be twice the spread between seeds apart."""

    seeds: int
    least: float
    gap: float


GOALS = {
    "fashion_mnist": Goal(3, 92.0, 0.3),
    "cifar10_resnet20": Goal(1, 80.0, 1.0),
    "bccd_yolov5n": Goal(1, 75.0, 3.0),
}


class Run(NamedTuple):
    score: float
    """Of the last validation, in percent. The best one would be chosen on the test images."""
    images: int
    curve: list[tuple[float, float]]
    metric: str


Results = dict[str, dict[int, Run]]
"""By backend and seed."""


def finished_run(folder: Path) -> Run | None:
    file = folder / "summary.json"
    summary = json.loads(file.read_bytes()) if file.is_file() else {}
    if not summary.get("finished"):
        return None
    lines = map(json.loads, (folder / "metrics.jsonl").read_bytes().splitlines())
    last = summary["last_val"]
    metric = "map50" if "map50" in last else "top1"
    curve = [(line["epoch"], 100 * line["val"][metric]) for line in lines if "val" in line]
    return Run(100 * last[metric], last["count"], curve, metric)


def train(recipe: str, backend: str, seed: int, folder: Path, settings: Sequence[str]) -> Run:
    words = [
        f"experiment={recipe}",
        *settings,
        f"backend={backend}",
        f"seed={seed}",
        f"out={folder}",
    ]
    print("python -m unitrain", *words, flush=True)
    with subprocess.Popen([sys.executable, "-m", "unitrain", *words]) as process:
        try:
            process.wait()
        except KeyboardInterrupt:
            # The training heard it too, and is saving a checkpoint.
            process.wait()
    run = finished_run(folder)
    if run is None:
        sys.exit(f"{folder} is not finished. The same command goes on from there.")
    return run


def spread(results: Results) -> float | None:
    """The standard deviation between seeds, pooled over the backends."""
    scores = [[run.score for run in runs.values()] for runs in results.values() if len(runs) > 1]
    return math.sqrt(statistics.mean(map(statistics.variance, scores))) if scores else None


def table_row(recipe: str, results: Results) -> tuple[list[str], bool]:
    """Return the cells, and whether the recipe reaches its goal, if it has one."""
    means = [statistics.mean(run.score for run in runs.values()) for runs in results.values()]
    gap, deviation = max(means) - min(means), spread(results)
    first = next(iter(results[BACKENDS[0]].values()))
    cells = [f"`{recipe}`", first.metric, f"{first.curve[-1][0]:g}", f"{first.images:,}"]
    for mean, runs in zip(means, results.values(), strict=True):
        each = ", ".join(f"{run.score:.2f}" for run in runs.values())
        cells.append(f"**{mean:.2f}** ({each})" if len(runs) > 1 else f"**{mean:.2f}**")
    cells += [f"{gap:.2f}", "one seed" if deviation is None else f"{deviation:.2f}"]
    if recipe not in GOALS:
        return [*cells, "none"], True
    goal = GOALS[recipe]
    allowed = max(goal.gap, 2 * (deviation or 0))
    met = round(min(means), 6) >= goal.least and round(gap, 6) <= allowed
    verdict = (
        f"{goal.least:g} or more, at most {allowed:.2f} apart: {'met' if met else '**missed**'}"
    )
    return [*cells, verdict], met


def plot(recipe: str, results: Results) -> str:
    series = [
        Series("" if position else backend, run.curve, colour)
        for (backend, runs), colour in zip(results.items(), COLOURS, strict=False)
        for position, run in enumerate(runs.values())
    ]
    title = f"{recipe}: {results[BACKENDS[0]][0].metric} in percent, a line for each seed"
    return line_chart(title, series, x_label="epoch", size=(440, 280))


def write_docs(page: Path, measured: dict[str, Results]) -> bool:
    """Replace what lies between the page's markers. Return whether every goal is met."""
    header = ["Recipe", "Metric", "Epochs", "Test images", *BACKENDS, "Gap", "Spread", "Goal"]
    rows, verdicts = zip(*(table_row(*entry) for entry in measured.items()), strict=True)
    lines = [f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows)]
    print("\n".join(lines))
    lines.append("")
    for recipe, results in measured.items():
        picture = page.with_name(f"{page.stem}-{recipe}.svg")
        write_atomically(picture, f"{plot(recipe, results)}\n".encode())
        lines.append(f"![The score by epoch for {recipe}]({picture.name})")
    before, _, rest = (page.read_text("utf-8") if page.exists() else "").partition(START)
    after = rest.partition(END)[2] or "\n"
    write_atomically(page, "\n".join([before + START, *lines, END + after]).encode())
    return all(verdicts)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--recipes", nargs="+", default=list(GOALS), metavar="RECIPE")
    parser.add_argument(
        "--seeds", type=int, help="how many; by default, 3 for Fashion-MNIST, else 1"
    )
    parser.add_argument("--set", action="append", default=[], metavar="RECIPE:KEY=VALUE")
    parser.add_argument("--page", type=Path, default=Path(__file__).parents[1] / "docs/accuracy.md")
    arguments = parser.parse_args(argv)
    settings = [text.partition(":")[::2] for text in arguments.set]
    if stray := [recipe for recipe, _ in settings if recipe not in arguments.recipes]:
        parser.error(f"--set names {stray[0]}, which is none of the recipes")
    if arguments.seeds is not None and arguments.seeds < 1:
        parser.error("--seeds must be 1 or more")
    measured: dict[str, Results] = {}
    for recipe in arguments.recipes:
        results = measured[recipe] = {backend: {} for backend in BACKENDS}
        words = [word for name, word in settings if name == recipe]
        for seed in range(arguments.seeds or (GOALS[recipe].seeds if recipe in GOALS else 1)):
            for backend in BACKENDS:
                folder = arguments.folder / recipe / backend / str(seed)
                run = finished_run(folder) or train(recipe, backend, seed, folder, words)
                results[backend][seed] = run
    return 0 if write_docs(arguments.page, measured) else 1


if __name__ == "__main__":
    sys.exit(main())
