"""What a backend must provide, and how one is found."""

from unitrain.backend.device import Device
from unitrain.backend.interface import (
    Backend,
    EagerRuntime,
    Exported,
    GraphRuntime,
    Program,
    Provider,
    Runtime,
    Slot,
)
from unitrain.backend.lowering import Lowerings
from unitrain.backend.registry import load_backend, providers

__all__ = [
    "Backend",
    "Device",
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
