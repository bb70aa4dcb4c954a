import json
from dataclasses import replace
from pathlib import Path
from typing import get_args

import pytest
import yaml

from unitrain.data import AugmentConfig, DataConfig
from unitrain.data.config import DataName
from unitrain.errors import ConfigError


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("batch_size", 0),
        ("workers", -1),
        ("val_fraction", -0.1),
        ("val_every", 1),
        ("channels", 4),
        ("mean", (123.7, 116.3, 103.5)),
        ("std", (0.0,)),
        ("crop_fraction", 1.2),
        ("root", Path("photos")),
        ("label_names", Path("names.txt")),
        ("augment.flip", 2),
        ("augment.mixup", float("nan")),
        ("augment.crop_area", (0.9, 0.1)),
    ],
)
def test_a_bad_setting_is_refused_by_its_dotted_key(key, value):
    group, _, name = key.rpartition(".")
    with pytest.raises(ConfigError, match=rf"^data\.{key} is "):
        (AugmentConfig if group else DataConfig)(**{name: value})


def test_content_settings_ignore_only_what_a_resumed_run_may_change():
    config = DataConfig(name="list", root=Path("a"), mean=(0.5,))
    settings = config.content_settings()
    assert json.loads(json.dumps(settings)) == settings
    assert (
        replace(config, root=Path("b"), workers=4, on_error="skip").content_settings() == settings
    )
    assert replace(config, batch_size=8).content_settings() != settings
    assert replace(config, augment=AugmentConfig(flip=0.5)).content_settings() != settings


@pytest.mark.parametrize("name", get_args(DataName))
def test_each_name_has_a_valid_config_file(name):
    settings = yaml.safe_load((Path(__file__).parents[2] / f"conf/data/{name}.yaml").read_text())
    augment = AugmentConfig(**settings.pop("augment", {}))
    assert DataConfig(**settings, augment=augment).name == name
