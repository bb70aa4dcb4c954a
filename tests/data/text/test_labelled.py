import json
import shutil

import pytest

from tests.data.text.helpers import load, write
from unitrain.config.overrides import parse
from unitrain.data import DataConfig, load_data
from unitrain.data.text import check_text_data, load_text_data, read_predict_texts
from unitrain.errors import ConfigError, DataError

ROWS = [('他说"好", 真的;不错', "1"), ("两行\n文字写在这里", "0")]
CSV = 'text,label\n"他说""好"", 真的;不错",1\n"两行\n文字写在这里",0\n'
RECORDS = [{"text": text, "label": int(label)} for text, label in ROWS]
SEMICOLONS = CSV.replace("text,", "text;").replace('",1', '";1,0').replace('",0', '";0,0')
TSV = CSV.replace("text,", "text\t").replace('",1', '"\t1').replace('",0', '"\t0')
FILES = {
    "plain.csv": (CSV, "utf-8", [2, 3]),
    "excel.csv": (CSV.replace("\n", "\r\n"), "utf-8-sig", [2, 3]),
    "gbk.csv": (CSV.replace("text,label", "评论,标签"), "gbk", [2, 3]),
    "german.csv": (f"sep=;\n{SEMICOLONS};\n\n", "utf-8", [3, 4]),
    "titled.csv": (f"My reviews;\n;\n{SEMICOLONS}", "utf-8", [4, 5]),
    "unicode.txt": (TSV, "utf-16", [2, 3]),
    "lines.jsonl": ([RECORDS[0], {"Text": ROWS[1][0], "label": 0.0}], "utf-8", [1, 2]),
    "lines.json": (RECORDS, "utf-8", [1, 2]),
    "array.json": (json.dumps(RECORDS, indent=1), "utf-8", [2, 6]),
    "wrapped.json": (json.dumps({"a": "[{", "rows": RECORDS}, indent=1), "utf-8", [4, 8]),
}


def rows(splits, split="val"):
    decode = splits.tokenizer.decode
    return [(decode(x["input_ids"]), splits.classes[x["label"]]) for x in getattr(splits, split)]


def table(*labels, word="text"):
    return "text,label\n" + "".join(f"{word} {n},{label}\n" for n, label in enumerate(labels))


@pytest.mark.parametrize("name", FILES)
def test_tables_as_people_save_them(name, tokenizer, tmp_path):
    content, encoding, lines = FILES[name]
    file = write(tmp_path / name, content, encoding)
    splits = load("text", file, tokenizer)
    assert rows(splits) == ROWS
    assert [splits.val.name_of(n) for n in (0, 1)] == [f"{file}, line {n}" for n in lines]
    found = [(x.line, *x.texts) for x in read_predict_texts(file, ["text"])]
    assert found == [(line, text) for line, (text, _) in zip(lines, ROWS, strict=True)]


@pytest.mark.parametrize(
    "texts", [['"Open', 'shut"'], ['"Hi" he said', "x"], ['"Whole"', 'a 5" nail'], ['"Never', "x"]]
)
def test_stray_quotes_in_a_tsv_are_text(texts, tokenizer, tmp_path):
    file = write(tmp_path / "a.tsv", f"sentence\tlabel\n{texts[0]}\t0\n{texts[1]}\t1\n")
    assert rows(load("text", file, tokenizer)) == list(zip(texts, "01", strict=True))


@pytest.mark.parametrize(
    ("name", "bad", "reason"),
    [
        ("a.csv", "one, two,x", "3 cell"),
        ("a.csv", "one", "1 cell"),
        ("a.csv", '"one,x', "quote"),
        ("a.csv", " ,x", "no text"),
        ("a.csv", "one,NaN", "no label"),
        ("a.csv", "one,X.", "the label is 'X.', and elsewhere 'x'"),
        ("a.jsonl", '{"text": "one", "label":', "not valid JSON"),
        ("a.jsonl", '{"text": "one", "label": ["x"]}', "a list"),
        ("a.jsonl", '{"text": {"a": 1}, "label": "x"}', "not text"),
        ("a.jsonl", "17", "not an object"),
    ],
)
def test_a_bad_record_is_named_and_alone_is_skipped(name, bad, reason, tokenizer, tmp_path):
    good = [json.dumps({"text": text, "label": label}) for text, label in ("ax", "by")]
    lines = ["text,label", "a,x", bad, "b,y"] if name == "a.csv" else [good[0], "", bad, good[1]]
    file = write(tmp_path / name, "\n".join(lines))
    with pytest.raises(DataError, match=f"{name}, line 3: .*{reason}"):
        load("text", file, tokenizer)
    assert rows(load("text", file, tokenizer, on_error="skip")) == [("a", "x"), ("b", "y")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", '[\n{"text": "a", "label": 1},\n{"text": "b" "label": 0}\n]', "line 3: .*JSON"),
        ("a.json", "[" * 100_000, "limits"),
        ("a.csv", "评论,标签\n很好\0,1\n不好,0\n差劲,0\n", "zero bytes in it, on line 2"),
        ("a.csv", "text,label,label\na,1,2\n", "two columns are named label"),
        ("a.csv", "text,label\n", "no usable samples"),
        ("a.csv", table("x", "x"), "one class"),
        ("a.xlsx", "PK", "save it as CSV"),
    ],
    ids=range(7),
)
def test_a_bad_file_stops_even_a_run_that_skips(name, content, message, tokenizer, tmp_path):
    with pytest.raises(DataError, match=message):
        load("text", write(tmp_path / name, content), tokenizer, on_error="skip")


