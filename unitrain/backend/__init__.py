"""What a backend must provide, and how one is found."""

from unitrain.backend.device import Device
from unitrain.backend.diagnosis import Diagnosis
from unitrain.backend.interface import (
    Backend,
    EagerRuntime,
    Exported,
    GraphRuntime,
    Program,
    Provider,
)
from unitrain.backend.lowering import Lowerings
from unitrain.backend.registry import load_backend, providers
from unitrain.ops.interpreter import Runtime, Slot

__all__ = [
    "Backend",
    "Device",
    "Diagnosis",
    "EagerRuntime",
    "Exported",
    "GraphRuntime",
    "Lowerings",
    "Program",
    "Provider",
    "Runtime",
    "Slot",
    "load_backend",
    "providers",
]
