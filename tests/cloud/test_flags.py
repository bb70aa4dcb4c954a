import json
from pathlib import Path

import pytest
import yaml

from unitrain.cli.arguments import parse_arguments

ODD = "/data/花卉 (v2),a=b"
ZOO_FILE = """\
# As in the model zoo: the settings, and then a document of help.
enable_modelarts: False
data_url: ""
checkpoint_url: ""
data_path: "/cache/data"
output_path: "runs/花"
device_target: "Ascend"
checkpoint_file_path: "old.ckpt"
optimizer: "Momentum"
class_num: 1001
batch_size: 8
loss_scale: 1024
momentum: 0.8
weight_decay: 1e-4
epoch_size: 90
keep_checkpoint_max: 10
warmup_epochs: 2
lr_decay_mode: "steps"
use_label_smooth: True
label_smooth_factor: 0.1
lr_max: 0.02
net_name: "resnet50"
dataset: "imagenet2012"
train_image_size: 32
all_reduce_fusion_config:
    - 85
---
batch_size: "Images in a step"
"""


@pytest.fixture
def settings(cli):
    return lambda *words: yaml.safe_load(cli(*words, "--cfg", "job").out)


@pytest.mark.parametrize(
    "words",
    [[f"--data_url={ODD}"], ["--data_url", ODD], [f"--data.root={ODD}", "--data", "folder"], []],
)
def test_a_path_arrives_unchanged_however_it_is_passed(settings, monkeypatch, words):
    monkeypatch.setenv("data_url", "/elsewhere" if words else ODD)
    assert settings(*words)["data"]["root"] == ODD
    assert settings(*parse_arguments(words).argv())["data"]["root"] == ODD


def test_injected_flags_change_nothing(settings):
    injected = "--init_method=tcp://127.0.0.1:6666 --task_index=0 --rank 1 --checkpoint_url="
    got = settings("seed=3", *injected.split(), "--optimizer.lr=0.1", "--train.epochs", "2")
    assert got == settings("seed=3", "optimizer.lr=0.1", "train.epochs=2")


@pytest.mark.parametrize("flag", ["--enable_modelarts=TRUE", "--Enable_ModelArts=false"])
def test_enable_modelarts_decides_nothing(settings, flag):
    assert settings(flag, "--data_path=a", "--data_url=/b")["data"]["root"] == "/b"


def test_addresses_stay_as_they_are_in_the_settings(settings):
    got = settings("--data_url=obs://b/花 1/", "--train_url=S3://b/o", "--checkpoint_url=obs://b/w")
    paths = got["data"]["root"], got["out"], got["model"]["pretrained"]
    assert paths == ("obs://b/花 1", "s3://b/o", "obs://b/w")


def test_a_channel_that_holds_one_file_of_weights_means_that_file(settings):
    Path("channel").mkdir()
    Path("channel/net.ckpt").touch()
    assert settings("--checkpoint_url=channel")["model"]["pretrained"] == "channel/net.ckpt"


def test_channels_suit_the_command():
    arguments = parse_arguments(["--command=eval", "--checkpoint_url=/run", "--train_url=/o/"])
    assert (arguments.command, set(arguments.words)) == (
        "eval",
        {"run=/run", "output=/o/eval.json"},
    )


