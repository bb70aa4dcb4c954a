"""Running programs in another process, since a fault may corrupt the heap or never return."""

import multiprocessing
import signal
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from tests.programs.targets import fault_on

# The frameworks keep memory for every program that they compile.
PROGRAMS_TO_A_PROCESS = 250
HANG_SECONDS = 120


def _fault_or_death(*arguments):
    signal.alarm(HANG_SECONDS)
    try:
        return fault_on(*arguments)
    finally:
        signal.alarm(0)


class Worker:
    def __init__(self, backend, target, device="cpu"):
        self._where, self._device = (backend, target), device
        self._pool, self._count = None, 0

    def fault_of(self, program, expected):
        if self._count % PROGRAMS_TO_A_PROCESS == 0:
            self.close()
            self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._count += 1
        try:
            arguments = *self._where, program, expected, self._device
            return self._pool.submit(_fault_or_death, *arguments).result()
        except BrokenProcessPool:
            self._count = 0
            return "crashes or hangs"

    def close(self):
        if self._pool:
            self._pool.shutdown()
