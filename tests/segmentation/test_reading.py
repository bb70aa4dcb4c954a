"""Masks as tools and people save them."""

import logging
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageFilter

from tests.segmentation.scenes import (
    COLOURS,
    GREYS,
    labels,
    picture,
    save,
    with_palette,
    write_split,
)
from unitrain.data import DataConfig, check_data, load_data
from unitrain.data.images.preprocessing import Preprocessing
from unitrain.errors import ConfigError, DataError

TRUTHS = [labels(seed) for seed in range(3)]
BINARY = [(truth > 0).astype(np.uint8) for truth in TRUTHS]


def load(known=None, **settings):
    return load_data(DataConfig("masks", root="set", **settings), seed=0, **(known or {}))


def write(encode, truths=TRUTHS):
    write_split("set", "train", truths[:2], encode)
    write_split("set", "val", truths[2:], encode)


def read(splits):
    parts = splits.train, splits.val
    return [part.images.read_labels(row) for part in parts for row in part.examples.rows]


def names(dataset):
    return [
        Path(dataset.images.name(row)).relative_to("set").as_posix()
        for row in dataset.examples.rows
    ]


def opaque(pixels):
    return np.dstack([pixels, np.full(pixels.shape[:2], 255, np.uint8)])


def own_palette(found):
    """As an optimiser writes it: the order of the colours differs from file to file."""
    order = np.roll(np.arange(3, dtype=np.uint8), int(np.argmax(found == 1)) % 5)
    return with_palette(order[found], COLOURS[np.argsort(order)])


OF_COLOURS = ("0", "#008000", "#800000")
CODINGS = {
    "indices": (lambda x: x, TRUTHS, ("0", "1", "2")),
    "indices from 1": (lambda x: x + 1, TRUTHS, ("1", "2", "3")),
    "indices in RGB": (lambda x: np.dstack([x] * 3), TRUTHS, ("0", "1", "2")),
    "indices in red": (lambda x: np.dstack([x, 0 * x, 0 * x]), TRUTHS, ("0", "#010000", "#020000")),
    "palette": (with_palette, TRUTHS, ("0", "1", "2")),
    "a palette for each file": (own_palette, TRUTHS, OF_COLOURS),
    "grey levels": (lambda x: GREYS[x], TRUTHS, ("0", "127", "255")),
    "grey levels in a palette": (
        lambda x: with_palette(GREYS[x], np.arange(256, dtype=np.uint8).repeat(3)),
        TRUTHS,
        ("0", "127", "255"),
    ),
    "close grey levels": (lambda x: x + 100, TRUTHS, ("100", "101", "102")),
    "grey with alpha": (lambda x: opaque(GREYS[x]), TRUTHS, ("0", "127", "255")),
    "colours": (lambda x: COLOURS[x], TRUTHS, OF_COLOURS),
    "on a transparent white": (
        lambda x: np.where(x[..., None], opaque(COLOURS[x]), np.uint8([255, 255, 255, 0])),
        TRUTHS,
        OF_COLOURS,
    ),
    "16 bits": (lambda x: np.uint16([0, 300, 7100])[x], TRUTHS, ("0", "300", "7100")),
    "16-bit indices": (lambda x: x.astype(np.uint16), TRUTHS, ("0", "1", "2")),
    "0 and 255": (lambda x: 255 * x, BINARY, ("0", "255")),
    "1 bit": (lambda x: x > 0, BINARY, ("0", "255")),
    "alpha alone": (lambda x: np.dstack([0 * x] * 3 + [255 * x]), BINARY, ("0", "255")),
}


@pytest.mark.parametrize("name", CODINGS)
def test_every_coding_gives_the_labels_and_can_be_written_back(name):
    encode, truths, classes = CODINGS[name]
    write(encode, truths)
    splits = load()
    assert splits.classes == classes
    np.testing.assert_array_equal(read(splits), truths)
    coding = splits.train.images.coding
    write(coding.encode, truths)
    np.testing.assert_array_equal(read(load({"classes": classes, "mask_coding": coding})), truths)


