import numpy as np
import pytest

from tests.data.helpers import load, pixels_of
from unitrain.errors import DataError

PLANES = np.random.default_rng(0).integers(256, size=(4, 3, 5, 7), dtype=np.uint8)
LABELS = np.array([2, 0, 1, 1])


def assert_holds(dataset, planes):
    np.testing.assert_array_equal([pixels_of(dataset[i]) for i in range(len(dataset))], planes)
    assert [dataset[i]["label"] for i in range(len(dataset))] == LABELS.tolist()


@pytest.mark.parametrize(
    ("images", "labels", "planes"),
    [
        (PLANES, LABELS, PLANES),
        (PLANES.transpose(0, 2, 3, 1), LABELS[:, None], PLANES),
        (PLANES / 255, np.eye(3)[LABELS], PLANES),
        (PLANES.astype(np.float32), LABELS.astype(np.float32), PLANES),
        (PLANES[:, 0], LABELS, PLANES[:, :1]),
        (PLANES[:, :1].astype(np.int64), LABELS, PLANES[:, :1]),
    ],
)
def test_usual_layouts_and_types_give_the_same_samples(tmp_path, images, labels, planes):
    np.savez(tmp_path / "d.npz", x_train=images, y_train=labels, x_test=images, y_test=labels)
    splits = load("numpy", tmp_path / "d.npz")
    assert_holds(splits.train, planes)
    assert_holds(splits.val, planes)


@pytest.mark.parametrize(
    ("images", "labels"), [("X", "y"), ("images", "labels"), ("val_images", "val_labels")]
)
def test_a_folder_of_npy_files_with_label_names(tmp_path, images, labels):
    np.save(tmp_path / images, PLANES)
    np.save(tmp_path / labels, LABELS)
    (tmp_path / "classes.txt").write_text("a\nb\nc\n")
    splits = load("numpy", tmp_path, val_fraction=1)
    assert_holds(splits.val, PLANES)
    assert splits.classes == ("a", "b", "c")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": PLANES / 128 - 1, "y": LABELS}, "x holds float64 values that are neither"),
        ({"x": PLANES * np.nan, "y": LABELS}, "x holds float64 values that are neither"),
        ({"x": PLANES.reshape(4, -1), "y": LABELS}, r"x has the shape \(4, 105\)"),
        ({"x": PLANES, "y": LABELS[:3]}, "x has 4 images, but y has 3 labels"),
        ({"x": PLANES, "y": LABELS + 0.5}, "does not hold class numbers"),
        ({"x": PLANES, "y": np.ones((4, 3))}, "does not hold class numbers"),
        ({"x": PLANES, "y": LABELS - 1}, "y, index 1: label -1"),
        ({"x": PLANES, "y": LABELS.astype(object)}, "Python objects, which are never loaded"),
        ({"x": PLANES}, "an array x, but no y"),
        ({"arr_0": PLANES}, "It has: arr_0"),
    ],
)
def test_arrays_that_would_be_misread_are_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "d.npz", **arrays)
    with pytest.raises(DataError, match=message):
        load("numpy", tmp_path)
