"""From a command line to its settings, and on to the command."""

import importlib

from unitrain.cli import commands, sources
from unitrain.cli.arguments import Arguments
from unitrain.cli.launch import launch_if_needed
from unitrain.config.loading import load_config, to_settings
from unitrain.config.writing import to_yaml
from unitrain.errors import ConfigError


def run_command(arguments: Arguments) -> int:
    command = commands.COMMANDS[arguments.command]
    typed = {word.partition("=")[0].lstrip("+") for word in arguments.words}
    paths = {path for other in commands.COMMANDS.values() for path in other.paths}
    for key in sorted(typed & paths - set(command.paths)):
        taken = " and ".join(f"{path}=" for path in command.paths)
        raise ConfigError(f"{arguments.command} does not use {key}=.", f"It takes {taken}.")
    files = arguments.config_dir, arguments.config_name
    inherited = {}
    if command.inherits:
        # Keys of an inherited section, such as data.root, may make sense only once it is there.
        words = [w for w in arguments.words if w.lstrip("+").split(".")[0] not in command.inherits]
        if run := load_config(words, *files).config.run:
            settings = sources.settings_of(run)
            inherited = {key: settings[key] for key in command.inherits if key in settings}
    loaded = load_config(arguments.words, *files, inherited)
    if arguments.show_config:
        print(to_yaml(to_settings(loaded.config)), end="")
        return 0
    if (launched := launch_if_needed(arguments, loaded.config)) is not None:
        return launched
    module = importlib.import_module(f"{commands.__name__}.{command.module}")
    code: int = module.run(loaded, *filter(None, [arguments.action]))
    return code