def outlined(found):
    return np.where(np.arange(found.shape[1]) % 20 < 2, np.uint8(255), found)


@pytest.mark.parametrize("encode", [outlined, lambda x: with_palette(outlined(x))])
def test_255_among_indices_is_ignored_aloud_unless_a_setting_says_otherwise(encode, caplog):
    write(encode)
    marked = np.array([outlined(truth) for truth in TRUTHS], int)
    np.testing.assert_array_equal(read(load()), np.where(marked == 255, -1, marked))
    assert "Pixels of value 255 (11% of all pixels) are ignored" in caplog.text
    assert load(mask_ignore=()).classes == ("0", "1", "2", "255")
    assert load(mask_ignore=(0, 255)).classes == ("1", "2")


def test_a_grey_level_can_be_ignored():
    write(GREYS.__getitem__)
    splits = load(mask_ignore=(127,), mask_names=("ground", "thing"))
    assert splits.classes == ("ground", "thing")
    np.testing.assert_array_equal(read(splits), np.array([0, -1, 1])[TRUTHS])


def test_masks_of_0_and_1_beside_masks_of_0_and_255_need_a_setting():
    write(lambda x: x, BINARY)
    save("set/masks/train/1.png", 255 * BINARY[1])
    with pytest.raises(DataError, match=r"data.mask_values=\[0,1,255\]"):
        load()
    splits = load(mask_values=(0, 1, 255), mask_names=("ground", "thing", "thing"))
    np.testing.assert_array_equal(read(splits), BINARY)


def test_stray_grey_levels_go_to_the_nearest_class_and_are_named(caplog):
    write(GREYS.__getitem__)
    flawed = np.uint8([0, 128, 255])[TRUTHS[2]]
    flawed[tuple(np.argwhere(flawed == 255)[0])] = 233
    save("set/masks/val/0.png", flawed)
    np.testing.assert_array_equal(read(load()), TRUTHS)
    assert "1 mask(s) (masks/val/0.png) have the stray values 128, 233" in caplog.text


def test_a_stray_index_is_ignored_and_a_rare_one_is_a_class(caplog):
    write(lambda x: x)
    flawed = TRUTHS[0].copy()
    flawed[0, :2] = 3, 200
    save("set/masks/train/0.png", flawed)
    splits = load()
    assert splits.classes == ("0", "1", "2", "3")
    assert read(splits)[0][0, :2].tolist() == [3, -1]
    assert "stray values 200" in caplog.text


@pytest.mark.parametrize("flaw", ["JPEG", "once a JPEG", "blurred"])
def test_soft_edges_make_no_classes(flaw, caplog):
    write(lambda x: 255 * x, BINARY)
    for file in Path("set/masks").rglob("*.png"):
        image = Image.open(file).copy()
        if flaw == "blurred":
            image.filter(ImageFilter.GaussianBlur(0.6)).save(file)
        else:
            image.save(file, "JPEG", quality=80)
            if flaw != "JPEG":
                Image.open(file).copy().save(file)
    splits = load()
    assert splits.classes == ("0", "255")
    np.testing.assert_array_equal(read(splits), BINARY)
    assert "stray values" in caplog.text
    assert ("are JPEGs" in caplog.text) == (flaw == "JPEG")


@pytest.mark.parametrize(
    ("encode", "said"),
    [(lambda x: x, "JPEG blurs indices"), (COLOURS.__getitem__, "JPEG in colour")],
)
def test_jpeg_masks_that_cannot_be_restored_are_refused(encode, said):
    write(encode)
    for file in Path("set/masks").rglob("*.png"):
        Image.open(file).copy().save(file, "JPEG")
    for names in (None, ("a", "b", "c")):
        with pytest.raises(DataError, match=said):
            load(mask_names=names)


