"""A small run on real photos, shared by the tests of export and of inference."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from unitrain.cli import main

CLASSES = ["daisy", "dandelion", "roses", "sunflowers", "tulips"]
HEIGHT, WIDTH = 32, 48


@pytest.fixture(scope="session")
def photos(test_data):
    return test_data / "flower_photos"


def train_on_photos(photos, backend_name, root):
    """Return a run on images that are not square. Each backend trains it once for the session."""
    run = root / f"花 (1),a=b {backend_name}"
    if not run.exists():
        data = "data=folder", f"data.root={photos}", f"data.size={HEIGHT}", f"data.width={WIDTH}"
        recipe = "data.limit=160", "data.batch_size=16", "train.epochs=3", "train.ema=0.9"
        recipe += ("data.crop_fraction=1",)
        assert main([f"backend={backend_name}", *data, *recipe, f"out={run}"]) == 0
    return run


@pytest.fixture
def run(photos, backend_name, tmp_path_factory, capsys):
    run = train_on_photos(photos, backend_name, tmp_path_factory.getbasetemp())
    capsys.readouterr()
    return run


# For tests in which it does not matter who trained the run.
on_one_backend = pytest.mark.parametrize("backend_name", ["paddle"], indirect=True)


def pixels(file):
    """An image of the model's size, as (1, 3, height, width) from 0 to 255."""
    image = Image.open(file).convert("RGB").resize((WIDTH, HEIGHT))
    return np.asarray(image, np.float32).transpose(2, 0, 1)[None]


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def read_json(path):
    return json.loads(Path(path).read_text())
