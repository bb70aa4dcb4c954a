"""Refusing an image or a host that cannot run the job, by what their names say.

ModelArts names an image as in mindspore_2.7.2-cann_8.5.2-py_3.11-hce_2.0.2512-aarch64-snt9b, and
a host as in modelarts.bm.npu.arm.8snt9b1. What a name leaves out is reported as unchecked.
"""

import logging
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from packaging.specifiers import SpecifierSet

from unitrain.backend import providers
from unitrain.backend.versions import OVERRIDE
from unitrain.cloud.requirements import names_framework, supported_pythons
from unitrain.config.cloud import JobConfig
from unitrain.errors import ConfigError

log = logging.getLogger(__name__)

_FRAMEWORK = re.compile(
    r"(?<![a-z])(mindspore|paddle|pytorch|tensorflow)(?:paddle)?[_-]"
    r"(\d+\.\d+(?:\.\d+)?(?:\.?(?:a|b|rc)\d+)?)"
)
_PYTHON = re.compile(r"(?<![a-z])py(?:thon)?[_-]?([23]\.\d+)")

# Each table maps a meaning to the words of a name that have it. A count of cards may lead a word.
_KINDS = {
    "ascend": r"cann|npu|kat\d\w*|\d*snt\d\w*|\d*d[39]10\w*",
    "gpu": r"cuda\d*|gpu",
    "cpu": r"cpu",
}
_INFERENCE = "Ascend 310"
FIRST_GENERATION = "the first-generation Ascend 910"
_CHIPS = {
    FIRST_GENERATION: r"kat1|\d*snt9|\d*d910a?",
    "Ascend 910B or later": r"\d*snt9[b-z]\d*|\d*d910[b-z]\d*",
    _INFERENCE: r"\d*snt3\w*|\d*d310\w*",
}
_PROCESSORS = {"ARM": r"aarch64|arm|kat\d\w*", "x86": r"x86|amd64"}


class Hardware(NamedTuple):
    """A field is None where the name does not tell."""

    kind: str | None
    chip: str | None
    processor: str | None
    cards: int | None


def hardware_in(name: str | None) -> Hardware:
    words = re.split(r"[._-]", (name or "").lower())

    def meaning(table: dict[str, str]) -> str | None:
        found = [key for key, form in table.items() if any(re.fullmatch(form, w) for w in words)]
        return found[0] if len(found) == 1 else None

    counts = (int(found[1]) for word in words if (found := re.match(r"([1-9]\d*)(snt|d910)", word)))
    return Hardware(meaning(_KINDS), meaning(_CHIPS), meaning(_PROCESSORS), next(counts, None))


def require_runnable(job: JobConfig, backends: Sequence[str], device: str, theirs: str) -> None:
    """`backends` are those that fit the settings, and `theirs` is the user's requirements file."""
    # With both, the engine only decides how the boot file is started.
    key = "job.image" if job.image else "job.engine_version"
    name = (job.image.rpartition(":")[2] if job.image else job.engine_version or "").lower()
    retag = " If the tag is out of date, tag the image anew." if job.image else ""
    unread = []
    image, host = hardware_in(name), hardware_in(job.flavor)
    _require_kind("job.flavor", host, device)

    pythons = supported_pythons()
    python = found[1] if (found := _PYTHON.search(name)) else None
    frameworks = dict(_FRAMEWORK.findall(name))
    faults = [f"Python {python}"] if python not in (None, *pythons) else []
    any_version = OVERRIDE in job.environment and os.environ.get(OVERRIDE) == "1"
    if frameworks and not _has_framework(frameworks, backends, theirs, any_version):
        faults += [f"{framework} {version}" for framework, version in frameworks.items()]
    if faults:
        ranges = [f"{providers()[b].framework}{providers()[b].versions}" for b in backends]
        others = (b for b in providers() if b not in backends and providers()[b].is_optional)
        named = [f" Or set backend={b}." for b in others if _has_framework(frameworks, [b], "")]
        raise ConfigError(
            f"{key} has {' and '.join(faults)}, which cannot run this job.",
            f"Choose an image with Python {pythons[0]} to {pythons[-1]} and "
            f"{' or '.join(ranges)}.{retag}{''.join(named)}",
        )
    unread += [] if python else ["Python"]
    unread += [] if frameworks else ["framework"]

    _require_fitting_hardware(key, image, host, device)
    if job.engine_version and job.engine == JobConfig.engine and host.kind == "gpu":
        raise ConfigError(
            f"job.flavor is for gpu, but job.engine is {job.engine}.",
            "Set job.engine to the family of the image, as the console names it.",
        )
    on_ascend = device in ("ascend", "custom")
    if device != "cpu" and not (image.chip if on_ascend else image.kind):
        unread.append("chip")
    if unread:
        log.warning(
            "The %s in %s does not tell its %s, which unitrain therefore cannot check before "
            "the job starts.",
            "tag" if job.image else "name",
            key,
            " or ".join(filter(None, (", ".join(unread[:-1]), unread[-1]))),
        )
    if not (host.chip if on_ascend else host.kind):
        subject = "job.flavor" if job.flavor else "job.pool"
        log.warning("The name in %s does not tell its chip, so that is not checked.", subject)


def _has_framework(
    frameworks: dict[str, str], backends: Sequence[str], theirs: str, any_version: bool = False
) -> bool:
    for provider in (providers()[name] for name in backends):
        # The name of an image may have a "py" that the framework's module lacks.
        if version := frameworks.get(provider.framework, frameworks.get(f"py{provider.framework}")):
            if any_version or SpecifierSet(provider.versions).contains(version, prereleases=True):
                return True
        # A framework that the image has is never replaced, but one that it lacks can be added.
        elif names_framework(theirs, provider):
            return True
    return False


def _require_kind(subject: str, hardware: Hardware, device: str) -> None:
    # Paddle reaches Ascend through a plug-in.
    kind = "ascend" if device == "custom" else device
    if kind != "cpu" and hardware.kind not in (None, kind):
        raise ConfigError(
            f"{subject} is for {hardware.kind}, but the job's device is {device}.",
            f"Choose one for {kind}, or set device={hardware.kind}.",
        )
    if kind == "ascend" and hardware.chip == _INFERENCE:
        raise ConfigError(
            f"{subject} is for {_INFERENCE}, which is a chip for inference.",
            "Choose one for Ascend 910, with snt9 in its name.",
        )


def _require_fitting_hardware(key: str, image: Hardware, host: Hardware, device: str) -> None:
    _require_kind(key, image, device)
    # CANN's kernels are built for one generation of chips.
    chips = [(image.chip, host.chip)] if device in ("ascend", "custom") else []
    for built, rented in (*chips, (image.processor, host.processor)):
        if built and rented and built != rented:
            raise ConfigError(
                f"{key} is built for {built}, but job.flavor has {rented}.",
                "Choose an image and a flavor for the same hardware.",
            )
