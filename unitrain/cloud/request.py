"""From a command line to the job that runs it on ModelArts."""

import os
import re
import shlex
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from unitrain.cloud.packing import BOOT_FILE, CONFIG_FOLDER, Package
from unitrain.cloud.remote_run import JOB_FOLDER
from unitrain.cloud.staging import READ, setting, storage_of
from unitrain.config.cloud import JobConfig
from unitrain.config.schema import Config
from unitrain.errors import ConfigError
from unitrain.utils.address import Address

# It is not documented whether a shell sees the parameters, so only such words travel as them.
_PLAIN = re.compile(r"[\w.]+=[\w.:/+-]+", re.ASCII)


class Submission(NamedTuple):
    body: dict[str, Any]
    """The request, with the values of `job.environment` still masked."""
    package: Package
    code: Address


def submission(
    config: Config, words: Sequence[str], config_dir: Path | None, config_name: str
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
    package = Package(job.code, config_dir, packed, with_boto3=bool(job.environment))
    _require_reachable(config, package)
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


def _start(job: JobConfig, code: Address) -> dict[str, Any]:
    if job.image and not job.engine_version:
        # The platform downloads the code folder into MA_JOB_DIR, and appends the parameters.
        command = f"{shlex.quote(job.python)} ${{MA_JOB_DIR}}/{code.name}/{BOOT_FILE}"
        return {"engine": {"image_url": job.image}, "command": command}
    if job.engine_version and not job.image:
        engine = {"engine_name": job.engine, "engine_version": job.engine_version}
        return {"engine": engine, "boot_file": _folder(code) + BOOT_FILE}
    raise ConfigError(
        "A job runs in exactly one image.",
        "Set job.engine_version for a preset image, or job.image for your own.",
    )


def _restarts(count: int) -> dict[str, str] | None:
    return {"fault-tolerance/job-retry-num": str(count)} if count else None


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
