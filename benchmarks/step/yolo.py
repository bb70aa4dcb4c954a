"""YOLOv5n and its loss by hand, from one framework's own layers and functions."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from benchmarks.step.networks import Kit, conv_bn
from benchmarks.step.workload import Workload
from unitrain.models.vision.coco import COCO_ANCHORS
from unitrain.tasks.detection.config import DetectionConfig

NAMES = ("image", "target_slots", "target_boxes", "target_labels")
Function = Callable[..., Any]


def parts(kit: Kit, classes: int, branches: Function, pyramid: Any) -> list[Any]:
    """Backbone (4), laterals (2), top-down (2), shrinks (2), bottom-up (2) and heads (3)."""

    def unit(a: int, b: int, size: int = 1, stride: int = 1) -> Any:
        return kit.sequential(*conv_bn(kit, a, b, size, stride, "SiLU"))

    def c3(a: int, b: int, count: int = 1, residual: bool = False) -> Any:
        half, layers = b // 2, [unit(a, b // 2)]
        for _ in range(count):
            body = kit.sequential(unit(half, half), unit(half, half, 3))
            layers.append(kit.residual(body, None) if residual else body)
        return kit.sequential(branches(kit.sequential(*layers), unit(a, half)), unit(b, b))

    def stage(a: int, count: int, *last: Any) -> Any:
        return kit.sequential(unit(a, 2 * a, 3, 2), c3(2 * a, 2 * a, count, True), *last)

    return [
        kit.sequential(unit(3, 16, 6, 2), stage(16, 1)),
        *(stage(32, 2), stage(64, 3), stage(128, 1, unit(256, 128), pyramid, unit(512, 256))),
        *(unit(256, 128), unit(128, 64), c3(256, 128), c3(128, 64)),
        *(unit(64, 64, 3, 2), unit(128, 128, 3, 2), c3(128, 128), c3(256, 256)),
        *(kit.conv(width, 3 * (5 + classes), 1, 1, 1, True) for width in (64, 128, 256)),
    ]


def forward(part: Sequence[Any], x: Any, concat: Function, double: Function) -> Any:
    fine = part[1](part[0](x))
    middle = part[2](fine)
    coarse = part[4](part[3](middle))
    middle = part[5](part[6](concat([double(coarse), middle], 1)))
    fine = part[7](concat([double(middle), fine], 1))
    middle = part[10](concat([part[8](fine), middle], 1))
    coarse = part[11](concat([part[9](middle), coarse], 1))
    return part[12](fine), part[13](middle), part[14](coarse)


def criterion(workload: Workload, library: Any, tensor: Function, **functions: Function) -> Any:
    """It decodes only the slots that have a target. `functions` are those whose names differ."""
    batch, _, height, width = workload.batch_shape
    columns, config = 5 + workload.classes, DetectionConfig()
    box, kind, objects = config.box_weight, config.class_weight, config.object_weight
    slots = [
        (x, y, stride, *COCO_ANCHORS[anchor])
        for anchor, stride in enumerate(np.repeat([8, 16, 32], 3).tolist())
        for y in range(height // stride)
        for x in range(width // stride)
    ]
    table = tensor(np.array(slots, np.float32))
    offsets = tensor(np.arange(batch, dtype=np.int32)[:, None] * len(slots))
    classes = tensor(np.arange(workload.classes, dtype=np.int32))
    concat, low, high, atan = library.concat, library.minimum, library.maximum, library.atan
    take, detach = functions["take"], functions["detach"]
    sigmoid, softplus, relu = functions["sigmoid"], functions["softplus"], functions["relu"]
    aspect_scale = 4 / math.pi**2

    def loss(maps: Any, chosen: Any, truth: Any, labels: Any) -> Any:
        rows = [x.reshape((batch, 3, columns, -1)).transpose((0, 1, 3, 2)) for x in maps]
        raw = concat([x.reshape((batch, -1, columns)) for x in rows], 1)
        found = take(raw.reshape((-1, columns)), (chosen + offsets).reshape((-1,)))
        slot, truth = take(table, chosen.reshape((-1,))), truth.reshape((-1, 4))
        centre = (sigmoid(found[:, :2]) * 2 - 0.5 + slot[:, :2]) * slot[:, 2:3]
        size = (sigmoid(found[:, 2:4]) * 2) ** 2 * slot[:, 3:]
        start, end, wanted = centre - size / 2, centre + size / 2, truth[:, 2:] - truth[:, :2]
        shared = relu(low(end, truth[:, 2:]) - high(start, truth[:, :2]))
        shared = shared[:, 0] * shared[:, 1]
        iou = shared / (size[:, 0] * size[:, 1] + wanted[:, 0] * wanted[:, 1] - shared + 1e-7)
        hull = ((high(end, truth[:, 2:]) - low(start, truth[:, :2])) ** 2).sum(1)
        distance = ((centre - (truth[:, :2] + truth[:, 2:]) / 2) ** 2).sum(1)
        turn = atan(wanted[:, 0] / wanted[:, 1]) - atan(size[:, 0] / (size[:, 1] + 1e-7))
        aspect = turn**2 * aspect_scale
        ciou = iou - distance / (hull + 1e-7) - detach(aspect / (1 - iou + aspect + 1e-6)) * aspect
        real = (labels >= 0).astype("float32")
        shares = (real / real.sum(1).reshape((-1, 1))).reshape((-1,))
        hot = (labels.reshape((-1, 1)) == classes).astype("float32")
        wrong = (softplus(found[:, 5:]) - hot * found[:, 5:]).sum(1)
        aims = detach(relu(ciou)) * real.reshape((-1,))
        objectness = softplus(raw[:, :, 4]).sum() - (aims * found[:, 4]).sum()
        return ((shares * (box * (1 - ciou) + kind * wrong)).sum() + objects * objectness) / batch

    return loss
