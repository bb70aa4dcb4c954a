"""Each example runs as a user would run it, learns, and agrees between the backends."""

import ast
import functools
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import nbclient
import nbformat
import numpy as np
import pytest

import unitrain
from tests.parity.subjects import SHORT
from unitrain import Supervised, optim

EXAMPLES = Path(__file__).parents[2] / "examples"
SCRIPTS = sorted(file.stem for file in EXAMPLES.glob("*.py"))


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    """Run a script once for each backend, and return its variables."""

    @functools.cache
    def run(name, backend_name):
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(folder := tmp_path_factory.mktemp(name))
            patch.setattr(sys, "argv", [name, backend_name])
            variables = runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        return SimpleNamespace(**variables, folder=folder)

    return run


@pytest.mark.slow
def test_the_cnn_learns_in_under_forty_lines(ran, backend_name):
    example = ran("cnn", backend_name)
    assert example.summary["val"]["top1"] > 0.78
    assert (example.folder / "cnn.onnx").is_file()
    assert len((EXAMPLES / "cnn.py").read_text().splitlines()) < 40


@pytest.mark.slow_on("mindspore")
def test_the_regression_explains_the_rents_and_knows_its_own_error(ran, backend_name):
    val = ran("tabular", backend_name).summary["val"]
    assert val["r2"] > 0.95
    assert val["coverage"] == pytest.approx(0.68, abs=0.07)


@pytest.mark.slow
def test_the_transformer_beats_a_table_of_letter_pairs_without_looking_ahead(ran, backend_name):
    example = ran("char_transformer", backend_name)
    known, new = example.train_set.ids, example.val_set.ids
    pairs = np.full((128, 128), 0.01)
    np.add.at(pairs, (known[:-1], known[1:]), 1)
    by_pairs = -np.log((pairs / pairs.sum(1, keepdims=True))[new[:-1], new[1:]]).mean()
    assert example.summary["val"]["loss"] < by_pairs - 0.1
    ids = np.stack([new[:32], [*new[:20], *new[100:112]]])
    one, other = example.trainer.predict({"ids": ids})["output"]
    np.testing.assert_allclose(one[:20], other[:20], atol=1e-5)


@pytest.mark.slow
def test_the_unet_finds_the_discs(ran, backend_name):
    example = ran("unet", backend_name)
    assert example.summary["val"]["iou"] > 0.82
    assert (example.folder / "unet.onnx").is_file()


@pytest.mark.slow
def test_the_student_learns_from_the_teacher_alone(ran, backend_name):
    example = ran("distillation", backend_name)
    assert list(example.batch) == ["image"]
    assert example.val["top1"] > 0.74


@pytest.mark.slow
def test_the_gan_covers_the_ring(ran, backend_name):
    example = ran("gan", backend_name)
    assert example.radii.mean() == pytest.approx(2, abs=0.2)
    assert example.radii.std() < 0.3
    octants, _ = np.histogram(np.arctan2(*example.points.T), 8, (-np.pi, np.pi))
    assert octants.min() > len(example.points) / 16


@pytest.mark.slow
@pytest.mark.parametrize("backend_name", ["paddle"])
# Other tests compare classifiers like the two that are left out.
@pytest.mark.parametrize("name", [n for n in SCRIPTS if n not in ("cnn", "distillation")])
def test_an_example_passes_compare(ran, name, backend_name):
    example = ran(name, backend_name)
    if name == "gan":
        # The generator's loss goes through the critic, forwards and backwards.
        task = Supervised(lambda points: example.mistaken(points, True), targets=())
        model, samples = example.generator, list(example.noise)
    else:
        model, task = example.model, example.task
        samples = example.images.train if hasattr(example, "images") else example.train_set
    report = unitrain.compare(model, optim.Adam(), samples, task=task, config=SHORT)
    assert report.agree, str(report)


@pytest.mark.slow
def test_the_notebook_trains_on_both_backends_in_one_kernel(tmp_path):
    notebook = nbformat.read(EXAMPLES / "two_backends.ipynb", 4)
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=500)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    printed = "".join(output.get("text", "") for output in outputs)
    assert printed.index("mindspore on cpu") < printed.index("paddle on cpu")
    *_, result, agree = (
        ast.literal_eval(output.data["text/plain"]) for output in outputs if "data" in output
    )
    assert min(result["top1"]) > 0.72
    assert result["largest difference in the loss"] < 1e-3
    assert agree is True


@pytest.mark.parametrize("name", SCRIPTS)
def test_an_example_uses_only_what_is_public(name):
    for node in ast.walk(ast.parse((EXAMPLES / f"{name}.py").read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("unitrain"):
            assert node.module == "unitrain"
            assert {alias.name for alias in node.names} <= set(unitrain.__all__)
