"""`check-data`: list every problem in the data."""

from pathlib import Path

from unitrain.cli import sources
from unitrain.config.loading import ResolvedConfig
from unitrain.data import check_data
from unitrain.errors import ConfigError
from unitrain.utils.files import require_writable


def run(resolved: ResolvedConfig) -> int:
    config = resolved.config
    if "data" in config.replaced:
        raise ConfigError(
            "check-data reads the shipped formats, not a data._target_.",
            "Use data= with data.root=.",
        )
    picture = config.output or Path("batch.png")
    require_writable("output", picture)
    weights = sources.pretrained_weights(config)
    report = check_data(
        config.data,
        seed=config.seed,
        picture=picture,
        preprocessing=weights.preprocessing if weights else None,
        num_classes=config.model.num_classes,
    )
    print(report.render())
    return ConfigError.exit_code if report.problems else 0