@pytest.mark.parametrize(
    ("header", "settings", "expected"),
    [
        ("id,Sentence,Category", {}, ("sentence",)),
        ("premise,hypothesis,label", {}, ("premise", "hypothesis")),
        ("row_id,remark,label", {}, ("remark",)),
        ("title,body,label", {}, r"could be title or body.\s+Set data.text_column"),
        ("title,body,label", {"text_column": ("Body", "title")}, ("body", "title")),
        ("text,class,label", {}, r"could be class or label.\s+Set data.label_column"),
        ("text,class,stars", {"label_column": "stars"}, ("text",)),
        ("text,class,label", {"label_column": "stars"}, "no column stars"),
        ("e,f,1", {}, "With no header, name all columns"),
        ("e,f,1", {"text_column": "2", "label_column": "3"}, ("2",)),
    ],
)
def test_columns_are_found_by_name_and_doubt_is_an_error(
    header, settings, expected, tokenizer, tmp_path
):
    file = write(tmp_path / "a.csv", f"{header}\na,b,0\nc,d,1\n")
    if isinstance(expected, str):
        with pytest.raises(DataError, match=expected):
            load("text", file, tokenizer, **settings)
        return
    splits = load("text", file, tokenizer, **settings)
    assert (splits.columns, splits.is_pair) == (expected, len(expected) == 2)
    assert (splits.classes, len(splits.val)) == (("0", "1"), 3 if expected == ("2",) else 2)


def test_the_command_line_takes_column_names_as_typed():
    assert parse("data.text_column=[标题, Text (en)]")[1] == ["标题", "Text (en)"]
    assert parse("data.label_column=2")[1] == "2"


def test_classes_are_in_a_stable_order_with_numbers_by_value(tokenizer, tmp_path):
    labels = ["b", 10, "2", 2.0, " 2", "2.000e+00", -1, True, "TRUE", "é", "e\u0301", 0.5]
    file = write(tmp_path / "a.jsonl", [{"text": "a", "label": label} for label in labels])
    assert load("text", file, tokenizer).classes == ("-1", "0.5", "2", "10", "b", "true", "é")


def test_a_trained_models_classes_number_the_labels(tokenizer, tmp_path):
    file = write(tmp_path / "a.csv", table("x", "1.0"))
    val = load("text", file, tokenizer, classes=["z", "1", "x"]).val
    assert [sample["label"] for sample in val] == [2, 1]
    with pytest.raises(DataError, match=r"a.csv, line 3: the label '1' is not a class"):
        load("text", file, tokenizer, classes=["x", "y"])


@pytest.mark.parametrize(
    ("names", "train", "val"),
    [
        ("train.csv dev.csv test.csv", "train.csv", "dev.csv"),
        ("my_Train.csv myTest.csv notes.doc", "my_Train.csv", "myTest.csv"),
        ("train/a.csv train/b.csv valid/a.csv", "train/a.csv train/b.csv", "valid/a.csv"),
        ("train-0.csv train-1.csv 验证集.csv", "train-0.csv train-1.csv", "验证集.csv"),
        ("train.csv train_old.csv val.csv extra.csv", "train.csv", "val.csv"),
        ("contests.csv test.csv", "contests.csv", "test.csv"),
        ("test.csv", "", "test.csv"),
    ],
)
def test_files_go_to_their_splits_and_the_rest_is_named(
    names, train, val, tokenizer, tmp_path, caplog
):
    caplog.set_level("INFO")
    for name in names.split():
        write(tmp_path / "data" / name, table(0, 1, word=name))
    archive = shutil.make_archive(tmp_path / "packed", "zip", tmp_path, "data")
    splits, unpacked = (load("text", root, tokenizer) for root in (tmp_path / "data", archive))
    for split, expected in (("train", train), ("val", val)):
        assert [text.split()[0] for text, _ in rows(splits, split)][::2] == expected.split()
    assert unpacked.fingerprint == splits.fingerprint
    unused = sorted(set(names.split()) - {*train.split(), val})
    assert not unused or f"Not used in {tmp_path / 'data'}: {', '.join(unused)}." in caplog.text


