"""Hydra composes the YAML files, which it reads through us so that any editor's output works."""

import contextlib
import copy
import functools
import re
import warnings
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.global_hydra import GlobalHydra
from hydra.core.object_type import ObjectType
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from unitrain.config.checking import unknown_choice
from unitrain.errors import ConfigError, UnitrainError
from unitrain.utils.yaml_text import YAML_REMEDY, read_yaml_text, yaml_errors

_OCTAL = re.compile(r"[-+]?0\d+")
_user_folder: ContextVar[Path | None] = ContextVar("user_folder", default=None)


def read_yaml(path: Path) -> DictConfig:
    return _parse(path, read_yaml_text(path))


def _parse(path: Path, text: str) -> DictConfig:
    with yaml_errors(path):
        if not isinstance(yaml.compose(text, yaml.SafeLoader), yaml.MappingNode | None):
            raise ConfigError(f"{path} holds no keys with values.", YAML_REMEDY)
        _refuse_octal(path, text)
        try:
            content = OmegaConf.create(text)
        except (OmegaConfBaseException, RecursionError) as error:
            raise ConfigError(f"{path}: {str(error).splitlines()[0]}.", YAML_REMEDY) from None
    assert isinstance(content, DictConfig)
    return content


def _refuse_octal(path: Path, text: str) -> None:
    for token in yaml.scan(text, yaml.SafeLoader):
        if isinstance(token, yaml.ScalarToken) and token.plain and _OCTAL.fullmatch(token.value):
            raise ConfigError(
                f"{path}, line {token.start_mark.line + 1}: YAML takes {token.value} as octal.",
                "Drop the leading zeros from a number, or put text in quotes.",
            )


class _TextSource(ConfigSource):
    @staticmethod
    def scheme() -> str:
        return "unitrain"

    def available(self) -> bool:
        return self.is_group("")

    def is_group(self, config_path: str) -> bool:
        return Path(self.path, config_path).is_dir()

    def is_config(self, config_path: str) -> bool:
        return self._file(config_path).is_file()

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        names: list[str] = []
        for entry in sorted(Path(self.path, config_path).iterdir()):
            self._list_add_result(names, str(entry), entry.name, results_filter)
        return names

    def load_config(self, config_path: str) -> ConfigResult:
        path = self._file(config_path)
        text = read_yaml_text(path)
        header = self._get_header_dict(text)
        return ConfigResult(self.provider, self.full_path(), _parse(path, text), header)

    def _file(self, config_path: str) -> Path:
        return Path(self.path, self._normalize_file_name(config_path))


class _UserFolderFirst(SearchPathPlugin):
    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        if (folder := _user_folder.get()) is not None:
            search_path.prepend("--config-dir", f"{_TextSource.scheme()}://{folder}")


@contextlib.contextmanager
def config_files(user_folder: Path | None) -> Iterator[None]:
    """Open the shipped configs, and before them those in the user's folder, for `compose`."""
    if user_folder is not None and not user_folder.is_dir():
        raise ConfigError(f"--config-dir {user_folder} is no folder.", "Check the path.")
    for plugin in (_TextSource, _UserFolderFirst):
        Plugins.instance().register(plugin)
    token = _user_folder.set(user_folder and user_folder.absolute())
    try:
        with hydra.initialize_config_module("unitrain_conf", version_base="1.3"):
            yield
    finally:
        _user_folder.reset(token)


def compose_primary(name: str, experiment: str | None) -> list[dict[str, Any]]:
    """Return layers of settings, of which later ones win."""
    if experiment is None:
        return [_compose(name)]
    _require_choice("experiment", experiment)
    override = [f"experiment='{experiment}'"]
    with contextlib.suppress(ConfigError):
        return [_compose(name, override)]
    # A user's own file may have no place for an experiment in its defaults list.
    return [_compose(name), _compose("groups", override)]


def compose_choice(group: str, name: str) -> dict[str, Any]:
    _require_choice(group, name)
    return _compose(None, [f"+{group}='{name}'"])


def _require_choice(group: str, name: str) -> None:
    choices = (_choices if _user_folder.get() else _shipped_choices)(group)
    if name not in choices:
        raise unknown_choice(group, name, choices)


def _choices(group: str) -> list[str]:
    return GlobalHydra.instance().config_loader().get_group_options(group)


_shipped_choices = functools.cache(_choices)


def _compose(name: str | None, overrides: Sequence[str] = ()) -> dict[str, Any]:
    if _user_folder.get() is None:
        return copy.deepcopy(_compose_shipped(name, tuple(overrides)))
    return _run_hydra(name, overrides)


@functools.cache
def _compose_shipped(name: str | None, overrides: tuple[str, ...]) -> dict[str, Any]:
    """Hydra takes a tenth of a second. A command composes up to four times, a sweep far more."""
    return _run_hydra(name, overrides)


def _run_hydra(name: str | None, overrides: Sequence[str]) -> dict[str, Any]:
    try:
        with warnings.catch_warnings():
            # A file's own keys come last unless it says otherwise, which is what people expect.
            warnings.filterwarnings("ignore", "(?s).*Defaults list is missing `_self_`")
            composed = hydra.compose(name, list(overrides))
    except RecursionError:
        raise ConfigError(
            f"The config {name} lists itself among its defaults.", "Give the file another name."
        ) from None
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        if isinstance(error.__cause__, UnitrainError):
            raise error.__cause__ from None
        cause = str(error).split("\n\n")[0].split(" Check that")[0].strip()
        raise ConfigError(cause, _remedy(cause)) from None
    content: Any = OmegaConf.to_container(composed)
    return dict(content)


def _remedy(cause: str) -> str:
    if "primary config" in cause:
        return "Name its folder with --config-dir. The file's name must end in .yaml."
    if "experiment" in cause or "override" in cause:
        return (
            "An experiment starts with the line `# @package _global_`, and picks a group as "
            "`- override /model: NAME`. A primary config picks one as `model: NAME`."
        )
    return "Check the file's defaults list."
