"""The losses besides plain cross entropy."""

import numpy as np
from scipy import special

from tests.conformance import reference as ref
from tests.conformance.case import Case, N, between, floats, integers, normal
from tests.conformance.cases.spatial import with_settings
from unitrain import ops

PAIR = normal(N, 7), normal(N, 7)
WEIGHT = [0.5, 2.0, 1.0, 3.0]
LABELS = np.array([[1, -100, 3], [0, 2, -100]])


def _binary(x, target, reduction="mean", pos_weight=1.0):
    losses = -pos_weight * target * special.log_expit(x) - (1 - target) * special.log_expit(-x)
    return ref.reduced(losses, reduction)


def _binary_case(name, *inputs, **settings):
    function = ops.binary_cross_entropy_with_logits
    return with_settings(f"binary_cross_entropy-{name}", function, _binary, *inputs, **settings)


def _weighted(name, labels, **settings):
    functions = ops.cross_entropy, ref.weighted_cross_entropy
    return with_settings(f"cross_entropy-{name}", *functions, normal(N, 4, 3), labels, **settings)


def output_loss(hidden, weight, target):
    scores = special.log_softmax(hidden @ weight.T, axis=1)
    return -sum(row[label] for row, label in zip(scores, target, strict=True) if label != -100)


CASES = [
    Case(
        "linear_cross_entropy",
        ops.linear_cross_entropy,
        output_loss,
        *(normal(N, 4), normal(5, 4), integers(0, 5, N)),
    ),
    Case("softplus", ops.softplus, lambda x: np.logaddexp(x, 0), floats(-200, -3, 0, 0.5, 200)),
    Case("mse_loss", ops.mse_loss, lambda x, y: np.mean((x - y) ** 2), *PAIR),
    Case("l1_loss", lambda x, y: ops.l1_loss(x, y, "sum"), lambda x, y: abs(x - y).sum(), *PAIR),
    Case(
        "huber_loss",
        lambda x, y: ops.huber_loss(x, y, "none", delta=0.7),
        lambda x, y: special.huber(0.7, x - y),
        *PAIR,
    ),
    Case(
        "smooth_l1_loss",
        lambda x, y: ops.smooth_l1_loss(x, y, beta=0.5),
        lambda x, y: np.where(abs(x - y) < 0.5, (x - y) ** 2, abs(x - y) - 0.25).mean(),
        *PAIR,
    ),
    _binary_case("soft", normal(N, 3), between(0, 1, N, 3), pos_weight=np.array([1, 2, 0.5])),
    _binary_case(
        "extremes", floats(-200, 0, 200, 0, 200), np.array([1, 1, 0, 0, 1]), reduction="none"
    ),
    Case(
        "kl_div-batchmean",
        lambda x, p: ops.kl_div(x, p, "batchmean"),
        lambda x, p: special.rel_entr(p, np.exp(x)).sum() / len(x),
        *(normal(N, 4), between(0.1, 1, N, 4)),
    ),
    Case(
        "kl_div-zero_target",
        lambda x: ops.kl_div(x, ops.tensor([0, 0.25, 0.75])),
        lambda x: special.rel_entr([0, 0.25, 0.75], np.exp(x)).mean(),
        normal(3),
    ),
    Case(
        "kl_div-log_target",
        lambda x, y: ops.kl_div(x, y, "none", log_target=True),
        lambda x, y: special.rel_entr(np.exp(y), np.exp(x)),
        *PAIR,
    ),
    Case(
        "nll_loss",
        ops.nll_loss,
        lambda x, y: -x[np.arange(len(x)), y].mean(),
        *(normal(N, 4), integers(0, 4, N)),
    ),
    _weighted("weighted", integers(0, 4, N, 3), weight=WEIGHT),
    _weighted("ignoring", LABELS, ignore_index=-100),
    _weighted("ignoring_a_class", np.abs(LABELS) % 4, ignore_index=0),
    _weighted("all_options", LABELS, weight=WEIGHT, ignore_index=-100, label_smoothing=0.2),
]