def test_settings_name_the_files_of_each_split(tokenizer, tmp_path):
    for name in ("a.csv", "b.csv", "more/c.csv", "test.csv"):
        write(tmp_path / name, table(0, 1, word=name))
    splits = load("text", tmp_path, tokenizer, train=["a.csv", "more"], val="b.csv")
    for split, expected in (("train", ["a.csv", "more/c.csv"]), ("val", ["b.csv"])):
        assert [text.split()[0] for text, _ in rows(splits, split)][::2] == expected
    assert splits.inventory.sources["val"] == str(tmp_path / "b.csv")


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("a.csv b.csv", "none is named train"),
        ("train.csv train.tsv", "twice"),
        ("a.xlsx", "holds a.xlsx"),
    ],
)
def test_a_folder_that_leaves_doubt_is_an_error(names, message, tokenizer, tmp_path):
    for name in names.split():
        write(tmp_path / name, table(0, 1))
    with pytest.raises(DataError, match=message):
        load("text", tmp_path, tokenizer)


def test_one_file_is_divided_class_by_class(tokenizer, tmp_path):
    file = write(tmp_path / "a.csv", table(*"x" * 20, *"y" * 10))

    def labels(**settings):
        splits = load("text", file, tokenizer, **settings)
        train, val = rows(splits, "train"), rows(splits)
        assert train == val or not set(train) & set(val)
        return tuple("".join(label for _, label in split) for split in (train, val))

    assert labels(val_fraction=0.2) == ("x" * 16 + "y" * 8, "xxxxyy")
    assert labels(val_fraction=0.2, limit=4) == ("xxyy", "xxyy")
    assert labels(val_fraction=0) == ("x" * 20 + "y" * 10,) * 2
    every = rows(load("text", file, tokenizer, val_every=10))
    assert [text for text, _ in every] == ["text 9", "text 19", "text 29"]
    config = DataConfig("text", file)
    assert len({load_text_data(config, tokenizer, seed=n).fingerprint for n in (0, 0, 1)}) == 2


def test_the_models_limit_caps_the_default_length_and_refuses_more(tokenizer, tmp_path):
    file = write(tmp_path / "a.csv", table(*"xyxy", word="good " * 200))
    for limit, expected in ((None, 128), (512, 128), (40, 40)):
        splits = load_text_data(DataConfig("text", file), tokenizer, seed=0, max_positions=limit)
        assert splits.max_length == len(splits.val[0]["input_ids"]) == expected
    with pytest.raises(ConfigError, match="40 or less"):
        load_text_data(DataConfig("text", file, max_length=41), tokenizer, seed=0, max_positions=40)


def test_check_data_lists_every_problem(tokenizer, tmp_path):
    write(tmp_path / "train.csv", "text,label\na,x\nb,y\na,y\nc,\nd,e,x\n")
    write(tmp_path / "val.csv", "text,label\nb,y\nf,z\n")
    report = check_text_data(DataConfig("text", tmp_path), tokenizer, seed=0)
    assert report.counts == [("x", 1, 0), ("y", 2, 1), ("z", 0, 1)]
    text = report.render().replace(f"{tmp_path}/", "")
    for expected in (
        "train.csv, line 5: there is no label",
        "train.csv, line 6: there are 3 cell",
        "val.csv, line 3: the class 'z' has no training samples",
        "two labels: train.csv, line 2 and train.csv, line 4",
        "validation: train.csv, line 3 and val.csv, line 2",
        "5 problems found",
    ):
        assert expected in text


def test_predict_reads_plain_lines_and_keeps_errors_in_place(tmp_path):
    def read(name, content, *columns):
        found = read_predict_texts(write(tmp_path / name, content), columns)
        return [(x.line, x.texts if x.error is None else None) for x in found]

    assert read("a.txt", "text\n\na, b\n", "text") == [(1, ("text",)), (3, ("a, b",))]
    assert read("a.txt", "a\tb\nc\n", "x", "y") == [(1, ("a", "b")), (2, None)]
    assert read("a.csv", "id,note\n1,\n2,a,b\n3,c\n", "note") == [(2, None), (3, None), (4, ("c",))]
    for name in ("a.tsv", "a.txt"):
        assert read(name, "a\t1\nb\t0\n", "1") == [(1, ("a",)), (2, ("b",))]
        assert read(name, "id\ttext\n7\tb\n", "1") == [(2, ("b",))]
    with pytest.raises(DataError, match="no column x and y"):
        read("a.csv", "text\na\n", "x", "y")


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("folder", "max_length", 8),
        ("text", "size", 8),
        ("text", "pack", True),
        ("chat", "label_column", "a"),
    ],
)
def test_keys_of_another_kind_of_data_are_refused(name, key, value):
    with pytest.raises(ConfigError, match=f"data.{key} does not apply to data={name}"):
        DataConfig(name, **{key: value})
    assert key not in DataConfig(name).content_settings()


def test_the_image_loader_points_to_the_text_loader(tmp_path):
    with pytest.raises(ConfigError, match="load_text_data"):
        load_data(DataConfig("text", tmp_path), seed=0)
