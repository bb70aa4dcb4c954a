import numpy as np
import pytest

from tests.models.helpers import assert_same_state, random_state, weights_of
from unitrain.data import Preprocessing
from unitrain.errors import CheckpointError, ConfigError
from unitrain.models import ModelConfig, build_model
from unitrain.models.head import head_classes
from unitrain.models.vision.resnet import SamePool

DIGITS = tuple("0123456789")
LETTERS = tuple("abcdefghij")


def build(weights=None, name="resnet20", freeze=(), **options):
    options = {"num_classes": 10, "input_shape": (3, 32, 32), **options}
    return build_model(ModelConfig(name, freeze=freeze), weights=weights, **options)


def unset(model):
    return [name for name, variable in model.variables().items() if not variable.is_set]


@pytest.mark.parametrize(
    ("settings", "key"),
    [
        ({"name": "resnet19"}, "model.name"),
        ({"num_classes": 0}, "model.num_classes"),
        ({"pretrained": ""}, "model.pretrained"),
        ({"freeze": "layer1.*"}, "model.freeze"),
        ({"name": "vit_tiny", "mindcv_pooling": True}, "model.mindcv_pooling"),
    ],
)
def test_a_bad_setting_is_refused_by_its_key(settings, key):
    with pytest.raises(ConfigError, match=key):
        ModelConfig(**settings)


def test_without_weights_everything_is_left_for_init():
    model = build()
    assert unset(model) == list(model.variables())


def test_loaded_weights_survive_init(resnet20_state):
    model = build(weights_of(resnet20_state, classes=DIGITS), classes=DIGITS)
    assert_same_state(model.init(1).state(), resnet20_state)


def test_another_class_count_resets_the_head_and_says_so(resnet20_state, caplog):
    assert unset(build(weights_of(resnet20_state), num_classes=5)) == ["fc.weight", "fc.bias"]
    assert "has 10 classes, and the model has 5, so the head is reset" in caplog.text


def test_other_class_names_reset_the_head_and_say_so(resnet20_state, caplog):
    model = build(weights_of(resnet20_state, classes=DIGITS), classes=LETTERS)
    assert unset(model) == ["fc.weight", "fc.bias"]
    assert "'0' as class 0, and the data has 'a', so the head is reset" in caplog.text


def test_evaluation_never_gets_a_random_head(resnet20_state):
    with pytest.raises(CheckpointError, match="has 10 classes, and the model has 1000"):
        build(weights_of(resnet20_state), num_classes=1000, reset_head=False)


def test_evaluation_refuses_the_same_classes_in_another_order(resnet20_state):
    with pytest.raises(CheckpointError, match="'0' as class 0, and the data has '9'"):
        build(weights_of(resnet20_state, classes=DIGITS), classes=DIGITS[::-1], reset_head=False)


def test_evaluation_keeps_the_head_for_renamed_classes_and_warns(resnet20_state, caplog):
    assert not unset(
        build(weights_of(resnet20_state, classes=DIGITS), classes=LETTERS, reset_head=False)
    )
    assert "Taking the classes to be the same" in caplog.text


def test_weights_without_a_head_can_only_be_fine_tuned(resnet20_state):
    body = weights_of({n: a for n, a in resnet20_state.items() if not n.startswith("fc.")})
    assert unset(build(body)) == ["fc.weight", "fc.bias"]
    assert head_classes(ModelConfig("resnet20"), weights_of(resnet20_state)) == 10
    with pytest.raises(CheckpointError, match="has no head"):
        head_classes(ModelConfig("resnet20"), body)


def test_missing_extra_and_misshapen_weights_are_listed(resnet20_state):
    state = resnet20_state | {"spare.weight": np.ones(1), "bn1.bias": np.ones(3)}
    del state["layer2.0.conv1.weight"]
    with pytest.raises(CheckpointError) as caught:
        build(weights_of(state))
    for fault in ("missing: layer2.0.conv1.weight", "extra: spare.weight", "bn1.bias is (3,)"):
        assert fault in caught.value.cause


def test_half_a_head_is_refused(resnet20_state):
    with pytest.raises(CheckpointError, match=r"missing: fc\.bias"):
        build(weights_of({n: a for n, a in resnet20_state.items() if n != "fc.bias"}))


@pytest.mark.parametrize("name", ["small_cnn", "resnet34", "vit_tiny"])
def test_weights_of_another_model_name_the_one_to_use(resnet18_state, name, caplog):
    with pytest.raises(CheckpointError, match="Use model=resnet18"):
        build(weights_of(resnet18_state), name, num_classes=3)
    assert "reset" not in caplog.text


def test_another_channel_count_names_the_setting(resnet20_state):
    with pytest.raises(CheckpointError, match=r"data\.channels=3"):
        build(weights_of(resnet20_state), input_shape=(1, 32, 32))


def test_mindcv_pooling_can_be_asked_for_and_then_travels_with_the_state(resnet18_state):
    config = ModelConfig("resnet18", mindcv_pooling=True)
    first = build_model(
        config, num_classes=10, input_shape=(3, 32, 32), weights=weights_of(resnet18_state)
    )
    assert isinstance(build(weights_of(first.state()), "resnet18").maxpool, SamePool)


def test_freezing_takes_the_matching_parameters_only():
    model = build(freeze=("conv1.*", "bn1.*", "layer[12].*"))
    assert {name.partition(".")[0] for name in model.trainable_parameters()} == {"layer3", "fc"}


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("layer1", r"(?s)'layer1', which matches no parameter.*layer1\.\*"),
        ("*", "nothing to train"),
    ],
)
def test_a_pattern_that_matches_nothing_or_everything_is_refused(pattern, message):
    with pytest.raises(ConfigError, match=message):
        build(freeze=("conv1.*", pattern))


@pytest.mark.parametrize(("old", "new"), [((4, 4), (6, 8)), ((2, 8), (4, 4))])
def test_vit_positions_are_resized_along_their_own_axes(old, new, caplog):
    old_size, new_size = (16 * old[0], 16 * old[1]), (16 * new[0], 16 * new[1])
    state = random_state("vit_tiny", input_shape=(3, *old_size))
    state["pos_embed"][0, 1:, :2] = np.indices(old).reshape(2, -1).T
    preprocessing = None if old[0] == old[1] else Preprocessing(old_size, 3, (0,) * 3, (1,) * 3)

    model = build(weights_of(state, preprocessing), "vit_tiny", input_shape=(3, *new_size))

    positions = model.pos_embed.numpy()[0]
    rows, columns = positions[1:, :2].T.reshape(2, *new)
    assert np.array_equal(positions[0], state["pos_embed"][0, 0])
    assert (np.diff(rows, axis=0) > 0).all()
    assert (np.diff(columns, axis=1) > 0).all()
    assert np.ptp(rows, axis=1).max() < 1e-5
    assert np.ptp(columns, axis=0).max() < 1e-5
    assert f"from {old[0]}x{old[1]} patches to {new[0]}x{new[1]}" in caplog.text
