"""What the sinks for experiment trackers share: one tracked run to a run folder, and no secrets."""

import json
import logging
import re
from abc import abstractmethod
from collections.abc import Mapping

from unitrain.monitor.events.sink import Measure, RunInfo, Sink
from unitrain.utils.files import write_json

log = logging.getLogger(__name__)

DEFAULT_PROJECT = "unitrain"
_IDS = "tracking.json"
_HIDDEN = "***"
_SECRET_KEY = re.compile(
    r"secret|passw|credential|(api|access)[_-]?key|(^|[._-])(token|key|auth\w*|[as]k)(\.|$)", re.I
)
_LOGIN, _QUERY = re.compile(r"(?<=://)[^/\s]*@"), re.compile(r"(://[^\s?]*\?)\S+")


class Tracker(Sink):
    """Takes settings, scalars and the summary."""

    takes_bulky_events = False

    def write(self, step: int, measures: Mapping[str, Measure]) -> None:
        if scalars := {tag: x for tag, x in measures.items() if isinstance(x, float)}:
            self.write_scalars(step, scalars)

    @abstractmethod
    def write_scalars(self, step: int, scalars: Mapping[str, float]) -> None: ...


def run_name(info: RunInfo) -> str:
    folder = info.folder.resolve()
    # A sweep numbers its jobs.
    own = f"{folder.parent.name}/{folder.name}" if folder.name.isdigit() else folder.name
    return info.config.run_name or own


def public_settings(info: RunInfo) -> dict[str, bool | float | str]:
    """The arguments of a user's `_target_` may hold credentials."""

    def public(key: str, value: bool | float | str) -> bool | float | str:
        if _SECRET_KEY.search(key):
            return _HIDDEN
        if isinstance(value, str):
            return _QUERY.sub(rf"\1{_HIDDEN}", _LOGIN.sub(f"{_HIDDEN}@", value))
        return value

    return {key: public(key, value) for key, value in info.hyperparameters.items()}


def stored_id(info: RunInfo, tracker: str) -> str | None:
    return _stored_ids(info, warn=True).get(tracker)


def store_id(info: RunInfo, tracker: str, run_id: str) -> None:
    write_json(info.folder / _IDS, {**_stored_ids(info, warn=False), tracker: run_id})


def _stored_ids(info: RunInfo, warn: bool) -> dict[str, str]:
    file = info.folder / _IDS
    try:
        ids: dict[str, str] = json.loads(file.read_bytes())
        if all(re.fullmatch(r"[\w-]+", each) for each in ids.values()):
            return ids
    except FileNotFoundError:
        return {}
    except (AttributeError, TypeError, ValueError):
        pass
    if warn:
        log.warning("%s is damaged, so a new tracked run begins.", file)
    return {}
