"""Which of a training's processes this is, as its launcher says in the environment."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field

from unitrain.backend import providers
from unitrain.backend.launch import ProcessInfo


@dataclass(frozen=True)
class Placement(ProcessInfo):
    backend: str | None = field(default=None, compare=False)
    """The backend whose variables these are."""

    @classmethod
    def from_environment(cls, environment: Mapping[str, str] = os.environ) -> Placement:
        """Read the variables of each backend's launcher, and without those, of a platform."""
        launchers = {name: p.launcher for name, p in providers().items() if p.launcher}
        for readers in (
            {name: launcher.process_info for name, launcher in launchers.items()},
            {name: launcher.platform_process_info for name, launcher in launchers.items()},
        ):
            found = {name: info for name, read in readers.items() if (info := read(environment))}
            if found:
                # A scheduler may have set another launcher's variables, for a single process.
                name = max(found, key=lambda name: found[name].world)
                return cls(**asdict(found[name]), backend=name)
        return cls()
