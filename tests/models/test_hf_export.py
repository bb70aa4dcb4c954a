"""`export.format=hf` for the shipped models, and from a script."""

import numpy as np
import pytest
import transformers

from tests.models.helpers import assert_same_state, images, logits_on_host, random_state, weights_of
from tests.models.hub_models import LABELS, SIZE, save_model, torch_logits
from unitrain import Classification, Trainer, optim
from unitrain.data import Preprocessing
from unitrain.errors import ConfigError, ExportError
from unitrain.export import ExportConfig
from unitrain.export.hf_folder import WholeState, folder_for
from unitrain.export.verified import export_model
from unitrain.graph.frozen import FrozenModel
from unitrain.models import read_weights
from unitrain.models.catalog import MODELS
from unitrain.models.vision.resnet import SAME_POOLING, SamePool
from unitrain.ops.spec import Spec

PREPROCESSING = Preprocessing((32, 48), 3, (0.1, 0.2, 0.3), (0.4, 0.5, 0.6), "bicubic", 1, "squash")
TASK = Classification(LABELS, PREPROCESSING).describe()
SHAPE = PREPROCESSING.input_shape
HF = ExportConfig("hf")


def frozen(name, state):
    model = MODELS[name].build(len(LABELS), SHAPE).eval()
    model.load_state(state)
    specs = {"image": Spec((2, *SHAPE), "float32")}
    return FrozenModel.trace(lambda image: {"logits": model(image)}, specs, model.variables())


@pytest.mark.parametrize(
    "name", ["resnet18", "vit_tiny", pytest.param("resnet50", marks=pytest.mark.slow)]
)
def test_a_shipped_model_becomes_one_of_transformers_and_is_read_back(tmp_path, name):
    state, x = random_state(name, len(LABELS), SHAPE), images(2, *SHAPE)
    folder_for(WholeState(state, {}), TASK, SHAPE).write(tmp_path)

    model = transformers.AutoModelForImageClassification.from_pretrained(tmp_path)
    expected = logits_on_host(weights_of(state), x)
    tolerance = 1e-4 * np.abs(expected).max()
    np.testing.assert_allclose(torch_logits(model, x), expected, rtol=0, atol=tolerance)
    assert list(model.config.id2label.values()) == LABELS
    weights = read_weights(str(tmp_path))
    assert_same_state(weights.state, state)
    assert (weights.preprocessing, weights.classes) == (PREPROCESSING, tuple(LABELS))


def test_a_network_that_the_libraries_lack_is_refused(resnet18_state, resnet20_state):
    with pytest.raises(ConfigError, match="Neither transformers nor timm has resnet20"):
        folder_for(WholeState(resnet20_state, {}), TASK, SHAPE)
    with pytest.raises(ConfigError, match="MindCV's pooling"):
        folder_for(
            WholeState(
                resnet18_state | {SAME_POOLING: SamePool().init(0).state()["same_padding"]}, {}
            ),
            TASK,
            SHAPE,
        )


@pytest.mark.parametrize(
    ("name", "config", "message"),
    [("out", ExportConfig("hf", softmax=True), "the one export"), ("a.onnx", HF, "Name a folder")],
)
def test_settings_of_other_formats_are_refused(tmp_path, name, config, message):
    model = frozen("small_cnn", random_state("small_cnn", len(LABELS), SHAPE))
    with pytest.raises(ConfigError, match=message):
        export_model(model, tmp_path / name, TASK, config)


@pytest.mark.usefixtures("_checks_in_this_process")
def test_a_folder_that_gives_other_logits_is_not_kept(tmp_path):
    state = random_state("vit_tiny", len(LABELS), SHAPE)
    other = WholeState(state | {"head.bias": state["head.bias"] + 1}, {})
    with pytest.raises(ExportError, match="differs from the checkpoint's"):
        export_model(frozen("vit_tiny", state), tmp_path / "out", TASK, HF, whole=other)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.only_on("paddle")
def test_a_trainer_writes_its_transformers_model_back(tmp_path, backend):
    model, x = save_model(tmp_path / "start", "vit").train(), images(4, 3, SIZE, SIZE)
    task = Classification(["a", "b", "c"])
    trainer = Trainer(model, optim.SGD(0.1), task=task, backend=backend, out=tmp_path / "run")
    trainer.fit(list(zip(x, [0, 1, 2, 0], strict=True)), epochs=1, batch_size=4, workers=0)
    path = trainer.export(tmp_path / "out", HF)

    opened = transformers.AutoModelForImageClassification.from_pretrained(path)
    expected = trainer.predict({"image": x})["logits"]
    np.testing.assert_allclose(torch_logits(opened, x), expected, atol=1e-5)
    assert opened.config.label2id == {"a": 0, "b": 1, "c": 2}
