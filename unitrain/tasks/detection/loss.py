"""The box, objectness and class losses, in neutral ops."""

import math
from collections.abc import Mapping

from unitrain import ops
from unitrain.ops.tensors import Tensor
from unitrain.tasks.detection.config import DetectionConfig

_EPS = 1e-7


def complete_iou(a: Tensor, b: Tensor) -> Tensor:
    """CIoU (Zheng et al. 2020) of boxes that have x1, y1, x2, y2 on the last axis."""
    (a_low, a_high), (b_low, b_high) = (ops.split(x, [2, 2], -1) for x in (a, b))
    a_width, a_height = _sides(a_high - a_low)
    b_width, b_height = _sides(b_high - b_low)
    width, height = _sides(ops.relu(ops.minimum(a_high, b_high) - ops.maximum(a_low, b_low)))
    shared = width * height
    iou = shared / (a_width * a_height + b_width * b_height - shared + _EPS)
    diagonal = ((ops.maximum(a_high, b_high) - ops.minimum(a_low, b_low)) ** 2).sum(-1)
    distance = ((a_low + a_high - b_low - b_high) ** 2).sum(-1) / 4
    turn = ops.atan(b_width / (b_height + _EPS)) - ops.atan(a_width / (a_height + _EPS))
    aspect = turn**2 * (4 / math.pi**2)
    emphasis = ops.detach(aspect / (1 - iou + aspect + 1e-6))
    return iou - distance / (diagonal + _EPS) - emphasis * aspect


def detection_loss(
    outputs: Mapping[str, Tensor], batch: Mapping[str, Tensor], config: DetectionConfig
) -> Tensor:
    """The sum of the images' losses. Each stands alone, so micro-batches add up."""
    slots, labels = batch["target_slots"], batch["target_labels"]

    def matched(name: str) -> Tensor:
        x = outputs[name]
        return ops.take_along_axis(
            x, ops.broadcast_to(slots.unsqueeze(2), (*slots.shape, x.shape[2])), 1
        )

    real = (labels >= 0).astype("float32")
    shares = real / ops.maximum(real.sum(1, keepdims=True), 1.0)
    overlaps, kinds = complete_iou(matched("boxes"), batch["target_boxes"]), matched("class_logits")
    # Binary cross entropy is softplus(x) - target * x, so only the few targets need their place.
    class_losses = (ops.softplus(kinds) - ops.one_hot(labels, kinds.shape[2]) * kinds).sum(2)
    objectness = outputs["object_logits"]
    wanted = ops.relu(overlaps.detach()) * real
    found = ops.take_along_axis(objectness, slots, 1)
    object_loss = ops.softplus(objectness).sum() - (wanted * found).sum()
    per_target = config.box_weight * (1 - overlaps) + config.class_weight * class_losses
    return (shares * per_target).sum() + config.object_weight * object_loss


def _sides(sizes: Tensor) -> tuple[Tensor, Tensor]:
    return sizes[..., 0], sizes[..., 1]