@pytest.mark.parametrize(
    ("encoding", "newline", "indent"),
    [
        ("utf-8", "\n", "    "),
        ("utf-8-sig", "\r\n", "\t"),
        ("gbk", "\r\n", " "),
        ("utf-16", "\n", " "),
    ],
)
def test_a_zoo_file_gives_way_to_flags_and_those_to_settings(cli, encoding, newline, indent):
    Path("zoo.yaml").write_text(ZOO_FILE.replace("    ", indent), encoding, newline=newline)
    flags = "--config_path=zoo.yaml --class_num 5 --epoch_size=10 --device_target=CPU"
    result = cli(*flags.split(), "--loss_scale=8", "--lr=0.5", "optimizer.lr=0.3", "--cfg", "job")
    got = yaml.safe_load(result.out)
    expected = {
        "model": {"name": "resnet50", "num_classes": 5, "pretrained": None},
        "data": {"name": "folder", "root": "/cache/data", "batch_size": 8, "size": 32},
        "optimizer": {"name": "momentum", "lr": 0.3, "momentum": 0.8, "weight_decay": 1e-4},
        "schedule": {"name": "step", "milestones": [3, 6, 8], "warmup_epochs": 2},
        "train": {"epochs": 10, "label_smoothing": 0.1},
        "checkpoint": {"keep": 10},
    }
    assert {
        part: {key: got[part][key] for key in keys} for part, keys in expected.items()
    } == expected
    assert (got["device"], got["out"]) == ("cpu", str(Path("runs/花").absolute()))
    assert "unused: checkpoint_file_path, loss_scale, all_reduce_fusion_config." in result.err


def test_a_schedule_is_taken_if_there_is_one_like_it(cli, settings):
    assert settings("--lr_decay_mode=linear")["schedule"]["name"] == "linear"
    assert "Did you mean cosine?" in cli("--lr_decay_mode=cosin", "--cfg", "job", code=2).err
    Path("poly.yaml").write_text("lr_decay_mode: poly")
    assert "unused: lr_decay_mode" in cli("--config_path=poly.yaml", "--cfg", "job").err


def test_another_optimizer_does_not_get_the_files_rate(settings):
    Path("zoo.yaml").write_text(ZOO_FILE)
    assert settings("--config_path=zoo.yaml", "--optimizer=Adam")["optimizer"]["lr"] == 0.001


def test_the_zoos_batch_is_that_of_one_card(settings):
    assert settings("--batch_size=16", "devices=4")["data"]["batch_size"] == 64
    assert settings("--batch_size=16", "devices=4", "data.batch_size=8")["data"]["batch_size"] == 8


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--epoch_sise=3", "Did you mean --epoch_size?"),
        ("--optimizer.lrr=3", "Did you mean optimizer.lr?"),
        ("--data_ulr /a", "Did you mean --data_url?"),
        ("--train.epochs", "has no value"),
        ("--net_name=resnet51", "Did you mean resnet50?"),
        ("--batch_size=many", "whole number"),
        ("--enable_modelarts=perhaps", "true or false"),
        ("--config_path=none.yaml", "cannot be read"),
        ("--config_path=code.yaml", "none of the model zoo's keys"),
        ("--config_path=broken.yaml", "line 2"),
        ("out=obs://key:hunter2@bucket/a --cfg job", "Credentials go in variables"),
        ("storage.endpoint=https://key:hunter2@127.0.0.1", "is no endpoint"),
        ("--secret_key=hunter2", "There is no flag --secret_key"),
    ],
)
def test_a_mistake_is_refused(cli, words, message):
    Path("code.yaml").write_text("a: !!python/object/apply:os.mkdir [made]")
    Path("broken.yaml").write_text("batch_size: 1\nlr: a: b\n")
    error = cli(*words.split(), code=2).err
    assert message in error
    assert "hunter2" not in error
    assert not Path("made").exists()


@pytest.mark.slow
@pytest.mark.parametrize("backend_name", ["paddle"])
@pytest.mark.parametrize("file", [[], ["--config_path=zoo.yaml"]])
def test_the_zoos_command_trains_on_unsplit_flowers(cli, test_data, backend_name, file):
    Path("zoo.yaml").write_text(ZOO_FILE)
    flags = "--net_name=resnet50 --dataset=imagenet2012 --class_num=5 --epoch_size=1"
    flags += " --device_target=CPU --output_path=run"
    small = f"backend={backend_name} data.limit=10 data.size=32 data.batch_size=5 mode=eager"
    cli(*flags.split(), f"--data_path={test_data / 'flower_photos'}", *file, *small.split())
    summary = json.loads(Path("run/summary.json").read_text())
    assert summary["classes"] == ["daisy", "dandelion", "roses", "sunflowers", "tulips"]
    assert (summary["steps"], summary["val"]["count"]) == (2, 10)
