"""PyTorch's loss modules, with its defaults. Each holds the settings of a function in `ops`."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from numpy.typing import ArrayLike

from unitrain import ops
from unitrain.nn.module import Module
from unitrain.ops.losses import Reduction
from unitrain.ops.tensors import Tensor


@dataclass(eq=False, kw_only=True)
class _Loss(Module):
    reduction: Reduction = "mean"


class MSELoss(_Loss):
    """The squared error. See `ops.mse_loss`."""

    def forward(self, x: Tensor, target: Tensor) -> Tensor:
        return ops.mse_loss(x, target, self.reduction)


class L1Loss(_Loss):
    """The absolute error. See `ops.l1_loss`."""

    def forward(self, x: Tensor, target: Tensor) -> Tensor:
        return ops.l1_loss(x, target, self.reduction)


@dataclass(eq=False, kw_only=True)
class SmoothL1Loss(_Loss):
    """The absolute error, rounded off within `beta` of zero. See `ops.smooth_l1_loss`."""

    beta: float = 1.0

    def forward(self, x: Tensor, target: Tensor) -> Tensor:
        return ops.smooth_l1_loss(x, target, self.reduction, self.beta)


@dataclass(eq=False, kw_only=True)
class BCEWithLogitsLoss(_Loss):
    """Binary cross entropy of logits. See `ops.binary_cross_entropy_with_logits`."""

    pos_weight: ArrayLike | None = None

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        loss = ops.binary_cross_entropy_with_logits
        return loss(logits, target, self.reduction, pos_weight=self.pos_weight)


@dataclass(eq=False)
class _OfClasses(_Loss):
    weight: ArrayLike | None = None
    _: KW_ONLY
    ignore_index: int = -100

    def _options(self, target: Tensor) -> dict[str, Any]:
        ignored = None if target.dtype == "float32" else self.ignore_index
        return {"reduction": self.reduction, "weight": self.weight, "ignore_index": ignored}


class NLLLoss(_OfClasses):
    """The negative log likelihood. Unlike `ops.nll_loss`, it ignores the label -100 by default."""

    def forward(self, log_probabilities: Tensor, target: Tensor) -> Tensor:
        return ops.nll_loss(log_probabilities, target, **self._options(target))


@dataclass(eq=False, kw_only=True)
class CrossEntropyLoss(_OfClasses):
    """Cross entropy of logits. Unlike `ops.cross_entropy`, it ignores the label -100 by default."""

    label_smoothing: float = 0.0

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        return ops.cross_entropy(logits, target, self.label_smoothing, **self._options(target))


@dataclass(eq=False)
class CTCLoss(_Loss):
    """Connectionist temporal classification, with padded targets. See `ops.ctc_loss`."""

    blank: int = 0
    _: KW_ONLY
    zero_infinity: bool = False

    def forward(
        self, log_probs: Tensor, targets: Any, input_lengths: Any, target_lengths: Any
    ) -> Tensor:
        settings = self.blank, self.reduction, self.zero_infinity
        return ops.ctc_loss(log_probs, targets, input_lengths, target_lengths, *settings)
