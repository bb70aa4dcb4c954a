import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

FILE = """\
Global: {device: gpu, epochs: 10, output_dir: 花, pretrained_model: null, use_visualdl: False}
Arch: {name: ResNet18, class_num: 2}
Loss:
  Train:
    - CELoss: {weight: 1.0, epsilon: 0.1}
Optimizer:
  name: Momentum
  momentum: 0.8
  regularizer: {name: 'L2', coeff: 1e-4}
  lr: {name: Piecewise, learning_rate: 0.1, decay_epochs: [3, 6], values: [0.1, 0.02, 0.004]}
DataLoader:
  Train:
    dataset:
      name: ImageNetDataset
      image_root: photos
      cls_label_path: photos/some.txt
      transform_ops:
        - DecodeImage: {to_rgb: True}
        - RandCropImage: {size: &side 32, scale: [0.5, 1]}
        - RandFlipImage:
        - NormalizeImage: &norm {scale: 1.0/255.0, mean: [0.5, 0.4, 0.3], std: [0.2, 0.2, 0.1]}
    sampler: {name: DistributedBatchSampler, batch_size: 2, drop_last: False}
  Eval:
    dataset:
      name: ImageNetDataset
      image_root: photos
      cls_label_path: photos/others.txt
      transform_ops:
        - ResizeImage: {resize_short: 40}
        - CropImage: {size: *side}
        - NormalizeImage: {<<: *norm, order: ''}
"""
OPS, EVAL_OPS = (f"DataLoader.{split}.dataset.transform_ops" for split in ("Train", "Eval"))
BATCH_OPS = "DataLoader.Train.dataset.batch_transform_ops"


@pytest.fixture(autouse=True)
def _file(_in_an_empty_folder):
    Path("net.yaml").write_text(FILE)


def command(*options):
    return ["-c", "net.yaml", *(word for option in options for word in ("-o", option))]


def test_a_file_becomes_settings_and_the_rest_is_listed(cli, settings):
    expected = {
        "device": "xpu",
        "out": str(Path("花").absolute()),
        "model.name": "resnet18",
        "model.num_classes": 2,
        "data.name": "list",
        "data.root": str(Path("photos").absolute()),
        "data.train": ["some.txt"],
        "data.val": ["others.txt"],
        "data.batch_size": 8,
        "data.size": 32,
        "data.crop_fraction": 0.8,
        "data.mean": [0.5, 0.4, 0.3],
        "data.std": [0.2, 0.2, 0.1],
        "data.augment.crop": "random_resized",
        "data.augment.crop_area": [0.5, 1],
        "data.augment.flip": 0.5,
        "optimizer.name": "momentum",
        "optimizer.lr": 0.01,
        "optimizer.momentum": 0.8,
        "optimizer.weight_decay": 1e-4,
        "optimizer.decay_vectors": True,
        "schedule.milestones": [3, 6],
        "schedule.gamma": 0.2,
        "train.epochs": 7,
        "train.label_smoothing": 0.1,
    }
    words = command("Global.device=xpu", "Optimizer.lr.learning_rate=0.01", "Global.epochs=5")
    got = settings("train", *words, "devices=4", "train.epochs=7")
    assert {key: got[key] for key in expected} == expected
    told = cli(*words, "train.epochs=7", "--cfg").err
    for part in (
        "model=resnet18",
        "Global.use_visualdl",
        "drop_last: each",
        "line:\n  train.epochs",
    ):
        assert part in told


