import math
import re
import shlex
from pathlib import Path

import pytest

FILE = """\
model: 'resnet50'
mode: 0
distribute: True
data_dir: '/photos'
batch_size: 16
mean: [127.5, 102, 51]
epoch_size: 10
scheduler: 'cosine_decay'
lr: 0.1
min_lr: 0.02
warmup_epochs: 2
decay_epochs: 8
opt: 'sgd'
filter_bias_and_bn: True
weight_decay: 1e-4
amp_level: 'O2'
loss_scale: 1024
"""


@pytest.fixture(autouse=True)
def _file(_in_an_empty_folder):
    Path("net.yaml").write_text(FILE)


@pytest.mark.parametrize("flag", ["-c", "--config", "--config_path"])
def test_a_file_and_its_flags_become_settings_with_mindcvs_defaults(settings, flag):
    flags = "--mode 1 --distribute False --use_nesterov --ema --val_split=验证 --device_target GPU"
    got = settings(flag, "net.yaml", *flags.split(), "--data_url=/b", "devices=2", "data.size=96")
    expected = {
        "model.name": "resnet50",
        "model.mindcv_pooling": True,
        "mode": "eager",
        "device": "gpu",
        "seed": 42,
        "data.name": "folder",
        "data.root": "/b",
        "data.val": ["验证"],
        "data.batch_size": 32,
        "data.size": 96,
        "data.mean": [0.5, 0.4, 0.2],
        "data.std": [0.229, 0.224, 0.225],
        "data.augment.jitter": 0.4,
        "optimizer.name": "momentum",
        "optimizer.momentum": 0.9,
        "optimizer.nesterov": True,
        "optimizer.weight_decay": 1e-4,
        "optimizer.decay_vectors": False,
        "train.ema": 0.9999,
        "train.amp": "O2",
    }
    assert {key: got[key] for key in expected} == expected


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--model mobilenet_v2_100", {"model.name": "mobilenet_v2", "model.mindcv_pooling": False}),
        ("--color_jitter None --mixup 0.2", {"data.augment.jitter": 0, "data.augment.mixup": 0.2}),
        ("--weight_decay_filter disable", {"optimizer.decay_vectors": True}),
        ("--clip_grad true --re_prob 0.1", {"train.clip_norm": 15, "data.augment.erase": 0.1}),
        ("optimizer=adamw --lr 0.3", {"optimizer.lr": 0.3, "optimizer.weight_decay": 0.01}),
        (
            "--dataset cifar10 --dataset_download --image_resize 64",
            {"data.name": "cifar10", "data.root": None, "data.augment.crop_padding": 8},
        ),
        ("eval --ckpt_path a.ckpt --opt lamb", {"model.pretrained": "a.ckpt", "run": None}),
    ],
)
def test_a_flag_has_its_meaning(settings, flags, expected):
    got = settings("-c", "net.yaml", *flags.split())
    assert {key: got[key] for key in expected} == expected


@pytest.mark.parametrize(
    ("flags", "after_warmup"),
    [
        ("", lambda epoch: 0.06 + 0.04 * math.cos(math.pi * epoch / 8)),
        ("--epoch_size 4", lambda epoch: 0.06 + 0.04 * math.cos(math.pi * epoch / 8)),
        ("--decay_epochs 5", lambda epoch: 0.06 + 0.04 * math.cos(math.pi * min(epoch / 5, 1))),
        ("--scheduler step_decay --decay_epochs 3", lambda epoch: 0.1 * 0.9 ** (epoch // 3)),
    ],
)
def test_the_schedule_counts_from_the_end_of_the_warm_up(learning_rates, flags, after_warmup):
    rates = learning_rates("-c", "net.yaml", *flags.split())[8:]
    assert rates == pytest.approx([after_warmup(step / 4) for step in range(len(rates))])


def test_all_refusals_come_at_once_and_their_remedies_work(cli):
    refused = {"vflip": 0.5, "loss": "BCE", "pretrained": True, "num_cycles": 2, "colour": 1}
    refused |= {"auto_augment": "randaug-m9-mstd0.5", "drop_path_rate": 0.1, "aug_repeats": 3}
    Path("net.yaml").write_text(FILE + "".join(f"{k}: {v}\n" for k, v in refused.items()))
    error = cli("-c", "net.yaml", "--cfg", code=2).err
    assert set(re.findall(r"(?m)^  (\S+): ", error)) == refused.keys()
    remedies = shlex.split(" ".join(re.findall(r"(?m)give (--.*)\.$", error)))
    assert "distribute, loss_scale" in cli("-c", "net.yaml", *remedies, "--cfg").err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model mobilenet_v2_075", "no model 'mobilenet_v2_075'"),
        ("--scheduler exponential_decay", "add schedule=cosine"),
        ("--mixup 0.2 --cutmix_prob 0.5", "add data.augment.mixup=0.2"),
        ("--hflpi 0", "Did you mean --hflip?"),
        ("--lr fast", "must be a number"),
    ],
)
def test_what_would_give_another_result_is_refused(cli, flags, message):
    assert message in cli("-c", "net.yaml", *flags.split(), "--cfg", code=2).err
