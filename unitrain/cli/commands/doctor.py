"""`doctor`: check the installation, and with `device=` that device against the CPU."""

import os
from pathlib import Path

from unitrain.backend import Device, providers
from unitrain.backend.registry import installed_backends, required_backends
from unitrain.config.loading import ResolvedConfig
from unitrain.config.schema import Config
from unitrain.doctor import frameworks, host, operators
from unitrain.doctor.report import DoctorReport
from unitrain.doctor.training import check_training
from unitrain.doctor.versions import check_unitrain
from unitrain.engine.display import say
from unitrain.errors import require
from unitrain.utils.files import require_writable

REPORT = Path("unitrain-doctor.txt")


def run(resolved: ResolvedConfig) -> int:
    config = resolved.config
    device = _device(config) if resolved.stated.keys() & {"device", "devices"} else None
    backends = _backends(config.backend, device or Device())
    path = config.output or (REPORT if device else None)
    require_writable("output", path)
    report = DoctorReport(path)
    report.section("Host", host.check_host())
    report.section("Packages", check_unitrain(list(providers())))
    needed = not any(map(frameworks.is_installed, backends))
    for backend in backends:
        report.section(f"Backend {backend}", frameworks.check_framework(backend, needed))
        if device is None:
            report.add(frameworks.check_other_cards(backend))
        elif needed or frameworks.is_installed(backend):
            _check_device(report, backend, device, config)
    for other in installed_backends(config.backend, device or Device()):
        if other not in backends:
            report.section(f"Backend {other}", frameworks.describe_optional(other))
    shown = [*host.VARIABLES, *(v for b in backends for v in frameworks.diagnosis_of(b).variables)]
    report.attach(["", "Variables"])
    report.attach(
        f"  {name}={os.environ[name]}" for name in dict.fromkeys(shown) if name in os.environ
    )
    report.say(f"\nFailures: {report.count('FAILED')}. Warnings: {report.count('warning')}.")
    if path is not None:
        say(f"The report is in {path}.")
    return 1 if report.count("FAILED") else 0


def _device(config: Config) -> Device:
    """The ops run on the first of the listed cards, since card 0 may be someone else's."""
    device, cards = Device.parse(config.device), config.devices
    count = cards if isinstance(cards, int) else len(cards)
    require(count >= 1, "devices", cards, "1 or more cards")
    if isinstance(cards, int) or device.kind == "cpu" or device.index is not None:
        return device
    return Device(device.kind, cards[0])


def _backends(name: str | None, device: Device) -> list[str]:
    """An optional backend is checked if it is named, or if a training would fall to it."""
    required, installed = required_backends(name, device), installed_backends(name, device)
    return installed if installed and set(installed).isdisjoint(required) else required


def _check_device(report: DoctorReport, backend: str, device: Device, config: Config) -> None:
    if device.kind != "cpu":
        report.add(frameworks.check_device(backend, device))
    if not frameworks.starts(backend, device):
        report.say(f"  No op and no training was run on {device}.")
        return
    report.section(f"Ops of {backend} on {device}")
    outcomes = operators.run_probes(backend, device, fused=config.train.fused)
    kernels = operators.fused_kernels(backend, device, outcomes)
    report.add(operators.judge(outcomes, device, kernels))
    report.attach(["", *(f"  {row}" for row in operators.table(outcomes))])
    report.section(f"Training with {backend} on {device}", check_training(backend, config))