def test_the_printed_translation_is_the_same_command(cli, settings):
    printed = re.search(r"means:\n((?:  .*\n)+)", cli(*command(), "--cfg").err)[1]
    assert settings(*shlex.split(printed)) == settings(*command())


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (
            [f"{OPS}.1.RandCropImage.size=20", f"{EVAL_OPS}.1.CropImage.size=20", f"{OPS}.2=None"],
            {"data.size": 20, "data.crop_fraction": 0.5, "data.augment.flip": 0},
        ),
        (
            [f"{OPS}.1={{ResizeImage: {{size: [24, 16], backend: pil}}}}", "DataLoader.Eval=null"],
            {"data.size": 16, "data.width": 24, "data.resize": "squash"}
            | {
                "data.interpolation": "bicubic",
                "data.augment.crop": "none",
                "data.val_fraction": 0,
            },
        ),
        (
            [f"{OPS}.3.NormalizeImage={{scale: 1, mean: [51], std: [102]}}", "DataLoader.Eval=~"],
            {"data.mean": [0.2], "data.std": [0.4]},
        ),
        (
            [f"{OPS}.2={{RandAugment: {{magnitude: 7}}}}", f"{BATCH_OPS}=[CutmixOperator: {{}}]"],
            {"data.augment.rand_augment": 2, "data.augment.rand_augment_magnitude": 7}
            | {"data.augment.cutmix": 0.2, "data.augment.mixup": 0},
        ),
        (
            ["Global.update_freq=3", "AMP.level=O2", "EMA.decay=0.99", "Global.device=npu"],
            {"data.batch_size": 6, "train.accumulate": 3, "train.amp": "O2", "train.ema": 0.99}
            | {"device": "ascend"},
        ),
        (["AMP.level=O2", "AMP.use_amp=False"], {"train.amp": "O0"}),
        (["Arch.name=MobileNetV3_small_x1_0"], {"optimizer.decay_vectors": False}),
        (["Global.pretrained_model=w/best"], {"model.pretrained": "w/best.pdparams"}),
        (["Optimizer.lr.values=(0.3, 0.03, 0.003)"], {"optimizer.lr": 0.3, "schedule.gamma": 0.1}),
        (["optimizer=adamw"], {"optimizer.lr": 0.001, "schedule.name": "step"}),
        (["optimizer=adamw", "Optimizer.lr.learning_rate=0.02"], {"optimizer.lr": 0.02}),
        (["Arch.name=ResNet50_vd", "model=resnet50"], {"model.name": "resnet50"}),
        (
            [
                f"DataLoader.{x}.dataset.image_root=/a/{y}"
                for x, y in [("Train", "train"), ("Eval", "val")]
            ]
            + ["DataLoader.Train.dataset.cls_label_path=/b/t.txt"],
            {"data.root": "/a", "data.train": ["/b/t.txt"]},
        ),
    ],
)
def test_an_option_has_its_meaning(settings, options, expected):
    got = settings(*command(*options))
    assert {key: got[key] for key in expected} == expected


def test_all_refusals_come_at_once_and_their_remedies_work(cli):
    refused = {
        "Global.colour": "blue",
        "Arch.pretrained": "True",
        "Optimizer.clip_norm": "5",
        "Optimizer.regularizer.name": "L1",
        "Loss.Train.0.CELoss.weight": "2",
        f"{OPS}.1.RandCropImage.ratio": "[1, 1]",
        f"{OPS}.2": "{AutoAugment: null}",
        f"{OPS}.3.NormalizeImage.gain": "2",
        "DataLoader.Train.sampler.shuffle": "False",
    }
    words = [*command(*(f"{key}={value}" for key, value in refused.items())), "--cfg", "job"]
    error = cli(*words, code=2).err
    assert set(re.findall(r"(?m)^  (\S+): ", error)) == refused.keys()
    cli(*words, *shlex.split(" ".join(re.findall(r"(?m)give (-o .*)\.$", error))))
    # Evaluation has no use for the optimizer or the augmentation.
    of_eval = re.findall(r"(?m)^  (\S+): ", cli("eval", *words, code=2).err)
    assert set(of_eval) == {"Global.colour", "Arch.pretrained"}


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("Arch.name=ResNet50_vd", "no model 'ResNet50_vd'"),
        ("Arch.name=MobileNetV2_x0_5", "no model"),
        ("Arch.name=ViT_small_patch16_224", "no model"),
        ("Optimizer.name=Lamb", "add optimizer=adamw"),
        ("Optimizer.lr.values.2=0.001", "no schedule like this Piecewise"),
        ("Optimizer.lr={name: Cosine, by_epoch: True}", "by_epoch=false"),
        ("Optimizer.lr={name: Cosine, warmup_epoch: 1, warmup_start_lr: 0.05}", "starts at 0"),
        ("Global.checkpoints=old/latest", "model.pretrained=old/latest.pdparams"),
        (f"{OPS}.1.RandCropImage.size=16", "add data.size=16"),
        (f"{OPS}.2.RandCropImage.size=16", "both RandFlipImage and RandCropImage"),
        (f"{OPS}.9.RandCropImage.size=16", "has no item 9"),
        (f"{OPS}.3.NormalizeImage.scale=__import__('os').mkdir('made')", "must be a number"),
        (f"{BATCH_OPS}=[OpSampler: {{MixupOperator: {{prob: 0.5}}}}]", "data.augment.mixup=1"),
        ("DataLoader.Eval.dataset.image_root=elsewhere", "not that of training"),
        ("DataLoader=null", "it is missing"),
        ("Optimizer.lr={name: Cosine}", "learning_rate: it is missing"),
    ],
)
def test_what_would_give_another_result_is_refused(cli, option, message):
    assert message in cli(*command(option), "--cfg", code=2).err


