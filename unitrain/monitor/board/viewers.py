"""The command that starts each viewer, and the environment that MindInsight needs."""

import logging
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import filelock

from unitrain.errors import ConfigError
from unitrain.monitor.config import BoardConfig
from unitrain.utils.files import writing
from unitrain.utils.packages import is_installed

log = logging.getLogger(__name__)

HOST = "127.0.0.1"
PORTS = {"tensorboard": 6006, "mindinsight": 8080}
# MindInsight uses names that NumPy 2 has removed, and its lineage page fails with marshmallow 4.
MINDINSIGHT = ("mindinsight==2.3.1", "numpy<2", "marshmallow<4")

_UNFINISHED = ".unitrain-unfinished"


class Launch(NamedTuple):
    command: list[str]
    environment: dict[str, str]


def prefix_of(config: BoardConfig) -> str:
    return f"/{config.prefix.strip('/')}".rstrip("/")


def launch_of(config: BoardConfig, port: int, workspace: Path) -> Launch:
    folder, prefix = config.folder.resolve(), prefix_of(config)
    if config.viewer == "tensorboard":
        if not is_installed("tensorboard"):
            raise missing("TensorBoard")
        flags = [f"--logdir={folder}", f"--host={HOST}", f"--reload_interval={config.reload}"]
        flags += [f"--port={port}", f"--path_prefix={prefix}"]
        return Launch([sys.executable, "-m", "tensorboard.main", *flags], dict(os.environ))
    programs = mindinsight_environment(config.env or workspace / "mindinsight-env") / "bin"
    flags = [f"--summary-base-dir={folder}", f"--workspace={workspace / 'mindinsight'}"]
    flags += [f"--port={port}", f"--reload-interval={config.reload}"]
    flags += [f"--url-path-prefix={prefix}"] if prefix else []
    # It looks for gunicorn on the PATH.
    path = os.pathsep.join([str(programs), os.environ.get("PATH", os.defpath)])
    environment = {**_apart(), "PATH": path, "MINDINSIGHT_HOST": HOST}
    return Launch([str(programs / "mindinsight"), "start", *flags], environment)


def missing(what: str) -> ConfigError:
    return ConfigError(
        f"board needs {what}, which is not installed.",
        'Install the extra: pip install ".[board]" in unitrain\'s source folder.',
    )


def mindinsight_environment(folder: Path) -> Path:
    """MindInsight pins a protobuf that MindSpore refuses, so it needs an environment of its own."""
    folder = folder.resolve()
    if any(character.isspace() or character in "'\"\\" for character in str(folder)):
        raise ConfigError(
            f"MindInsight cannot start from {folder}, which has a space or a quote in its path.",
            "Name another place for its environment with board.env.",
        )
    if _is_ready(folder):
        return folder
    with writing(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(f"{folder}.lock"):
            if not _is_ready(folder):
                _set_up(folder)
    return folder


def _is_ready(folder: Path) -> bool:
    return (folder / "bin" / "mindinsight").exists() and not (folder / _UNFINISHED).exists()


def _set_up(folder: Path) -> None:
    if folder.exists() and not (folder / _UNFINISHED).exists() and any(folder.iterdir()):
        raise ConfigError(
            f"board.env is {folder}, which has no bin/mindinsight.",
            "Name an environment that has MindInsight, or a new folder to have one set up.",
        )
    log.info("Setting up an environment for MindInsight in %s, which takes a minute.", folder)
    folder.mkdir(exist_ok=True)
    (folder / _UNFINISHED).touch()
    install = [str(folder / "bin" / "python"), "-m", "pip", "install", "--no-compile", *MINDINSIGHT]
    for command in ([sys.executable, "-m", "venv", str(folder)], install):
        done = subprocess.run(command, env=_apart(), capture_output=True, stdin=subprocess.DEVNULL)
        if done.returncode:
            raise ConfigError(
                f"MindInsight could not be installed:{last_lines(done.stdout + done.stderr)}",
                f"Try again, or install {', '.join(MINDINSIGHT)} in an environment of their "
                "own, and name that with board.env.",
            )
    (folder / _UNFINISHED).unlink()


def last_lines(output: bytes) -> str:
    lines = [line for line in output.decode(errors="replace").splitlines() if line.strip()]
    return "".join(f"\n  {line}" for line in lines[-5:])


def _apart() -> dict[str, str]:
    """This environment's packages must not reach the other one."""
    return {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "PYTHONHOME")}
