"""The loss, the metrics and the U-Net."""

import numpy as np
import pytest
from scipy.special import log_softmax
from sklearn.metrics import f1_score, jaccard_score

from tests.segmentation.scenes import Tiny, labels, picture
from unitrain import Segmentation, SegmentationConfig, TrainConfig, Trainer, optim
from unitrain.errors import CheckpointError, ConfigError, DataError, ShapeError
from unitrain.graph.executor import on_host
from unitrain.graph.frozen import FrozenModel
from unitrain.graph.function import compile
from unitrain.models import ModelConfig, UNet, Weights, build_model, resnet20
from unitrain.models.architecture import with_architecture
from unitrain.models.catalog import MODELS
from unitrain.models.config import ENCODERS
from unitrain.ops.spec import Spec

CLASSES = ("a", "b", "c", "never")
RNG = np.random.default_rng(0)
LOGITS = RNG.normal(size=(4, 4, 6, 5)).astype(np.float32) - np.float32([0, 0, 0, 9])[:, None, None]
MASKS = RNG.integers(-1, 3, (4, 6, 5)).astype(np.int32)
MASKS[1], MASKS[2] = -1, MASKS[2].clip(max=1)
SAMPLES = [
    (picture(x).transpose(2, 0, 1) / 128 - 1, x) for x in (labels(n, (16, 24)) for n in range(8))
]


def loss_of(task, rows=slice(None)):
    total, count = on_host(lambda x, y: task.loss({"logits": x}, {"mask": y}))(
        LOGITS[rows], MASKS[rows]
    )
    return np.array([float(total), float(count)])


def test_the_loss_is_weighted_cross_entropy_and_each_samples_dice():
    weights = np.array([0.5, 2, 1, 1])
    task = Segmentation(CLASSES, config=SegmentationConfig(0.7), class_weights=weights)
    expected = np.zeros(2)
    for logits, mask in zip(LOGITS[[0, 2, 3]], MASKS[[0, 2, 3]], strict=True):
        scores, truth = log_softmax(logits.astype(float), 0)[:, mask >= 0], mask[mask >= 0]
        chances, size = np.exp(scores), weights[truth].sum()
        dice = [
            (2 * chances[n, truth == n].sum() + 1) / (chances[n].sum() + (truth == n).sum() + 1)
            for n in set(truth)
        ]
        entropy = -(weights[truth] * scores[truth, np.arange(len(truth))]).sum()
        expected += entropy + 0.7 * size * (1 - np.mean(dice)), size
    np.testing.assert_allclose(loss_of(task), expected / 30, rtol=1e-5)
    parts = sum(loss_of(task, slice(row, row + 1)) for row in range(4))
    np.testing.assert_allclose(parts, loss_of(task), rtol=1e-5)


def test_the_metrics_are_scikit_learns_on_the_host_and_on_a_device(backend):
    task, batch = Segmentation(CLASSES), {"mask": MASKS, "is_first": np.int32([1, 0, 0, 1])}
    truth, predicted = MASKS[MASKS >= 0], LOGITS.argmax(1)[MASKS >= 0]

    counted = compile(lambda **x: task.tally_on_device(x, x), backend)(logits=LOGITS, **batch)
    for tallies in (
        task.tally({"logits": LOGITS}, batch),
        {n: x.numpy() for n, x in counted.items()},
    ):
        metrics = task.metrics(tallies)
        ious = [figures["iou"] for figures in metrics["by_class"].values()]
        assert ious == [*jaccard_score(truth, predicted, average=None), None]
        assert metrics["miou"] == pytest.approx(jaccard_score(truth, predicted, average="macro"))
        assert metrics["dice"] == pytest.approx(f1_score(truth, predicted, average="macro"))
        assert metrics["count"] == 2


@pytest.mark.slow_on("mindspore")
def test_a_script_trains_and_micro_batches_change_nothing(backend):
    # The samples differ in how many of their pixels count.
    samples = [(x, np.where(np.arange(24) < 3 * n, 255, y)) for n, (x, y) in enumerate(SAMPLES)]
    states = []
    for accumulate in (1, 2):
        task, train = (
            Segmentation(CLASSES[:3], ignore_index=255),
            TrainConfig(accumulate=accumulate),
        )
        options = {"task": task, "backend": backend, "train": train, "out": f"run{accumulate}"}
        trainer = Trainer(Tiny(), optim.Momentum(lr=0.1), **options)
        summary = trainer.fit(samples, SAMPLES, epochs=20, batch_size=4)
        states.append(trainer.model.state())
    assert summary["val"]["miou"] > 0.8
    for name, array in states[0].items():
        np.testing.assert_allclose(states[1][name], array, atol=1e-4)