@pytest.mark.only_on("paddle")
@pytest.mark.parametrize("name", ["Piecewise", "Cosine", "Linear", "Step", "MultiStepDecay"])
def test_the_learning_rate_is_that_of_paddles_schedulers(backend_name, learning_rates, name):
    from paddle.optimizer import lr

    arguments, inner = {
        "Piecewise": ("", lr.PiecewiseDecay([12, 24], [0.1, 0.02, 0.004])),
        "Cosine": ("eta_min=0.01", lr.CosineAnnealingDecay(0.1, 32, 0.01)),
        "Linear": ("end_lr=0.01", lr.PolynomialDecay(0.1, 32, 0.01)),
        "Step": ("step_size=3 gamma=0.5", lr.StepDecay(0.1, 12, 0.5)),
        "MultiStepDecay": ("milestones=[1,5]", lr.MultiStepDecay(0.1, [4, 20])),
    }[name]
    scheduler, theirs = lr.LinearWarmup(inner, 8, 0, 0.1), []
    for _ in range(40):
        theirs.append(scheduler())
        scheduler.step()
    options = f"name={name} warmup_epoch=2 {arguments}".split()
    ours = learning_rates(*command(*(f"Optimizer.lr.{option}" for option in options)))
    # Our warm-up leaves out their first step, whose learning rate is 0.
    np.testing.assert_allclose(ours, theirs[1:9] + theirs[8:], rtol=1e-8)


@pytest.mark.slow
@pytest.mark.only_on("paddle")
def test_a_run_resumes_and_evaluates_without_the_file(cli, backend_name):
    Path("photos").mkdir()
    for number in range(7):
        Image.new("RGB", (40, 48), (number * 30, 0, 0)).save(f"photos/{number}.png")
    for name, numbers in (("some", range(4)), ("others", range(4, 7))):
        Path(f"photos/{name}.txt").write_text("".join(f"{n}.png {n % 2}\n" for n in numbers))
    words = [*command("Global.device=cpu", "Global.epochs=1"), f"backend={backend_name}"]
    cli("check-data", *words)
    cli(*words, "mode=eager", "train.stop_after=1")
    assert "count 3" in cli("eval", *words, "mode=eager").out
    Path("net.yaml").unlink()
    assert "Resuming" in cli("-c", "花/config.yaml", "out=花", "train.stop_after=null").out
    assert json.loads(Path("花/summary.json").read_text())["steps"] == 2
    assert "count 3" in cli("eval", "run=花", f"backend={backend_name}", "mode=eager").out


@pytest.mark.parametrize(
    ("text", "is_used"), [("0 rose\n1 lily\n", True), ("0 a\n1 b\n2 c\n", False), (None, False)]
)
def test_the_class_map_names_the_classes_if_it_exists_and_fits(settings, text, is_used):
    if text:
        Path("names.txt").write_text(text)
    found = settings(*command("Infer.PostProcess.class_id_map_file=names.txt"))
    assert found["data.label_names"] == (str(Path("names.txt").absolute()) if is_used else None)
