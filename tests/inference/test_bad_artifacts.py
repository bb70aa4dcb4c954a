"""Files that are cut short, or that unitrain did not write."""

import json
from pathlib import Path

import onnx
import pytest

from tests.export.photos import on_one_backend
from unitrain.engine.checkpoint import Checkpoints
from unitrain.inference import Card
from unitrain.inference.formats import formats


@pytest.fixture
def refusal(cli, photos):
    def message(path):
        error = cli("predict", f"artifact={path}", f"input={photos}", code=2).err
        assert len(error.splitlines()) == 2
        assert Path(path).name in error
        return error

    return message


@pytest.fixture
def native(run, backend):
    """An export in the backend's own format, written in this process to save time."""
    (format_,) = (f for f in formats().values() if f.backend == backend.name)
    checkpoint, path = Checkpoints(run).load("best"), Path(f"model{format_.suffix or ''}").resolve()
    model = checkpoint.frozen_model()
    card = Card.of(model.graph, checkpoint.task).to_json()
    backend.export(model.graph, model.weights(), path, card)
    return path


def each_cut(file):
    """Leave `file` cut to one length after another, and at last whole again."""
    whole = file.read_bytes()
    for length in (0, 10, len(whole) // 2, len(whole) - 5):
        file.write_bytes(whole[:length])
        yield length
    file.write_bytes(whole)


def test_a_truncated_file_of_the_backends_format_is_named(native, refusal):
    for file in sorted(native.iterdir()) if native.is_dir() else [native]:
        for _ in each_cut(file):
            error = refusal(native)
            assert "cut short" in error or "not a whole export" in error


@on_one_backend
def test_a_truncated_onnx_file_is_named(onnx_file, refusal):
    Path("cut.onnx").write_bytes(onnx_file.read_bytes())
    for _ in each_cut(Path("cut.onnx")):
        assert "cut short" in refusal("cut.onnx")


@on_one_backend
@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({}, "not a whole export of unitrain"),
        ({"unitrain": "[1, 2]"}, "metadata cannot be read"),
        ({"unitrain": json.dumps({"format": 99})}, "Upgrade unitrain"),
    ],
)
def test_onnx_without_our_card_is_refused(onnx_file, refusal, metadata, message):
    model = onnx.load(onnx_file)
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, "other.onnx")
    assert message in refusal("other.onnx")


@on_one_backend
def test_a_paddle_folder_that_lacks_a_file_is_refused(native, refusal):
    for name in ("inference.pdiparams", "unitrain.json"):
        (native / name).unlink()
        assert f"there is no {native / name}" in refusal(native)


@pytest.mark.parametrize("backend_name", ["mindspore"], indirect=True)
def test_mindir_with_an_op_that_runs_python_is_refused(native, refusal):
    from mindspore.train.mind_ir_pb2 import ModelProto

    model = ModelProto.FromString(native.read_bytes())
    model.primitives.add(name="extra", op_type="PyExecute")
    native.write_bytes(model.SerializeToString())
    assert "would run code from the file" in refusal(native)


@pytest.mark.parametrize("backend_name", ["mindspore"], indirect=True)
def test_another_kind_of_file_is_refused_whatever_its_name(onnx_file, run, refusal):
    for name in ("a.mindir", "a.ms", "a.pt"):
        Path(name).write_bytes(onnx_file.read_bytes())
        refusal(name)
    assert "Give it as run=" in refusal(run)
    assert "No such file" in refusal("nowhere.onnx")
