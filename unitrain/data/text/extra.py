"""The packages of the extra `text`, which are imported on use."""

from unitrain.errors import ConfigError
from unitrain.utils.packages import is_installed


def require_package(name: str) -> None:
    if not is_installed(name):
        raise ConfigError(f"Text models need {name}.", 'Run: pip install "unitrain[text]"')
