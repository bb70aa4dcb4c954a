"""Tables of images as Kaggle, Roboflow, Label Studio, PaddleX and spreadsheets have them."""

import numpy as np
import pytest

from tests.data.helpers import load, pixels_of, write_images
from unitrain.data import AugmentConfig, DataConfig, Loader, check_data
from unitrain.errors import DataError, UnitrainError
from unitrain.tasks import MultiLabelClassification

IN_IMAGES = {f"images/{n}.jpg": n for n in (1, 2, 3, 4)}
SEVERAL = {1: ["cat"], 2: ["cat", "dog"], 3: ["dog"], 4: []}


def table(root, files, images=IN_IMAGES, **settings):
    write_images(root, images)
    for name, text in files.items():
        (root / name).write_text(text, "utf-8")
    return load("table", root, **{"val_fraction": 0, **settings})


def read(data, split="train"):
    """The class names of each image, by its grey level."""
    dataset, found = getattr(data, split), {}
    for sample in (dataset[index] for index in range(len(dataset))):
        labels = np.flatnonzero(sample["labels"]) if "labels" in sample else None
        names = (
            data.classes[sample["label"]] if labels is None else [data.classes[x] for x in labels]
        )
        found[int(pixels_of(sample)[0, 0, 0])] = names
    return found


def rows(header, *cells):
    return "\n".join([header, *(f"{n}.jpg,{cell}" for n, cell in enumerate(cells, 1))]).strip()


@pytest.mark.parametrize(
    "text",
    [
        rows("image,labels", "cat", "cat|dog", "dog", ""),
        rows("image,label", "cat", "dog; cat", "dog", "NaN"),
        rows("image,label", "cat", '"cat, dog"', "dog", ""),
        rows("image_name,tags", "cat", "cat dog", "dog", ""),
        rows("file,labels", "['cat']", "\"['cat', 'dog']\"", "['dog']", "[]"),
        rows("image,choice", "cat", '"{""choices"": [""cat"", ""dog""]}"', "dog", ""),
        rows("filename, cat, dog", " 1, 0", " 1, 1", " 0, 1", " 0, 0"),
        rows("filename,cat,dog,note", "x,,a", "X,x,b", ",x,c", ",,d"),
        rows("filename,cat,dog", "1,-1", "1,1", "-1,1", "-1,-1"),
        rows("filename,cat,dog", "TRUE,0.0", "1.0,True", "FALSE,1", "0,0"),
        rows("image,label1,label2", "cat,", "dog,cat", "dog,", ","),
        rows("", "1,0", "1,1", "0,1", "0,0").replace("jpg,", "jpg\t"),
        rows("image,label", "0", "0 1", "1", ""),
        '[{"image": "1.jpg", "labels": ["cat"]}, {"image": "2.jpg", "labels": ["cat", "dog"]},'
        '{"image": "3.jpg", "labels": ["dog"]}, {"image": "4.jpg", "labels": []}]',
    ],
)
def test_several_labels_are_read_however_they_are_written(tmp_path, text):
    names = {} if "cat" in text else {"classes.txt": "cat\ndog"}
    data = table(tmp_path, {"train.txt" if "\t" in text else "train.csv": text, **names})
    assert read(data) == SEVERAL
    assert data.train.labels.tolist() == [[1, 0], [1, 1], [0, 1], [0, 0]]


@pytest.mark.parametrize(
    ("text", "first", "second"),
    [
        (rows("image,label", "polar bear", "sea lion"), "polar bear", "sea lion"),
        (rows("image,label", '"tench, Tinca"', "carp"), "tench, Tinca", "carp"),
        (rows("image,Multiple Diseases,Rust", "1,0", "0,1"), "Multiple Diseases", "Rust"),
        (rows("Path,Width,ClassId", "9,7", "8,6"), "7", "6"),
        (rows("", "cat", "dog"), "cat", "dog"),
        ("id,breed\n1.0,pug\n2,collie", "pug", "collie"),
        (",picture,kind\n0,images\\1.JPG,5\n1,C:\\my\\2.jpg,3.0", "5", "3"),
        ("image,label\n/data/upload/7/1.jpg,a\n./images/2.jpg,b", "a", "b"),
    ],
)
def test_one_label_each_is_plain_classification(tmp_path, text, first, second):
    data = table(tmp_path, {"labels.csv": text})
    assert read(data) == {1: first, 2: second}
    assert "Left out 2 images" in data.inventory.render()


