import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

TINY = ("data.limit=20", "data.size=8")


@pytest.mark.slow
def test_a_recording_is_compared_elsewhere_without_model_or_data(cli):
    name = "卡 1/run.zip"
    cli("compare", *TINY, "compare.steps=3", "backend=paddle", f"compare.record={name}")
    assert [path.name for path in Path(name).parent.iterdir()] == ["run.zip"]
    out = cli("compare", "a=paddle:eager", f"b={name}", "output=report.json").out
    report = json.loads(Path("report.json").read_text())
    assert "The sides agree" in out
    assert (report["agree"], report["first"], report["a"]) == (True, None, "paddle:cpu (recorded)")
    assert {(x["stage"], x["phase"]) for x in report["findings"]} == {
        *(("nodes", phase) for phase in ("forward", "buffer", "gradient", "update", "evaluation")),
        *((f"step {n}", phase) for n in (1, 2) for phase in ("buffer", "gradient", "update")),
        *(("evaluation", "evaluation"), ("evaluation", "buffer"), ("curve", "loss")),
    }
    np.testing.assert_allclose(report["curves"]["a"], report["curves"]["b"], rtol=1e-4)
    page = Path("report.html").read_text()
    assert page.count("<svg") == 7
    assert "<script" not in page
    assert "href" not in page
    assert "brings its own" in cli("compare", f"a={name}", "model=resnet18", code=2).err
    assert "both files" in cli("compare", f"a={name}", f"b={name}", code=2).err
    assert "overwrite" in cli("compare", f"a={name}", f"output={name}", code=2).err


@pytest.mark.parametrize("backend_name", ["paddle"])
def test_an_export_agrees_with_its_own_checkpoint_only(cli, backend_name):
    run = (
        "backend=paddle",
        "out=run",
        "data.batch_size=10",
        "train.epochs=2",
        "checkpoint.every=1",
    )
    cli(*TINY, *run)
    cli("export", "run=run", "checkpoint.load=last", "export.normalise=true", "output=model.onnx")
    sides = "compare", "run=run", "a=paddle", "b=model.onnx"
    assert "The sides agree" in cli(*sides, "checkpoint.load=last", "output=report.html").out
    assert "tensor  logits" in cli(*sides, "checkpoint.load=3", code=1).out
    assert "which weights" in cli("compare", "b=model.onnx", code=2).err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["a=jax"], "a=jax names neither a backend nor a file"),
        (["b=paddle:fp16"], "b=paddle:fp16 names no side"),
        (["a=paddle:eager:graph"], "names no side"),
        (["a=paddle:ascend"], "does not run on ascend"),
        (["a=paddle", "backend=paddle"], "Give only a="),
        (["compare.steps=1"], "compare.steps is 1"),
        (["compare.record=r.zip", "output=r.json"], "nothing is compared"),
        (["output=."], "is a folder"),
        (["run=."], "is no run folder"),
        (["b=paddle:cpu:3"], "the CPU has no number"),
        (["b=paddle:xpu"], "use the side paddle:cpu"),
        (["b=paddle:bfloat16"], "cannot compute in bfloat16"),
    ],
)
def test_a_mistake_is_refused_before_anything_runs(cli, words, message):
    result = cli("compare", *TINY, *words, code=2)
    assert message in result.err
    assert "Running" not in result.out + result.err


def test_a_folder_in_the_place_of_the_page_is_refused(cli):
    Path("report.html").mkdir()
    assert "report.html is a folder" in cli("compare", "output=report.json", code=2).err


def test_settings_that_the_compared_step_lacks_are_named(cli):
    words = "a=paddle", "compare.record=r.zip", "compare.steps=2", "train.amp=O2", "train.ema=0.9"
    warning = "without train.amp, train.ema. Half precision is part of a side"
    assert warning in cli("compare", *TINY, *words).err


@pytest.mark.parametrize("command", ["compare", "eval", "predict", "doctor", "check-data"])
def test_an_output_that_cannot_be_written_is_refused_before_the_work(cli, command):
    Path("notes").write_text("mine")
    words = [command, *(["input=notes"] if command == "predict" else [])]
    assert "notes, which is a file" in cli(*words, "output=notes/new/x.json", code=2).err
    assert "output=. is a folder" in cli(*words, "output=.", code=2).err


def test_a_damaged_recording_is_refused(cli, recorded):
    content = recorded("paddle").read_bytes()
    Path("cut.zip").write_bytes(content[: len(content) // 2])
    assert "cannot be read as a recording" in cli("compare", "a=cut.zip", code=2).err
    with zipfile.ZipFile(recorded("paddle")) as whole, zipfile.ZipFile("code.zip", "w") as edited:
        for name in whole.namelist():
            with edited.open(name, "w") as file:
                if name == "sketches.npy":
                    np.save(file, np.array([print], object))
                else:
                    file.write(whole.read(name))
    assert "Object arrays cannot be loaded" in cli("compare", "a=code.zip", code=2).err
