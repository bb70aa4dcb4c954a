import json

import numpy as np
import pytest
import transformers
from PIL import Image

from unitrain.data import Preprocessing
from unitrain.errors import CheckpointError
from unitrain.models.formats.image_processor import processor_config
from unitrain.models.formats.model_configs import describe

STATISTICS = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.25, 0.3]}


def save(folder, model_type, settings):
    (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))


def assert_same_pixels(ours, folder):
    """On noise, a crop that is off by one pixel shows."""
    theirs = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
    for size in ((50, 61), (50, 62), (50, 63), (50, 64), (120, 50)):
        pixels = np.random.default_rng(0).integers(256, size=(*size, 3), dtype=np.uint8)
        image = Image.fromarray(pixels)
        difference = ours(image) - theirs(image)["pixel_values"][0]
        assert np.abs(difference * np.reshape(ours.std, (3, 1, 1))).max() < 0.01 / 255


@pytest.mark.parametrize(
    ("model_type", "kind", "settings"),
    [
        ("resnet", "ConvNext", {"size": 32, "crop_pct": 0.875}),
        ("resnet", "ConvNext", {"size": {"shortest_edge": 384}}),
        ("dinov2", "Bit", {"size": {"shortest_edge": 47}, "crop_size": 28}),
        ("deit", "DeiT", {"size": 39, "crop_size": 32}),
        ("levit", "Levit", {"size": 28, "crop_size": 28}),
        ("poolformer", "PoolFormer", {"size": 36, "crop_size": 36}),
        ("efficientnet", "EfficientNet", {"size": 32, "rescale_offset": True}),
    ],
)
def test_our_preprocessing_is_the_processors(tmp_path, caplog, model_type, kind, settings):
    save(
        tmp_path,
        model_type,
        {"image_processor_type": f"{kind}ImageProcessor"} | settings | STATISTICS,
    )
    assert_same_pixels(describe(tmp_path, "source").preprocessing, tmp_path)
    assert not caplog.text


def test_a_processor_that_does_more_gets_a_warning(tmp_path, caplog):
    save(tmp_path, "mobilevit", {"image_processor_type": "MobileViTImageProcessor", "size": 288})
    describe(tmp_path, "source")
    assert "does more than resize, crop and normalise" in caplog.text


@pytest.mark.parametrize(("size", "resize"), [((32, 32), "crop"), ((24, 40), "squash")])
def test_a_written_processor_gives_the_runs_pixels(tmp_path, size, resize):
    ours = Preprocessing(size, 3, (0.1, 0.2, 0.3), (0.4, 0.5, 0.6), "bicubic", 0.9, resize, True)
    save(tmp_path, "resnet", processor_config(ours))
    assert_same_pixels(ours, tmp_path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"size": 8,\n}', "not valid JSON at line"),
        ('{"name": "花"}'.encode("gbk"), "not in UTF-8"),
        (b'{"size": {"shortest_edge": "8"}}', "size takes whole numbers"),
        (b'{"image_mean": [NaN, 0, 0]}', r"image_mean takes finite numbers, not \[NaN"),
        (b'{"resample": 5}', "resample is 5"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, content, message):
    (tmp_path / "preprocessor_config.json").write_bytes(content)
    with pytest.raises(CheckpointError, match=rf"preprocessor_config\.json is not .*{message}"):
        describe(tmp_path, "source")
