"""Run as `python -m benchmarks.loader PHOTOS` on an idle machine. PHOTOS has class folders."""

import argparse
import os
import tempfile
from pathlib import Path

from benchmarks.loader import contender
from benchmarks.turns import Contender, print_header, print_row, race


def main() -> None:
    cores = len(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1.0, help="the least length of a turn")
    options = parser.parse_args()
    counts = sorted({0, cores, *(1 << n for n in range(cores.bit_length()))})
    ways = {
        "`mindspore.dataset`": [("with_mindspore", cores)],
        "unitrain": [("with_unitrain", workers) for workers in counts],
        "unitrain, `data.cache=true`": [("with_cache", cores)],
        "Decoding alone, on one core": [("decoding_alone", 0)],
        "The parent passing batches on": [("passing_on", 0)],
    }
    with tempfile.TemporaryDirectory() as cache:
        contenders = {
            f"{title} | {workers}": Contender(
                contender.__name__,
                [str(options.photos.absolute()), way, str(workers)],
                environment={"UNITRAIN_CACHE": cache},
            )
            for title, cases in ways.items()
            for way, workers in cases
        }
        results = race(contenders, options.rounds, options.seconds)
    print_header("Loader", "Workers", "Images/s", "Over `mindspore.dataset`")
    for name, result in results.items():
        print_row(name, f"{result.rate:.0f}", result.over(next(iter(results.values()))))


if __name__ == "__main__":
    main()
