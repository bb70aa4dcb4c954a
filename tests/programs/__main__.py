"""Run random programs for as long as wanted: python -m tests.programs paddle graph --minutes 10

Each failure is shrunk and printed with its seed. The exit code is 1 if there was one.
"""

import argparse
import itertools
import sys
import time

from tests.programs.generator import draw_program
from tests.programs.shrinking import shrink
from tests.programs.targets import EXPORTS, ROUTES
from tests.programs.worker import Worker
from unitrain.backend import providers


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backend", choices=providers())
    parser.add_argument("target", choices=(*ROUTES, *EXPORTS), help="export is the backend's own")
    parser.add_argument("--device", default="cpu", help="such as gpu or ascend (cpu)")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--count", type=int, default=200, help="how many programs (200)")
    length.add_argument("--minutes", type=float, help="how long to go on")
    parser.add_argument("--no-shrinking", action="store_true")
    options = parser.parse_args()
    if options.device != "cpu" and options.target.removeprefix("recompute-") not in (
        "graph",
        "eager",
    ):
        parser.error(f"{options.target} runs on the CPU only")

    seeds = range(options.first, options.first + options.count)
    if options.minutes is not None:
        end = time.monotonic() + 60 * options.minutes
        seeds = itertools.takewhile(
            lambda _: time.monotonic() < end, itertools.count(options.first)
        )
    worker, passed, failed = Worker(options.backend, options.target, options.device), 0, 0
    for seed in seeds:
        program, expected = draw_program(seed, forward_only=options.target in EXPORTS)
        fault = worker.fault_of(program, expected)
        if fault is None:
            passed += 1
            continue
        failed += 1
        if not options.no_shrinking:
            program, fault = shrink(program, fault, worker.fault_of)
        print(f"Seed {seed}: {fault}\n{program}\n", flush=True)
    worker.close()
    print(f"{passed} passed, {failed} failed")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
