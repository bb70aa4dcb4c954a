"""From a command line to its settings, and on to the command."""

import dataclasses
import importlib
import logging
from collections.abc import Mapping
from typing import Any

from unitrain.cli import commands, sources
from unitrain.cli.arguments import Arguments
from unitrain.cli.launch import launch_if_needed
from unitrain.cloud import environment
from unitrain.cloud.staging import Staging
from unitrain.config.loading import ResolvedConfig, load_config, to_settings
from unitrain.distributed.placement import Placement
from unitrain.errors import ConfigError
from unitrain.utils.address import Address
from unitrain.utils.terminal import show
from unitrain.utils.yaml_text import to_yaml

log = logging.getLogger(__name__)

_WITHOUT_DATA = "predict", "generate", "doctor", "board"
_OF_BENCHMARK = "sides", "seeds", "benchmark"


def run_command(arguments: Arguments) -> int:
    command = commands.COMMANDS[arguments.command]
    typed = {word.partition("=")[0].lstrip("+") for word in arguments.words}
    paths = {path for other in commands.COMMANDS.values() for path in other.paths}
    for key in sorted(typed & paths - set(command.paths)):
        taken = " and ".join(f"{path}=" for path in command.paths)
        taken += ". A folder of transformers is given as model.pretrained=" * (key == "artifact")
        raise ConfigError(f"{arguments.command} does not use {key}=.", f"It takes {taken}.")
    if arguments.command not in ("benchmark", "job"):
        for key in sorted(key for key in typed if key.split(".")[0] in _OF_BENCHMARK):
            raise ConfigError(
                f"{arguments.command} does not use {key}=.",
                "It is a setting of `unitrain benchmark`. One run has backend= and seed=.",
            )
    submits, in_job = arguments.command == "job", environment.in_job()
    if in_job and not submits:
        environment.prepare_job()
    placement = Placement.from_environment()
    if in_job and arguments.command != "train" and (placement.rank or placement.scheduler):
        # The platform starts the command once for each card, and only training is shared.
        return 0
    inherited = _inherited(arguments, placement)
    resolved = _load(arguments, inherited)
    if not submits and (placed := _placed(arguments, resolved, placement)) != arguments:
        arguments, resolved = placed, _load(placed, inherited)
    if arguments.show_config:
        show(to_yaml(to_settings(resolved.config)), end="")
        return 0
    module = importlib.import_module(f"{commands.__name__}.{command.module}")
    if submits:
        return int(module.run(resolved.config, arguments))
    if arguments.command == "benchmark":
        # Each of its runs stages and launches for itself.
        return int(module.run(resolved, arguments))
    # A config file may name paths that only other commands use.
    unused: dict[str, Any] = dict.fromkeys(paths - set(command.paths))
    config = dataclasses.replace(resolved.config, **unused)
    with Staging(config, placement) as staging:
        if not placement.scheduler:
            staging.localise(with_data=arguments.command not in _WITHOUT_DATA)
        run = Address.parse(config.run)
        if run and arguments.command == "export" and config.output is None:
            staging.send_new_files_of(run)
        with staging.handed_down():
            launched = launch_if_needed(arguments, staging.config)
        if launched is not None:
            return launched
        if "train.dtype" in typed and config.train.amp == "O0":
            log.warning("train.dtype has no effect without train.amp=O1 or O2.")
        if "train.epochs" in typed and config.train.steps:
            log.warning("train.epochs has no effect with train.steps. Add train.steps=null.")
        resolved = resolved._replace(config=staging.config, callbacks=staging.callbacks())
        return int(module.run(resolved, *filter(None, [arguments.action])))


def _load(arguments: Arguments, inherited: Mapping[str, Any]) -> ResolvedConfig:
    return load_config(arguments.words, arguments.config_dir, arguments.config_name, inherited)


def _inherited(arguments: Arguments, placement: Placement) -> dict[str, Any]:
    command = commands.COMMANDS[arguments.command]
    if not (sections := command.inherits):
        return {}
    # Keys of an inherited section, such as data.root, may make sense only once it is there.
    words = [w for w in arguments.words if w.lstrip("+").split(".")[0] not in sections]
    resolved = _load(dataclasses.replace(arguments, words=words), {})
    staging = Staging(resolved.config, placement)
    staging.localise_input("run")
    settings: Mapping[str, Any] = sources.settings_of(run) if (run := staging.config.run) else {}
    # An export is slow to open, so its metadata is read this early only if such keys need it.
    adjusts = len(words) < len(arguments.words) and not sources.names_data(resolved)
    if adjusts and "artifact" in command.paths and resolved.config.artifact:
        staging.localise_input("artifact")
        settings = sources.runnable(resolved._replace(config=staging.config))[0].card.settings
    return {key: settings[key] for key in sections if key in settings}


def _placed(arguments: Arguments, resolved: ResolvedConfig, placement: Placement) -> Arguments:
    """Add the settings that depend on where the command runs."""
    config, trains = resolved.config, arguments.command == "train"
    added: dict[str, Any] = {}
    has_sides = arguments.command == "benchmark" and (config.sides or arguments.files)
    if environment.in_job() and not has_sides:
        added = environment.job_settings(resolved.stated, config.device, trains=trains)
        if added:
            log.info("From the job: %s", " ".join(f"{k}={v}" for k, v in added.items()))
        if trains and config.out is None and placement == Placement():
            log.warning("There is no out= or --train_url, so the run will be lost with the job.")
    if batch := arguments.card_batch:
        devices, nodes = (added.get(key, getattr(config, key)) for key in ("devices", "nodes"))
        launched = (devices if isinstance(devices, int) else len(devices)) * nodes
        cards = placement.world if placement.world > 1 else launched
        added["data.batch_size"] = batch * cards
        if cards > 1 and not placement.rank:
            log.info(
                "batch_size %d on %d cards is data.batch_size=%d.", batch, cards, batch * cards
            )
    words = [*arguments.words, *(f"{key}={value}" for key, value in added.items())]
    return dataclasses.replace(arguments, words=words, card_batch=None)
