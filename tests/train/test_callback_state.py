import collections
from pathlib import Path

import numpy as np
import pytest

from tests.toys import blobs, folder_content, linear_model, saved_steps, trainer_for
from unitrain import Callback, CheckpointConfig
from unitrain.engine.callback_state import pack
from unitrain.errors import CheckpointError, ConfigError

on_paddle = pytest.mark.only_on("paddle")


class Holder(Callback):
    def __init__(self, state=None):
        self.state = state

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


class Steps(Callback):
    def __init__(self):
        self.steps = []

    def on_step(self, run):
        self.steps.append(run.progress.step)

    def state_dict(self):
        return {"steps": self.steps}

    def load_state_dict(self, state):
        self.steps = state["steps"]


def fit(backend, out, steps, *callbacks, **checkpoint):
    settings = {"callbacks": callbacks, "checkpoint": CheckpointConfig(**checkpoint)}
    trainer_for(backend, out, linear_model(), **settings).fit(blobs(20), batch_size=4, steps=steps)


@on_paddle
def test_state_comes_back_with_its_types_to_the_callback_that_had_it(backend, tmp_path, caplog):
    state = {
        "plain": [None, True, 2**70, 0.1, float("inf"), "é", (1, [2])],
        3: {(1, 2): np.float32(0.1), "array": "is only a key"},
        "arrays": [np.array([[np.nan, 1]]).T, np.zeros((0, 2), np.uint8), np.array(True)],
    }
    fit(backend, tmp_path, 2, Holder(state), Steps(), Holder({"other": np.arange(2)}))
    first, second, steps = Holder(), Holder(), Steps()
    fit(backend, tmp_path, 4, first, second, steps)
    assert repr(first.state) == repr(state)
    assert type(first.state[3][1, 2]) is np.float32
    assert second.state["other"].tolist() == [0, 1]
    assert second.state["other"].flags.writeable
    assert steps.steps == [1, 2, 3, 4]
    assert not caplog.text


@on_paddle
def test_callbacks_that_changed_are_named(backend, tmp_path, caplog):
    fit(backend, tmp_path, 2, Steps())
    before, stricter, forgetful = (
        folder_content(tmp_path),
        *(type("Steps", (Steps,), {}) for _ in "ab"),
    )
    stricter.load_state_dict = lambda self, state: state["more"]
    with pytest.raises(CheckpointError, match="a callback Steps, which is gone"):
        fit(backend, tmp_path, 3)
    with pytest.raises(CheckpointError, match=r"Steps does not take its state .*KeyError: 'more'"):
        fit(backend, tmp_path, 3, stricter())
    assert folder_content(tmp_path) == before
    forgetful.on_start = lambda self, run: self.steps.clear()
    fit(backend, tmp_path, 2, forgetful())
    assert "Steps does not have the state that was restored" in caplog.text
    fit(backend, tmp_path, 2, Holder({}), strict_callbacks=False)
    assert "which is gone. That state is dropped" in caplog.text
    assert "no state of Holder, so that starts afresh" in caplog.text


@on_paddle
def test_state_that_cannot_be_stored_costs_no_training(backend, tmp_path):
    class Late(Steps):
        def on_step(self, run):
            self.steps.append(Path())

    class Half(Callback):
        state_dict = Steps.state_dict

    with pytest.raises(ConfigError, match="Half has only one of"):
        fit(backend, tmp_path, 9, Half())
    with pytest.raises(ConfigError, match=r"Holder.state_dict\(\)\['f'\] is a function"):
        fit(backend, tmp_path, 9, Holder({"f": fit}))
    assert saved_steps(tmp_path) == []
    with pytest.raises(ConfigError, match=r"\['steps'\]\[0\] is a PosixPath"):
        fit(backend, tmp_path, 9, Late())
    assert saved_steps(tmp_path) == [5]


def test_what_would_come_back_as_something_else_is_refused():
    loop = []
    loop.append(loop)
    for value, found in (
        (collections.deque(), "a deque"),
        ({1}, "a set"),
        (np.array([None]), "an array of object"),
        (loop, "holds itself"),
    ):
        with pytest.raises(ConfigError, match=found):
            pack("Mine", {"x": value})