def test_an_area_of_a_value_that_is_not_listed_is_refused():
    write(GREYS.__getitem__)
    with pytest.raises(DataError, match=r"masks/train/0.png, have areas of value 127"):
        load(mask_values=(0, 255))
    with pytest.raises(ConfigError, match="'red' is neither a number"):
        load(mask_values=(0, "red"))


NAMED = ("background", "猫", "big dog")
LEGENDS = {
    "labelmap.txt": "# label:color_rgb:parts:actions\n"
    "background:0,0,0::\n猫:0,128,0::\nbig dog:128,0,0::",
    "class_dict.csv": "name,r,g,b\nbackground,0,0,0\n猫, 0, 128, 0\nbig dog,128,0,0\n",
    "label_colors.txt": "0 0 0\tbackground\n0 128 0\t猫\n128 0 0\tbig dog\n",
    "class_names.txt": "__ignore__\nbackground\n猫\nbig dog\n",
    "class_name.txt": "background\n猫\nbig dog\n",
}


@pytest.mark.parametrize("encode", [lambda x: x, with_palette, COLOURS.__getitem__])
@pytest.mark.parametrize("file", LEGENDS)
def test_a_tools_file_names_the_classes(file, encode):
    write(encode)
    Path("set", file).write_text(LEGENDS[file], "utf-8")
    splits = load()
    assert (splits.classes, splits.inventory.left_out) == (NAMED, ())
    np.testing.assert_array_equal(read(splits), TRUTHS)


def test_a_spreadsheets_total_is_no_class():
    write(COLOURS.__getitem__)
    Path("set/class_dict.csv").write_text(LEGENDS["class_dict.csv"] + "Total,128,128,0", "utf-8")
    with pytest.raises(DataError, match="its last row, Total"):
        load()


def test_a_legends_colours_come_before_a_palettes_indices():
    write(lambda x: with_palette(2 - x, COLOURS[::-1]))
    Path("set/labelmap.txt").write_text(LEGENDS["labelmap.txt"], "utf-8")
    np.testing.assert_array_equal(read(load()), TRUTHS)


