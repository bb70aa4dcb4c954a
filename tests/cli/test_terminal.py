import dataclasses
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from unitrain.backend import Device, registry
from unitrain.cli import main
from unitrain.cli.results import writing_lines
from unitrain.errors import BackendError, CheckpointError
from unitrain.utils.terminal import printable

LOUD = "\x1b[31m\x9b2J\rred"
CHECK = ["check-data", "data=folder", "data.root=photos", "data.size=8"]


@pytest.fixture
def photos():
    for name in ("plain", LOUD):
        Path("photos", name).mkdir(parents=True)
        for number in range(5):
            Image.fromarray(np.full((8, 8), number, np.uint8)).save(f"photos/{name}/{number}.png")
    Path("photos/plain", f"{LOUD}.png").write_text("broken")


@pytest.mark.parametrize("words", [CHECK, ["--help"], ["--version"], ["--cfg"], ["board", "stop"]])
def test_a_reader_that_has_gone_ends_a_command_quietly(photos, monkeypatch, words):
    reading, writing = os.pipe()
    os.close(reading)
    # Closing flushes, as Python does at its exit.
    with os.fdopen(writing, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        assert main(words) == 141


def test_results_on_a_full_disk_are_an_error_with_a_remedy(cli, monkeypatch):
    with Path("/dev/full").open("w") as full, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", full)
        assert "No space left" in cli("--version", code=2).err
    Path("old.jsonl").write_text("kept")
    Path("old.jsonl.partial").symlink_to("/dev/full")
    with (
        pytest.raises(CheckpointError, match="Free some space"),
        writing_lines(Path("old.jsonl")) as write,
    ):
        write("{}")
    assert Path("old.jsonl").read_text() == "kept"


@pytest.mark.parametrize("words", [CHECK, [*CHECK, f"data.root={LOUD}"]])
def test_control_characters_are_spelt_out(cli, photos, words):
    result = cli(*words, code=2)
    shown = result.out + result.err
    assert "\\u001b[31m" in shown
    assert not set(shown) & set("\x1b\x9b\r")


def test_json_that_is_printed_keeps_its_value():
    assert json.loads(printable(json.dumps(f"{LOUD}花", ensure_ascii=False))) == f"{LOUD}花"


def test_ctrl_c_during_the_imports_ends_quietly():
    script = """
import runpy, signal, sys
def press(event, arguments):
    if event == "import" and arguments[0] == "numpy":
        signal.raise_signal(signal.SIGINT)
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(press)
runpy.run_module("unitrain", run_name="__main__")
"""
    done = subprocess.run([sys.executable, "-c", script, "--help"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (130, "")


def test_a_folder_with_a_frameworks_name_is_no_framework(monkeypatch):
    known = registry.providers()
    absent = dataclasses.replace(known["mindspore"], framework="no_framework")
    monkeypatch.setattr(registry, "providers", lambda: {**known, "mindspore": absent})
    Path("no_framework").mkdir()
    monkeypatch.syspath_prepend(Path.cwd())
    assert registry.choose_backend(None, Device.parse("cpu")) == "paddle"
    with pytest.raises(BackendError, match="not installed"):
        registry.choose_backend("mindspore", Device.parse("cpu"))
