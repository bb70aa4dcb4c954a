"""From plain data to typed settings. Whatever does not fit is refused by its dotted key."""

import contextlib
import dataclasses
import difflib
import math
import typing
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from unitrain.config.fields import all_keys, alternatives, members
from unitrain.config.schema import GROUPS, VARIANTS, Config
from unitrain.config.targets import Target
from unitrain.errors import ConfigError
from unitrain.tasks.registry import SETTINGS

_NOUNS = {
    type(None): "null",
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    Path: "a path",
    Target: "a mapping with a _target_",
}


def build_config(settings: Mapping[str, Any]) -> Config:
    config: Config = _build(Config, {**{section: {} for section in VARIANTS}, **settings}, "")
    return config


def nearest(word: str, choices: Iterable[str]) -> str | None:
    return next(iter(difflib.get_close_matches(word.lower(), list(choices), 1, 0.6)), None)


def unknown_choice(key: str, value: object, choices: Iterable[str]) -> ConfigError:
    names = list(choices)
    guess = nearest(str(value), names)
    return ConfigError(
        f"There is no {key} {value!r}.",
        f"{f'Did you mean {guess}? ' if guess else ''}The choices are {', '.join(names)}.",
    )


def unknown_key(key: str) -> ConfigError:
    if key.partition(".")[0] in ("Global", "Arch", "DataLoader"):
        return ConfigError(f"{key} is a key of PaddleClas.", "Give its config file as -c FILE.")
    known = [*all_keys(), *GROUPS, "experiment"]
    # A right name in the wrong section, such as train.lr, is the likeliest mistake.
    namesakes = [other for other in known if other.split(".")[-1] == key.split(".")[-1]]
    namesakes += [other for other in known if other.endswith(f".{key.replace('_', '.')}")]
    guess = nearest(key, namesakes) or next(iter(namesakes), None) or nearest(key, known)
    return ConfigError(
        f"There is no setting {key!r}.",
        f"{f'Did you mean {guess}? ' if guess else ''}unitrain --help lists them all.",
    )


def _build(schema: type[Any], values: Any, section: str) -> Any:
    if not isinstance(values, Mapping):
        raise ConfigError(
            f"{section} is {values!r}, but it is a section of settings.",
            f"Set one of them, such as {section}.{next(iter(members(schema)))}=.",
        )
    values = dict(values)
    if section in VARIANTS:
        schema = _variant(section, values)
    keys, arguments = members(schema), {}
    for name, value in values.items():
        dotted = f"{section}.{name}" if section else str(name)
        if name not in keys:
            if "." in str(name):
                raise ConfigError(
                    f"The key {name!r} has a dot in it.", "In YAML, nest its parts line by line."
                )
            raise unknown_key(dotted)
        hint = keys[name].hint
        if dotted in VARIANTS:
            hint = next(iter(VARIANTS[dotted].values()))
        is_section = isinstance(hint, type) and dataclasses.is_dataclass(hint)
        arguments[name] = _build(hint, value, dotted) if is_section else _typed(hint, value, dotted)
    if schema is Config:
        arguments["task_settings"] = {n: arguments.pop(n, own()) for n, own in SETTINGS.items()}
    return schema(**arguments)


def _variant(section: str, values: dict[str, Any]) -> type[Any]:
    variants = VARIANTS[section]
    name = str(values.pop("name", next(iter(variants))))
    if name not in variants:
        raise unknown_choice(section, name, variants)
    for key in values.keys() - members(variants[name]).keys():
        if others := [other for other, schema in variants.items() if key in members(schema)]:
            raise ConfigError(
                f"{section}={name} has no setting {section}.{key}.",
                f"Leave it out, or use {section}={' or '.join(others)}.",
            )
    return variants[name]


def _typed(hint: Any, value: Any, key: str) -> Any:
    if hint == Target | None:
        return None if value is None else Target.checked(value, key)
    if hint == dict[str, Target | None] and isinstance(value, Mapping | list | None):
        entries = value.items() if isinstance(value, Mapping) else enumerate(value or ())
        return {str(name): _typed(Target | None, item, f"{key}.{name}") for name, item in entries}
    for alternative in alternatives(hint):
        with contextlib.suppress(TypeError):
            return _convert(alternative, value)
    if typing.get_origin(hint) is Literal:
        raise unknown_choice(key, value, typing.get_args(hint))
    if key == "device":
        raise ConfigError(f"device is {value!r}.", "Name a kind, such as xpu. Cards are devices=.")
    raise ConfigError(f"{key} is {value!r}.", f"It must be {describe(hint)}.")


def _convert(hint: Any, value: Any) -> Any:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if len(options := alternatives(hint)) > 1:
        for option in options:
            with contextlib.suppress(TypeError):
                return _convert(option, value)
    if origin is Literal and value in arguments:
        return value
    if origin is tuple and value is not None:
        items = value if isinstance(value, list | tuple) else [value]
        hints = arguments[:1] * len(items) if arguments[-1] is Ellipsis else arguments
        if len(hints) == len(items):
            return tuple(map(_convert, hints, items))
    if origin is dict and isinstance(value, Mapping):
        return {str(name): _convert(arguments[1], item) for name, item in value.items()}
    if hint is Path and type(value) in (str, int) and value != "":
        return Path(str(value)).expanduser()
    if hint in (int, float) and type(value) is str:
        # A number in quotes, as Hydra's typed configs take it.
        with contextlib.suppress(ValueError):
            value = int(value) if value.isdecimal() else float(value)
    if hint is bool and type(value) is str:
        value = {"true": True, "false": False}.get(value.lower(), value)
    if hint in (int, float) and type(value) in (int, float):
        if math.isfinite(value) and (hint is float or value == int(value)):
            return hint(value)
    elif type(value) is hint:
        return value
    raise TypeError


def describe(hint: Any) -> str:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if len(alternatives(hint)) > 1:
        return " or ".join(map(describe, arguments))
    if origin is Literal:
        return " or ".join(arguments)
    if origin is tuple:
        length = "" if arguments[-1] is Ellipsis else f" of {len(arguments)}"
        return f"a list{length} in [], each {describe(arguments[0])}"
    if origin is dict:
        return f"a mapping in {{}} of names to {describe(arguments[1])}"
    return _NOUNS[hint]
