"""`check-data`: list every problem in the data."""

from pathlib import Path

from unitrain.cli import sources
from unitrain.config.loading import Loaded
from unitrain.data import check_data
from unitrain.errors import ConfigError


def run(loaded: Loaded) -> int:
    config = loaded.config
    if "data" in config.replaced:
        raise ConfigError(
            "check-data reads the shipped formats, not a data._target_.",
            "Use data= with data.root=.",
        )
    weights = sources.pretrained_weights(config)
    report = check_data(
        config.data,
        seed=config.seed,
        picture=config.output or Path("batch.png"),
        preprocessing=weights.preprocessing if weights else None,
        num_classes=config.model.num_classes,
    )
    print(report.render())
    return ConfigError.exit_code if report.problems else 0