def test_spaces_that_leave_doubt_are_settled_by_a_setting(tmp_path):
    files = {"a.csv": rows("image,label", "red apple", "green apple", "red car")}
    with pytest.raises(DataError, match="could be one class, or several"):
        table(tmp_path, files)
    assert read(table(tmp_path, files, multi_label=False))[1] == "red apple"
    assert read(table(tmp_path, files, label_separator="space"))[1] == ["apple", "red"]


def test_a_comma_in_a_name_does_not_make_several_labels(tmp_path):
    files = {"a.csv": rows("image,labels", '"Pepper, healthy"', '"Pepper, spot"', "Apple")}
    with pytest.raises(DataError, match="label_separator=comma"):
        table(tmp_path, files)
    assert read(table(tmp_path, files, multi_label=False))[1] == "Pepper, healthy"


def test_flags_named_for_a_split_are_a_class_only_where_they_can_be(tmp_path):
    text = rows("image,bus,train,Unlabeled,is_test", "1,1,0,0", "0,0,1,0", "0,1,0,1")
    data = table(tmp_path, {"a.csv": text})
    assert (read(data), read(data, "val")) == ({1: ["bus", "train"], 2: []}, {3: ["train"]})


def test_a_numbered_split_is_read_with_a_warning(tmp_path, caplog):
    data = table(tmp_path, {"a.csv": WHOLE.format("partition", 0, 0, 0, 1)})
    assert (len(data.train), read(data, "val")) == (3, {4: "a"})
    assert "Taking 0 in partition for training" in caplog.text


def test_an_image_on_several_rows_has_several_labels_only_if_asked(tmp_path):
    files = {"a.csv": "image,label\n1.jpg,cat\n2.jpg,cat\n3.jpg,dog\n2.jpg,dog\n4.jpg,"}
    with pytest.raises(DataError, match=r"line 5: .* another label in .* line 3"):
        table(tmp_path, files)
    assert read(table(tmp_path, files, multi_label=True)) == SEVERAL


@pytest.mark.parametrize(
    ("last", "doubt"), [("1|2", "Only 1 of 60 rows have several"), ("n/a", "but for 'n/a'")]
)
def test_one_odd_row_that_changes_the_problem_is_named(tmp_path, caplog, last, doubt):
    text = rows("image,label", *["1", "2"] * 29, "1", last)
    table(tmp_path, {"a.csv": text}, {f"{n}.jpg": n for n in range(1, 61)})
    assert doubt in caplog.text


KAGGLE = {"train/1.jpg": 1, "train/2.jpg": 2, "test/1.jpg": 3, "test/2.jpg": 4}
AB, BA = rows("id,label", "a", "b"), rows("id,label", "b", "a")
WHOLE = rows("image,label,{}", "a,{}", "b,{}", "b,{}", "a,{}")


@pytest.mark.parametrize(
    ("files", "images"),
    [
        ({"train.csv": AB, "test.csv": BA, "sample_submission.csv": AB}, KAGGLE),
        ({"train/_classes.csv": AB, "test/_classes.csv": BA}, KAGGLE),
        ({"a.csv": "path,label\ntrain/1.jpg,a\ntrain/2.jpg,b\ntest/1.jpg,b\ntest/2.jpg,a"}, KAGGLE),
        ({"a.csv": WHOLE.format("Split", "Training", "train", "valid", "VAL")}, IN_IMAGES),
        ({"a.csv": WHOLE.format("fold", "train", "train", "test", "test")}, IN_IMAGES),
        ({"a.csv": WHOLE.format("train", 1, 1, 0, 0)}, IN_IMAGES),
        ({"a.csv": WHOLE.format("is_training_image", 1, 1, 0, 0)}, IN_IMAGES),
        ({"a.csv": WHOLE.format("Usage", *["Training"] * 2, *["PublicTest"] * 2)}, IN_IMAGES),
        ({"a.csv": WHOLE.format("is_valid", False, False, True, True)}, IN_IMAGES),
    ],
)
def test_the_users_split_is_used(tmp_path, files, images):
    data = table(tmp_path, files, images)
    assert (read(data), read(data, "val")) == ({1: "a", 2: "b"}, {3: "b", 4: "a"})


@pytest.mark.parametrize("cell", ["1.jpg", "cats/2.jpg"])
def test_a_namesake_in_another_folder_is_not_taken(tmp_path, cell):
    images = {"cats/1.jpg": 1, "dogs/1.jpg": 2, "dogs/2.jpg": 3}
    with pytest.raises(DataError, match=r"line 2: .* cannot be found .* dogs/"):
        table(tmp_path, {"a.csv": f"image,label\n{cell},cat\ndogs/2.jpg,dog"}, images)


