"""The choice between a backend's tuned lowerings for the CPU and its plain ones."""

import logging
import os
from collections.abc import Sequence

from unitrain.errors import require

log = logging.getLogger(__name__)

# A variable and not a setting, so that it reaches every process that loads a backend.
SWITCH = "UNITRAIN_TUNED"


def tuning_applies(framework: str, version: str, known: Sequence[str]) -> bool:
    """Tuned lowerings steer around particular kernels, so they hold only for `known` versions."""
    choice = os.environ.get(SWITCH, "")
    require(choice in ("", "0", "1"), SWITCH, choice, "0 for the plain lowerings, or 1")
    if not choice and version not in known:
        log.warning(
            f"unitrain is tuned for {framework} {' and '.join(known)}, so {version} gets the "
            f"plain, slower route. {SWITCH}=1 overrides that; check it with `unitrain doctor`."
        )
    return choice == "1" if choice else version in known
