"""MindCV's ResNets."""

import logging
from collections.abc import Mapping

import numpy as np

from unitrain.models.formats.renaming import State, rename
from unitrain.models.vision.resnet import SAME_POOLING
from unitrain.ops.spec import Array

logger = logging.getLogger(__name__)

_NORM = r"(bn\d|down_sample\.1)"
MINDSPORE_NORM = (
    (r"\.gamma$", ".weight"),
    (r"\.beta$", ".bias"),
    (r"\.moving_mean$", ".running_mean"),
    (r"\.moving_variance$", ".running_var"),
)
_FROM_MINDCV = (
    *MINDSPORE_NORM,
    (r"\.down_sample\.", ".downsample."),
    (r"^classifier\.", "fc."),
)
_TO_MINDCV = (
    (r"^fc\.", "classifier."),
    (r"\.downsample\.", ".down_sample."),
    (rf"{_NORM}\.weight$", r"\1.gamma"),
    (rf"{_NORM}\.bias$", r"\1.beta"),
    (r"\.running_mean$", ".moving_mean"),
    (r"\.running_var$", ".moving_variance"),
)


def from_mindcv(state: Mapping[str, Array]) -> State:
    # MindCV saves its whole training network. That adds counters, such as `global_step`,
    # and prefixed copies of the parameters, such as `moments.conv1.weight`.
    weights = {
        name: array
        for name, array in state.items()
        if "." in name and name.partition(".")[2] not in state
    }
    if others := sorted({name.partition(".")[0] for name in state.keys() - weights.keys()}):
        logger.info("Leaving out the checkpoint's training state: %s.", ", ".join(others))
    return rename(weights, _FROM_MINDCV) | {SAME_POOLING: np.ones(1, np.float32)}


def to_mindcv(state: Mapping[str, Array]) -> State:
    return rename(state, _TO_MINDCV)
