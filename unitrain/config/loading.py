"""Putting the settings together: files first, then groups, then single keys."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from unitrain.config import files, overrides
from unitrain.config.checking import build_config
from unitrain.config.fields import keys_of
from unitrain.config.references import require_few_references
from unitrain.config.schema import GROUPS, NOT_ARGUMENTS, OPEN_SECTIONS, VARIANTS, Config
from unitrain.config.targets import TARGET, Target, implied_backend, is_target
from unitrain.errors import ConfigError
from unitrain.tasks.registry import SHIPPED
from unitrain.train import Callback


class ResolvedConfig(NamedTuple):
    config: Config
    stated: dict[str, Any]
    """What the files and the command line said, without the schemas' defaults."""
    callbacks: tuple[Callback, ...] = ()
    """What the platform adds to a training, such as uploading its run folder."""
    config_dir: Path | None = None
    withheld: tuple[str, ...] = ()
    """The sections for which a stored run names code, and the user has named nothing."""


def load_config(
    words: Sequence[str],
    config_dir: Path | None = None,
    config_name: str = "config",
    inherited: Mapping[str, Any] | None = None,
) -> ResolvedConfig:
    """`inherited` supplies the sections that neither a file nor a group chooses.

    It comes from a stored file, so it is never allowed to name code.
    """
    values = dict(map(overrides.parse, words))
    experiment, prompt = values.pop("experiment", None), values.pop(overrides.VERBATIM, None)
    with files.config_files(config_dir):
        layers = files.compose_primary(config_name, experiment and str(experiment))
        stated = functools.reduce(_merged, layers)
        stored = inherited or {}
        coded = [key for key in OPEN_SECTIONS if _may_name_code(key, stored.get(key))]
        for key, value in stored.items():
            if key in OPEN_SECTIONS and key not in GROUPS:
                continue
            if key in coded:
                value = _without_arguments(key, value)
            # Keys that a file sets adjust an inherited section, but a name replaces it.
            own = stated.setdefault(key, value)
            if isinstance(own, Mapping) and "name" not in own:
                stated = _overlaid({**stated, key: value}, {key: own})
        for group in GROUPS:
            choice = values.pop(group, stated.get(group, {}))
            if not isinstance(choice, Mapping):
                # The whole section is replaced: a learning rate must not reach another optimizer.
                stated.pop(group, None)
                stated = _merged(stated, files.compose_choice(group, str(choice)))
            elif choice:
                stated = _merged(stated, {group: choice})
    stated = _overlaid(stated, _nested(values))
    config = _built(stated)
    config = config if prompt is None else dataclasses.replace(config, prompt=prompt)
    withheld = tuple(key for key in coded if not {"name", TARGET} & set(stated.get(key) or ()))
    return ResolvedConfig(config, stated, config_dir=config_dir, withheld=withheld)


def to_settings(config: Config) -> dict[str, Any]:
    """Return plain data from which `load_config` would build the same config."""
    settings: dict[str, Any] = {}
    for key, value in dataclasses.asdict(config).items():
        settings |= value if key == "task_settings" else {key: value}
    for section, variants in VARIANTS.items():
        name = next(n for n, cls in variants.items() if type(getattr(config, section)) is cls)
        settings[section] = {"name": name, **settings[section]}
    # These start from data.root. As text, they are not made absolute when they are written.
    data = settings["data"]
    data |= {key: list(map(str, data[key])) for key in ("train", "val") if data[key]}
    data["image_folder"] = data["image_folder"] and str(data["image_folder"])
    for section, target in settings.pop("replaced").items():
        settings[section] = {**target, **_without_arguments(section, settings[section])}
    return settings


def _may_name_code(section: str, value: object) -> bool:
    """In a group, text would choose one of the user's files, which may have a `_target_`."""
    is_shipped = section in GROUPS and isinstance(value, Mapping) and not is_target(value)
    return bool(value) and not is_shipped


