"""Run as `python -m benchmarks.step` on an idle machine. It prints a Markdown table."""

import argparse
import itertools
import multiprocessing
import os
import statistics
import time

import numpy as np

from benchmarks.step.contender import serve
from benchmarks.step.workload import WORKLOADS

# Long enough for the other contender's threads to stop spinning.
PAUSE_SECONDS = 0.3


def race(model: str, backend: str, mode: str, rounds: int, seconds: float) -> str:
    """Let unitrain and the hand-written step take turns, so that both meet the same noise."""
    context = multiprocessing.get_context("spawn")
    connections, losses = [], []
    for by_hand in (False, True):
        ours, theirs = context.Pipe()
        context.Process(
            target=serve, args=(theirs, model, backend, mode, by_hand), daemon=True
        ).start()
        theirs.close()
        connections.append(ours)
        losses.append(ours.recv())
    np.testing.assert_allclose(
        losses[0], losses[1], rtol=1e-2, err_msg="The two do not take the same step."
    )
    rates: list[list[float]] = [[], []]
    for number in range(rounds):
        for side in (number % 2, 1 - number % 2):
            time.sleep(PAUSE_SECONDS)
            connections[side].send(seconds)
            rates[side].append(connections[side].recv())
    for connection in connections:
        connection.send(0)
    ratios = [one / other for one, other in zip(*rates, strict=True)]
    speeds = " | ".join(f"{statistics.median(side):.1f}" for side in rates)
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    return (
        f"| {model} | {backend} | {mode} | {speeds} | {statistics.median(ratios):.2f} | {spread} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    axes = {
        "models": [*WORKLOADS],
        "backends": ["mindspore", "paddle"],
        "modes": ["graph", "eager"],
    }
    for name, choices in axes.items():
        parser.add_argument(f"--{name}", nargs="+", choices=choices, default=choices)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=1.0, help="the least length of a turn")
    options = parser.parse_args()
    os.environ["PYTHONWARNINGS"] = "ignore"
    print("| Model | Backend | Mode | unitrain, images/s | By hand | Ratio | Range of the rounds |")
    print("|---|---|---|--:|--:|--:|---|")
    for case in itertools.product(options.models, options.backends, options.modes):
        print(race(*case, options.rounds, options.seconds), flush=True)


if __name__ == "__main__":
    main()
