import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from benchmarks import accuracy


def write_run(backend, seed, top1, recipe="fashion_mnist"):
    folder = Path("runs", recipe, backend, str(seed))
    folder.mkdir(parents=True)
    last, best = {"top1": top1, "count": 10000}, {"top1": 0.99, "count": 10000}
    lines = [{"epoch": 1, "loss": 1}, {"epoch": 1, "val": best}, {"epoch": 2, "val": last}]
    (folder / "metrics.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    summary = {"finished": True, "val": best, "last_val": last}
    (folder / "summary.json").write_text(json.dumps(summary))


@pytest.mark.parametrize(
    ("paddle", "row", "code"),
    [
        # The spread is the root of the mean of the two variances, here 0.01 and 0.25.
        ((0.922, 0.927, 0.932), "**92.70** (92.20, 92.70, 93.20) | 0.50 | 0.36 |", 0),
        ((0.926, 0.927, 0.928), "0.50 | 0.10 | 92 or more, at most 0.30 apart: **missed**", 1),
        ((0.918, 0.919, 0.922), "**91.97**", 1),
    ],
)
def test_the_table_gives_the_last_validation_and_judges_it(paddle, row, code):
    for backend, scores in {"mindspore": (0.921, 0.922, 0.923), "paddle": paddle}.items():
        for seed, top1 in enumerate(scores):
            write_run(backend, seed, top1)
    page = Path("accuracy.md")
    page.write_text(f"before\n{accuracy.START}\nstale\n{accuracy.END}\nafter\n")
    assert accuracy.main(["runs", "--recipes", "fashion_mnist", "--page", str(page)]) == code
    text = page.read_text()
    assert row in text
    assert (text[:7], text[-6:], "stale" in text) == ("before\n", "after\n", False)
    lines = ElementTree.parse("accuracy-fashion_mnist.svg").findall(".//{*}polyline")
    assert len(lines) == 6


@pytest.mark.slow
def test_an_interrupted_training_goes_on():
    write_run("mindspore", 0, 0.93)
    words = ["runs", "--recipes", "fashion_mnist", "--seeds", "1", "--page", "accuracy.md"]
    for setting in ("data=sample", "data.limit=20", "data.batch_size=10", "train.epochs=2"):
        words += ["--set", f"fashion_mnist:{setting}"]
    with pytest.raises(SystemExit, match="is not finished"):
        accuracy.main([*words, "--set", "fashion_mnist:train.stop_after=3"])
    assert not Path("accuracy.md").exists()
    assert accuracy.main(words) == 1
    summary = json.loads(Path("runs/fashion_mnist/paddle/0/summary.json").read_text())
    assert summary["steps"] == 4
    assert (
        f"**93.00** | **{100 * summary['last_val']['top1']:.2f}**"
        in Path("accuracy.md").read_text()
    )