ROBOFLOW = "Pixel Value, Class\n0, background\n1, 猫\n2, big dog\n"
VOC = "ImageSets/Segmentation"
# The paths of an image and of its mask, and other files.
LAYOUTS = {
    "split inside": ("images/{split}/{n}.png", "masks/{split}/{n}.png", {}),
    "split outside": ("{split}/images/{n}.jpg", "{split}/labels/{n}.png", {}),
    "ADE20K": ("images/{long}/{n}.jpg", "annotations/{long}/{n}.png", {}),
    "MMSegmentation": ("img_dir/{split}/{n}.jpg", "ann_dir/{split}/{n}.png", {}),
    "Carvana": ("{split}/{n}.jpg", "{split}_masks/{n}_mask.gif", {}),
    "SegNet's CamVid": ("{split}/{n}.png", "{split}annot/{n}.png", {}),
    "CamVid": ("{split}/f{n}.png", "{split}_labels/f{n}_L.png", {}),
    "prefixes": ("{split}/Images/img_{n}.tif", "{split}/Masks/mask_{n}.tif", {}),
    "whole names": ("images/{split}/{n}.jpg", "masks/{split}/{n}.jpg.png", {}),
    "flat masks": ("images/{split}/{split}{n}.png", "masks/{split}{n}.png", {}),
    "x and y": ("x_{split}/{n}.png", "y_{split}/{n}.png", {}),
    "img and lab": ("{split}_img/{n}.png", "{split}_lab/{n}.png", {}),
    "IDRiD": ("images/a. {long} set/{n}.png", "masks/a. {long} set/{n}.png", {}),
    "only validation has a list": (
        "images/{split}{n}.png",
        "masks/{split}{n}.png",
        {"valid.txt": "val0.png"},
    ),
    "masks first": (
        "images/{split}{n}.png",
        "masks/{split}{n}.png",
        {
            "train.txt": "masks/train0.png images/train0.png\nmasks/train1.png images/train1.png",
            "val.txt": "masks/val0.png images/val0.png",
        },
    ),
    "Cityscapes": (
        "leftImg8bit/{split}/ulm/ulm_{n}_leftImg8bit.png",
        "gtFine/{split}/ulm/ulm_{n}_gtFine_labelIds.png",
        {},
    ),
    "Roboflow": (
        "{split}/face_mask{n}_jpg.rf.9a1.jpg",
        "{split}/face_mask{n}_jpg.rf.9a1_mask.png",
        {"train/_classes.csv": ROBOFLOW, "val/_classes.csv": ROBOFLOW},
    ),
    "VOC": (
        "JPEGImages/{split}{n}.jpg",
        "SegmentationClass/{split}{n}.png",
        {f"{VOC}/train.txt": "train0\ntrain1\n", f"{VOC}/val.txt": "val0\n"},
    ),
    "PaddleSeg": (
        "a/{split} {n}.jpg",
        "b/{n}{split}.png",
        {
            "train.txt": "a/train 0.jpg b/0train.png\r\na\\train 1.jpg\tb\\1train.png\r\n",
            "val.txt": "/home/someone/set/a/val 0.jpg /home/someone/set/b/0val.png",
        },
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_layout_gives_its_pairs_and_splits(name):
    image, mask, others = LAYOUTS[name]
    places = [("train", "training", 0), ("train", "training", 1), ("val", "validation", 0)]
    for truth, (split, long, n) in zip(TRUTHS, places, strict=True):
        for pattern, content in ((image, picture(truth)), (mask, with_palette(truth))):
            save(Path("set", pattern.format(split=split, long=long, n=n)), content, optimize=False)
    for file, text in others.items():
        Path("set", file).parent.mkdir(parents=True, exist_ok=True)
        Path("set", file).write_text(text, "utf-8")
    splits = load()
    assert (len(splits.train.examples), splits.inventory.left_out) == (2, ())
    np.testing.assert_array_equal(read(splits), TRUTHS)
    assert splits.classes == (NAMED if name == "Roboflow" else ("0", "1", "2"))


def test_without_splits_whole_images_are_held_out():
    write_split("set", "", [labels(seed) for seed in range(5)])
    splits = load(size=16)
    assert len(names(splits.val)) == 1
    assert sorted(names(splits.train) + names(splits.val)) == [f"images/{n}.png" for n in range(5)]


def test_files_without_a_partner_and_test_images_are_counted_and_not_trained_on(caplog):
    write(GREYS.__getitem__)
    write_split("set", "test", TRUTHS[:1])
    save("set/images/train/alone.png", picture(TRUTHS[0]))
    save("set/masks/val/alone.png", GREYS[TRUTHS[0]])
    with caplog.at_level(logging.INFO):
        splits = load()
    assert names(splits.train) == ["images/train/0.png", "images/train/1.png"]
    assert "(images/train/alone.png): no mask has such a name" in caplog.text
    assert "(masks/val/alone.png): no image has such a mask's name" in caplog.text
    assert names(load(val="images/test").val) == ["images/test/0.png"]
    reasons = {each.reason: each.counts["image"] for each in splits.inventory.left_out}
    assert [count for reason, count in reasons.items() if "test split" in reason] == [2]


def write_pairs(image, mask, truths=TRUTHS):
    for n, truth in enumerate(truths):
        save(Path("set", image.format(n)), picture(truth))
        save(Path("set", mask.format(n)), truth)


def test_an_image_never_gets_the_mask_of_another_folder():
    for patient in "ab":
        write_split("set", patient, TRUTHS)
    Path("set/masks/a/2.png").unlink()
    Path("set/images/b/2.png").unlink()
    expected = [f"images/{patient}/{n}.png" for patient in "ab" for n in range(2)]
    assert names(load(val_fraction=0).train) == expected


@pytest.mark.parametrize(
    ("image", "mask", "pattern"),
    [
        ("imagesTr/case_{}_0000.png", "labelsTr/case_{}.png", None),
        ("images/2{}_training.tif", "1st_manual/2{}_manual1.png", "1st_manual/*"),
        ("a{}.png", "a{}_1stHO.png", "*_1stHO.png"),
    ],
)
def test_a_suffix_that_all_files_share_is_dropped(image, mask, pattern):
    write_pairs(image, mask)
    np.testing.assert_array_equal(read(load(mask_pattern=pattern, val_fraction=0))[:3], TRUTHS)


def test_names_that_do_not_fit_are_shown_side_by_side():
    write_pairs("images/a{}.png", "masks/b{}.png")
    with pytest.raises(DataError, match=r"images/a0.png, fit none of its 3 .* masks/b0.png"):
        load()


def test_nnu_nets_test_images_are_not_trained_on():
    write_pairs("imagesTr/a{}.png", "labelsTr/a{}.png", TRUTHS[:2])
    write_pairs("imagesTs/b{}.png", "labelsTs/b{}.png", TRUTHS[2:])
    assert names(load().val) == ["imagesTs/b0.png"]


def test_a_folder_named_for_training_loses_the_images_that_validation_lists():
    write_split("set", "", TRUTHS)
    Path("set/valid.txt").write_text("1.png")
    assert names(load(train="images", val="valid.txt").train) == ["images/0.png", "images/2.png"]


def test_the_masks_folder_is_named_and_so_is_another_that_fits(caplog):
    write_pairs("images/{}_h.png", "mask/{}_h_mask.png")
    write_pairs("images/{}_h.png", "manual1/{}_h.png")
    assert load(val_fraction=0).inventory.sources["train"] == "set (masks: mask)"
    assert "data.mask_pattern='manual1/*'" in caplog.text


def test_vocs_other_folders_and_unlabelled_test_images_are_expected():
    write_pairs("JPEGImages/{}.png", "SegmentationClass/{}.png")
    for name in ("SegmentationObject/0.png", "test/9.png"):
        save(f"set/{name}", TRUTHS[0])
    Path("set/Annotations").mkdir()
    Path("set/Annotations/0.xml").touch()
    assert [each.expected for each in load(val_fraction=0).inventory.left_out] == [True] * 3


def test_a_model_that_ignores_255_refuses_masks_whose_objects_are_255():
    write(outlined, BINARY)
    known = {"classes": ("0", "1"), "mask_coding": load().train.images.coding}
    write(lambda x: 255 * x, BINARY)
    with pytest.raises(DataError, match="only 0 and 255, and the model ignores 255"):
        load(known)
    np.testing.assert_array_equal(read(load(known, mask_values=(0, 255))), BINARY)
    assert np.max(read(load(known, mask_ignore=(255,)))) == 0


def test_one_patch_of_an_index_does_not_get_255_ignored():
    masks = [255 * BINARY[n % 3] for n in range(5)]
    masks[3][:6, :6] = 1
    write_split("set", "", [0 * mask for mask in masks])
    for n, mask in enumerate(masks):
        save(f"set/masks/{n}.png", mask)
    with pytest.raises(DataError, match=r"such as masks/3.png, have 1 "):
        load()
    assert load(mask_ignore=(1,)).classes == ("0", "255")
    assert load(mask_ignore=(255,)).classes == ("0", "1")


@pytest.mark.parametrize(
    ("encode", "settings", "said"),
    [
        (outlined, {"mask_ignore": (0,)}, "255 (11% of all pixels) is a class"),
        (COLOURS.__getitem__, {"mask_names": ("a", "b", "c")}, "0, #008000, #800000 in that order"),
    ],
)
def test_a_doubtful_reading_of_values_gets_a_warning(encode, settings, said):
    write(encode)
    assert [said in note for note in load(**settings).inventory.notes] == [True]


def test_blurred_indices_get_a_warning(caplog):
    mask = np.zeros((200, 200), np.uint8)
    mask[:, 100:] = 4
    mask[:, 97:100] = 1, 2, 3
    save("set/images/0.png", 0 * mask)
    save("set/masks/0.png", mask)
    load(val_fraction=0)
    assert "The classes 1, 2, 3 fill no area" in caplog.text


def test_letterbox_drops_the_crop_fraction_of_a_classifiers_weights():
    write(GREYS.__getitem__)
    of_weights = Preprocessing((32, 32), 3, (0.5,) * 3, (0.5,) * 3, crop_fraction=0.95)
    used = load({"preprocessing": of_weights}, resize="letterbox").preprocessing
    assert (used.resize, used.crop_fraction) == ("letterbox", 1)


def test_several_masks_for_an_image_need_a_pattern():
    for split, truth in zip(("train", "val"), TRUTHS, strict=False):
        save(f"set/images/{split}/a.png", picture(truth))
        save(f"set/gtFine/{split}/a_labelIds.png", truth)
        save(f"set/gtFine/{split}/a_color.png", COLOURS[truth])
    with pytest.raises(DataError, match="mask_pattern="):
        load()
    assert load(mask_pattern="*_labelIds.png").classes == ("0", "1", "2")


def test_a_mask_of_another_size_stops_the_run_or_is_left_out_by_name(caplog):
    write(GREYS.__getitem__)
    save("set/masks/train/1.png", GREYS[TRUTHS[1]][:20])
    with pytest.raises(DataError, match=r"masks/train/1.png is 56x20, and .*1.png is 56x40"):
        load()
    assert names(load(on_error="skip").train) == ["images/train/0.png"]
    assert "masks/train/1.png is 56x20" in caplog.text


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF"])
def test_a_mask_must_fit_its_image_as_a_viewer_shows_it(kind, caplog):
    write(GREYS.__getitem__)
    exif = Image.Exif()
    exif[0x0112] = 6
    save("set/images/val/0.png", np.rot90(picture(TRUTHS[2])), format=kind, exif=exif)
    sample = load().val[0]
    np.testing.assert_array_equal(sample["mask"][:40, :56], TRUTHS[2])
    assert "(masks/val/0.png) belong to images that EXIF turns" in caplog.text
    save("set/masks/val/0.png", np.rot90(GREYS[TRUTHS[2]]))
    with pytest.raises(DataError, match="EXIF turns such images, and not their masks"):
        load()


def test_a_models_coding_holds_on_data_that_lacks_a_class_or_has_other_values():
    write(with_palette)
    known = {"classes": ("0", "1", "2"), "mask_coding": load().train.images.coding}
    without_1 = [np.where(truth == 1, 0, truth) for truth in TRUTHS]
    for encode in (lambda x: x, with_palette, COLOURS.__getitem__, own_palette):
        write(encode, without_1)
        np.testing.assert_array_equal(read(load(known)), without_1)
    write(GREYS.__getitem__)
    with pytest.raises(DataError, match="have areas of value 127"):
        load(known)
    np.testing.assert_array_equal(read(load(known, mask_values=(0, 127, 255))), TRUTHS)


def test_check_data_gives_shares_a_picture_and_every_problem():
    write(GREYS.__getitem__)
    write_split("set", "train2", [labels(5), labels(6)])
    Path("set/masks/train2/0.png").write_bytes(b"no image")
    save("set/masks/train2/1.png", GREYS[TRUTHS[1]][:20])
    config = DataConfig("masks", root="set", train=("images/train", "images/train2"))
    report = check_data(config, seed=0, picture=Path("batch.png"))
    assert len(report.problems) == 2
    assert f"{np.mean(TRUTHS[2] == 1):.2%}  127" in report.render()
    assert Image.open("batch.png").mode == "RGB"


def test_the_axons_load_with_their_flaws(test_data):
    splits = load_data(DataConfig("masks", root=test_data / "axons"), seed=0)
    assert splits.classes == ("0", "127", "255")
    assert splits.val.class_pixels().tolist() == [650122, 827138, 602436]
