"""The packages of the extra `text`, which are imported on use."""

import importlib.util

from unitrain.errors import ConfigError


def require_package(name: str) -> None:
    if importlib.util.find_spec(name) is None:
        raise ConfigError(f"Text models need {name}.", 'Run: pip install "unitrain[text]"')
