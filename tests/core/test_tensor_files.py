"""Tensors are written and read one at a time, in files that the safetensors library agrees on."""

import copy
import json
import pickle
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import unitrain
from unitrain import nn
from unitrain.errors import CheckpointError, ModelError
from unitrain.models import read_weights
from unitrain.utils.lazy_tensor import LazyTensor, all_finite
from unitrain.utils.tensor_files import TensorFile, decode_tensors, encode_tensors, write_tensors

BFLOAT16 = ml_dtypes.bfloat16
VALUES = np.random.default_rng(0).normal(size=(3, 5)).astype(np.float32)
ARRAYS = {
    "transposed": VALUES.T,
    "flags": np.array([True, False, True]),
    "scalar": np.array(7, np.int64),
    "empty": np.zeros((0, 2), np.float32),
    "半": VALUES.astype(np.float16),
}


def described(arrays):
    return {name: (x.dtype, x.shape, x.tolist()) for name, x in arrays.items()}


def text_model(folder, shards):
    (folder / "config.json").write_text('{"model_type": "toy", "vocab_size": 3}')
    for number, arrays in enumerate(shards):
        safetensors.numpy.save_file(arrays, folder / f"{number}.safetensors")
    files = {name: f"{n}.safetensors" for n, arrays in enumerate(shards) for name in arrays}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    return str(folder)


def test_the_library_reads_our_files_and_we_read_its(tmp_path):
    write_tensors(tmp_path / "ours", {**ARRAYS, "scalar": nn.Buffer(ARRAYS["scalar"])}, {"a": "é"})
    assert described(safetensors.numpy.load_file(tmp_path / "ours")) == described(ARRAYS)
    assert TensorFile(tmp_path / "ours").metadata == {"a": "é"}
    contiguous = {name: x.copy() for name, x in ARRAYS.items()}
    safetensors.numpy.save_file(contiguous, tmp_path / "theirs")
    assert described(TensorFile(tmp_path / "theirs").arrays()) == described(ARRAYS)
    with_bfloat16 = {**ARRAYS, "b": VALUES.astype(BFLOAT16)}
    assert described(decode_tensors(encode_tensors(with_bfloat16))) == described(with_bfloat16)


def test_a_tensor_that_fails_leaves_the_old_file(tmp_path):
    write_tensors(tmp_path / "file", ARRAYS)
    with pytest.raises(ValueError, match="not as announced"):
        write_tensors(tmp_path / "file", {"a": LazyTensor((2,), "float32", lambda: VALUES)})
    assert [path.name for path in tmp_path.iterdir()] == ["file"]
    assert TensorFile(tmp_path / "file").tensors().keys() == ARRAYS.keys()


def test_an_open_file_may_be_replaced_but_not_changed(tmp_path):
    write_tensors(path := tmp_path / "file", {"a": VALUES})
    old = TensorFile(path).tensors()["a"]
    write_tensors(path, {"a": VALUES + 1})
    new = TensorFile(path).tensors()["a"]
    path.write_bytes(path.read_bytes()[:-4])
    np.testing.assert_array_equal(old, VALUES)
    with pytest.raises(CheckpointError, match="has changed since it was opened"):
        np.asarray(new)


def test_a_lazy_tensor_serves_where_an_array_is_expected():
    lazy = LazyTensor(VALUES.shape, VALUES.dtype, VALUES.copy)
    for use in (lambda x: 2 * x.T[1:], lambda x: x[0] - x, list, copy.deepcopy, np.exp):
        np.testing.assert_array_equal(use(lazy), use(VALUES))
    assert type(pickle.loads(pickle.dumps(lazy))) is np.ndarray


@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan, -3e38, 0.0])
def test_the_bits_of_bfloat16_tell_what_is_finite(value):
    assert all_finite(np.array([1.0, value], BFLOAT16)) == np.isfinite(value)


def test_a_text_model_goes_from_shards_to_a_file_with_no_whole_copy(tmp_path):
    layer = np.random.default_rng(0).normal(size=(256, 256)).astype(BFLOAT16)
    shards = [{f"{n}.weight": layer for n in range(start, start + 20)} for start in (0, 20)]
    source = text_model(tmp_path, shards)
    model = nn.Sequential(*(nn.Linear(256, 256, bias=False) for _ in range(40)))
    tracemalloc.start()
    weights = read_weights(source, None)
    model.load_state(weights.state)
    digest = weights.digest()
    write_tensors(tmp_path / "out", model.variables())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * layer.nbytes
    assert weights.state["7.weight"].dtype == BFLOAT16
    written = safetensors.numpy.load_file(tmp_path / "out")["39.weight"]
    np.testing.assert_array_equal(written, layer.astype(np.float32), strict=True)
    eager = read_weights(source, None, lazy=False)
    assert (eager.state["7.weight"].dtype, eager.digest()) == (np.float32, digest)


def test_lazy_weights_are_checked_when_they_are_opened(tmp_path):
    source = text_model(tmp_path, [{"a.weight": np.array([1, np.nan], BFLOAT16)}])
    with pytest.raises(CheckpointError, match=r"a\.weight does not consist of finite"):
        read_weights(source, None)


@pytest.mark.parametrize("place", ["lazy", "host", "device", "not drawn"])
def test_convert_rounds_a_value_wherever_it_is(backend, place):
    layer = nn.Linear(5, 3, bias=False)
    layer.weight.reset(lambda shape, rng: VALUES)
    if place != "not drawn":
        layer.weight.set(LazyTensor((3, 5), "float32", VALUES.copy) if place == "lazy" else VALUES)
    function = unitrain.compile(lambda: layer.weight * 1, backend)
    if place == "device":
        function()
    layer.weight.convert("bfloat16")
    rounded = layer.init(0).weight.numpy()
    assert (layer.weight.dtype, rounded.tobytes()) == (
        "bfloat16",
        VALUES.astype(BFLOAT16).tobytes(),
    )
    layer.weight.convert("float32")
    np.testing.assert_array_equal(function().numpy(), rounded.astype(np.float32))


def test_only_floats_are_converted():
    with pytest.raises(ModelError, match="int64 cannot be converted to bfloat16"):
        nn.Buffer(np.arange(3)).convert("bfloat16")
