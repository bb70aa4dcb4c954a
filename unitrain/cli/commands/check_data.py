"""`check-data`: list every problem in the data."""

import logging
import sys
from logging.handlers import BufferingHandler
from pathlib import Path

from unitrain.cli import sources, text_models
from unitrain.config.loading import ResolvedConfig
from unitrain.config.schema import Config
from unitrain.data import check_data
from unitrain.data.report import DataReport
from unitrain.data.text import check_text_data
from unitrain.errors import ConfigError
from unitrain.utils.files import require_writable
from unitrain.utils.terminal import show


def run(resolved: ResolvedConfig) -> int:
    config = resolved.config
    if "data" in config.replaced:
        raise ConfigError(
            "check-data reads the shipped formats, not a data._target_.",
            "Use data= with data.root=.",
        )
    warnings = BufferingHandler(sys.maxsize)
    warnings.setLevel(logging.WARNING)
    (logger := logging.getLogger("unitrain")).addHandler(warnings)
    try:
        report = _check_text(config) if config.data.is_text else _check_images(config)
    finally:
        logger.removeHandler(warnings)
    report.logged_warnings = len({record.getMessage() for record in warnings.buffer})
    show(report.render())
    return ConfigError.exit_code if report.problems else 0


def _check_images(config: Config) -> DataReport:
    picture = config.output or Path("batch.png")
    require_writable("output", picture)
    weights = sources.pretrained_weights(config)
    return check_data(
        config.data,
        seed=config.seed,
        picture=picture,
        preprocessing=weights.preprocessing if weights else None,
        num_classes=config.model.num_classes,
    )


def _check_text(config: Config) -> DataReport:
    if config.output:
        raise ConfigError("output= names a picture of a batch, and text has none.", "Leave it out.")
    known = text_models.text_arguments(config, sources.pretrained_weights(config))
    return check_text_data(config.data, seed=config.seed, **known)
