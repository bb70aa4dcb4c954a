"""`--name=value` and `--name value`, the only way in which a platform passes anything."""

import difflib
from collections.abc import Container, Mapping, Sequence
from pathlib import Path

from unitrain.cloud import zoo
from unitrain.config.checking import unknown_key
from unitrain.config.fields import members
from unitrain.config.schema import Config
from unitrain.errors import ConfigError

# What ModelArts and launchers add to a command unasked. The environment says the same.
_INJECTED = {
    "init_method",
    "task_index",
    "rank",
    "local_rank",
    "world_size",
    "num_gpus",
    "job_name",
    "worker_hosts",
    "ps_hosts",
}
_SHORTHANDS = {"dry_run": "job.dry_run", "follow": "job.follow"}


def take_flags(argv: Sequence[str], own: Container[str]) -> tuple[list[str], dict[str, str]]:
    """Return what is left for the parser of the `own` flags, and the other flags by name.

    A flag that names a setting is left as the word `key=value`.
    """
    rest, flags, words = [], {}, list(argv)
    while words:
        word = words.pop(0)
        typed, has_value, value = word.removeprefix("--").partition("=")
        name = typed if "." in typed else typed.lower().replace("-", "_")
        spelt = f"--{name.replace('_', '-')}"
        if not word.startswith("--") or not name:
            rest.append(word)
            continue
        if spelt in own:
            rest.append(spelt + has_value + value)
            continue
        if not has_value:
            value = _next_value(name, words)
        if name in _SHORTHANDS:
            rest.append(f"{_SHORTHANDS[name]}={value}")
        elif name == "optimizer":
            # The zoo has this flag too, and writes Momentum.
            rest.append(f"{name}={value.lower()}")
        elif "." in name or name == "experiment" or name in members(Config):
            rest.append(f"{name}={value}")
        elif name not in _INJECTED:
            flags[name] = value
    return rest, flags


def _next_value(name: str, words: list[str]) -> str:
    following = words[0] if words and not words[0].startswith("--") else None
    if name in _SHORTHANDS or name in zoo.SWITCHES:
        is_truth = following is not None and following.lower() in ("true", "false", "0", "1")
        return words.pop(0) if is_truth else "true"
    if following is not None:
        return words.pop(0)
    if name in _INJECTED or name in zoo.CHANNELS:
        return ""
    if "." in name or name in zoo.FLAGS or name in members(Config):
        raise ConfigError(f"--{name} has no value.", f"Write --{name}=VALUE.")
    raise _unknown(name)


def settings_from(
    flags: Mapping[str, str], command: str, words: Sequence[str], *, has_files: bool
) -> dict[str, str]:
    """Return what the model zoo's flags, its file and the platform's channels add to `words`."""
    path = flags.get("config_path")
    file = zoo.read_file(Path(path).expanduser()) if path else {}
    for name in flags:
        # The zoo's scripts have a flag for each key of their file.
        if name not in zoo.FLAGS and name not in file:
            raise _unknown(name)
    typed = {key.lstrip("+"): value for key, _, value in (word.partition("=") for word in words)}
    settings = zoo.translate(command, flags, file, typed)
    choosing = {"data", "data.name", "data._target_", "experiment", "run", "artifact"}
    if "data.root" in settings and not has_files and not choosing & {*typed, *settings}:
        settings["data"] = "folder"
    return settings


def _unknown(name: str) -> ConfigError:
    guess = next(iter(difflib.get_close_matches(name, sorted(zoo.FLAGS), 1, 0.8)), None)
    hint = f"Did you mean --{guess}?" if guess else unknown_key(name).remedy
    return ConfigError(
        f"There is no flag --{name}.", f"{hint} Settings are written as key=value or --key=value."
    )
