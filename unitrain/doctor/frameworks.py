"""Whether a backend's framework is installed, loads, and finds its cards."""

import functools
from collections.abc import Iterator

import numpy as np

from unitrain.backend import Device, load_backend, providers
from unitrain.backend.diagnosis import Diagnosis, Finding, failure, note, ok
from unitrain.backend.versions import check_version
from unitrain.doctor.isolation import Fault, Isolated
from unitrain.doctor.versions import check_wheel
from unitrain.errors import BackendError
from unitrain.graph.function import compile
from unitrain.utils import packages

# What a crash says, and what helps.
_KNOWN_CRASHES = {
    "SIGILL": "This build uses instructions, such as AVX, that the CPU or the virtual machine "
    "lacks. Install a build for this CPU.",
    "static TLS block": "Start Python with LD_PRELOAD set to the library that the message names.",
    "GLIBC": "The system's C or C++ library is older than this build needs. Use a newer image.",
    "cannot open shared object": "Install that library, or add its folder to LD_LIBRARY_PATH.",
}


def diagnosis_of(backend: str) -> Diagnosis:
    return providers()[backend].diagnosis or Diagnosis()


def is_installed(backend: str) -> bool:
    return packages.is_installed(providers()[backend].framework)


def _is_usable(backend: str) -> bool:
    return is_installed(backend) and check_version(providers()[backend]).level != "FAILED"


def check_framework(backend: str, needed: bool) -> Iterator[Finding]:
    if not is_installed(backend):
        report = failure if needed else note
        yield report("Its framework is not installed.", providers()[backend].install_hint)
        return
    yield check_version(providers()[backend])
    yield from check_wheel(backend, diagnosis_of(backend).wheels)
    if _is_usable(backend):
        yield from _check_loading(backend, Device())


def describe_optional(backend: str) -> Iterator[Finding]:
    """It is installed, but perhaps not for unitrain, so nothing about it is a fault."""
    version = check_version(providers()[backend]).text.removesuffix(".")
    yield note(f"{version}. doctor backend={backend} checks it.")


def check_device(backend: str, device: Device) -> Iterator[Finding]:
    yield from diagnosis_of(backend).check_toolkit(device.kind)
    if _is_usable(backend):
        yield from _check_loading(backend, device)


def check_other_cards(backend: str) -> Iterator[Finding]:
    """Nobody asked for these, so what is wrong with them is only a warning."""
    kinds = [kind for kind in providers()[backend].devices if kind != "cpu"]
    present = list(filter(diagnosis_of(backend).has_driver, kinds))
    if absent := [kind for kind in kinds if kind not in present]:
        yield note(f"No driver was found for {', '.join(absent)}. doctor device=NAME looks closer.")
    for kind in present:
        for finding in check_device(backend, Device(kind)):
            yield finding._replace(level="warning") if finding.level == "FAILED" else finding


def starts(backend: str, device: Device) -> bool:
    return _is_usable(backend) and not isinstance(_loading(backend, device), Fault)


@functools.cache
def _loading(backend: str, device: Device) -> list[Finding] | Fault:
    with Isolated() as process:
        return process.call(_load, backend, device)


def _check_loading(backend: str, device: Device) -> Iterator[Finding]:
    findings = _loading(backend, device)
    if not isinstance(findings, Fault):
        yield from findings
        return
    known = (remedy for sign, remedy in _KNOWN_CRASHES.items() if sign in findings.cause)
    reinstall = f"Mend what is named above, or reinstall. {providers()[backend].install_hint}"
    remedy = findings.remedy or next(known, reinstall)
    yield failure(f"It does not start on {device}. {findings.cause}", remedy)


def _load(name: str, device: Device) -> list[Finding]:
    backend = load_backend(name, device)
    total = compile(lambda x: x + 1, backend, "eager")(np.arange(1, 3.0)).numpy().tolist()
    if total != [2, 3]:
        raise BackendError(f"It computes [1, 2] + 1 as {total}.", "Reinstall it and the driver.")
    findings = [ok(f"It loads and computes on {device}.")]
    try:
        findings.extend(() if device.kind == "cpu" else diagnosis_of(name).check_cards(device.kind))
    except Exception as error:
        # The device works, so the ops are still worth running.
        findings.append(note(f"It cannot say more about its cards: {error}"))
    return findings
