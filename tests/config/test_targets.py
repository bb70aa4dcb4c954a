import sys
import textwrap
import unittest

import pytest

from unitrain.cli.assembly import assemble, callbacks_of
from unitrain.config.loading import load_config, to_settings
from unitrain.config.targets import Target
from unitrain.errors import UnitrainError
from unitrain.utils.yaml_text import to_yaml

MINE = """
    import numpy as np
    from unitrain import Callback, nn, optim

    class Net(nn.Module):
        def __init__(self, num_classes, input_shape, width=4):
            self.hidden = nn.Linear(int(np.prod(input_shape)), width)
            self.head = nn.Linear(width, num_classes)

    class Note(Callback):
        def __init__(self, text, more=None):
            self.text, self.more = text, more

    class Pictures(list):
        classes = ("a", "b", "c")

    def pictures(count=4, seed=None, root=None):
        return Pictures([(np.full((3, 8, 8), seed, "float32"), 0)] * count)

    def halving(step, steps_per_epoch, total_steps, every):
        return 0.5 ** (step // every)
"""


@pytest.fixture(autouse=True)
def _own_module(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(textwrap.dedent(MINE))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("mine", None)


def test_a_model_gets_its_arguments_and_what_the_data_knows():
    words = ["experiment=fashion_mnist", "data=sample", "model.width=7", "model._target_=mine.Net"]
    model = assemble(load_config([*words, "model.freeze=hidden.*"])).model
    assert (model.hidden.weight.shape, model.head.weight.shape) == ((7, 784), (10, 7))
    assert list(model.trainable_parameters()) == ["head.weight", "head.bias"]


def test_own_data_tells_a_shipped_model_its_classes_and_shape():
    words = ["data=folder", "data._target_=mine.pictures", "data.count=${train.epochs}", "seed=3"]
    loaded = load_config([*words, "model=resnet20"])
    parts = assemble(loaded)
    assert (len(parts.train), parts.train[0][0].max(), parts.val) == (5, 3, None)
    assert (parts.task.classes, parts.model.fc.weight.shape[0]) == (("a", "b", "c"), 3)
    assert loaded.config.data.batch_size == 32


def test_a_function_that_hides_the_submodule_of_its_name_is_found():
    # As `torchvision.models.alexnet` does.
    assert Target({"_target_": "unittest.main", "_partial_": True}).build("a").func is unittest.main


def test_a_function_is_passed_on_with_partial():
    words = ["schedule._target_=mine.halving", "schedule._partial_=true", "schedule.every=2"]
    assert assemble(load_config(words)).schedule(5, 1, 10) == 0.25


def test_callbacks_take_arguments_and_can_be_turned_off(tmp_path):
    (tmp_path / "conf").mkdir()
    (tmp_path / "mine.py").rename(tmp_path / "conf" / "mine.py")
    (tmp_path / "conf" / "c.yaml").write_text(
        "callbacks:\n"
        "  first: {_target_: mine.Note, text: a, more: [{_target_: builtins.int, _args_: ['7']}]}\n"
        "  second: {_target_: mine.Note, text: b}\n"
    )
    words = ["callbacks.first.text='花 c'", "callbacks.second=null"]
    (note,) = callbacks_of(load_config(words, tmp_path / "conf", "c"))
    assert (note.text, note.more) == ("花 c", [7])
    (note,) = callbacks_of(load_config(["callbacks=[{_target_:mine.Note,text:d}]"]))
    assert note.text == "d"


def test_settings_with_targets_read_back_from_their_yaml_and_import_nothing(tmp_path):
    words = [
        f"{key}._target_=mine.Net" for key in ("model", "data", "optimizer", "schedule", "task")
    ]
    words += ["model.name=x", "data.size=3", "data.batch_size=8", "callbacks.a._target_=mine.Note"]
    settings = to_settings(load_config(words).config)
    assert settings["data"] == {"_target_": "mine.Net", "size": 3, "batch_size": 8, "workers": 0}
    (tmp_path / "config.yaml").write_text(to_yaml(settings))
    assert to_settings(load_config([], tmp_path).config) == settings
    assert "mine" not in sys.modules


@pytest.mark.parametrize("section", ["model", "data", "optimizer", "schedule", "task"])
def test_a_stored_target_is_neither_imported_nor_quietly_replaced(section):
    loaded = load_config([], inherited={section: {"_target_": "mine.Net"}})
    with pytest.raises(UnitrainError, match=f"has a _target_ for {section}"):
        assemble(loaded)
    assert "mine" not in sys.modules
    again = load_config([f"{section}._target_=mine.Net"], inherited={section: {"_target_": "a.B"}})
    assert again.withheld == ()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("model.hidden=3", "There is no setting 'model.hidden'"),
        ("model._target_=Net", "Write it as MODULE.NAME"),
        ("model._target_=yours.Net", "No module named 'yours'"),
        ("model._target_=mine.Nett", "has no attribute 'Nett'"),
        ("model._target_=mine.np", "Name a class or a function"),
        ("model._target_=mine.Net model.widht=3", "'widht'.\nIts parameters are (num_classes,"),
        ("model._target_=mine.pictures", "gives a Pictures.\nIt must give a unitrain Module"),
        ("model._target_=unitrain.nn.Flatten model.width=3", "unexpected keyword argument 'width'"),
        ("data._target_=builtins.dict", "It must give a dataset"),
        ("schedule._target_=mine.halving", "set schedule._partial_=true"),
        ("task=regression", "Set task._target_="),
        ("callbacks.note.text=a", "Set callbacks.note._target_="),
        ("callbacks=3", "It must be a mapping"),
        ("callbacks.note._target_=mine.Note", "missing a required argument: 'text'"),
    ],
)
def test_a_mistake_is_refused_with_its_remedy(words, message):
    def build():
        loaded = load_config(words.split())
        return assemble(loaded), callbacks_of(loaded)

    with pytest.raises(UnitrainError) as caught:
        build()
    assert message in str(caught.value)
