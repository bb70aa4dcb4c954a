"""Each family of text models gives the logits of transformers."""

import numpy as np
import onnxruntime
import pytest
import torch

import unitrain
from tests.text.tiny import VOCABULARY, save_tiny, weights_in
from unitrain.export.config import DEFAULT_OPSET, ExportConfig
from unitrain.export.deployable import Deployable
from unitrain.export.onnx_writer import to_onnx
from unitrain.graph.frozen import FrozenModel
from unitrain.models.text.building import build_text_model
from unitrain.models.text.calling import causal_logits, classifier_logits
from unitrain.models.text.families import shipped_name
from unitrain.ops.free_sizes import Length
from unitrain.ops.spec import Spec

SLOW_ON_MINDSPORE = pytest.mark.slow_on("mindspore")
IDS = np.random.default_rng(0).integers(3, VOCABULARY, (2, 24), dtype=np.int32)


def built(folder, kind, imported=False):
    weights = weights_in(folder)
    imported = imported or shipped_name(weights.imported.config) is None
    return build_text_model(weights, kind, imported=imported, reset_head=False).eval()


def their_logits(model, **inputs):
    with torch.no_grad():
        return model(**{name: torch.tensor(x).long() for name, x in inputs.items()}).logits.numpy()


def assert_classifies_alike(ours, theirs, backend, has_types):
    """Ours gets a padded batch, and theirs each row on its own."""
    lengths = (24, 13)
    mask = (np.arange(24) < np.array(lengths)[:, None]).astype(np.int32)
    types = mask * (np.arange(24, dtype=np.int32) > 7) * has_types
    batch = {"input_ids": IDS * mask, "attention_mask": mask, "token_type_ids": types}
    logits = unitrain.compile(lambda **x: classifier_logits(ours, x), backend)(**batch).numpy()
    for row, length in enumerate(lengths):
        names = ["input_ids", *["token_type_ids"] * has_types]
        expected = their_logits(theirs, **{name: batch[name][[row], :length] for name in names})
        np.testing.assert_allclose(logits[row], expected[0], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "family",
    [
        "bert",
        "roberta",
        pytest.param("xlm-roberta", marks=SLOW_ON_MINDSPORE),
        # On Paddle, the test of a saved import has it.
        pytest.param("distilbert", marks=[pytest.mark.slow, pytest.mark.only_on("mindspore")]),
    ],
)
@pytest.mark.slow_on("mindspore", family="roberta")
def test_a_classifier_matches_transformers(family, backend, tmp_path):
    theirs = save_tiny(tmp_path, family, num_labels=3)
    ours = built(tmp_path, "classifier")
    assert set(ours.parameters()) == set(dict(theirs.named_parameters()))
    assert_classifies_alike(ours, theirs, backend, has_types=family == "bert")


@pytest.mark.slow
@pytest.mark.only_on("paddle")
@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_an_imported_classifier_matches_transformers(family, backend, tmp_path):
    theirs = save_tiny(tmp_path, family, "ForSequenceClassification", num_labels=3)
    ours = built(tmp_path, "classifier", imported=family == "bert")
    assert_classifies_alike(ours, theirs, backend, has_types=family == "bert")


@pytest.mark.parametrize(
    "family",
    [
        "llama3",
        "mistral",
        *(pytest.param(x, marks=SLOW_ON_MINDSPORE) for x in ("llama", "qwen2", "qwen3")),
        pytest.param("gpt2", marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow_on("mindspore", family="mistral")
def test_a_decoder_matches_transformers_with_and_without_packing(family, backend, tmp_path):
    theirs = save_tiny(tmp_path, family)
    ours = built(tmp_path, "causal")
    assert set(ours.parameters()) == set(dict(theirs.named_parameters()))
    positions = np.array([[*range(9), *range(15)], [*range(20), 0, 0, 0, 0]], np.int32)

    def both(ids, positions):
        return causal_logits(ours, ids), causal_logits(ours, ids, positions)

    plain, packed = (x.numpy() for x in unitrain.compile(both, backend)(IDS, positions))
    np.testing.assert_allclose(plain, their_logits(theirs, input_ids=IDS), atol=1e-4, rtol=0)
    for row, sample in [(0, slice(9)), (0, slice(9, 24)), (1, slice(20))]:
        expected = their_logits(theirs, input_ids=IDS[[row], sample])
        np.testing.assert_allclose(packed[row, sample], expected[0], atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", [pytest.param("roberta", marks=SLOW_ON_MINDSPORE), "mistral"])
def test_exports_take_a_free_batch_and_length(family, backend, tmp_path):
    theirs = save_tiny(tmp_path, family)
    ours = built(tmp_path, "causal" if family == "mistral" else "classifier")
    names = ["input_ids", "position_ids" if family == "mistral" else "attention_mask"]
    lengths = {"L": Length([(name, 1) for name in names], [3])}
    specs = dict.fromkeys(names, Spec((1, 3), "int32"))
    frozen = FrozenModel.trace(ours, specs, ours.variables(), lengths)
    assert frozen.graph.lengths["L"].high == (62 if family == "roberta" else None)
    assert max(array.size for array in frozen.graph.constants.values()) <= 8

    path = tmp_path / ("model.mindir" if backend.name == "mindspore" else "exported")
    graph = Deployable(frozen, {}, ExportConfig(), {}).graph
    backend.export(graph, frozen.weights(), path, "{}")
    proto = to_onnx(graph, frozen.weights(), {}, DEFAULT_OPSET).SerializeToString()
    second = np.tile(np.arange(24, dtype=np.int32), (2, 1)) if family == "mistral" else IDS * 0 + 1
    inputs = dict(zip(names, (IDS, second), strict=True))
    expected = their_logits(theirs, input_ids=IDS)
    (native,) = backend.load_export(path).run(inputs)
    (onnx,) = onnxruntime.InferenceSession(proto).run(None, inputs)
    np.testing.assert_allclose([native, onnx], [expected, expected], atol=1e-4, rtol=0)
