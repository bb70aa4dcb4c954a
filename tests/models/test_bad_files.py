import pickle
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from unitrain.errors import CheckpointError
from unitrain.models import read_weights
from unitrain.models.formats.ckpt import encode_ckpt

STATE = {"conv1.weight": np.ones((2, 3), np.float32)}
WHOLE = {
    ".ckpt": encode_ckpt(STATE),
    ".pdparams": pickle.dumps(STATE, protocol=4),
    ".safetensors": safetensors.numpy.save(STATE),
}
FOREIGN = (
    b"PK\x03\x04" + bytes(60),
    b"<!DOCTYPE html><title>Sign in</title>",
    b"version https://git-lfs.github.com/spec/v1\n",
    b"\xff" * 64,
    pickle.dumps([1, 2]),
    pickle.dumps({"epoch": 3}),
)


def assert_short_error(path, content):
    path.write_bytes(content)
    with pytest.raises(CheckpointError, match=path.name) as caught:
        read_weights(str(path))
    assert len(str(caught.value).replace(str(path), "")) < 300


@pytest.mark.parametrize("suffix", WHOLE)
def test_a_file_cut_at_any_point_gets_a_short_error(tmp_path, suffix):
    for length in range(len(WHOLE[suffix])):
        assert_short_error(tmp_path / f"cut{suffix}", WHOLE[suffix][:length])


@pytest.mark.parametrize("suffix", WHOLE)
def test_a_file_of_another_format_gets_a_short_error(tmp_path, suffix):
    for content in (*FOREIGN, *(whole for other, whole in WHOLE.items() if other != suffix)):
        assert_short_error(tmp_path / f"foreign{suffix}", content)


def test_a_changed_byte_in_a_ckpt_never_gives_a_traceback(tmp_path):
    path, whole = tmp_path / "changed.ckpt", WHOLE[".ckpt"]
    for position in range(len(whole)):
        for byte in (b"\x00", b"\x08", b"\x0a", b"\x7f", b"\xff"):
            path.write_bytes(whole[:position] + byte + whole[position + 1 :])
            with suppress(CheckpointError):
                read_weights(str(path))


@pytest.mark.parametrize("suffix", [*WHOLE, ".pth"])
def test_code_in_a_file_is_not_run(tmp_path, suffix):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    assert_short_error(tmp_path / f"code{suffix}", pickle.dumps({"conv1.weight": Touch()}))
    assert not (tmp_path / "ran").exists()
