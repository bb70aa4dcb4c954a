"""Watching a run must never end it."""

import contextlib
import logging
from collections.abc import Callable, Iterator

from unitrain.errors import UnitrainError

log = logging.getLogger(__name__)


@contextlib.contextmanager
def warn_on_error(loss: str, then: Callable[[], object] = lambda: None) -> Iterator[None]:
    """Turn an error into a warning that starts with `loss`, the thing that the run goes without."""
    try:
        yield
    except Exception as error:
        known = isinstance(error, UnitrainError)
        cause = error.args[0] if known else f"{type(error).__name__}: {error}"
        log.warning("%s. %s", loss, cause)
        log.debug("The traceback:", exc_info=True)
        then()
