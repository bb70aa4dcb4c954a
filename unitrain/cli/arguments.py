"""Telling the command, Hydra's flags and the `key=value` words apart."""

import argparse
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from unitrain.cli.commands import COMMANDS
from unitrain.cloud.flags import take_flags, translate_command
from unitrain.config.checking import unknown_choice
from unitrain.errors import ConfigError, require
from unitrain.translate.files import ConfigFile, read_config
from unitrain.translate.translation import CARD_BATCH

_SWITCHES = ("--multirun", "-m"), ("--help", "-h"), ("--version",), ("--resolve",)


@dataclass(frozen=True)
class Arguments:
    command: str
    words: list[str]
    config_dir: Path | None
    config_name: str
    show_config: bool
    multirun: bool
    help: bool
    version: bool
    action: str | None = None
    card_batch: int | None = None
    """The model zoo's --batch_size, which counts the images of one card."""
    files: tuple[str, ...] = ()
    """The benchmarks that `benchmark join` reads."""

    def argv(self) -> list[str]:
        """Return a command line that does the same in another process."""
        flags = ["--config-name", self.config_name]
        flags += ["--config-dir", str(self.config_dir)] if self.config_dir else []
        flags += ["--cfg", "job"] if self.show_config else []
        flags += [f"--batch_size={self.card_batch}"] if self.card_batch is not None else []
        return [self.command, *filter(None, [self.action]), *self.files, *self.words, *flags]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ConfigError(
            f"The command line is not understood: {message}.",
            "Settings are written as key=value or --key=value; see unitrain --help.",
        )


def _take_file(argv: Sequence[str]) -> tuple[list[str], ConfigFile | None]:
    """Read the config file that the command names. PaddleClas's -o leaves its key=value."""
    rest, paths, words = list[str](), list[str](), list(argv)
    while words:
        word = words.pop(0)
        flag, has_value, value = word.partition("=")
        flag = flag.lower().replace("config-path", "config_path")
        value = value if has_value else next(iter(words), "")
        # Hydra's -c stands alone, or takes job.
        is_short = flag == "-c" and (value.endswith((".yaml", ".yml")) or "/" in value)
        if is_short or flag in ("--config", "--config_path"):
            if not has_value and (not words or words.pop(0).startswith("--")):
                raise ConfigError(f"{flag} has no value.", f"Write {flag}=FILE.")
            # The platform passes a parameter that was left blank.
            paths += filter(None, [value])
        elif flag in ("-o", "--override"):
            rest += [value] if has_value else []
        else:
            rest.append(word)
    if len(set(paths)) > 1:
        raise ConfigError(f"{paths[0]} and {paths[-1]} are both given.", "Give one config file.")
    return rest, read_config(Path(paths[0]).expanduser()) if paths else None


def parse_arguments(argv: Sequence[str]) -> Arguments:
    parser = _Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--config-dir", "-cd", type=lambda text: Path(text).expanduser())
    parser.add_argument("--config-name", "-cn", default="config")
    parser.add_argument("--cfg", "-c", nargs="?", const="job")
    # A platform passes nothing but flags, so a job that is not to train names its command so.
    parser.add_argument("--command")
    for spellings in _SWITCHES:
        parser.add_argument(*spellings, action="store_true")
    own = ["--config-dir", "--config-name", "--cfg", "--command", *(each[0] for each in _SWITCHES)]
    argv, file = _take_file(argv)
    rest, flags = take_flags(argv, own, file)
    parsed = parser.parse_intermixed_args(rest)
    words = [*filter(None, [parsed.command]), *parsed.words]
    if parsed.cfg not in (None, "job", "all"):
        parser.error(f"--cfg takes job, not {parsed.cfg}")
    if files := [word for word in words if "=" not in word and word.endswith((".yaml", ".yml"))]:
        path = Path(files[0])
        raise ConfigError(
            f"{path} is no command.",
            f"Write -c {path}. For a file of unitrain's own, that means "
            f"--config-dir {path.parent} --config-name {path.stem}.",
        )
    is_command = words and "=" not in words[0] and "=" not in words[1:2]
    command = words.pop(0) if is_command else "train"
    if command not in COMMANDS:
        raise unknown_choice("command", command, COMMANDS)
    action = None
    if actions := COMMANDS[command].actions:
        action = words.pop(0) if words and "=" not in words[0] else actions[0]
        if action not in actions:
            raise unknown_choice(f"{command} action", action, actions)
    paths = tuple(w for w in words if action == "join" and ("=" not in w or os.path.lexists(w)))
    words = [word for word in words if word not in paths]
    for word in words:
        if "=" not in word:
            raise ConfigError(
                f"{word!r} is not of the form key=value.",
                "Put the command first, no spaces around =, and quotes around a path with spaces.",
            )
    switches = parsed.cfg is not None, parsed.multirun, parsed.help, parsed.version
    config = parsed.config_dir, parsed.config_name
    if file and file.tool == "unitrain":
        if parsed.config_dir:
            raise ConfigError(f"{file.path} and --config-dir are both given.", "Leave one out.")
        config = file.path.parent, file.path.name
    added, words = translate_command(file, flags, command, words, has_files=config[0] is not None)
    batch = added.pop(CARD_BATCH, None)
    valid = batch is None or (batch.isdecimal() and int(batch) > 0)
    require(valid, CARD_BATCH, batch, "a whole number above 0")
    words = [*(f"{key}={value}" for key, value in added.items()), *words]
    card_batch = int(batch) if batch else None
    return Arguments(command, words, *config, *switches, action, card_batch, paths)
