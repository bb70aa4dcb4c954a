import errno
import os

import numpy as np
import pytest

from unitrain.errors import CheckpointError, ConfigError
from unitrain.models import read_weights, write_weights
from unitrain.models.vision.resnet import SAME_POOLING


def test_a_model_without_a_counterpart_is_refused(resnet20_state, tmp_path):
    with pytest.raises(ConfigError, match="these belong to resnet20"):
        write_weights(resnet20_state, tmp_path / "a.ckpt")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "flavour"), [("a.bin", None), ("a.pdparams", "mindcv"), ("a.ckpt", "paddle_vision")]
)
def test_the_suffix_must_suit_the_flavour(resnet18_state, tmp_path, name, flavour):
    with pytest.raises(ConfigError, match=r"End the name in \.ckpt for mindcv"):
        write_weights(resnet18_state, tmp_path / name, flavour)


def test_the_projection_of_paddleclas_is_never_dropped(resnet18_state, tmp_path):
    write_weights(resnet18_state, tmp_path / "a.pdparams", "paddleclas")
    state = read_weights(str(tmp_path / "a.pdparams")).state
    with pytest.raises(ConfigError, match="has a projection that mindcv's lacks"):
        write_weights(state, tmp_path / "a.ckpt")


@pytest.mark.parametrize("pools_as_mindcv", [False, True])
@pytest.mark.parametrize("name", ["a.ckpt", "a.pdparams"])
def test_a_target_that_pools_differently_gets_a_warning(
    resnet18_state, tmp_path, caplog, name, pools_as_mindcv
):
    marker = {SAME_POOLING: np.ones(1)} if pools_as_mindcv else {}
    write_weights(resnet18_state | marker, tmp_path / name)
    assert ("will differ" in caplog.text) == (pools_as_mindcv != (name == "a.ckpt"))


def test_a_full_disk_leaves_the_old_file_whole(resnet18_state, tmp_path, monkeypatch):
    def fsync(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    path = tmp_path / "a.ckpt"
    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(CheckpointError, match="No space left"):
        write_weights(resnet18_state, path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == b"old"
