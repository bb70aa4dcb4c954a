"""From a command line to the job that runs it on ModelArts."""

import logging
import os
import re
import shlex
import time
from collections.abc import Container, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from unitrain.backend import Device
from unitrain.backend.registry import required_backends
from unitrain.cloud.images import FIRST_GENERATION, hardware_in, require_runnable
from unitrain.cloud.packing import BOOT_FILE, CONFIG_FOLDER, Package
from unitrain.cloud.remote_run import JOB_FOLDER
from unitrain.cloud.requirements import has_keys, job_requirements, user_requirements
from unitrain.cloud.staging import READ, setting, storage_of
from unitrain.config.cloud import JobConfig
from unitrain.config.schema import Config
from unitrain.errors import BackendError, ConfigError, require
from unitrain.utils.address import Address

log = logging.getLogger(__name__)

# Only such words travel as parameters. A name may hold no dot, and it is not documented whether a
# shell sees the values.
_PLAIN = re.compile(r"[\w-]{1,64}=[\w.:/+-]+", re.ASCII)


class Submission(NamedTuple):
    body: dict[str, Any]
    """The request, with the values of `job.environment` still masked."""
    package: Package
    code: Address


def submission(
    config: Config,
    stated: Container[str],
    words: Sequence[str],
    config_dir: Path | None,
    config_name: str,
) -> Submission:
    """Check all that can be checked without contacting anything."""
    job, out = config.job, Address.parse(config.out)
    if out is None or not out.key:
        raise ConfigError(
            "A job's disk is erased when it ends, so its run folder must be in OBS.",
            "Give out=obs://BUCKET/FOLDER.",
        )
    if (config.nodes, config.node_rank, config.master) != (1, 0, None):
        raise ConfigError("The platform sets nodes, node_rank and master.", "Use job.nodes=.")
    if job.flavor is None and job.pool is None:
        raise ConfigError("The job has no kind of host.", "Set job.flavor, or job.pool.")
    if not (job.image or job.engine_version):
        raise ConfigError(
            "The job has no image.",
            "Set job.engine_version for a preset image, job.image for your own, or both.",
        )
    if unset := [name for name in job.environment if name not in os.environ]:
        raise ConfigError(f"job.environment names {unset[0]}, which is not set.", "Export it.")
    region = storage_of(config).region
    words = [*([f"storage.region={region}"] if region else []), *words, f"out={out}"]
    by_key = {word.lstrip("+").partition("=")[0]: word.lstrip("+") for word in words}
    passed = [word for key, word in by_key.items() if key.partition(".")[0] != "job"]
    packed = [word for word in passed if not _PLAIN.fullmatch(word)]
    packed += [
        "--config-name",
        config_name,
        *(["--config-dir", CONFIG_FOLDER] if config_dir else []),
    ]
    device, backends = _device_and_backends(config, stated)
    theirs = user_requirements(job.code)
    switches = job.image and job.engine_version and job.python != JobConfig.python
    environment = {
        "python": job.python if switches else None,
        "requirements": job_requirements(config, backends, theirs),
    }
    package = Package(job.code, config_dir, packed, environment)
    _require_reachable(config, package)
    require_runnable(job, backends, device, theirs)
    _require_fitting_host(config, stated, device, batch_is_per_card="batch_size" in by_key)
    if not (job.engine_version or has_keys(config)):
        log.warning(
            "The job gets no keys, so it reaches OBS only if job.image has MoXing. Otherwise add "
            "job.engine_version, with which the platform installs MoXing, or pass keys with "
            "job.environment."
        )
    code = out / JOB_FOLDER / f"code-{package.digest()}"
    pairs = [word.split("=", 1) for word in passed if _PLAIN.fullmatch(word)]
    name = re.sub(r"[^\w-]+", "-", out.name, flags=re.ASCII).strip("-")[:40] or "unitrain"
    body = {
        "kind": "job",
        "metadata": {
            "name": job.name or f"{name}-{time.strftime('%Y%m%d-%H%M%S')}",
            "workspace_id": job.workspace,
            "annotations": _restarts(job.restarts),
        },
        "algorithm": {
            "code_dir": _folder(code),
            **_start(job, code),
            "parameters": [{"name": key, "value": value} for key, value in pairs],
            "environments": dict.fromkeys(job.environment, "***"),
        },
        "spec": {
            "resource": {"flavor_id": job.flavor, "pool_id": job.pool, "node_count": job.nodes},
            "log_export_path": {"obs_url": _folder(out / JOB_FOLDER)},
        },
    }
    return Submission(_without_unset(body), package, code)


