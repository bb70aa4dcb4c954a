"""Setting variables by name, all or none."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from unitrain.errors import CheckpointError
from unitrain.ops.variables import Variable


def load_variables(variables: Mapping[str, Variable], state: Mapping[str, ArrayLike]) -> None:
    """A `LazyTensor` stays on disk until a runtime first takes its variable."""
    require_fit(variables, state)
    for name, variable in variables.items():
        variable.set(state[name])


def require_fit(variables: Mapping[str, Variable], state: Mapping[str, ArrayLike]) -> None:
    faults = {
        "missing": [name for name in variables if name not in state],
        "extra": [name for name in state if name not in variables],
        "misshapen": [
            f"{name} is {np.shape(state[name])}, not {variable.shape}"
            for name, variable in variables.items()
            if name in state and np.shape(state[name]) != variable.shape
        ],
    }
    lines = [
        f"  {len(names)} {kind}: {'; '.join(names[:5])}{'; ...' if len(names) > 5 else ''}"
        for kind, names in faults.items()
        if names
    ]
    if lines:
        raise CheckpointError(
            "\n".join(["The weights do not fit the model.", *lines]),
            "Build the model as it was when the weights were saved.",
        )
