import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from tests.data.helpers import contents, load
from unitrain.data import Preprocessing, decode_image
from unitrain.data.images.decode import opencv
from unitrain.errors import DataError

ORANGE = (255, 128, 0)


def palette_image():
    image = Image.new("P", (6, 4), 1)
    image.putpalette([0, 0, 0, *ORANGE])
    return image


@pytest.mark.parametrize(
    ("image", "format", "options", "expected"),
    [
        (Image.new("RGB", (6, 4), ORANGE), "PNG", {}, ORANGE),
        (Image.new("RGB", (6, 4), ORANGE), "WEBP", {"lossless": True}, ORANGE),
        (Image.new("RGB", (6, 4), ORANGE), "BMP", {}, ORANGE),
        (Image.new("RGB", (6, 4), ORANGE), "TIFF", {}, ORANGE),
        (Image.new("CMYK", (6, 4), (0, 127, 255, 0)), "JPEG", {"quality": 100}, ORANGE),
        (Image.new("L", (6, 4), 77), "JPEG", {"quality": 100}, 77),
        (Image.new("1", (6, 4), 1), "PNG", {}, 255),
        (palette_image(), "GIF", {}, ORANGE),
        (palette_image(), "PNG", {"transparency": 1}, (255, 255, 255)),
        (Image.new("RGBA", (6, 4), (*ORANGE, 255)), "PNG", {}, ORANGE),
        (Image.new("RGBA", (6, 4), (0, 0, 255, 51)), "PNG", {}, (204, 204, 255)),
        (Image.new("LA", (6, 4), (0, 51)), "PNG", {}, 204),
        (Image.fromarray(np.full((4, 6), 100 * 257, np.uint16)), "PNG", {}, 100),
        (Image.fromarray(np.full((4, 6), 100 * 257, np.uint16)), "TIFF", {}, 100),
    ],
)
def test_every_kind_of_image_decodes_to_its_colour(tmp_path, image, format, options, expected):
    path = tmp_path / "照片 1.JPEG"
    image.save(path, format, **options)
    np.testing.assert_array_equal(
        decode_image(path), np.full((4, 6, *np.shape(expected)), expected)
    )


@pytest.mark.parametrize(("orientation", "quarter_turns"), [(1, 0), (3, 2), (6, -1), (8, 1)])
def test_exif_rotation_is_applied(tmp_path, orientation, quarter_turns):
    stored = np.random.default_rng(0).integers(256, size=(4, 6, 3), dtype=np.uint8)
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(stored).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(decode_image(tmp_path / "a.png"), np.rot90(stored, quarter_turns))


def test_damaged_exif_does_not_lose_the_picture(tmp_path):
    Image.new("L", (6, 4), 77).save(tmp_path / "a.png", exif=b"Exif\0\0garbage!")
    assert decode_image(tmp_path / "a.png").getpixel((0, 0)) == 77


def test_a_truncated_file_is_refused_and_not_filled_with_grey(tmp_path):
    path = tmp_path / "a.jpg"
    noise = np.random.default_rng(0).integers(256, size=(64, 64), dtype=np.uint8)
    Image.fromarray(noise).save(path)
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(DataError, match=r"a\.jpg cannot be read: .*truncated"):
        decode_image(path)


@pytest.mark.parametrize("side", [12_500, 100_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    path = tmp_path / "a.png"
    Image.new("L", (1, 1)).save(path)
    png = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    path.write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
    with pytest.raises(DataError, match="limit of 150,000,000 pixels"):
        decode_image(path)


def test_postscript_is_not_handed_to_an_interpreter(tmp_path):
    Image.new("RGB", (4, 4)).save(tmp_path / "a.jpg", "EPS")
    with pytest.raises(DataError, match="not an image in a known format"):
        decode_image(tmp_path / "a.jpg")


def test_a_broken_link_is_called_one(tmp_path):
    (tmp_path / "a.jpg").symlink_to("gone.jpg")
    with pytest.raises(DataError, match="broken link"):
        decode_image(tmp_path / "a.jpg")


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_a_jpeg_that_lacks_only_its_end_marker_is_whole(tmp_path, mode):
    noise = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    Image.fromarray(noise).convert(mode).save(whole := tmp_path / "a.jpg")
    (cut := tmp_path / "b.jpg").write_bytes(whole.read_bytes()[:-2])
    np.testing.assert_array_equal(decode_image(cut), decode_image(whole))
    cut.write_bytes(whole.read_bytes()[:-40])
    with pytest.raises(DataError, match="truncated"):
        decode_image(cut)


@pytest.mark.parametrize(
    ("values", "shape", "levels"),
    [
        ((40, 250), (8, 8), [40, 250]),
        ((160, 4000), (8, 8, 3), [10, 250]),
        ((30_000, 30_255), (8, 8), [0, 255]),
        ((2560, 64_000), (8, 8), [10, 250]),
    ],
)
def test_16_bit_images_keep_their_contrast_also_in_prediction(tmp_path, values, shape, levels):
    for label, value in enumerate(values):
        (tmp_path / str(label)).mkdir()
        opencv().imwrite(str(tmp_path / f"{label}/a.png"), np.full(shape, value, np.uint16))
    splits = load("folder", tmp_path, val_fraction=0)
    assert [level for level, _ in contents(splits.val)] == levels
    stored = Preprocessing.from_json(splits.preprocessing.to_json())
    assert stored == splits.preprocessing
    assert np.max(decode_image(tmp_path / "1/a.png", stored.value_range)) == levels[1]
