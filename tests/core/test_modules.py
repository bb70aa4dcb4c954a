"""Names, first values and loading."""

import numpy as np
import pytest

from unitrain import nn
from unitrain.errors import CheckpointError


class Model(nn.Module):
    def __init__(self, extra=False):
        if extra:
            self.extra = nn.Linear(3, 3)
        self.stages = [nn.Linear(3, 3), {"norm": nn.BatchNorm(3)}]
        self.head = nn.Linear(3, 3, bias=False)
        self.tied = self.head


def test_names_are_attribute_paths_and_a_shared_layer_takes_the_first():
    parameters = ["stages.0.weight", "stages.0.bias", "stages.1.norm.weight", "stages.1.norm.bias"]
    assert list(Model().parameters()) == [*parameters, "head.weight"]
    assert set(Model().variables()) - set(Model().parameters()) == {
        "stages.1.norm.running_mean",
        "stages.1.norm.running_var",
    }


def test_first_values_depend_only_on_seed_and_name():
    state, larger = Model().init(5).state(), Model(extra=True).init(5).state()
    for name, value in state.items():
        np.testing.assert_array_equal(value, larger[name])
    assert not np.array_equal(state["head.weight"], state["stages.0.weight"])
    assert not np.array_equal(state["head.weight"], Model().init(6).state()["head.weight"])


def test_init_keeps_values_that_are_set():
    model = Model()
    model.head.weight.set(np.eye(3))
    np.testing.assert_array_equal(model.init(0).head.weight.numpy(), np.eye(3))


@pytest.mark.parametrize(
    ("make", "mean", "deviation"),
    [
        (lambda: nn.Linear(400, 200).weight, 0, (3 * 400) ** -0.5),
        (lambda: nn.Conv2d(80, 200, 3, groups=2).weight, 0, (3 * 360) ** -0.5),
        (lambda: nn.Conv2d(40, 200, 3, weight_init=nn.init.he_normal).weight, 0, (2 / 1800) ** 0.5),
        (lambda: nn.Parameter((300, 300), nn.init.normal(0.02)), 0, 0.02),
        (lambda: nn.BatchNorm(3).running_var, 1, 0),
        (lambda: nn.LayerNorm(3).bias, 0, 0),
    ],
)
def test_first_values_have_pytorchs_distributions(make, mean, deviation):
    holder = nn.Module()
    holder.variable = make()
    values = holder.init(0).variable.numpy()
    assert values.mean() == pytest.approx(mean, abs=0.02 * deviation)
    assert values.std() == pytest.approx(deviation, rel=0.02)


def test_load_state_sets_every_variable_from_a_copy():
    model, state = Model(), Model().init(1).state()
    model.load_state(state)
    state["head.weight"][:] = 0
    for name, value in Model().init(1).state().items():
        np.testing.assert_array_equal(model.state()[name], value)


def test_load_state_lists_every_fault_and_changes_nothing():
    model, state = Model().init(0), Model().init(1).state()
    before = model.state()
    state |= {"head.weight": np.ones((4, 3)), "stray": state.pop("stages.0.bias")}
    with pytest.raises(CheckpointError) as caught:
        model.load_state(state)
    assert str(caught.value).splitlines()[1:4] == [
        "  1 missing: stages.0.bias",
        "  1 extra: stray",
        "  1 misshapen: head.weight is (4, 3), not (3, 3)",
    ]
    np.testing.assert_equal(model.state(), before)


def test_train_and_eval_reach_every_submodule():
    model = Model().eval()
    assert not any(module.training for module in model.named_modules().values())
    assert model.train().stages[1]["norm"].training
