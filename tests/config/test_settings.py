from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from unitrain import optim
from unitrain.config.fields import all_keys
from unitrain.config.loading import load_config, to_settings
from unitrain.config.overrides import alternatives_of
from unitrain.errors import UnitrainError
from unitrain.utils.yaml_text import to_yaml

CONF = Path(__file__).parents[2] / "conf"
CHOICES = sorted((file.parent.name, file.stem) for file in CONF.glob("*/*.yaml"))


def load(*words, **files):
    return load_config(words, **files).config


def test_every_key_is_documented():
    assert [name for name, key in all_keys().items() if not key.doc] == []


@pytest.mark.parametrize(("group", "name"), [c for c in CHOICES if c[0] != "experiment"])
def test_every_shipped_choice_loads(group, name):
    chosen = to_settings(load(f"{group}={name}"))[group]
    assert (chosen["name"] if isinstance(chosen, dict) else chosen) == name


@pytest.mark.parametrize(
    ("group", "name"),
    # The experiments have several models and kinds of data.
    [pytest.param(*c, marks=pytest.mark.slow) if c[0] in ("model", "data") else c for c in CHOICES],
)
def test_every_shipped_choice_reads_back_from_its_yaml(group, name, tmp_path):
    settings = to_settings(load(f"{group}={name}"))
    (tmp_path / "config.yaml").write_text(to_yaml(settings))
    assert to_settings(load(config_dir=tmp_path)) == settings


def test_values_get_their_schemas_types():
    config = load(
        *("optimizer=adamw", "optimizer.lr=1e-3", "optimizer.betas=[0.8,0.9]", "seed=7"),
        *("optimizer.lr_scales={fc.*:10}", "model.freeze=conv1.*", "checkpoint.load=120"),
        *("+data.augment.flip=1", "train.stop_after=1e3", "device=xpu:1", "data.size=null"),
    )
    assert type(config.optimizer) is optim.AdamW
    assert (config.optimizer.lr, config.optimizer.betas) == (0.001, (0.8, 0.9))
    assert config.optimizer.lr_scales == {"fc.*": 10.0}
    assert (config.seed, config.model.freeze, config.checkpoint.load) == (7, ("conv1.*",), 120)
    assert (config.device, config.data.size) == ("xpu:1", None)
    assert (repr(config.data.augment.flip), repr(config.train.stop_after)) == ("1.0", "1000")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train.epoch=3", "Did you mean train.epochs?"),
        ("train.lr=0.1", "Did you mean optimizer.lr?"),
        ("batch_size=8", "Did you mean data.batch_size?"),
        ("data.augment.filp=1", "Did you mean data.augment.flip?"),
        ("bakend=paddle", "Did you mean backend?"),
        ("model=resnet81", "Did you mean resnet18?"),
        ("experiment=fashion", "Did you mean fashion_mnist?"),
        ("mode=eagre", "Did you mean eager?"),
        ("train.epochs=three", "train.epochs is 'three'.\nIt must be a whole number."),
        ("train.epochs=2.5", "It must be a whole number."),
        ("train.epochs=true", "It must be a whole number."),
        ("train.epochs=0", "train.epochs is 0.\nIt must be 1 or more."),
        ("optimizer.lr=nan", "It must be a number."),
        ("optimizer.lr=", "It must be a number."),
        ("checkpoint.load=first", "It must be best or last or a whole number."),
        ("optimizer=adam optimizer.momentum=0.5", "optimizer=adam has no setting optimizer.mom"),
        ("optimizer=adam optimizer.betas=[0.9]", "a list of 2"),
        ("optimizer.lr=0.1,0.01", "Add --multirun"),
        ("data.mean=[0.5", "cannot be read"),
        ("train=3", "it is a section"),
        ("seed=${nothing}", "seed: Interpolation key 'nothing' not found"),
    ],
)
def test_a_mistake_is_refused_with_its_remedy(words, message):
    with pytest.raises(UnitrainError) as caught:
        load(*words.split())
    assert message in str(caught.value)


@pytest.mark.parametrize(
    "path",
    ["/data/花卉 (v2),a=b", "a b", "1e3", "007", "true", "[x]", "it's #1 & co", r"C:\a\${b}", "'"],
)
def test_paths_arrive_as_typed_and_are_never_swept(path):
    config = load("data=folder", f"data.root={path}", f"out={path}", f"model.pretrained={path}")
    assert (config.data.root, config.out, config.model.pretrained) == (Path(path), Path(path), path)
    assert alternatives_of(f"data.root={path}", 10) == [f"data.root={path}"]


@given(st.text(" ,=${}\\'\"#:?*[]()花a1", max_size=8))
def test_any_path_survives_the_command_line_and_config_yaml(tmp_path, tail):
    path = f"/{tail}"
    config = load(f"out={path}")
    (tmp_path / "config.yaml").write_text(to_yaml(to_settings(config)))
    assert config.out == load(config_dir=tmp_path).out == Path(path)


def test_a_path_may_carry_hydras_quotes():
    assert load("out='a,b c'").out == Path("a,b c")


def test_a_group_on_the_command_line_replaces_the_recipes_keys():
    recipe = load("experiment=imagenet_resnet50", "optimizer.momentum=0.8")
    assert (recipe.optimizer.lr, recipe.optimizer.momentum) == (0.1, 0.8)
    changed = load("optimizer=adamw", "experiment=imagenet_resnet50", "data=cifar10")
    assert (changed.optimizer.lr, changed.optimizer.weight_decay) == (0.001, 0.01)
    assert (changed.data.size, changed.data.batch_size) == (None, 128)
    assert (changed.model.name, changed.train.epochs) == ("resnet50", 120)


def test_a_sweep_yields_one_word_for_each_value():
    assert alternatives_of("backend=mindspore,paddle", 9) == ["backend=mindspore", "backend=paddle"]
    assert alternatives_of("seed=range(1,1000000000)", 2) == ["seed=1", "seed=2"]
    assert alternatives_of("data.mean=[0.1,0.2]", 9) == ["data.mean=[0.1,0.2]"]
