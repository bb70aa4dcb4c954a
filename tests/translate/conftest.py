import pytest
import yaml

from tests.cli.conftest import _in_an_empty_folder, cli  # noqa: F401
from unitrain.cli.arguments import parse_arguments
from unitrain.config.loading import load_config
from unitrain.engine.recipe import flatten


@pytest.fixture
def settings(cli):  # noqa: F811
    """Return the settings of a command, by dotted key."""

    def run(*words):
        return flatten(yaml.safe_load(cli(*words, "--cfg", "job").out))

    return run


@pytest.fixture
def learning_rates():
    def run(*words, steps_per_epoch=4):
        config = load_config(parse_arguments(words).words).config
        total = config.train.epochs * steps_per_epoch
        factors = (config.schedule(step, steps_per_epoch, total) for step in range(total))
        return [config.optimizer.lr * factor for factor in factors]

    return run
