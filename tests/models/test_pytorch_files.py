"""The files of `torch.save`, and weights in shards."""

import argparse
import json
import shutil
import sys
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

from tests.models.helpers import assert_same_state
from unitrain.errors import BackendError, CheckpointError
from unitrain.models import read_weights

STATE = {"a.weight": np.float32([[1.5, -2]]), "b.weight": np.float32([3])}
TENSORS = {name: torch.tensor(array) for name, array in STATE.items()}


def save_shards(folder, name="model.safetensors"):
    files = {key: f"{number}-{name}" for number, key in enumerate(STATE)}
    for key, file in files.items():
        if name.endswith(".bin"):
            torch.save({key: TENSORS[key]}, folder / file)
        else:
            save_file({key: STATE[key]}, folder / file)
    index = folder / f"{name}.index.json"
    index.write_text(json.dumps({"weight_map": files}))
    return index


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain.pth", TENSORS),
        ("half.bin", {name: x.bfloat16() for name, x in TENSORS.items()}),
        ("timm.pt", {"state_dict": TENSORS, "epoch": 3, "args": argparse.Namespace(lr=0.1)}),
        ("ddp.pth", {"model": {f"module.{name}": x for name, x in TENSORS.items()}}),
        ("scored.pth", {"net": TENSORS, "top1": np.float64(0.9)}),
    ],
)
def test_a_state_is_found_in_the_usual_wrappers(tmp_path, name, content):
    torch.save(content, tmp_path / name)
    assert_same_state(read_weights(str(tmp_path / name)).state, STATE)
    assert_same_state(read_weights(str(tmp_path)).state, STATE)


@pytest.mark.parametrize("name", ["best.pth.tar", "lightning.ckpt"])
def test_other_names_of_such_files(tmp_path, name):
    torch.save({"state_dict": TENSORS}, tmp_path / name)
    assert_same_state(read_weights(str(tmp_path / name)).state, STATE)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_torchscript_is_named(tmp_path):
    torch.jit.script(torch.nn.Linear(1, 1)).save(tmp_path / "a.pt")
    with pytest.raises(CheckpointError, match="is TorchScript"):
        read_weights(str(tmp_path / "a.pt"))


def test_a_pickle_that_would_run_code_is_refused(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    for content in ({**TENSORS, "extra": Touch()}, torch.nn.Linear(1, 1)):
        torch.save(content, tmp_path / "code.pth")
        with pytest.raises(CheckpointError, match=r"(?s)would run code.*model\.state_dict\(\)"):
            read_weights(str(tmp_path / "code.pth"))
    assert not (tmp_path / "ran").exists()


def test_a_cut_file_and_one_without_a_state_get_a_short_error(tmp_path):
    path = tmp_path / "bad.pth"
    torch.save({"student": TENSORS}, path)
    with pytest.raises(CheckpointError, match="holds 'student', which is no named tensor"):
        read_weights(str(path))
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(CheckpointError, match="not a whole file"):
        read_weights(str(path))


def test_without_pytorch_the_extra_and_the_import_command_are_named(tmp_path, monkeypatch):
    torch.save(TENSORS, tmp_path / "a.pth")
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(BackendError, match=r"(?s)needs torch.*unitrain\[torch\].*unitrain import"):
        read_weights(str(tmp_path / "a.pth"))


@pytest.mark.parametrize("name", ["model.safetensors", "pytorch_model.bin"])
def test_shards_are_joined(tmp_path, name):
    index = save_shards(tmp_path, name)
    for source in (tmp_path, index):
        assert_same_state(read_weights(str(source)).state, STATE)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.weight": "7-model.safetensors"}, "which is not there"),
        ({"a.weight": "../0-model.safetensors"}, "outside its folder"),
        ({"a.weight": "1-model.safetensors"}, r"disagree on a\.weight"),
        (None, "weight_map does not name a file"),
    ],
)
def test_an_index_must_match_its_shards(tmp_path, files, message):
    save_shards(tmp_path).write_text(json.dumps({"weight_map": files}))
    with pytest.raises(CheckpointError, match=message):
        read_weights(str(tmp_path))


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """A folder that the hub's client serves as any model, file by file."""
    remote, cache = tmp_path / "remote", tmp_path / "commit"
    remote.mkdir()
    cache.mkdir()
    (remote / "config.json").write_text("{}")

    def download(model_id, filename, revision):
        if not (remote / filename).exists():
            raise huggingface_hub.errors.EntryNotFoundError(filename)
        return shutil.copy(remote / filename, cache)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    (remote / "preprocessor_config.json").write_text("{}")
    return remote


def test_the_hub_supplies_shards(repository):
    save_shards(repository)
    assert_same_state(read_weights("owner/name").state, STATE)


def test_the_hub_supplies_a_pickle_where_there_is_nothing_else(repository):
    torch.save(TENSORS, repository / "pytorch_model.bin")
    assert_same_state(read_weights("owner/name").state, STATE)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "detr"}, r"not an image classifier \(model_type=detr\)"),
        ({"model_type": "llama", "quantization_config": {}}, "is quantised"),
        ({"model_type": "vit_9000"}, "does not know"),
        ({"model_type": "dinov2", "quantization_config": {}}, "is quantised"),
        ({"model_type": "mine", "auto_map": {"AutoModel": "mine.Net"}}, "code is never run"),
    ],
)
def test_an_unusable_model_is_refused_before_its_weights_are_fetched(repository, config, message):
    (repository / "config.json").write_text(json.dumps(config))
    with pytest.raises(CheckpointError, match=message):
        read_weights("owner/name", "auto")