def _built(stated: Mapping[str, Any]) -> Config:
    settings, replaced = _resolved(_with_task_defaults(stated)), {}
    for section in GROUPS:
        if is_target(stated.get(section)):
            values, settings[section] = (
                settings[section],
                _without_arguments(section, settings[section]),
            )
            arguments = {
                key: values[key] for key in stated[section] if key not in settings[section]
            }
            replaced[section] = Target.checked(arguments, section)
    config = build_config(settings)
    if config.model.pretrained and "name" not in stated["model"] and "model" not in replaced:
        config = dataclasses.replace(config, model=dataclasses.replace(config.model, name="auto"))
    backend = config.backend or implied_backend(replaced.get("model"))
    return dataclasses.replace(config, backend=backend, replaced=replaced)


def _without_arguments(section: str, values: object) -> dict[str, Any]:
    given = values if isinstance(values, Mapping) else {}
    keys = NOT_ARGUMENTS.get(section, ())
    # A user's function may take a dtype or a lora of its own, as it always could.
    if section == "model" and _asks_for_lora(given):
        keys = (*keys, "lora", "dtype")
    return {key: given[key] for key in keys if key in given}


def _asks_for_lora(model: object) -> bool:
    lora = model.get("lora") if isinstance(model, Mapping) else None
    return isinstance(lora, Mapping) and any(lora.get(key) for key in ("rank", "adapters"))


def with_lora_defaults(resolved: ResolvedConfig) -> ResolvedConfig:
    """Take the defaults for LoRA, once the weights have turned out to bring adapters."""
    optimizer = _built(_with_task_defaults(resolved.stated, has_lora=True)).optimizer
    return resolved._replace(config=dataclasses.replace(resolved.config, optimizer=optimizer))


def _with_task_defaults(stated: Mapping[str, Any], has_lora: bool = False) -> dict[str, Any]:
    """Put the defaults of the data's task below the user's settings, where they go with them."""
    data = stated.get("data")
    name = data.get("name") if isinstance(data, Mapping) else None
    task = next((task for task in SHIPPED if name in task.data_kinds), None)
    has_lora = has_lora or _asks_for_lora(stated.get("model"))
    defaults = task.default_settings(str(name), has_lora) if task else {}
    settings = dict(stated)
    for section, default in defaults.items():
        own = stated.get(section, {})
        if isinstance(own, Mapping) and not _replaces(own, default):
            settings[section] = {**default, **own}
    return settings


def _replaces(own: Mapping[str, Any], default: Mapping[str, Any]) -> bool:
    """Another optimizer or schedule has defaults of its own, and a warm-up replaces a warm-up."""
    is_other = own.get("name", default.get("name")) != default.get("name")
    return is_target(own) or is_other or "warmup_epochs" in own


def _overlaid(base: Mapping[str, Any], top: Mapping[str, Any]) -> dict[str, Any]:
    """Merge, but keep the keys of a shipped choice from becoming a `_target_`'s arguments."""
    cleared = {
        section: _without_arguments(section, base.get(section))
        for section in GROUPS
        if is_target(top.get(section)) and not is_target(base.get(section))
    }
    return _merged({**base, **cleared}, top)


def _nested(values: Mapping[str, Any]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for key, value in values.items():
        for part in reversed(key.split(".")):
            value = {part: value}
        tree = _merged(tree, value)
    return tree


def _merged(base: Mapping[str, Any], top: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in top.items():
        both = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        # An empty mapping clears, as an empty list does.
        merged[key] = _merged(base[key], value) if both and value else value
    return merged


def _resolved(stated: Mapping[str, Any]) -> dict[str, Any]:
    """Fill in `${...}`, which may also name a key that is left at its default."""
    require_few_references(stated)
    defaults = _nested({name: key.default for name, key in keys_of(Config).items()})
    try:
        tree = OmegaConf.create(_merged(defaults, stated))
        content: Any = OmegaConf.to_container(tree, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise ConfigError(
            f"{error.full_key}: {str(error).splitlines()[0]}",
            "Give it a value on the command line, or mend it in the config file.",
        ) from None
    return dict(content)
