"""Agreeing among the ranks on the step to stop after, since only one may have heard the signal."""

import time

import numpy as np

from unitrain.distributed.group import Group

# A vote makes the host wait for the device, so it is not held after every step.
_SECONDS_BETWEEN_VOTES = 1.0


class StopVote:
    def __init__(self, group: Group, signals: list[int]) -> None:
        self.signals = signals
        """Those that this process has received, or else one that another rank has."""
        self._group = group
        self._next_step = 0
        self._last: tuple[int, float] | None = None

    def is_due(self, step: int) -> bool:
        return step >= self._next_step

    def hold(self, step: int, wish: bool) -> tuple[bool, bool]:
        """Return whether any rank has had a signal, and whether any has the `wish` to stop."""
        if self._group.world == 1:
            return bool(self.signals), wish
        ballots = np.zeros((self._group.world, 3), np.float32)
        ballots[self._group.rank] = max(self.signals, default=0), wish, self._interval(step)
        heard, wished, interval = self._group.sum(ballots).max(0).astype(int).tolist()
        if heard and not self.signals:
            self.signals.append(heard)
        self._next_step = step + interval
        return bool(heard), bool(wished)

    def _interval(self, step: int) -> int:
        last, self._last = self._last, (step, time.perf_counter())
        if last is None:
            return 1
        steps, seconds = step - last[0], self._last[1] - last[1]
        # A device that runs behind the host makes steps look short, so this grows by degrees.
        return max(1, min(2 * steps, int(_SECONDS_BETWEEN_VOTES * steps / seconds)))
