"""Telling whether a package is installed, without importing it."""

import importlib.util


def is_installed(package: str) -> bool:
    """Python takes any folder of that name for a namespace package, which has no origin."""
    spec = importlib.util.find_spec(package)
    return spec is not None and spec.origin is not None
