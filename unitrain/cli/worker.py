"""What the vendor's launcher runs for each card: the command, under its supervisor."""

import json
import os
import signal
import sys
import traceback
from pathlib import Path

from unitrain.cli import main
from unitrain.distributed.channel import Channel
from unitrain.distributed.placement import Placement

ORDER_NAME = "order.json"


def _take_own_cores(place: int, processes: int) -> None:
    """Each framework sizes its threads by the cores that it may use, and they spin while idle."""
    cores = sorted(os.sched_getaffinity(0))
    share = len(cores) // processes
    os.sched_setaffinity(0, cores[place * share :][:share] or [cores[place % len(cores)]])


def _work(folder: Path) -> None:
    placement = Placement.from_environment()
    channel = Channel(folder, placement)
    order = json.loads((folder / ORDER_NAME).read_bytes())
    # Launchers change some variables, such as the proxies and the number of threads.
    for name, value in order["environment"].items():
        os.environ.pop(name, None) if value is None else os.environ.update({name: value})
    if order["cpu_processes"] and not placement.scheduler:
        _take_own_cores(placement.local_rank, order["cpu_processes"])
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # The old stream takes its descriptor for the launcher's log file, and would seek in a pipe.
    sys.stdout = os.fdopen(1, "w", buffering=1, encoding=sys.stdout.encoding, closefd=False)
    try:
        code = main(order["argv"])
    except SystemExit as request:
        code = int(bool(request.code))
    except Exception:
        traceback.print_exc()
        code = 1
    # While MindSpore unloads, its threads log without regard to the level.
    sys.stderr.flush()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    channel.end(code)


if __name__ == "__main__":
    _work(Path(sys.argv[1]))
