import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.toys import blobs, linear_model, trainer_for
from unitrain.config.fields import all_keys


def test_help_lists_every_key_and_imports_no_framework():
    command = [sys.executable, "-X", "importtime", "-m", "unitrain", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip().split(".")[0] for line in done.stderr.splitlines()}
    assert "numpy" in imported
    assert not imported & {"mindspore", "paddle", "hydra", "onnx", "huggingface_hub"}
    assert [key for key in all_keys() if f"  {key}" not in done.stdout] == []


def test_cfg_prints_the_settings_and_trains_nothing(cli):
    settings = yaml.safe_load(cli("optimizer=adam", "--cfg", "job", "out=花 (1),a=b").out)
    assert (settings["optimizer"]["name"], settings["optimizer"]["lr"]) == ("adam", 0.001)
    assert settings["out"] == str(Path.cwd() / "花 (1),a=b")
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("trian", "Did you mean train?"),
        ("train.epoch=3", "Did you mean train.epochs?"),
        ("--epochs 3", "key=value"),
        ("seed=1 eval", "Put the command first"),
        ("seed = 1", "no spaces around ="),
        ("conf/a.yaml", "--config-dir conf --config-name a"),
        ("backend=jax", "Use mindspore or paddle or torch"),
        ("backend=paddle device=ascend", "Use backend=mindspore"),
        ("device=tpu", "There is no device 'tpu'"),
        ("data=folder data.root=nowhere", "nowhere"),
        ("data=folder", "data.root"),
        ("eval", "Give run=FOLDER"),
        ("eval run=nowhere", "nowhere is no folder"),
        ("export run=.", ". has no checkpoint"),
        ("export out=x", "It takes run= and output="),
        ("run=x", "train does not use run="),
        ("--multirun seed=range(0,100) train.epochs=range(1,100)", "more than 1000 jobs"),
        ("--multirun optimizer=sgd,adma", "Did you mean adam?"),
        ("--multirun backend=mindspore,padle", "There is no backend 'padle'"),
        ("--multirun model=small_cnn,yolov5n", "has no boxes"),
        ("optimizer.lr=0.1,0.01", "Add --multirun to run each.\n"),
        ("devices=0,1", "or write a list as devices=[0,1]"),
        ("device=2", "Cards are devices="),
    ],
)
def test_a_mistake_gets_a_few_lines_and_leaves_nothing(cli, words, message):
    result = cli(*words.split(), code=2)
    assert message in result.err
    assert result.err.startswith("error: ")
    assert 2 <= len(result.err.splitlines()) <= 4
    assert not list(Path().iterdir())


def test_running_out_of_memory_gets_a_remedy(cli):
    huge = "data._target_=numpy.ones", f"data.shape={2**50}"
    assert "not enough memory.\nLower data.batch_size" in cli(*huge, code=2).err


def test_a_precision_without_amp_is_pointed_out(cli):
    result = cli("train.dtype=float16", "data=folder", code=2)
    assert "warning: train.dtype has no effect without train.amp" in result.err


def test_a_scripts_run_is_not_repeated_with_the_default_model(cli, backend):
    trainer_for(backend, "mine", linear_model()).fit(blobs(4), epochs=1, batch_size=4)
    assert "A script made the run" in cli("--config-dir", "mine", code=2).err
    assert "such as mine." in cli("eval", "run=.", code=2).err
    assert "as artifact=" in cli("eval", "run=mine/summary.json", code=2).err
    assert [path.name for path in Path().iterdir()] == ["mine"]


@pytest.mark.slow_on("mindspore")
def test_a_missing_device_never_falls_back_to_the_cpu(process, backend_name):
    device, remedy = {"mindspore": ("ascend", "set_env.sh"), "paddle": ("xpu", "paddlepaddle-xpu")}[
        backend_name
    ]
    result = process(f"device={device}", code=2)
    assert remedy in result.err
    assert len(result.err.splitlines()) == 2
    assert not list(Path().iterdir())


def test_check_data_exits_by_what_it_finds(cli):
    assert "Sneaker" in cli("check-data", "data.limit=40").out
    assert Path("batch.png").stat().st_size > 0
    for name in ("cat", "dog"):
        Path("photos", name).mkdir(parents=True)
        for number in range(3):
            Path("photos", name, f"{number}.jpg").write_text("no picture")
    assert "cat/0.jpg" in cli("check-data", "data=folder", "data.root=photos", code=2).out