def test_one_logit_serves_two_classes():
    task, model, image = Segmentation("ab"), Tiny(1).init(0), np.float32([SAMPLES[0][0]])
    logits = on_host(lambda x: task.predict(model, {"image": x}))(image)["logits"].numpy()
    assert logits.shape == (1, 2, 16, 24)
    assert not logits[:, 0].any()
    with pytest.raises(ShapeError, match=r"not logits of shape \(batch, 4,"):
        on_host(lambda x: Segmentation(CLASSES).predict(model, {"image": x}))(image)


@pytest.mark.parametrize(
    ("mask", "said"),
    [
        (np.full((16, 24), 255), "ignore_index"),
        (np.full((16, 24), 0.5), "0.5"),
        (np.ones((8, 8)), "shape"),
    ],
)
def test_a_scripts_bad_mask_is_refused(mask, said):
    with pytest.raises(DataError, match=said):
        Segmentation(CLASSES).collate([(SAMPLES[0][0], mask)])


@pytest.mark.parametrize("encoder", ENCODERS)
def test_every_encoder_gives_logits_of_the_images_size_and_is_recognised(encoder):
    model = UNet(MODELS[encoder].build(1, (1, 37, 50)), 5).eval()
    specs = {"x": Spec((2, 1, 37, 50), "float32")}
    frozen = FrozenModel.trace(lambda x: {"logits": model(x)}, specs, model.variables())
    assert frozen.graph.fixed_batch is None
    assert frozen.graph.outputs["logits"].spec.shape[1:] == (5, 37, 50)
    assert frozen.variables.keys() == model.variables().keys()
    state = {name: np.broadcast_to(0.0, v.shape) for name, v in model.variables().items()}
    config = with_architecture(ModelConfig("auto"), Weights(state, None, None, "run"))
    assert (config.name, config.encoder) == ("unet", encoder)


@pytest.mark.parametrize(
    ("name", "layers"),
    [
        ("resnet20", ["layer1", "layer2", "layer3"]),
        ("mobilenet_v3_small", ["blocks.0", "blocks.1", "blocks.3", "blocks.5"]),
    ],
)
def test_the_encoders_maps_are_what_the_classifiers_layers_give(name, layers, monkeypatch):
    classifier, seen = MODELS[name].build(1, (3, 32, 32)).init(0).eval(), []
    encoder, image = UNet(classifier, 2).encoder.eval(), np.float32(RNG.normal(size=(1, 3, 32, 32)))
    maps = on_host(lambda x: encoder(x))(image)
    for layer in map(classifier.named_modules().get, layers):
        noting = lambda x, forward=layer.forward: seen.append(forward(x)) or seen[-1]  # noqa: E731
        monkeypatch.setattr(layer, "forward", noting)
    on_host(lambda x: classifier(x))(image)
    np.testing.assert_equal([x.numpy() for x in maps[-len(layers) :]], [x.numpy() for x in seen])


def test_a_classifier_gives_the_encoder_and_a_u_net_gives_all_but_another_head():
    def build(state, count, **options):
        weights, shape = Weights(state, None, None, "earlier"), (3, 16, 16)
        config = with_architecture(ModelConfig("auto"), weights, "segmentation")
        return build_model(config, num_classes=count, input_shape=shape, weights=weights, **options)

    classifier = resnet20().init(1).state()
    first = build(classifier, 3).init(2).state()
    np.testing.assert_array_equal(
        first["encoder.layer3.2.conv2.weight"], classifier["layer3.2.conv2.weight"]
    )
    np.testing.assert_equal(build(first, 3).init(3).state(), first)
    other = build(first, 5).init(3).state()
    np.testing.assert_array_equal(other["decoder.1.conv2.weight"], first["decoder.1.conv2.weight"])
    assert len(other["head.bias"]) == 5
    with pytest.raises(CheckpointError, match="Train it on masks first"):
        build(classifier, 3, reset_head=False)


@pytest.mark.parametrize(
    ("config", "said"),
    [
        (ModelConfig("small_cnn"), "cannot be a U-Net's encoder"),
        (ModelConfig("vit_tiny"), "cannot be a U-Net's encoder"),
        (ModelConfig("resnet20", decoder=(8, 8, 8)), "1 to 2 numbers"),
        (ModelConfig("yolov5n", encoder="resnet18"), "unset for model=yolov5n"),
    ],
)
def test_what_makes_no_u_net_is_refused(config, said):
    with pytest.raises(ConfigError, match=said):
        build_model(
            with_architecture(config, None, "segmentation"), num_classes=2, input_shape=(3, 8, 8)
        )
