from pathlib import Path

import pytest

from unitrain.config.files import read_yaml
from unitrain.config.loading import load_config, to_settings
from unitrain.errors import ConfigError
from unitrain.utils.yaml_text import read_yaml_document, to_yaml

READERS = [read_yaml, read_yaml_document, lambda file: load_config([], file.parent, file.stem)]
NESTED = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}x]\n" for n in range(12))
CHAIN = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(40))


@pytest.mark.parametrize("read", READERS)
@pytest.mark.parametrize(
    ("text", "message"),
    [
        (NESTED, "aliases repeat"),
        ("a: &a [*a]", "aliases repeat"),
        (f"a: &a {'x' * 20_000}\nb: [{'*a, ' * 100}]", "aliases repeat"),
        ("a: " + "[" * 2000 + "]" * 2000, "line 1: it is nested more than 32"),
        (CHAIN, "line 33: it is nested more than 32"),
        ("#" * 2**21, "larger than 1 MB"),
    ],
    ids=["aliases", "own alias", "long text", "deep", "deep by aliases", "large"],
)
def test_a_file_past_the_limits_is_refused(tmp_path, read, text, message):
    (file := tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(ConfigError, match=message):
        read(file)


@pytest.mark.parametrize("blank", [" ", "\t"])
def test_a_long_run_of_blanks_and_a_few_aliases_are_read(tmp_path, blank):
    (file := tmp_path / "mine.yaml").write_text(f"a:{blank * 200_000}&n [1, 2]\nb: *n\n")
    assert read_yaml(file) == {"a": [1, 2], "b": [1, 2]}


@pytest.mark.parametrize("name", ["a\xa0b", "花-\xa0b", "a\xa0", "a:\tb"])
def test_a_path_is_read_back_as_it_was_written(tmp_path, name):
    (file := tmp_path / "config.yaml").write_text(to_yaml({"out": Path("/", name)}))
    assert read_yaml(file).out == f"/{name}"


def test_a_no_break_space_in_a_users_path_stays(tmp_path):
    (file := tmp_path / "mine.yaml").write_text("out: /a\xa0b")
    assert read_yaml(file).out == "/a\xa0b"


def test_numbers_and_booleans_may_be_in_quotes(tmp_path):
    text = 'optimizer: {lr: "1e-3"}\ntrain: {epochs: "7", sync_bn: "true"}\ndata: {mean: ["0.5"]}'
    (tmp_path / "mine.yaml").write_text(text)
    config = load_config([], tmp_path, "mine").config
    assert (config.optimizer.lr, config.train.epochs) == (0.001, 7)
    assert (config.train.sync_bn, config.data.mean) == (True, (0.5,))
    with pytest.raises(ConfigError, match="whole number"):
        load_config(["train.epochs='7.5'"], tmp_path, "mine")


@pytest.mark.parametrize("reference", ["${task.a%d}", "${.a%d}"])
def test_references_that_multiply_are_refused(tmp_path, reference):
    lines = [f"  a{n + 1}: {reference % n * 9}" for n in range(12)]
    (tmp_path / "mine.yaml").write_text("\n".join(["task:", "  a0: x", *lines]))
    with pytest.raises(ConfigError, match="expand more than 10,000 times"):
        load_config([], tmp_path, "mine")


def test_paths_inside_the_data_are_written_as_they_were_given(tmp_path):
    words = ["data=table", "data.root=a", "data.train=[甲.csv, b c.csv]", "data.image_folder=d"]
    (tmp_path / "config.yaml").write_text(to_yaml(to_settings(load_config(words).config)))
    data = read_yaml(tmp_path / "config.yaml").data
    assert (data.train, data.image_folder) == (["甲.csv", "b c.csv"], "d")
