"""The `storage.*` and `job.*` settings."""

from dataclasses import dataclass


@dataclass(frozen=True)
class StorageConfig:
    endpoint: str | None = None
    """The address of the object store."""


@dataclass(frozen=True)
class JobConfig:
    name: str | None = None
    """The job's name."""
