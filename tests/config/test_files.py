"""Users' own YAML files, through --config-dir and --config-name."""

from pathlib import Path

import pytest

from unitrain.config.loading import load_config
from unitrain.errors import UnitrainError

RECIPE = """\
# @package _global_
defaults:
  - override /model: resnet18
  - override /backend: paddle
  - override /data: folder

data:
  root: /数据/花卉  # 照片
  augment:
    flip: 0.25
optimizer:
  lr: 1e-2
out: runs/${model.name}-${seed}
"""


def load(folder, *words, name="config"):
    return load_config(words, folder, name).config


@pytest.mark.parametrize(
    "saved",
    [
        RECIPE.encode(),
        RECIPE.encode("utf-8-sig"),
        RECIPE.replace("\n", "\r\n").encode("utf-16"),
        RECIPE.encode("gbk"),
        RECIPE.replace("\n", " \t\n\n").encode(),
        RECIPE.replace("  ", "\t").replace(": ", ":\t").encode(),
        RECIPE.replace("  ", "\xa0\xa0").encode(),
    ],
    ids=[
        "clean",
        "BOM",
        "UTF-16 with CRLF",
        "GBK",
        "trailing blanks",
        "tabs",
        "pasted from a page",
    ],
)
def test_an_experiment_reads_the_same_however_it_was_saved(tmp_path, saved):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment" / "mine.yaml").write_bytes(saved)
    config = load(tmp_path, "experiment=mine", "seed=3")
    assert (config.model.name, config.backend, config.optimizer.lr) == ("resnet18", "paddle", 0.01)
    assert (config.data.root, config.out) == (Path("/数据/花卉"), Path("runs/resnet18-3"))
    assert (config.data.augment.flip, config.data.augment.crop) == (0.25, "random_resized")


@pytest.mark.parametrize(
    "text",
    [
        "defaults:\n  - config\n  - override /model: resnet20\ntrain:\n  epochs: 9\n",
        "defaults:\n  - model: resnet20\n  - _self_\ntrain: {epochs: 9}\n",
        "model: resnet20\ntrain:\n  epochs: 9\n",
        "model:\n  name: resnet20\ntrain:\n  epochs: 9\n",
    ],
)
def test_a_primary_config_can_choose_a_group_in_any_usual_way(tmp_path, text):
    (tmp_path / "mine.yaml").write_text(text)
    config = load(tmp_path, "optimizer=adam", name="mine")
    assert (config.model.name, config.train.epochs, config.optimizer.lr) == ("resnet20", 9, 0.001)


def test_an_experiment_applies_on_top_of_a_plain_primary_config(tmp_path):
    (tmp_path / "mine.yaml").write_text("seed: 5\ntrain:\n  epochs: 9\n")
    config = load(tmp_path, "experiment=cifar10_resnet20", name="mine")
    assert (config.model.name, config.train.epochs, config.seed) == ("resnet20", 7, 5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train:\n  epoch: 3\n", "Did you mean train.epochs?"),
        ("train.epochs: 3\n", "nest its parts"),
        ("train:\n  epochs: 3\n\tlog_every: 1\n", "mine.yaml, line 3"),
        ("seed: 1\nseed: 2\n", "mine.yaml, line 2: found duplicate key seed"),
        ("seed：1\n", "holds no keys with values"),
        ("train:\n  epochs: 010\n", "line 2: YAML takes 010 as octal"),
        ("seed: ???\n", "seed: Missing mandatory value"),
        ("defaults:\n  - model: resnet0\n", "model/resnet0"),
        ("seed: !!python/object/apply:os.getpid []\n", "could not determine a constructor"),
    ],
)
def test_a_faulty_file_gets_a_message_that_names_the_cause(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(UnitrainError) as caught:
        load(tmp_path, name="mine")
    assert message in str(caught.value)


def test_a_missing_file_or_folder_is_named(tmp_path):
    with pytest.raises(UnitrainError, match="absent"):
        load(tmp_path, name="absent")
    with pytest.raises(UnitrainError, match="nowhere is no folder"):
        load(tmp_path / "nowhere")
