"""The packages that a job needs, by its settings. `installer.py` adds what its image lacks."""

import importlib.metadata
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from unitrain.backend import Provider, providers
from unitrain.cloud.credentials import AWS, HUAWEI, OBS
from unitrain.cloud.staging import setting
from unitrain.config.schema import Config
from unitrain.models.formats.hub import hub_id
from unitrain.utils.text import read_text

USER_FILE = ".job-requirements.txt"
"""The user's file in UTF-8, in the job's working folder, from where its relative paths lead."""

_EXTRA = re.compile(r"""(?:;|\band)\s*extra == ["']([\w.-]+)["']$""")


def job_requirements(config: Config, backends: Sequence[str], theirs: str) -> dict[str, Any]:
    """Which of the `backends` the image has may be known only there, so each has its own list."""
    extras = ["", *_extras_for(config)]
    packages = [line for extra in extras for line in _lines_of(extra)]
    common = {Requirement(line).name for line in packages}
    frameworks = []
    for name in backends:
        wheels = wheels_of(providers()[name])
        # The image settles the framework and NumPy, so the extra's ranges for them do not apply.
        own = [x for x in _lines_of(name) if Requirement(x).name not in {*wheels, *common}]
        frameworks.append(
            {"module": providers()[name].framework, "wheels": wheels, "packages": own}
        )
    return {
        "pythons": supported_pythons(),
        "packages": packages,
        "frameworks": frameworks,
        "file": USER_FILE if theirs.strip() else None,
    }


def user_requirements(code: Path | None) -> str:
    files = [code / name for name in ("pip-requirements.txt", "requirements.txt")] if code else []
    return next((read_text(file) for file in files if file.is_file()), "")


def names_framework(requirements: str, provider: Provider) -> bool:
    names = re.findall(r"(?m)^\s*([\w.-]+)", requirements.lower().replace("_", "-"))
    return not set(names).isdisjoint(wheels_of(provider))


def supported_pythons() -> list[str]:
    """A list, since the boot file has nothing to read a specifier with."""
    supported = SpecifierSet(importlib.metadata.metadata("unitrain")["Requires-Python"])
    return list(supported.filter(f"3.{minor}" for minor in range(100)))


def wheels_of(provider: Provider) -> list[str]:
    return list(provider.diagnosis.wheels if provider.diagnosis else ()) or [provider.framework]


def has_keys(config: Config) -> bool:
    return any(family[0] in config.job.environment for family in (HUAWEI, OBS, AWS))


def _extras_for(config: Config) -> Iterator[str]:
    """A job only trains, which needs no other extra: not even event files need their viewer."""
    if has_keys(config):
        yield "storage"
    if hub_id(str(setting(config, "model.pretrained") or "")):
        yield "hub"
    if config.data.is_text:
        yield "text"


def _lines_of(extra: str) -> Iterator[str]:
    """Markers other than the extra's stay, since the job's platform is not this one."""
    for line in importlib.metadata.requires("unitrain") or ():
        found = _EXTRA.search(line)
        if (found[1] if found else "") != extra:
            continue
        need = Requirement(_EXTRA.sub("", line))
        if need.name == "unitrain":
            yield from (inner for other in sorted(need.extras) for inner in _lines_of(other))
        else:
            yield str(need)
