import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import filelock
import pytest
import yaml

from tests.network import isolated

UNITRAIN = sys.executable, "-m", "unitrain"


def test_a_sweep_survives_a_failure_ends_with_a_table_and_resumes(sweep, record, tiny):
    folder = "花 (v2),a=${b}"
    out = sweep(*tiny, "optimizer.lr=1e30,0.02", f"out={folder}", code=1)
    val = json.loads(Path(folder, "1/summary.json").read_text())["val"]
    titles, failed, done = (line.split() for line in out.split("\n\njob")[1].splitlines()[:3])
    assert titles[:6] == ["optimizer.lr", "result", "steps", "loss", "top1", "top5"]
    assert failed[:5] == ["0", "1e+30", "exit", "1", "-"]
    assert done[:6] == ["1", "0.02", "done", "3", f"{val['loss']:.4f}", f"{val['top1']:.4f}"]
    assert f"job 1, in {folder}/1." in out

    out = sweep(*tiny, "optimizer.lr=0.001,0.02", f"out={folder}")
    assert "job 1: optimizer.lr=0.02 (done earlier)" in out
    assert out.count("Training in") == 1
    assert yaml.safe_load(Path(folder, "2/config.yaml").read_text())["optimizer"]["lr"] == 0.001
    assert [job["code"] for job in record(folder)] == [1, 0, 0]


@pytest.mark.slow
def test_other_settings_never_pass_for_a_job_that_is_done(sweep, tiny):
    sweep(*tiny, "seed=choice(1)", "out=sweep")
    before = Path("sweep/0/summary.json").read_bytes()
    assert "optimizer.lr" in sweep(*tiny, "seed=choice(1)", "optimizer.lr=0.3", "out=sweep", code=2)
    assert Path("sweep/0/summary.json").read_bytes() == before


@pytest.mark.slow
def test_sigterm_checkpoints_the_job_and_starts_no_other(record, tiny):
    words = ["-m", *tiny, "train.epochs=100000", "seed=1,2", "out=sweep"]
    with subprocess.Popen([*UNITRAIN, *words], stdout=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None and not list(Path().glob("sweep/0/checkpoints/step*")):
                time.sleep(0.1)
        finally:
            process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    assert [job["code"] for job in record("sweep")] == [128 + signal.SIGTERM]
    assert not json.loads(Path("sweep/0/summary.json").read_text())["finished"]


@pytest.mark.slow
def test_each_job_may_train_on_its_own_number_of_processes(record, tiny):
    words = ["-m", *tiny, "devices=2,1", "train.sync_bn=true", "optimizer.lr=0.005", "out=sweep"]
    subprocess.run(isolated([*UNITRAIN, *words]), check=True)
    two, one = (job["summary"] for job in record("sweep"))
    assert (two["processes"], one["processes"]) == (2, 1)
    assert two["val"]["loss"] == pytest.approx(one["val"]["loss"], abs=1e-4)


def test_a_config_file_may_list_the_values(sweep):
    lines = "hydra:", "  sweeper:", "    params:", "      seed: 7,8", "      mode: graph,eager"
    Path("mine.yaml").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    out = sweep("--config-dir", ".", "--config-name", "mine", "mode=eager", "--cfg", "job")
    shown = [line for line in out.splitlines() if line.startswith(("seed:", "mode:"))]
    assert shown == ["mode: eager", "seed: 7", "mode: eager", "seed: 8"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("optimizer.lr=interval(0.1,1)", "hydra/sweeper=optuna"),
        ("seed=range(3,1)", "has no values"),
        ("seed=1,2 hydra.sweep.dir=x", "The run folder is out="),
        ("seed=1,2 hydra/launcher=joblib", "Only those of its sweeper apply"),
        ("seed=1,2 hydra/sweeper=optna", "optuna"),
        ("eval seed=1,2 output=x.json", "the same output"),
    ],
)
def test_a_mistake_is_refused_before_any_job(sweep, words, message):
    assert message in sweep(*words.split(), code=2)
    assert not list(Path().iterdir())


def test_a_folder_in_use_or_with_a_foreign_record_is_left_alone(sweep):
    with filelock.FileLock("sweep/.lock"):
        assert "Another sweep or run" in sweep("seed=1,2", "out=sweep", code=2)
    Path("sweep/sweep.json").write_text("[1]")
    assert "not the record of a sweep" in sweep("seed=1,2", "out=sweep", code=2)
    assert Path("sweep/sweep.json").read_text() == "[1]"


def test_a_launcher_may_not_start_a_sweep_for_each_card(sweep, monkeypatch):
    monkeypatch.setenv("PADDLE_TRAINERS_NUM", "2")
    monkeypatch.setenv("PADDLE_TRAINER_ID", "0")
    assert "with devices=N" in sweep("seed=1,2", code=2)
