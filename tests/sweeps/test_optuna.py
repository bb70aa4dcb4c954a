import json
import math
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from unitrain.cli import sweep_jobs

OPTUNA = "hydra/sweeper=optuna", "out=search"
RATES = "optimizer.lr=tag(log,interval(0.0001,10))"


def choice():
    return yaml.safe_load(Path("search/optimization_results.yaml").read_text())


@pytest.mark.slow
def test_real_trainings_are_searched_for_the_best_top1(sweep, record, tiny):
    rates = "optimizer.lr=tag(log,interval(0.00001,0.05))"
    sweep(*OPTUNA, *tiny, rates, "hydra.sweeper.n_trials=2")
    runs = [Path("search", number) for number in "01"]
    top1 = [json.loads((run / "summary.json").read_text())["val"]["top1"] for run in runs]
    best = yaml.safe_load((runs[top1.index(max(top1))] / "config.yaml").read_text())
    assert top1[0] != top1[1]
    assert choice()["best_value"] == max(top1)
    assert choice()["best_params"] == {"optimizer.lr": best["optimizer"]["lr"]}


@pytest.fixture
def trained(monkeypatch):
    """A stand-in training: top-1 peaks at a rate of 0.01, loss rises with it, and 1 diverges."""
    rates = []

    def train(argv):
        words = dict(word.split("=", 1) for word in argv if "=" in word)
        rates.append(rate := float(words["optimizer.lr"]))
        if rate >= 1:
            return 1, []
        val = {"loss": rate, "top1": 1 / (1 + math.log10(rate / 0.01) ** 2)}
        summary = {"steps": 1, "val": val, "score": val["top1"], "images_per_second": None}
        Path(words["out"]).mkdir(exist_ok=True)
        Path(words["out"], "summary.json").write_text(json.dumps(summary))
        return 0, []

    monkeypatch.setattr(sweep_jobs, "run_process", train)
    return rates


def test_the_search_finds_the_peak_past_failures_and_resumes(sweep, trained):
    sweep(*OPTUNA, RATES, "hydra.sweeper.n_trials=12")
    first = list(trained)
    failed = [rate for rate in first if rate >= 1]
    assert failed
    trained.clear()
    sweep(*OPTUNA, RATES, "hydra.sweeper.n_trials=20")
    assert trained[: len(failed)] == failed
    assert len(trained) == len(failed) + 8
    assert 0.007 < choice()["best_params"]["optimizer.lr"] < 0.014


@pytest.mark.parametrize(
    ("words", "best"),
    [
        ("hydra.sweeper.direction=maximize", 0.01),
        ("hydra.sweeper.direction=minimize", 0.001),
        ("objective=loss", 0.001),
        ("objective=loss hydra.sweeper.direction=maximize", 0.5),
    ],
)
def test_objective_and_direction_complete_each_other(sweep, trained, words, best):
    sweep(*OPTUNA, "hydra/sweeper/sampler=grid", "optimizer.lr=0.001,0.01,0.5", *words.split())
    assert choice()["best_params"] == {"optimizer.lr": best}


def test_a_study_in_a_database_gains_trials_with_each_command(sweep, trained):
    database = "hydra.sweeper.storage=sqlite:///study.db", "hydra.sweeper.study_name=rates"
    for _ in range(2):
        sweep(*OPTUNA, *database, "optimizer.lr=interval(0.1,0.2)", "hydra.sweeper.n_trials=2")
    assert len(set(trained)) == 4
    assert choice()["best_params"] == {"optimizer.lr": min(trained)}


def test_two_objectives_give_the_pareto_front(sweep, trained):
    aims = "objective=[top1,loss]", "hydra.sweeper.direction=[maximize,minimize]"
    sweep(*OPTUNA, "hydra/sweeper/sampler=grid", "optimizer.lr=0.001,0.01,0.5", *aims)
    assert {s["params"]["optimizer.lr"] for s in choice()["solutions"]} == {0.001, 0.01}


def test_an_experiment_file_may_hold_the_whole_search(sweep, trained):
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/tuning.yaml").write_text(
        "# @package _global_\n"
        "defaults: [override /hydra/sweeper: optuna]\n"
        "hydra: {sweeper: {n_trials: 3, params: {optimizer.lr: 'interval(0.1, 0.2)'}}}\n"
    )
    sweep("--config-dir", "mine", "experiment=tuning", "out=search")
    assert [0.1 <= rate <= 0.2 for rate in trained] == [True] * 3


@pytest.mark.parametrize(
    ("words", "code", "message", "trials"),
    [
        ("optimizer.lr=interval(2,3) hydra.sweeper.n_trials=2", 1, "Every trial failed", 2),
        ("optimizer.lr=interval(2,3) hydra.sweeper.max_failure_rate=0", 1, "Job 0 failed", 1),
        ("optimizer.lr=0.1,0.2 objective=map hydra.sweeper.direction=maximize", 2, "top1", 1),
        ("optimizer.lr=0.1,0.2 objective=top1", 2, "Set it to maximize or minimize", 0),
        ("optimizer.lr=0.1", 2, "nothing to search", 0),
        ("optimizer.rl=interval(0,1)", 2, "Did you mean optimizer.lr?", 0),
        ("optimizer.lr=tag(log,interval(0,1))", 2, "starts above 0", 0),
        ("train.epochs=interval(1,5)", 2, "a whole number", 0),
        ("seed=1,2 hydra.sweeper.n_trials=100000", 2, "1 to 1000", 0),
        ("seed=1,2 hydra.sweeper.n_trails=3", 2, "n_trails", 0),
        ("seed=1,2 nodes=2", 2, "on one host", 0),
    ],
)
def test_a_search_that_cannot_work_says_why(sweep, trained, words, code, message, trials):
    assert message in sweep(*OPTUNA, *words.split(), code=code)
    assert len(trained) == trials


def test_without_the_plugin_the_error_names_the_extra():
    hidden = "import sys, runpy; sys.modules['hydra_plugins'] = None; "
    script = hidden + "runpy.run_module('unitrain', run_name='__main__')"
    command = [sys.executable, "-c", script, "--multirun", *OPTUNA, RATES]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr.splitlines()[-1]) == (
        2,
        'Run pip install "unitrain[optuna]".',
    )