def _device_and_backends(config: Config, stated: Container[str]) -> tuple[str, list[str]]:
    """Unless `device` is stated, the job takes its host's cards."""
    if "device" in stated or (kind := hardware_in(config.job.flavor).kind) is None:
        device = Device.parse(config.device)
        return device.kind, required_backends(config.backend, device)
    try:
        return kind, required_backends(config.backend, Device.parse(kind))
    except BackendError as error:
        raise ConfigError(f"job.flavor means device={kind}. {error.cause}", error.remedy) from None


def _require_fitting_host(
    config: Config, stated: Container[str], device: str, batch_is_per_card: bool
) -> None:
    """These faults would show only when the job has its host, and again at each restart."""
    train, host, chosen = config.train, hardware_in(config.job.flavor), config.devices
    if device == "cpu":
        if host.kind not in (None, "cpu"):
            log.warning("With device=cpu, the job leaves the cards of job.flavor idle.")
        return
    if host.chip == FIRST_GENERATION and train.amp != "O0" and train.dtype == "bfloat16":
        raise ConfigError(
            f"job.flavor has {host.chip}, with no bfloat16.", "Set train.dtype=float16."
        )
    if host.cards is None:
        return
    if "devices" not in stated and ":" not in config.device:
        chosen = host.cards
    cards = range(chosen) if isinstance(chosen, int) else chosen
    fits = all(card < host.cards for card in cards)
    require(fits, "devices", chosen, f"within job.flavor's {host.cards} cards")
    size, shares = config.data.batch_size, len(cards) * config.job.nodes * train.accumulate
    is_even = batch_is_per_card or size % shares == 0
    require(is_even, "data.batch_size", size, f"a multiple of {shares}, for job.flavor's cards")


def _start(job: JobConfig, code: Address) -> dict[str, Any]:
    if not job.engine_version:
        # The platform downloads the code folder into MA_JOB_DIR, and appends the parameters.
        command = f"{shlex.quote(job.python)} ${{MA_JOB_DIR}}/{code.name}/{BOOT_FILE}"
        return {"engine": {"image_url": job.image}, "command": command}
    engine: dict[str, Any] = {"engine_name": job.engine, "engine_version": job.engine_version}
    if job.image:
        # Only with all three does the platform install MoXing, which has the job's permissions.
        engine |= {"image_url": job.image, "install_sys_packages": True}
    return {"engine": engine, "boot_file": _folder(code) + BOOT_FILE}


def _restarts(count: int) -> dict[str, str] | None:
    annotations = {
        "fault-tolerance/job-retry-num": str(count),
        # Otherwise only a fault of the platform's own restarts the job.
        "fault-tolerance/job-unconditional-retry": "true",
    }
    return annotations if count else None


def _require_reachable(config: Config, package: Package) -> None:
    """A job may queue for hours, only to find that a path or a module stayed on the laptop."""
    for key in READ:
        value = setting(config, key)
        if value is None or Address.parse(value):
            continue
        # What is not here may be a hub's id, or a folder that is mounted in the container.
        path = Path(value).expanduser()
        if path.exists() and (path.is_absolute() or not package.has(path)):
            raise ConfigError(
                f"{key} is {value}, which the job will not have.",
                f"Upload it, as with obsutil, and give {key}=obs://BUCKET/PATH.",
            )
    for target in filter(
        None, (config.task, *config.callbacks.values(), *config.replaced.values())
    ):
        # The hooks of unitrain.cloud.hooks name their code as `function`.
        for name in (target["_target_"], str(target.get("function", "unitrain"))):
            module = re.split(r"[.:]", name)[0]
            for path in (Path(f"{module}.py"), Path(module)) if module != "unitrain" else ():
                if path.exists() and not package.has(path):
                    raise ConfigError(
                        f"The job needs {path}, which is not packed.", "Add job.code=. to pack it."
                    )


def _folder(address: Address) -> str:
    return f"/{address.bucket}/{address.prefix}"


def _without_unset(document: Any) -> Any:
    if not isinstance(document, dict):
        return document
    return {key: _without_unset(value) for key, value in document.items() if value}
