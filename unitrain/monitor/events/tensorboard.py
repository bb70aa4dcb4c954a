"""TensorBoard's format. Field numbers are those of its event, summary, graph and hparams protos."""

import struct
import time
from collections.abc import Mapping

from unitrain.data.images.thumbnails import Picture
from unitrain.monitor.events.files import EventFile
from unitrain.monitor.events.histogram import Histogram
from unitrain.monitor.events.outline import Box, sizes_of
from unitrain.monitor.events.sink import Measure, RunInfo, Sink
from unitrain.utils.protobuf import double, integer, nested, single, text

_FILE_VERSION, _GRAPH, _SUMMARY = 3, 4, 5


class TensorBoardSink(Sink):
    def __init__(self, info: RunInfo) -> None:
        step = info.resumed_at
        self._file = EventFile(info.folder, "events.out.tfevents", "unitrain", step)
        self._file.write(step, text(_FILE_VERSION, "brain.Event:2"))
        self._file.write(step, nested(_SUMMARY, _hyperparameters(info.hyperparameters)))
        if info.graph:
            nodes = (_node(box, info.graph) for box in info.graph)
            self._file.write(step, nested(_GRAPH, *nodes))

    def write(self, step: int, measures: Mapping[str, Measure]) -> None:
        values = (nested(1, text(1, tag), _value(each)) for tag, each in measures.items())
        self._file.write(step, nested(_SUMMARY, *values))


def _value(measure: Measure) -> bytes:
    if isinstance(measure, Picture):
        size = integer(1, measure.height), integer(2, measure.width)
        return nested(4, *size, integer(3, 3), nested(4, measure.png))
    if isinstance(measure, Histogram):
        counts, width = measure.counts, measure.width
        statistics = measure.low, measure.high, sum(counts), measure.total, measure.squares
        limits = [measure.low + width * bucket for bucket in range(1, len(counts) + 1)]
        return nested(
            5,
            *(double(number, value) for number, value in enumerate(statistics, 1)),
            nested(6, struct.pack(f"<{len(counts)}d", *limits)),
            nested(7, struct.pack(f"<{len(counts)}d", *counts)),
        )
    return single(2, measure)


def _hyperparameters(settings: Mapping[str, bool | float | str]) -> bytes:
    def written(value: bool | float | str) -> bytes:
        if isinstance(value, bool):
            return integer(4, value)
        return text(3, value) if isinstance(value, str) else double(2, value)

    entries = (nested(1, text(1, k), nested(2, written(v))) for k, v in settings.items())
    session_start = nested(3, *entries, double(5, time.time()))
    plugin = nested(1, text(1, "hparams"), nested(2, session_start))
    return nested(1, text(1, "_hparams_/session_start_info"), nested(9, plugin))


def _node(box: Box, boxes: list[Box]) -> bytes:
    shapes = (
        nested(7, *(nested(2, integer(1, size)) for size in sizes_of(spec))) for spec in box.outputs
    )
    attributes = {key: text(2, str(value)) for key, value in box.attrs.items()}
    attributes["_output_shapes"] = nested(1, *shapes)
    return nested(
        1,
        text(1, box.name),
        text(2, box.op),
        *(text(3, boxes[place].name) for place in box.inputs),
        *(nested(5, text(1, key), nested(2, value)) for key, value in attributes.items()),
    )