def test_test_images_never_join_training(tmp_path):
    data = table(tmp_path / "a", {"train.csv": AB, "test.csv": "id\n1.jpg\n2.jpg"}, KAGGLE)
    assert read(data) == read(data, "val") == {1: "a", 2: "b"}
    assert "Left out 1 label file (test.csv): it has no labels" in data.inventory.render()
    data = table(tmp_path / "b", {"a.csv": WHOLE.format("split", "train", "train", "val", "test")})
    assert (read(data), read(data, "val")) == ({1: "a", 2: "b"}, {3: "b"})
    assert "(images/4.jpg): a test split" in data.inventory.render()
    with pytest.raises(DataError, match=r"Of that name, there is test/2\.jpg"):
        table(tmp_path / "c", {"train.csv": AB}, {"train/1.jpg": 1, "test/2.jpg": 2})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (rows("image,label", "a", ""), "line 3: there are 0 labels"),
        (rows("image,label", "cat", "cat", "Cat", "dog"), "'Cat', and elsewhere 'cat'"),
        (rows("image,a,b", "1,0", "0,1", "1,-1"), "line 4: b is -1, and not 1 or 0"),
        (rows("image,a,b", "1,0", "0,1", "1,"), "line 4: b is empty"),
        (rows("image,a,a", "1,0", "0,1"), "two columns of the same name"),
        (rows("image,label,class", "a,b", "b,a"), "could be label or class"),
        (rows("image,class,xmin,ymin", "a,1,2", "b,1,2"), "has boxes"),
        (WHOLE.format("split", "train", "train", "val", "extra"), "line 5: split is 'extra'"),
        ("image,label\nimages/1.jpg,a\n7.jpg,b", "line 3: the image '7.jpg' cannot be found"),
        ("image,label\n" + "x" * 5000 + ",a", "line 2: the image"),
        ("image,label\n", "has no rows"),
        (rows("image,label", "", ""), "has no labels in label"),
        (rows("image,label", "a", "#REF!", "b"), "line 3: there are 0 labels"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, text, message):
    with pytest.raises(UnitrainError, match=message):
        table(tmp_path, {"a.csv": text})


def test_bad_rows_are_listed_by_check_data_and_can_be_skipped(tmp_path, caplog):
    text = rows("image,labels", "cat", "cat|dog", "dog", "dog", "cat", "dog")
    data = table(tmp_path / "data", {"a.csv": text}, on_error="skip")
    assert sorted(read(data)) == [1, 2, 3, 4]
    assert "2 row(s) are left out" in caplog.text
    config = DataConfig(name="table", root=tmp_path / "data/a.csv", val_fraction=0)
    report = check_data(config, seed=0, picture=tmp_path / "batch.png")
    assert [problem.line for problem in report.problems] == [6, 7]
    assert report.counts == [("cat", 2, 2), ("dog", 3, 3)]


def test_a_trained_models_classes_decide_the_columns(tmp_path):
    files = {"val.csv": rows("image,dog,cat", "0,1", "1,1", "1,0", "0,0")}
    data = table(tmp_path, files, classes=("cat", "bird", "dog"))
    assert read(data, "val") == SEVERAL
    with pytest.raises(DataError, match="line 3: the label 'dog' is not among"):
        table(tmp_path, files, classes=("cat", "bird"))


def test_a_rare_class_is_on_both_sides_of_a_held_out_split(tmp_path):
    text = rows("image,labels", *["a|b"] * 18, "a|rare", "b|rare")
    data = table(tmp_path, {"a.csv": text}, {f"{n}.jpg": n for n in range(21)}, val_fraction=0.2)
    assert data.train.labels[:, 2].sum() == data.val.labels[:, 2].sum() == 1


def test_mixup_blends_labels_as_it_blends_images(tmp_path):
    files, images = {"a.csv": rows("image,labels", "a", "a|b")}, {"1.jpg": 0, "2.jpg": 255}
    data = table(tmp_path, files, images, augment=AugmentConfig(mixup=1))
    batch = next(
        Loader(data.train, 2, collate=MultiLabelClassification().collate).train_batches(0, 1)
    )
    np.testing.assert_allclose(batch["labels"][:, 0], 1, rtol=1e-6)
    np.testing.assert_allclose(batch["labels"][:, 1], batch["image"][:, 0, 0, 0], atol=1e-6)
