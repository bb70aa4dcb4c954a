"""Run as `python -m benchmarks.trainers PHOTOS --mindcv PYTHON --paddleclas PYTHON`, when idle."""

import argparse
from pathlib import Path

from benchmarks.turns import Contender, print_header, print_row, race


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of class folders")
    for peer in ("mindcv", "paddleclas"):
        parser.add_argument(f"--{peer}", metavar="PYTHON", help="an interpreter that has it")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2.0, help="the least length of a turn")
    options = parser.parse_args()
    if not (options.mindcv or options.paddleclas):
        parser.error("name at least one peer's interpreter")
    photos, capped = str(options.photos.absolute()), {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    mindcv = Contender(f"{__package__}.with_mindcv", [photos], options.mindcv, capped)
    peers = {
        "mindspore": {
            "MindCV": mindcv,
            "MindCV, blocking": mindcv._replace(environment={**capped, "MS_DEV_JIT_PIPELINE": "0"}),
        },
        "paddle": {
            "PaddleClas": Contender(f"{__package__}.with_paddleclas", [photos], options.paddleclas)
        },
    }
    print_header("Backend", "unitrain, images/s", "Peer", "Its images/s", "Ratio")
    for backend, others in peers.items():
        if all(other.python for other in others.values()):
            ours = Contender(f"{__package__}.with_unitrain", [photos, backend])
            results = race({"unitrain": ours, **others}, options.rounds, options.seconds)
            for name in others:
                one, other = results["unitrain"], results[name]
                print_row(backend, f"{one.rate:.1f}", name, f"{other.rate:.1f}", one.over(other))


if __name__ == "__main__":
    main()
