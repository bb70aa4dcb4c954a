"""Callbacks that the tests name on the command line."""

import json
import os
import time

from unitrain import Callback


class RaiseOnRank1(Callback):
    every_rank = True

    def on_step(self, run):
        if (run.rank, run.progress.step) == (1, 2):
            raise RuntimeError("the card caught fire")


class Crawl(Callback):
    """Keeps a small run going until the test has done something to it."""

    def on_step(self, run):
        time.sleep(0.5)


class NoteEnvironment(Callback):
    every_rank = True

    def on_start(self, run):
        (run.folder.parent / f"environment-{run.rank}.json").write_text(json.dumps({**os.environ}))
