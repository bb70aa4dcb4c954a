"""What is known of an imported model besides its weights. Its files and checkpoints carry it."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from unitrain.models.formats.renaming import State
from unitrain.ops.spec import Array, Shape

METADATA_KEY = "hub"


@dataclass(frozen=True)
class ImportInfo:
    config: dict[str, Any] | None = None
    """The config.json from which transformers or timm builds the model."""
    tensors: dict[str, str] = field(default_factory=dict)
    """The variable for each name in that library's files. transformers renames as it loads."""
    head: tuple[str, ...] = ()
    """The variables that depend on the classes."""
    num_classes: int | None = None
    input_shape: Shape | None = None
    file: str | None = None
    """The saved model that holds the graph, which spares importing it again."""
    head_is_new: bool = False
    """Whether the head was drawn at random when the model was built."""

    @classmethod
    def of(cls, metadata: Mapping[str, Any]) -> ImportInfo | None:
        """Read it from an imported model's metadata, or from a checkpoint's copy of that."""
        if METADATA_KEY not in metadata:
            return None
        fields: dict[str, Any] = {
            key: tuple(x) if isinstance(x, list) else x for key, x in metadata[METADATA_KEY].items()
        }
        return cls(**fields)

    def as_metadata(self) -> dict[str, Any]:
        return {METADATA_KEY: dataclasses.asdict(self)}

    def with_file_names(self, state: Mapping[str, Array]) -> State:
        if not self.tensors:
            return dict(state)
        return {name: state[own] for name, own in self.tensors.items() if own in state}

    def with_variable_names(self, state: Mapping[str, Array]) -> State:
        return {self.tensors.get(name, name): array for name, array in state.items()}
