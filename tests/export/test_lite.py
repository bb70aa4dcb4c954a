"""The driver of MindSpore Lite's converter, against the stand-ins in `lite/`."""

import configparser
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.export.photos import HEIGHT, WIDTH, read_json
from tests.toys import summary_of
from unitrain.data import DataConfig, load_data

STAND_INS = Path(__file__).with_name("lite")

pytestmark = pytest.mark.parametrize("backend_name", ["mindspore"], indirect=True)


def program(path, *command):
    path.parent.mkdir(parents=True, exist_ok=True)
    words = " ".join(f"'{word}'" for word in command)
    path.write_text(f"#!/bin/sh\nPYTHONPATH='{STAND_INS}' exec {words} \"$@\"\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def python(tmp_path):
    return f"runtime.lite_python={program(tmp_path / 'tools/python', sys.executable)}"


@pytest.fixture
def export(cli, run, python, tmp_path, monkeypatch):
    monkeypatch.setenv("LITE_RECORD", str(tmp_path / "record"))
    converter = tmp_path / "tools/converter/converter/converter_lite"
    program(converter, sys.executable, STAND_INS / "converter_lite.py")
    words = f"run={run}", "export.format=lite", f"export.lite.converter={converter}", python
    return lambda *more, code=0: cli("export", *words, "output=out/a.ms", *more, code=code)


def test_the_file_takes_nhwc_and_gives_the_logged_accuracy(export, cli, run, python):
    export()
    assert read_json("out/a.ms.json")["inputs"][0]["shape"] == [None, HEIGHT, WIDTH, 3]
    cli("eval", "artifact=out/a.ms", python, "output=val.json")
    assert read_json("val.json")["top1"] == summary_of(run)["val"]["top1"]


def recorded_settings():
    settings = configparser.ConfigParser()
    settings.read("record/quantise.cfg")
    return settings


@pytest.mark.slow
def test_full_quantisation_gets_preprocessed_training_images(export, photos, tmp_path):
    assert "float32" in export("export.int8=true", "export.calibration_images=6").out
    settings = recorded_settings()
    assert dict(settings["common_quant_param"]) == {"quant_type": "FULL_QUANT", "bit_num": "8"}
    calibration = settings["data_preprocess_param"]
    assert (calibration["calibrate_size"], calibration["input_type"]) == ("6", "BIN")
    name, folder = calibration["calibrate_path"].split(":")
    data = load_data(DataConfig("folder", photos, limit=160, size=HEIGHT, width=WIDTH), seed=0)
    training = {sample["image"].transpose(1, 2, 0).tobytes() for sample in data.train}
    given = {np.fromfile(file, np.float32).tobytes() for file in Path("record", folder).iterdir()}
    assert (name, len(given & training)) == ("image", 6)
    assert Path("record/libraries").read_text().startswith(str(tmp_path / "tools/converter/lib"))


def test_weight_quantisation_needs_no_calibration(export):
    export("export.lite.quantise=weight")
    assert recorded_settings().sections() == ["common_quant_param"]
    assert recorded_settings()["common_quant_param"]["quant_type"] == "WEIGHT_QUANT"


@pytest.mark.parametrize(
    ("fault", "message"),
    [("abort", "unsupported op"), ("load", "build_from_file failed"), ("numbers", "differs")],
)
@pytest.mark.slow_on("mindspore", fault="load")
def test_a_failure_of_lite_leaves_no_file(export, monkeypatch, fault, message):
    monkeypatch.setenv("LITE_FAULT", fault)
    assert message in export(code=1).err
    assert not list(Path("out").iterdir())


@pytest.mark.parametrize("missing", ["export.lite.converter", "runtime.lite_python"])
def test_a_missing_part_of_lite_says_where_to_get_it(export, missing):
    error = export(f"{missing}=nowhere", code=2).err
    assert "mindspore.cn/lite" in error
    assert f"set {missing}" in error
