"""The YOLOv5 of MindYOLO and of PaddleYOLO.

Both have our network, with BatchNorm's epsilon at 1e-3, and give it RGB from 0 to 1.
"""

import logging
import re
from typing import NamedTuple

import numpy as np

from unitrain.data.images.preprocessing import Preprocessing
from unitrain.errors import CheckpointError
from unitrain.models.formats.mindcv import MINDSPORE_NORM
from unitrain.models.formats.paddle_models import PADDLE_NORM
from unitrain.models.formats.renaming import State, rename
from unitrain.models.vision.coco import COCO_ANCHORS, COCO_CLASSES
from unitrain.models.vision.yolov5 import ANCHORS_PER_CELL, STRIDES, Anchors, class_count

logger = logging.getLogger(__name__)

PREPROCESSING = Preprocessing((640, 640), 3, (0.0,) * 3, (1.0,) * 3, resize="letterbox")
SUPPORTED = (
    "Use the YOLOv5 n, s, m, l or x of MindYOLO (.ckpt) or of PaddleYOLO (.pdparams). "
    "docs/detection.md has their addresses."
)
_LICENCES = {"MindYOLO": "Apache-2.0", "PaddleYOLO": "GPL-3.0"}

# Each of our layers, with its name in MindYOLO and in PaddleYOLO.
_LAYERS = (
    ("stem", "0", "backbone.stem"),
    *((f"backbone.{n}.0", f"{2 * n + 1}", f"backbone.stage{n + 1}.conv_layer") for n in range(4)),
    *((f"backbone.{n}.1", f"{2 * n + 2}", f"backbone.stage{n + 1}.csp_layer") for n in range(4)),
    ("backbone.3.2", "9", "backbone.stage4.sppf_layer"),
    *((f"lateral.{n}", f"{10 + 4 * n}", f"neck.lateral_convs.{n}") for n in range(2)),
    *((f"top_down.{n}", f"{13 + 4 * n}", f"neck.fpn_blocks.{n}") for n in range(2)),
    *((f"shrink.{n}", f"{18 + 3 * n}", f"neck.downsample_convs.{n}") for n in range(2)),
    *((f"bottom_up.{n}", f"{20 + 3 * n}", f"neck.pan_blocks.{n}") for n in range(2)),
    *((f"head.{n}", f"24.m.{n}", f"yolo_head.yolo_output.{n}") for n in range(3)),
)
_INSIDE_LAYERS = (
    (r"^(backbone\.3\.2)\.conv1\.", r"\1.narrow."),
    (r"^(backbone\.3\.2)\.conv2\.", r"\1.join."),
    (r"(\.through\.\d+)\.conv1\.", r"\1.mix."),
    (r"(\.through\.\d+)\.conv2\.", r"\1.spread."),
    (r"\.conv1\.", ".through.0."),
    (r"\.conv2\.", ".around."),
    (r"\.conv3\.", ".join."),
    (r"\.bn\.", ".norm."),
    *MINDSPORE_NORM,
    *PADDLE_NORM,
)
_BLOCK = re.compile(r"^(?:m|bottlenecks)\.(\d{1,3})\.")
_MINDYOLO_LAYERS = "model.model."


class Detector(NamedTuple):
    state: State
    classes: tuple[str, ...] | None
    anchors: Anchors
    library: str


def from_mindyolo(state: State, source: str) -> Detector | None:
    """Return None for a file of another library."""
    stem = f"{_MINDYOLO_LAYERS}0.conv.weight"
    prefixes = [name.removesuffix(stem) for name in state if name.endswith(stem)]
    if not prefixes:
        return None
    # The library evaluates the moving average, whose names have a prefix.
    prefix = min(prefixes, key=lambda each: ("ema" not in each, len(each))) + _MINDYOLO_LAYERS
    layers = {n.removeprefix(prefix): x for n, x in state.items() if n.startswith(prefix)}
    strides, _, sizes = (layers.pop(f"24.{n}", ()) for n in ("stride", "anchors", "anchor_grid"))
    if not np.array_equal(strides, STRIDES) or np.size(sizes) != 2 * ANCHORS_PER_CELL * len(
        STRIDES
    ):
        raise _other_network(source, "MindYOLO")
    anchors = tuple((w, h) for w, h in np.reshape(sizes, (-1, 2)).tolist())
    return _detector(layers, anchors, "MindYOLO", source)


def from_paddleyolo(state: State, source: str) -> Detector | None:
    """Return None for a file of another library."""
    if not any(name.startswith("yolo_head.") for name in state):
        return None
    layers = rename(state, [(r"^backbone\.layers\d+\.", "backbone.")])
    detector = _detector(layers, COCO_ANCHORS, "PaddleYOLO", source)
    logger.info("Its files hold no anchors. Assuming COCO's; detection.anchors sets others.")
    return detector


def _detector(layers: State, anchors: Anchors, library: str, source: str) -> Detector:
    found = {ours: array for name, array in layers.items() if (ours := _in_our_layer(name))}
    state = rename(found, _INSIDE_LAYERS)
    if len(state) != len(layers) or not {"stem.conv.weight", "head.0.weight"} <= state.keys():
        raise _other_network(source, library)
    count = class_count(state["head.0.weight"].shape)
    classes = COCO_CLASSES if count == len(COCO_CLASSES) else None
    logger.info(
        "%s is a YOLOv5 of %s, whose licence is %s. Its %d classes have no names in the file%s.",
        *(source, library, _LICENCES[library], count, ", so they get COCO's" * bool(classes)),
    )
    return Detector(state, classes, anchors, library)


def _in_our_layer(name: str) -> str | None:
    for ours, *theirs in _LAYERS:
        for layer in theirs:
            if name.startswith(f"{layer}."):
                # Our blocks follow a first convolution in one sequence.
                rest = _BLOCK.sub(lambda m: f"through.{int(m[1]) + 1}.", name[len(layer) + 1 :])
                return f"{ours}.{rest}"
    return None


def _other_network(source: str, library: str) -> CheckpointError:
    return CheckpointError(
        f"{source} is a detector of {library}, but not a whole YOLOv5 with strides 8, 16 and 32. "
        "P6 models and other versions of YOLO are not shipped.",
        SUPPORTED,
    )
