import json
import shutil
from pathlib import Path

import yaml

from tests.cloud.conftest import _on_an_empty_machine, server, store  # noqa: F401


def test_a_search_in_a_store_resumes_on_another_machine(sweep, tiny, store):  # noqa: F811
    words = [*tiny, "hydra/sweeper=optuna", "optimizer.lr=interval(0.01,0.02)"]
    words += ["hydra.sweeper.n_trials=1", f"out={store / 'search'}"]
    assert f"job 0, in {store / 'search'}/0." in sweep(*words)
    summary = json.loads(store.get("search/0/summary.json"))
    best = yaml.safe_load(store.get("search/optimization_results.yaml"))
    assert best["best_value"] == summary["val"]["top1"]
    shutil.rmtree("cache")
    assert "(done earlier)" in sweep(*words)
    assert {path.name for path in Path().iterdir()} <= {"cache", "home"}
