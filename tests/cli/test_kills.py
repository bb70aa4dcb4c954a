"""Real processes and real signals."""

import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.toys import assert_same_run, records, saved_steps

RECIPE = (
    *("data.limit=160", "data.batch_size=16", "data.augment.flip=0.5"),
    *("optimizer=adamw", "train.ema=0.9", "train.log_every=1", "checkpoint.every=1"),
)
KILLS = 20


def start(*words):
    command = [sys.executable, "-m", "unitrain", *words]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def wait_for_a_step(job):
    assert any(" step " in line and "loss" in line for line in job.stdout), job.stderr.read()


@pytest.mark.slow
def test_a_run_killed_again_and_again_ends_as_an_unbroken_one(process, backend_name):
    # Saving is neutral code, and MindSpore takes twice as long to start. It gets fewer kills.
    is_brief = backend_name == "mindspore"
    epochs = 5 if is_brief else 15
    words = *RECIPE, f"backend={backend_name}", f"train.epochs={epochs}"
    process(*words, "out=whole")
    run, rng, kills_in_a_save = Path("killed"), random.Random(0), 0

    def is_saving():
        return any(run.glob("checkpoints/.step-*.partial"))

    for kill in range(KILLS):
        with start(*words, "out=killed") as job:
            for _ in range(rng.randint(1, 5)):
                wait_for_a_step(job)
            time.sleep(rng.uniform(0, 0.03))
            # Every other kill waits for a checkpoint that is half written.
            while kill % 2 and not is_saving() and job.poll() is None:
                pass
            job.kill()
        assert job.returncode == -signal.SIGKILL
        kills_in_a_save += is_saving()
        if is_brief and kills_in_a_save and kill:
            break
    assert kills_in_a_save > 0
    assert saved_steps(run)[-1] > kill + 1

    process(*words, "out=killed")
    assert [line["step"] for line in records(run, "loss")] == list(range(1, 10 * epochs + 1))
    assert_same_run(Path("whole"), run)
    assert not is_saving()


@pytest.mark.slow_on("mindspore")
def test_ctrl_c_checkpoints_and_exits(backend_name):
    words = "train.epochs=100", "train.log_every=1", "data.workers=1"
    with start(f"backend={backend_name}", "out=run", *words) as job:
        wait_for_a_step(job)
        job.send_signal(signal.SIGINT)
        _, errors = job.communicate(timeout=120)
    step = records(Path("run"), "loss")[-1]["step"]
    # While a MindSpore graph is running, its own handler passes Ctrl-C on as SIGTERM.
    name = {130: "SIGINT", 143: "SIGTERM" if backend_name == "mindspore" else None}[job.returncode]
    assert errors == f"{name}: stopped after step {step}. out=run resumes the run.\n"
    assert saved_steps(Path("run"))[-1] == step


def test_a_run_outlives_the_reader_of_its_output():
    with start("backend=paddle", "out=run", "train.log_every=1", "train.stop_after=30") as job:
        wait_for_a_step(job)
        job.stdout.close()
        assert job.stderr.read() == ""
    assert (job.returncode, saved_steps(Path("run"))) == (0, [30])
