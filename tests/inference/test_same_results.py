"""A run and each of its exports, used through the command line with no config."""

from pathlib import Path

import pytest

from tests.export.photos import json_lines, read_json
from tests.toys import summary_of

pytestmark = pytest.mark.slow_on("mindspore")

INSIDE = "export.normalise=true", "export.softmax=true", "export.batch_size=7"
ONNX_ROUTES = [pytest.param(r, marks=pytest.mark.only_on("paddle")) for r in ("onnx", "all inside")]


@pytest.mark.parametrize("route", [*ONNX_ROUTES, "native"])
@pytest.mark.slow_on("paddle", route="all inside")
def test_an_export_gives_the_runs_labels_and_its_logged_accuracy(
    cli, run, photos, backend_name, route
):
    native = {"mindspore": ["output=a.mindir"], "paddle": ["output=a", "export.format=paddle"]}
    words = {
        "onnx": ["output=a.onnx"],
        "all inside": ["output=a.onnx", *INSIDE],
        "native": native[backend_name],
    }[route]
    cli("export", f"run={run}", *words)
    # What is deployed has been copied, and may have been renamed.
    (artifact,) = Path().iterdir()
    artifact = artifact.rename(f"模型 (2),c=d{artifact.suffix}")

    cli("eval", f"artifact={artifact}", "output=val.json")
    logged = summary_of(run)["val"]
    assert read_json("val.json") == {**logged, "loss": pytest.approx(logged["loss"], rel=1e-4)}

    images = f"input={photos / 'tulips'}"
    expected = json_lines(cli("predict", f"run={run}", f"backend={backend_name}", images).out)
    actual = json_lines(cli("predict", f"artifact={artifact}", images).out)
    assert len(expected) == 200
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours["file"], ours["top"][0]["label"]) == (
            theirs["file"],
            theirs["top"][0]["label"],
        )
        scores = [[entry["score"] for entry in line["top"]] for line in (ours, theirs)]
        assert scores[0] == pytest.approx(scores[1], abs=1e-4)
