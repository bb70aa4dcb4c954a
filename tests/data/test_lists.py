import os
import unicodedata

import pytest

from tests.data.helpers import contents, load, write_image, write_images
from unitrain.errors import DataError

ENTRIES = [("red rose/img 01 (copy).jpg", 3), ("玫瑰/照片, 2.JPEG", 0), ("a/7 8.png", 1)]
EXPECTED = [(10, 3), (11, 0), (12, 1)]


def lines(pattern="{} {}\n"):
    return "".join(pattern.format(*entry) for entry in ENTRIES)


@pytest.fixture
def root(tmp_path):
    write_images(tmp_path, {name: 10 + place for place, (name, _) in enumerate(ENTRIES)})
    for split in ("train", "val"):
        (tmp_path / f"{split}_list.txt").write_bytes(lines().encode())
    return tmp_path


SAVED_FORMS = {
    "clean": lines().encode(),
    "bom and crlf": lines("{} {}\r\n").encode("utf-8-sig"),
    "utf-16": lines("{}\t{}\r\n").encode("utf-16"),
    "gbk": lines().encode("gbk"),
    "commas": lines("{},{}\n").encode(),
    "full-width commas": lines("{}，{}\n").encode(),
    "spreadsheet": ("Flowers;;\nfile;label;\n" + lines('"{}";"{}.0";\n') + ";;\n").encode(),
    "backslashes": lines().replace("/", "\\").encode(),
    "blank lines and spaces": lines("\n  ./{}   {} \t\n").encode(),
    "header and comment": ("image label\n# a/old.png 2\n" + lines().rstrip()).encode(),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_list_as_people_save_it_reads_like_a_clean_one(root, form):
    (root / "train_list.txt").write_bytes(SAVED_FORMS[form])
    splits = load("list", root)
    assert contents(splits.train) == EXPECTED
    assert splits.classes == ("0", "1", "2", "3")


@pytest.mark.parametrize(
    "line",
    ["a/7 8.png", "a/7 8.png cat", "a/7 8.png 1 2", "a/7 8.png 1,0", "a/7 8.png 1.5", "a/7 8"],
)
@pytest.mark.parametrize("number", [1, 4])
def test_a_doubtful_line_is_refused_by_its_number(root, line, number):
    text = f"{line}\n{lines()}" if number == 1 else f"{lines()}{line}\n"
    (root / "val_list.txt").write_bytes(text.encode())
    with pytest.raises(DataError, match=rf"val_list\.txt, line {number}: '{line}' is not an image"):
        load("list", root)


def test_a_label_beyond_num_classes_is_refused_by_file_and_line(root):
    (root / "train_list.txt").write_bytes(f"{lines()}\na/7 8.png 12\n".encode())
    with pytest.raises(DataError) as caught:
        load("list", root, num_classes=10)
    assert str(caught.value) == (
        "train_list.txt, line 5: label 12, but model.num_classes is 10 (labels run 0 to 9).\n"
        "Set model.num_classes=13, or leave it out to count the classes from the data."
    )


@pytest.mark.parametrize(
    ("label", "arguments", "message"),
    [
        (-1, {}, "label -1, but labels count from 0"),
        (20240131, {}, "label 20240131, but there can be at most 1,000,000 classes"),
        (4, {"classes": "abcd"}, "label 4, but the model has 4 classes"),
    ],
)
def test_an_impossible_label_is_refused_by_file_and_line(root, label, arguments, message):
    (root / "val_list.txt").write_text(f"a/7 8.png {label}\n")
    with pytest.raises(DataError, match=rf"val_list\.txt, line 1: {message}"):
        load("list", root, **arguments)


def test_imagenet_layout_with_paths_relative_to_each_split(tmp_path):
    write_images(tmp_path, {"train/n01/1.JPEG": 1, "train/n02/1.JPEG": 2, "val/1.JPEG": 3})
    (tmp_path / "train_list.txt").write_text("train/n01/1.JPEG 0\ntrain/n02/1.JPEG 1\n")
    (tmp_path / "val_list.txt").write_text("1.JPEG 1\n")
    splits = load("list", tmp_path)
    assert (contents(splits.train), contents(splits.val)) == ([(1, 0), (2, 1)], [(3, 1)])


def test_names_are_found_however_the_disk_spells_them(root):
    write_image(root / os.fsdecode("菊花.png".encode("gbk")), 1)
    write_image(root / unicodedata.normalize("NFD", "café.png"), 2)
    (root / "val_list.txt").write_bytes("菊花.png 0\ncafé.png 1\n".encode())
    assert contents(load("list", root).val) == [(1, 0), (2, 1)]


def test_a_missing_file_is_named_with_its_line(root):
    (root / "a/7 8.png").unlink()
    with pytest.raises(DataError, match=r"7 8\.png \(val_list\.txt, line 3\) .* no such file"):
        contents(load("list", root).val)


def test_a_list_of_missing_files_is_one_error_before_training(root):
    (root / "val_list.txt").write_text("x/1.png 0\nx/2.png 1\n")
    with pytest.raises(DataError, match=r"line 1: there is no 'x/1\.png'.*other files are missing"):
        load("list", root)


NAMES = ("tench, Tinca tinca", "玫瑰", "7 up", "red rose")
NAME_FILES = {
    "names": "tench, Tinca tinca\n玫瑰\n7 up\nred rose\n\n",
    "names under a header": "class_name\ntench, Tinca tinca\n玫瑰\n7 up\nred\xa0rose",
    "labels first": "3 red rose\n0 tench, Tinca tinca\n1\t玫瑰\n2: 7 up\n",
    "labels last": "tench, Tinca tinca 0\n玫瑰 1\nred rose 3\n7 up 2\n",
    "csv": 'Flowers\nid,name\n0,"tench, Tinca tinca"\n1,玫瑰\n2,7 up\n3,red rose\n',
}


@pytest.mark.parametrize("form", NAME_FILES)
def test_label_names_in_any_usual_form(root, form):
    (root / "label_list.txt").write_bytes(NAME_FILES[form].encode("utf-16"))
    assert load("list", root).classes == NAMES


def test_names_that_end_in_their_label_stay_whole(root):
    (root / "grades.txt").write_text("grade 0\ngrade 1\ngrade 2\ngrade 3\n")
    assert load("list", root, label_names=root / "grades.txt").classes[2] == "grade 2"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 a\n2 b\n3 c\n4 d\n", r"labels\.txt, line 4: '4 d' does not fit the numbering"),
        ("0 a\n1 b\n1 c\n3 d\n", r"labels\.txt, line 3: '1 c' does not fit the numbering"),
        ("a\nb\nc\n", r"train_list\.txt, line 1: label 3, but there are 3 class names"),
        ("1.jpg 0\n2.jpg 1\n", "does not hold class names"),
    ],
)
def test_names_that_do_not_fit_the_labels_are_refused(root, text, message):
    (root / "labels.txt").write_text(text)
    with pytest.raises(DataError, match=message):
        load("list", root)


def test_a_class_without_images_is_mentioned(root, caplog):
    load("list", root)
    assert "1 of the 4 classes have no training images, such as label 2" in caplog.text


def test_a_name_that_occurs_twice_is_never_guessed_at(root):
    (root / "labels.txt").write_text("crane\nowl\ncrane\njay\n")
    same = load("list", root, classes=["crane", "owl", "crane", "jay"])
    assert contents(same.val) == EXPECTED
    with pytest.raises(DataError, match="several classes named 'crane'"):
        load("list", root, classes=["owl", "crane", "crane", "jay"])
