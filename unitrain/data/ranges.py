"""Checks that the value of a `data.*` key is in range."""

import math

from unitrain.errors import ConfigError


def check_range(key: str, value: float | None, least: float, most: float = math.inf) -> None:
    if value is not None and not (least <= value <= most and math.isfinite(value)):
        allowed = f"{least} or more" if most == math.inf else f"a value from {least} to {most}"
        raise out_of_range(key, value, allowed)


def check_fraction(key: str, value: float | None) -> None:
    if value is not None and not 0 < value <= 1:
        raise out_of_range(key, value, "a fraction above 0, up to 1")


def out_of_range(key: str, value: object, allowed: str) -> ConfigError:
    return ConfigError(f"data.{key} is {value}, which is out of range.", f"Set it to {allowed}.")
