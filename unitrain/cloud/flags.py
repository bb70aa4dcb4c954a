"""`--name=value` and `--name value`, the only way in which a platform passes anything."""

import difflib
from collections.abc import Container, Iterable, Mapping, Sequence

from unitrain.config.checking import unknown_key
from unitrain.config.fields import key_of, members
from unitrain.config.schema import Config
from unitrain.errors import ConfigError
from unitrain.translate import mindcv, paddleclas, zoo
from unitrain.translate.files import ConfigFile
from unitrain.translate.keys import TRUTHS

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


def take_flags(
    argv: Sequence[str], own: Container[str], file: ConfigFile | None = None
) -> tuple[list[str], dict[str, str]]:
    """Return what is left for the parser of the `own` flags, and the other flags by name.

    A flag that names a setting is left as the word `key=value`, unless MindCV has it too and
    `file` is of that tool.
    """
    rest, flags, words = [], {}, list(argv)
    theirs = _mindcv_flags(file)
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
            value = _next_value(name, words, theirs)
        if name in theirs:
            flags[name] = value
        elif name in _SHORTHANDS:
            rest.append(f"{_SHORTHANDS[name]}={value}")
        elif name == "optimizer":
            # The zoo has this flag too, and writes Momentum.
            rest.append(f"{name}={value.lower()}")
        elif "." in name or name == "experiment" or name in members(Config):
            rest.append(f"{name}={value}")
        elif name not in _INJECTED:
            flags[name] = value
    return rest, flags


def _mindcv_flags(file: ConfigFile | None) -> frozenset[str]:
    if file is None or file.tool != "mindcv":
        return frozenset()
    return mindcv.FLAGS | file.document.keys() - set(zoo.CHANNELS)


def _next_value(name: str, words: list[str], theirs: Container[str]) -> str:
    following = words[0] if words and not words[0].startswith("--") else None
    if name in _SHORTHANDS or name in zoo.SWITCHES or (name in theirs and name in mindcv.SWITCHES):
        is_truth = following is not None and following.lower() in TRUTHS
        return words.pop(0) if is_truth else "true"
    if following is not None:
        return words.pop(0)
    if name in _INJECTED or name in zoo.CHANNELS:
        return ""
    if "." in name or name in zoo.FLAGS or name in theirs or name in members(Config):
        raise ConfigError(f"--{name} has no value.", f"Write --{name}=VALUE.")
    raise _unknown(name)


def translate_command(
    file: ConfigFile | None,
    flags: Mapping[str, str],
    command: str,
    words: Sequence[str],
    *,
    has_files: bool,
) -> tuple[dict[str, str], list[str]]:
    """Return the settings that another tool's file and flags mean, and our own of the `words`.

    Our words win over the model zoo's flags and the platform's channels, and those over the file.
    """
    tool, document = (file.tool, file.document) if file else (None, {})
    # PaddleClas's sections have capitals, and ours have none.
    options = [word for word in words if tool == "paddleclas" and word[0].isupper()]
    words = [word for word in words if word not in options]
    typed = {key_of(word): word.partition("=")[2] for word in words}
    theirs = {name: text for name, text in flags.items() if name in _mindcv_flags(file)}
    flags = {name: text for name, text in flags.items() if name not in theirs}
    zoo_file = document if tool == "zoo" else {}
    for name in flags:
        # The zoo's scripts have a flag for each key of their file.
        if name not in zoo.FLAGS and name not in map(str.lower, zoo_file):
            raise _unknown(name, _mindcv_flags(file))
    translation = zoo.translate(zoo_file, flags, command, typed)
    settings = translation.settings
    if tool == "paddleclas":
        theirs = {key_of(word): word.partition("=")[2] for word in options}
        translation = paddleclas.translate(document, theirs, command, settings | typed)
    elif tool == "mindcv":
        translation = mindcv.translate(document, theirs, command, settings | typed)
    if file and tool != "unitrain":
        settings = translation.finish(file.path) | settings
    choosing = {"data", "data.name", "data._target_", "experiment", "run", "artifact"}
    if "data.root" in settings and not has_files and not choosing & {*typed, *settings}:
        settings["data"] = "folder"
    return settings, list(words)


def _unknown(name: str, theirs: Iterable[str] = ()) -> ConfigError:
    known = sorted({*zoo.FLAGS, *theirs, "config", "config_path"})
    guess = next(iter(difflib.get_close_matches(name, known, 1, 0.8)), None)
    hint = f"Did you mean --{guess}?" if guess else unknown_key(name).remedy
    if name in mindcv.FLAGS:
        hint = "MindCV's flags go with its file, as --config FILE."
    return ConfigError(
        f"There is no flag --{name}.", f"{hint} Settings are written as key=value or --key=value."
    )
