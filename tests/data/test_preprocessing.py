import json

import numpy as np
import pytest
from PIL import Image

from tests.data.helpers import write_images
from unitrain.data import AugmentConfig, DataConfig, Preprocessing, load_data
from unitrain.errors import ConfigError

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
WEIGHTS = Preprocessing((224, 224), 3, MEAN, STD, "bicubic", crop_fraction=0.95)


def noise(width, height):
    return Image.fromarray(
        np.random.default_rng(0).integers(256, size=(height, width, 3), dtype="u1")
    )


def normalised(image):
    return ((np.asarray(image) / 255 - MEAN) / STD).transpose(2, 0, 1)


@pytest.mark.parametrize(
    ("size", "resized", "corner"),
    [((500, 375), (313, 235), (44, 6)), ((90, 200), (235, 522), (6, 149))],
)
def test_evaluation_resizes_the_short_side_and_crops_the_centre(size, resized, corner):
    image, (left, top) = noise(*size), corner
    two_steps = image.resize(resized, Image.BICUBIC).crop((left, top, left + 224, top + 224))
    result = WEIGHTS(image)
    assert (result.dtype, result.shape) == (np.float32, WEIGHTS.input_shape)
    differences_in_levels = np.abs(result - normalised(two_steps)) * min(STD) * 255
    assert differences_in_levels.max() < 2.01
    assert differences_in_levels.mean() < 0.01


def test_squash_resizes_the_whole_image():
    squash, image = Preprocessing((20, 30), 3, MEAN, STD, resize="squash"), noise(64, 100)
    expected = normalised(image.resize((30, 20), Image.BILINEAR))
    np.testing.assert_allclose(squash(image), expected, atol=1e-6)


def test_a_very_thin_image_is_not_blown_up_whole():
    result = WEIGHTS(Image.new("L", (1, 2_000_000), 51))
    np.testing.assert_allclose(result[:, 0, 0], (0.2 - np.array(MEAN)) / STD, atol=1e-6)


def test_colour_becomes_luma_for_a_grey_input():
    grey = Preprocessing((2, 2), 1, (0.0,), (1.0,))
    assert grey(Image.new("RGB", (2, 2), (255, 0, 0))) == pytest.approx(0.299, abs=0.002)


def test_it_survives_json():
    assert Preprocessing.from_json(json.loads(json.dumps(WEIGHTS.to_json()))) == WEIGHTS


def test_small_images_keep_their_size_and_get_their_own_statistics(tmp_path):
    write_images(tmp_path, {"train/a/1.png": 51, "train/b/1.png": 153, "val/a/1.png": 255})
    chosen = load_data(DataConfig(name="folder", root=tmp_path), seed=0).preprocessing
    assert chosen == Preprocessing((8, 8), 3, (0.4,) * 3, (0.2,) * 3)


def test_photos_get_the_usual_imagenet_settings(flower_photos):
    config = DataConfig("folder", flower_photos, augment=AugmentConfig(crop="random_resized"))
    chosen = load_data(config, seed=0).preprocessing
    assert chosen == Preprocessing((224, 224), 3, MEAN, STD, crop_fraction=0.875)


def test_the_config_comes_before_the_weights_and_they_before_the_data():
    splits = load_data(DataConfig(size=32, width=48, std=(0.5,)), seed=0, preprocessing=WEIGHTS)
    assert splits.preprocessing == Preprocessing((32, 48), 3, MEAN, (0.5,) * 3, "bicubic", 0.95)
    assert splits.val[0]["image"].shape == (3, 32, 48)


def test_a_mean_for_the_wrong_number_of_channels_is_refused():
    with pytest.raises(ConfigError, match=r"(?s)1 channel.*data\.mean"):
        load_data(DataConfig(mean=MEAN), seed=0)
