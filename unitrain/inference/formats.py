"""The formats of exported models: the two that need no backend, and one for each backend."""

from pathlib import Path
from typing import NamedTuple

from unitrain.backend import providers
from unitrain.errors import ConfigError
from unitrain.utils.packages import is_installed


class Format(NamedTuple):
    name: str
    suffix: str | None
    """None for a format that is a folder."""
    backend: str | None = None
    """The backend that writes and runs it."""


ONNX = Format("onnx", ".onnx")
LITE = Format("lite", ".ms")


def formats() -> dict[str, Format]:
    native = [
        Format(provider.export_format, provider.export_suffix, name)
        for name, provider in providers().items()
        if provider.export_format
    ]
    return {format_.name: format_ for format_ in (ONNX, *native, LITE)}


def format_of(path: Path) -> Format | None:
    suffix = None if path.is_dir() else path.suffix.lower()
    return next((format_ for format_ in formats().values() if format_.suffix == suffix), None)


def suffixes_in_words() -> str:
    return " or ".join(format_.suffix for format_ in formats().values() if format_.suffix)


def require_packages(purpose: str, extra: str, *packages: str) -> None:
    if missing := [name for name in packages if not is_installed(name)]:
        raise ConfigError(
            f"{purpose} needs {' and '.join(missing)}.",
            f'Run pip install "unitrain[{extra}]".',
        )
