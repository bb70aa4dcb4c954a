"""MindInsight's format. Field numbers are those of its summary, anf_ir and lineage protos."""

import json
from collections.abc import Mapping

from unitrain.data.images.thumbnails import Picture
from unitrain.monitor.events.files import EventFile
from unitrain.monitor.events.histogram import Histogram
from unitrain.monitor.events.outline import Box, sizes_of
from unitrain.monitor.events.sink import Measure, RunInfo, Sink
from unitrain.utils.protobuf import double, integer, nested, single, text

# Past 300 tags MindInsight drops the oldest, which would be the loss.
MAX_HISTOGRAMS = 240

_PREFIX = "events.out.events.summary"
_VERSION, _GRAPH, _SUMMARY = 3, 4, 5
_TRAIN_LINEAGE, _EVALUATION_LINEAGE, _USER_DEFINED = 6, 7, 10
_STRING, _TENSOR = 13, 14
_ELEMENTS = {"bool": 1, "int32": 4, "int64": 5, "float16": 10, "float32": 11}


class MindInsightSink(Sink):
    def __init__(self, info: RunInfo) -> None:
        step = self._opened_at = info.resumed_at
        self._file = EventFile(info.folder, _PREFIX, "unitrain_MS", step)
        self._file.write(step, text(_VERSION, "MindSpore.Event:1"))
        if info.graph:
            nodes = (_node(place, box) for place, box in enumerate(info.graph))
            self._file.write(step, nested(_GRAPH, *nodes))
        self._lineage = EventFile(info.folder, _PREFIX, "unitrain_lineage", step)
        self._lineage.write(step, _training(info.hyperparameters))
        self._lineage.write(step, _user_defined(info.hyperparameters))

    def write(self, step: int, measures: Mapping[str, Measure]) -> None:
        # Tags come in pairs, of a parameter and its gradient, which stay or go together.
        histograms = [tag for tag, each in measures.items() if isinstance(each, Histogram)]
        names = list(dict.fromkeys(tag.partition("/")[2] for tag in histograms))
        pairs = MAX_HISTOGRAMS // 2
        kept = {names[n * (len(names) - 1) // (pairs - 1)] for n in range(pairs) if names}
        dropped = {tag for tag in histograms if tag.partition("/")[2] not in kept}
        values = (nested(1, text(1, t), _value(m)) for t, m in measures.items() if t not in dropped)
        self._file.write(step, nested(_SUMMARY, *values))

    def conclude(self, best: Mapping[str, float]) -> None:
        self._lineage.write(self._opened_at, nested(_EVALUATION_LINEAGE, text(2, json.dumps(best))))


def _value(measure: Measure) -> bytes:
    if isinstance(measure, Picture):
        size = integer(1, measure.height) + integer(2, measure.width)
        return nested(4, size, integer(3, 3), nested(4, measure.png))
    if isinstance(measure, Histogram):
        low, width, width_field = measure.low, measure.width, double(2, measure.width)
        return nested(
            9,
            *(
                nested(1, double(1, low + bucket * width), width_field, integer(3, count))
                for bucket, count in enumerate(measure.counts)
            ),
            integer(2, measure.not_finite),
            double(5, measure.high),
            double(6, low),
            double(7, measure.total),
            integer(8, sum(measure.counts) + measure.not_finite),
        )
    return single(3, measure)


def _training(settings: Mapping[str, bool | float | str]) -> bytes:
    """The columns that MindInsight's lineage table has of its own."""
    hyperparameters = nested(
        1,
        text(1, str(settings["optimizer.name"])),
        single(2, float(settings["optimizer.lr"])),
        integer(4, int(settings["train.epochs"])),
        integer(6, int(settings["devices"])),
        integer(8, int(settings["data.batch_size"])),
    )
    return nested(_TRAIN_LINEAGE, hyperparameters, nested(3, text(1, str(settings["model.name"]))))


def _user_defined(settings: Mapping[str, bool | float | str]) -> bytes:
    def entry(key: str, value: bool | float | str) -> bytes:
        if isinstance(value, bool | str):
            return nested(4, text(1, key), text(2, str(value)))
        return nested(5, text(1, key), double(2, value))

    return nested(_USER_DEFINED, *(nested(1, entry(*item)) for item in settings.items()))


def _node(place: int, box: Box) -> bytes:
    output = b""
    for spec in box.outputs[:1]:
        shape = nested(2, *(nested(1, integer(1, size)) for size in sizes_of(spec)))
        element = integer(1, _ELEMENTS.get(spec.dtype, 0))
        output = nested(6, integer(1, _TENSOR), nested(2, element, shape))
    return nested(
        1,
        *(nested(1, text(1, str(source))) for source in box.inputs),
        text(2, str(place)),
        text(3, box.op),
        text(4, box.name.rpartition("/")[0]),
        *(
            nested(5, text(1, key), nested(2, integer(1, _STRING), text(7, str(value))))
            for key, value in box.attrs.items()
        ),
        output,
        text(8, box.name),
    )
