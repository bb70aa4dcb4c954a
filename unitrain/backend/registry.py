"""Finding backends through their entry points."""

import functools
import gc
import importlib.metadata
import logging
import sys

from unitrain.backend.device import Device
from unitrain.backend.diagnosis import Finding
from unitrain.backend.interface import Backend, Provider
from unitrain.backend.versions import check_version
from unitrain.errors import BackendError
from unitrain.utils.packages import is_installed

log = logging.getLogger(__name__)


@functools.cache
def providers() -> dict[str, Provider]:
    """Return every registered backend by name, whether or not its framework is installed."""
    found = {e.name: e.load() for e in importlib.metadata.entry_points(group="unitrain.backends")}
    if not found:
        raise BackendError(
            "No backend is registered, because unitrain itself is not installed.",
            'Run pip install ".[mindspore]" or pip install ".[paddle]" in its source folder.',
        )
    return dict(sorted(found.items(), key=lambda entry: -entry[1].priority))


def fitting_backends(name: str | None, device: Device) -> list[str]:
    """Return `name` if it runs on `device`, or without a name all that do, installed or not."""
    known = providers()
    if name is not None and name not in known:
        raise BackendError(f"There is no backend {name!r}.", f"Use {' or '.join(known)}.")
    fitting = [other for other, provider in known.items() if device.kind in provider.devices]
    if not fitting:
        kinds = dict.fromkeys(kind for provider in known.values() for kind in provider.devices)
        raise BackendError(f"There is no device {device.kind!r}.", f"Use {', '.join(kinds)}.")
    if name is not None and name not in fitting:
        raise BackendError(
            f"The {name} backend does not run on {device.kind}.",
            f"Use backend={fitting[0]}, or one of its devices: {', '.join(known[name].devices)}.",
        )
    return fitting if name is None else [name]


def required_backends(name: str | None, device: Device) -> list[str]:
    """As `fitting_backends`, but an optional one counts only if it is named or no other fits."""
    fitting = fitting_backends(name, device)
    return [other for other in fitting if not providers()[other].is_optional] or fitting


def installed_backends(name: str | None, device: Device) -> list[str]:
    """Return those of `fitting_backends` that are installed. A named one may lack its plug-in."""

    def is_complete(provider: Provider) -> bool:
        plugin = None if name else provider.plugins.get(device.kind)
        return all(map(is_installed, filter(None, (provider.framework, plugin))))

    return [other for other in fitting_backends(name, device) if is_complete(providers()[other])]


def choose_backend(name: str | None, device: Device) -> str:
    """Check that backend `name` is installed, supported and fits `device`, or find one that is."""
    known = providers()
    refusals: list[Finding] = []
    for candidate in installed_backends(name, device):
        finding = check_version(known[candidate])
        if finding.level == "FAILED":
            refusals.append(finding)
            continue
        for refusal in refusals:
            _warn_once(f"{refusal.text} So the backend is {candidate}.")
        if finding.level == "warning":
            _warn_once(f"{finding.text} {finding.remedy}")
        return candidate
    if refusals:
        raise BackendError(refusals[0].text, refusals[0].remedy)
    needed = required_backends(name, device)
    raise BackendError(
        f"The backend {' or '.join(needed)} is needed, but its framework is not installed.",
        "\n".join(known[candidate].install_hint for candidate in needed),
    )


@functools.cache
def _warn_once(message: str) -> None:
    log.warning(message)


def load_backend(name: str | None = None, device: str | Device = "cpu") -> Backend:
    """Import a framework and set it up for `device`. Without a name, the best installed one."""
    device = Device.parse(device) if isinstance(device, str) else device
    return _open(choose_backend(name, device), device)


@functools.cache
def _open(name: str, device: Device) -> Backend:
    backend = providers()[name].open(device)
    # Collections walk all of a framework's objects, which takes over half a second at exit alone.
    # A user's script is left as it is: its own objects would never be collected either.
    program = getattr(sys.modules["__main__"], "__package__", None) or ""
    if program.partition(".")[0] == "unitrain":
        gc.freeze()
    return backend
