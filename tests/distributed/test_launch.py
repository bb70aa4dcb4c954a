"""`devices=N` from the command line, through the real launchers."""

import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

import unitrain.data
from tests.toys import folder_content, losses, records, saved_steps, summary_of
from unitrain.cli import main

RECIPE = [
    *("data.limit=120", "data.batch_size=12", "train.epochs=2", "train.log_every=1"),
    *("train.sync_bn=true", "optimizer.lr=0.005"),
]
CRAWL = "callbacks.crawl._target_=tests.distributed.faults.Crawl"
OTHER = {"mindspore": "paddle", "paddle": "mindspore"}


@pytest.fixture(scope="module")
def alone(backend_name, tmp_path_factory):
    run = tmp_path_factory.mktemp("alone")
    assert main([f"backend={backend_name}", *RECIPE, f"out={run}"]) == 0
    return run


@pytest.mark.slow_on("mindspore")
def test_three_processes_match_one_and_the_other_backend_goes_on_alone(
    backend_name, launch, tmp_path
):
    data = tmp_path / "花卉 (v2),a=b"
    shutil.copytree(Path(unitrain.data.__file__).parent / "images/sample", data)
    words = [*RECIPE, "data=idx", f"data.root={data}", "out=run", "data.augment.mixup=0.2"]
    assert main([f"backend={backend_name}", *words, f"out={tmp_path / 'one'}"]) == 0
    note = "callbacks.note._target_=tests.distributed.faults.NoteEnvironment"
    first_part = [f"backend={backend_name}", "devices=3", "train.stop_after=5", note]
    output = launch(*words, *first_part, A_SECRET_KEY="hunter2-hunter2").finish()

    run = tmp_path / "run"
    starts = [line.split()[0] for line in output.splitlines()[:5]]
    assert starts == ["model:", "classes:", "train:", "val:", "Training"]
    assert output.splitlines()[4].endswith(f"{backend_name} on cpu x 3, 2 x 10 steps")
    assert output.splitlines()[-1] == "Stopped after step 5. The run is in run."
    np.testing.assert_allclose(losses(run), losses(tmp_path / "one")[:5], atol=1e-4)
    assert not any(b"hunter2" in content for content in folder_content(run).values())
    seen = json.loads((tmp_path / "environment-2.json").read_text())
    assert seen["PATH"] == os.environ["PATH"]
    assert str(Path(__file__).parents[2]) in seen["PYTHONPATH"].split(os.pathsep)

    launch(*words, f"backend={OTHER[backend_name]}", "train.stop_after=7").finish()
    np.testing.assert_allclose(losses(run), losses(tmp_path / "one")[:7], atol=1e-4)


@pytest.mark.slow
def test_sigterm_checkpoints_and_the_same_command_resumes(backend_name, launch, alone, tmp_path):
    words = [*RECIPE, f"backend={backend_name}", "devices=2", "out=run", "data.workers=1"]
    running = launch(*words, CRAWL)
    running.wait_for("step 2/20")
    running.process.terminate()
    assert "SIGTERM: stopped after step" in running.finish(128 + signal.SIGTERM)
    run = tmp_path / "run"
    assert saved_steps(run)[-1] == records(run, "loss")[-1]["step"] < 20

    assert "Resuming after step" in launch(*words).finish()
    assert [line["step"] for line in records(run, "loss")] == list(range(1, 21))
    np.testing.assert_allclose(losses(run)[:5], losses(alone)[:5], atol=1e-4)
    assert summary_of(run)["val"]["count"] == summary_of(alone)["val"]["count"]


@pytest.mark.slow
def test_the_error_of_a_rank_is_shown_and_ends_all(backend_name, launch):
    fault = "callbacks.fault._target_=tests.distributed.faults.RaiseOnRank1"
    running = launch(*RECIPE, f"backend={backend_name}", "devices=2", fault)
    running.wait_for("step 2/20")
    output = running.finish(1, seconds=60)
    assert "error: Rank 1 has failed:" in output
    assert output.count("Traceback") == 1
    assert "RuntimeError: the card caught fire" in output


@pytest.mark.slow
def test_a_rank_that_is_killed_is_named_and_ends_all(backend_name, launch):
    running = launch(*RECIPE, f"backend={backend_name}", "devices=2", CRAWL)
    running.wait_for("step 1/20")
    os.kill(running.pid_of_rank(1), signal.SIGKILL)
    assert "error: Rank 1 was killed, or crashed" in running.finish(1, seconds=60)


@pytest.mark.slow
def test_no_process_outlives_a_parent_that_is_killed(backend_name, launch, tmp_path):
    running = launch(*RECIPE, f"backend={backend_name}", "devices=2", "out=run", CRAWL)
    running.wait_for("step 1/20")
    running.process.kill()
    running.finish(-signal.SIGKILL)
    assert not (tmp_path / "run" / "summary.json").exists()


@pytest.mark.slow
@pytest.mark.only_on("paddle")
def test_a_mistake_that_all_ranks_meet_is_shown_once(backend_name, launch):
    words = [f"backend={backend_name}", "devices=2", "data=folder", "data.root=nowhere"]
    output = launch(*words).finish(2)
    assert output.count("nowhere") == 1
    assert "Traceback" not in output


@pytest.mark.slow
def test_cards_that_are_not_there_are_no_reason_to_train_on_cpu(backend_name, launch, tmp_path):
    device, remedy = {"mindspore": ("ascend", "set_env.sh"), "paddle": ("xpu", "paddlepaddle-xpu")}[
        backend_name
    ]
    output = launch(f"device={device}", "devices=2").finish(2)
    assert remedy in output
    assert "Traceback" not in output
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("devices=0", "devices is 0.\nIt must be from 1 to 64 cards."),
        ("devices=1000000000", "from 1 to 64"),
        ("devices=[]", "from 1 to 64"),
        ("devices=[1,1]", "different numbers"),
        ("devices=[-1,0]", "different numbers"),
        ("devices=3 data.batch_size=32", "data.batch_size is 32.\nIt must be a multiple of 3."),
        ("devices=2 train.accumulate=4 data.batch_size=12", "a multiple of 8"),
        ("nodes=2", "master is unset"),
        ("nodes=2 master=somewhere", "HOST:PORT"),
        ("node_rank=1", "below nodes"),
        ("devices=2 device=xpu:1", "Write device=xpu, and list the cards"),
        ("devices=[1,2] device=xpu", "XPU_VISIBLE_DEVICES=4,5 shows only 2"),
    ],
)
def test_settings_that_cannot_work_are_refused_at_once(words, message, capsys, monkeypatch):
    monkeypatch.setenv("XPU_VISIBLE_DEVICES", "4,5")
    assert main(words.split()) == 2
    assert message in capsys.readouterr().err
