from pathlib import Path

import pytest


@pytest.mark.parametrize("flag", [["-c"], ["-c", "job"], ["-c=all"], ["-cjob"]])
def test_hydras_short_flag_still_prints_the_settings(cli, flag):
    assert cli("seed=3", *flag).out == cli("seed=3", "--cfg", "job").out


def test_a_file_of_our_own_needs_no_translation(settings):
    Path("mine.yaml").write_text("model: resnet18\noptimizer: {lr: 0.3}")
    assert settings("-c", "mine.yaml") == settings("--config-dir", ".", "--config-name", "mine")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Global: {model: ResNet50}\nCheckDataset: {}", "PaddleX 3"),
        ("_BASE_: [a.yml]\nweights: b", "PaddleDetection"),
        ("batch_size: 4\ntrain_dataset: {type: A}\nmodel: {type: B}", "PaddleSeg"),
        ("__BASE__: [a.yaml]\nper_batch_size: 4", "MindYOLO"),
        ("task: detect\nmodel: a.pt\nimgsz: 640\nmomentum: 0.9", "Ultralytics"),
        ("train: a\nnames: [cat]", "data=yolo"),
        ("yolov5_version: yolov5s\nlr: 0.01\nfile_name: yolov5", "experiment=coco_yolov5s"),
        ("num_classes: 5\nlr_max: 0.03", "which model it is for"),
        ("freeze_layer: backbone\nlr_max: 0.03", "which model it is for"),
        ("net_name: lenet\nlr: 0.1", "no model 'lenet'"),
    ],
)
def test_another_file_is_named_and_refused(cli, text, message):
    Path("net.yml").write_text(text)
    assert message in cli("-c", "net.yml", code=2).err


def test_a_zoo_file_trains_its_own_model_and_spares_norms_the_decay(cli, settings):
    Path("net.yaml").write_text("num_classes: 5\nweight_decay: 1e-4\nfile_name: mobilenetv2")
    got = settings("--config_path=net.yaml")
    assert (got["model.name"], got["optimizer.decay_vectors"]) == ("mobilenet_v2", False)
    Path("net.yaml").write_text("num_classes: 5")
    assert settings("--config_path=net.yaml", "--net_name=resnet18")["model.name"] == "resnet18"
    Path("net.yaml").write_text("lr: 0.1")
    assert "the model is small_cnn" in cli("--config_path=net.yaml", "--cfg").err
